"""Pretrained bodies for images, texts and clips."""
