"""The options, the heartbeat and the system calls that every layer of the actor uses."""
