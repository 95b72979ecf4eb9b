"""The decoded dataset: all that is known of the data before it is split."""

from dataclasses import dataclass, field
from pathlib import Path

from feedline.engine.cache import Store
from feedline.engine.core.modality import Modality, Statistics
from feedline.engine.digests import Array
from feedline.engine.samples import Samples
from feedline.engine.split.assign import Assignment
from feedline.engine.split.splitter import Splitter


@dataclass(frozen=True)
class DecodedDataset:
    root: Path
    modality: Modality
    samples: Samples  # a row for each input: id, label, group, time and any given split
    store: Store  # each row's decoded arrays
    copies: Array  # [rows]: a number that a row shares with its exact and near duplicates
    packed: tuple[Assignment, Statistics] | None = None  # for shards, which were split and fitted when packed
    splitter: Splitter = field(default_factory=Splitter)
