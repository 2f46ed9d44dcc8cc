"""From the actors' unrolls to an algorithm's batches."""
