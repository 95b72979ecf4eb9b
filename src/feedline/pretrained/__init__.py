"""Pretrained bodies for images, texts and clips. Nothing else imports this package."""
