"""Code that both the learner and the actor use. It is internal to Rollcast."""
