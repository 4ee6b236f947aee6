"""A .tflite file as an ONNX model, in QDQ form where it is quantized. See docs/reference/tflite.md."""

from bittrue.graph.tflite.reader import to_onnx

__all__ = ["to_onnx"]
