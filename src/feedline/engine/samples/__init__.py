"""The table of samples, and the notes that skip or flag its rows."""

from feedline.engine.samples.table import SKIPPED, SPLITS, TEST, TRAIN, UNREADABLE, VAL, Note, Reason, Samples

__all__ = ["SKIPPED", "SPLITS", "TEST", "TRAIN", "UNREADABLE", "VAL", "Note", "Reason", "Samples"]
