"""The machinery behind `data/base.py`: decoding, preparing a split, checkpoint state and loader construction."""
