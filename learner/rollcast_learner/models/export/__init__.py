"""Exports policies to ONNX: for actors, for deployment and for Unity."""
