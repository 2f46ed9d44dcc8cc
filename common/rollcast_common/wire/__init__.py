"""The protocol between actor and learner: its messages, their encoding, and gRPC's settings."""
