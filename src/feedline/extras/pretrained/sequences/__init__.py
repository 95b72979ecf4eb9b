"""Backbones for texts and audio, from the transformers library."""
