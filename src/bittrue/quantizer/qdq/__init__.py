"""A plan of precision decisions, and its form in standard ONNX."""
