"""Pretrained backbones for images, texts and audio."""
