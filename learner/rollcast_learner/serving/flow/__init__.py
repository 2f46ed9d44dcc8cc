"""Flow control, which decides who may collect and when a batch is ready."""
