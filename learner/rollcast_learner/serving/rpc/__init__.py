"""The gRPC server, and the protocol of one actor's stream."""
