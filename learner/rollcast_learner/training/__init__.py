"""The training loop, and what watches and steers it."""
