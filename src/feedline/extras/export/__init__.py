"""A checkpoint as an ONNX graph and a program of its own. Nothing else imports this package but its command."""
