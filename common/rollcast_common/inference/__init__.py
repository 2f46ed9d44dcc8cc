"""Runs a policy and records what it does, in the same way on the actor and on the learner."""
