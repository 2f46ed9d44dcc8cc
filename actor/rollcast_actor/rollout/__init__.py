"""Collects experience and plays evaluations for a learner."""
