"""Records a small model's update once, and replays it in ONNX Runtime, as a GPU does its graphs."""
