"""What learner and actor share. Internal to Rollcast."""
