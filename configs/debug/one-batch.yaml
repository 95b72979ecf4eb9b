# Try each step on one batch, and name the operation behind any NaN. Nothing is scored or kept.
trainer:
  fast_dev_run: true
  detect_anomaly: true
