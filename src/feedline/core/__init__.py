"""The one way through: source, corpus, prepare, plan, batch. Knows nothing of pixels, words or sound."""
