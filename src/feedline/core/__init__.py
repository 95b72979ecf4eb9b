"""The one way through: source, corpus, prepare, plan, batch. Knows nothing of pixels, words or sound."""

from feedline.core.batch import Batch, Batcher, Batches, blame
from feedline.core.datamodule import DataModule
from feedline.core.kind import Fitted, Kind
from feedline.core.prepare import Prepared
from feedline.core.source import Corpus, Source
from feedline.core.target import Metric, Tally, Target

__all__ = [
    "Batch",
    "Batcher",
    "Batches",
    "Corpus",
    "DataModule",
    "Fitted",
    "Kind",
    "Metric",
    "Prepared",
    "Source",
    "Tally",
    "Target",
    "blame",
]
