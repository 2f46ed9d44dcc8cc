"""Finds a learner, and speaks the protocol with it over gRPC."""
