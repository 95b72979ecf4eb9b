"""Feedline measured beside other loaders. Nothing else depends on this package."""
