"""The values that the whole engine passes around. Nothing here knows of pixels, words or sound."""

from feedline.engine.core.decoded import DecodedDataset
from feedline.engine.core.modality import Metadata, Modality, Statistics
from feedline.engine.core.prepared import FittedSplit, Prepared, Run, Transforms
from feedline.engine.core.target import Calibration, Metric, Results, Target

__all__ = [
    "Calibration",
    "DecodedDataset",
    "FittedSplit",
    "Metadata",
    "Metric",
    "Modality",
    "Prepared",
    "Results",
    "Run",
    "Statistics",
    "Target",
    "Transforms",
]
