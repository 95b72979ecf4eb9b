"""Bodies for texts and clips, from transformers."""
