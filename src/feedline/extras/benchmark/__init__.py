"""Benchmarks of Feedline against other loaders. Nothing else depends on this package."""
