"""The commands other than `train`, and `load`."""
