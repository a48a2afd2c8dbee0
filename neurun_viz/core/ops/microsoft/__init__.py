"""ONNX Runtime's contrib operators (domain com.microsoft)."""
