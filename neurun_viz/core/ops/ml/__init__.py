"""Operators of the ai.onnx.ml domain, used by scikit-learn and gradient boosting exports."""
