"""What a run tells its user: logs, files, Prometheus and the terminal."""
