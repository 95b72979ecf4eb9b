"""From a model and a batch to logits, per-sample results and scores."""
