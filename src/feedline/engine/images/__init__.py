"""Images: decoding, near copies, augmentation and `ImageDataModule`."""
