"""WebDataset shards: packing any DataModule into them, and streaming them from a folder or a URL."""
