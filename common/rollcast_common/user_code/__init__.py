"""Finds and calls the user's own code."""
