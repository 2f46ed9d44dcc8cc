"""The `learner` command: serves actors and trains. Internal to Rollcast."""
