"""Builds an actor's envs, and chooses how many there are and which processes they run in."""
