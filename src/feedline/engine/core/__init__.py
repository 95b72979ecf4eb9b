"""The one way through: source, corpus, prepare, plan, batch. Knows nothing of pixels, words or sound."""

from feedline.engine.core.modality import Modality, Statistics
from feedline.engine.core.prepare import Prepared
from feedline.engine.core.source import DecodedDataset, Source
from feedline.engine.core.target import Metric, Results, Target

__all__ = ["DecodedDataset", "Metric", "Modality", "Prepared", "Results", "Source", "Statistics", "Target"]
