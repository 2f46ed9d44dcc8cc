"""One connected actor, and the groups of env slots in which it collects or evaluates."""
