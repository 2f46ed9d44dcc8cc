"""Fits the batch, the unrolls and the work of an update to the fleet and to the learner."""
