"""Several learners that train the same policies, on torch.distributed."""
