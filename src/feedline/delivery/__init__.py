"""How batches reach the training loop: workers, memory and processes. Nothing here changes their values."""
