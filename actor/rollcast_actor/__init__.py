"""The `actor` command: steps envs for a learner. Internal to Rollcast."""
