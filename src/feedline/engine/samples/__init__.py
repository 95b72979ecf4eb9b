"""The table of samples, and the notes on its rows."""

from feedline.engine.samples.table import SKIPPED, SPLITS, TEST, TRAIN, UNREADABLE, VAL, Note, Reason, Samples

__all__ = ["SKIPPED", "SPLITS", "TEST", "TRAIN", "UNREADABLE", "VAL", "Note", "Reason", "Samples"]
