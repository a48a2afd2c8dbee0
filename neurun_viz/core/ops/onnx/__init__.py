"""Operators of the default ONNX domain."""
