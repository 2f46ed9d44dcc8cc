"""Batch transforms, which change rewards or advantages before an update."""
