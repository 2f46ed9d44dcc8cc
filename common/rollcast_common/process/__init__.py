"""What a command needs from its process and machine: flags, signals, resources and retries."""
