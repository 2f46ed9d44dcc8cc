"""The parts that policies are built from, the built-in policies, and their export to ONNX."""
