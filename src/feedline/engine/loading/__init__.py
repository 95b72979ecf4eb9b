"""Data loading: batch samplers, collation, workers, distributed processes and device transforms."""
