"""Training and inference on a GPU. All but capturing a graph also runs on a CPU, for tests."""
