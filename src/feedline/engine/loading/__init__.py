"""How batches reach the training loop: workers, memory, processes and the device."""
