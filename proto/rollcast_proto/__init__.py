"""The wire protocol between learner and actors. Internal to Rollcast."""
