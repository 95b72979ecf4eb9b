"""The default model and its networks. These files are yours to edit: start with `classifier.py`."""
