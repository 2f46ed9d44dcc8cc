"""The `learner` command: its flags, its config and the settings of its process."""
