"""Images: decoding, near-duplicate detection, cropping and augmentation."""
