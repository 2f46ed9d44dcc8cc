"""What both the learner and the actor know about envs. Only the actor builds them."""
