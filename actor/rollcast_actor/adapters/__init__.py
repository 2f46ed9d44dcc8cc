"""Adapts each kind of env to the interfaces of `envs`, and finds envs by their ids."""
