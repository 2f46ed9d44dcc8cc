from rollcast_learner.core.config.arguments import read_variables as read_variables
