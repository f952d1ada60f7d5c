"""A model to and from files: graphnet's own, and ONNX."""
