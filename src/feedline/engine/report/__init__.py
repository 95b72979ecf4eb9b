"""A run's report.html, which is one file that opens offline, and its TensorBoard logs."""
