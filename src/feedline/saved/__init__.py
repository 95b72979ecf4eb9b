"""Options that were stored in a checkpoint or a manifest, made into objects again without trusting them."""
