"""Reads demonstrations from files, and draws batches of them."""
