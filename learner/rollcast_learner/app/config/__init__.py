"""Loads a run's config from its file, flags, variables and earlier runs."""
