"""The one way through: samples, store, split, fit, plan, batch. Knows nothing of pixels, words or sound."""
