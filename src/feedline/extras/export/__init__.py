"""Export a checkpoint as an ONNX model with a stand-alone predict.py. Only its command imports this package."""
