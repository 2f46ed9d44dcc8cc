"""The gRPC side of the learner. All of it runs on one event loop."""
