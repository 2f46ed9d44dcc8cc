"""Gives envs that were written for other libraries the interfaces that Rollcast steps."""
