"""Buffers, which store experience and make batches of it."""
