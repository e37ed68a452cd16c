"""Translates a model to one self-contained ONNX graph of standard operators."""
