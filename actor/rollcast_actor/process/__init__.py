"""Runs the actor as a process, and restarts it when it dies or hangs."""
