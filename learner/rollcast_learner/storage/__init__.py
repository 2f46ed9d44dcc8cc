"""The run directory, on a disk or in a bucket, and the checkpoints in it."""
