"""What every layer of the learner builds on: batches, config sections and estimators."""
