"""Helpers for the targets that are cached with their inputs: masks, steps and the user's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from feedline.engine.cache import Sample, Store
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.job import Job
from feedline.engine.samples import Samples
from feedline.engine.samples.tags import Tags
from feedline.engine.targets.packing import unpack

MIN_STRATUM_ROWS = 10  # rarer labels are pooled for stratifying, or all their rows would go to training


def stored_targets(store: Store, rows: Array) -> Iterator[Any]:
    """Yield each row's unpacked target, reading the cache in blocks."""
    for start in range(0, len(rows), 256):
        for sample in store.read(rows[start : start + 256], ["target"]):
            yield unpack(sample["target"])


def given_tags(samples: Samples) -> Tags:
    """Tags from the `label` column, which these targets use only to stratify. Rare and empty labels get no tag."""
    tags = Tags.one_each(samples["label"])
    common = (tags.counts(samples.used) >= MIN_STRATUM_ROWS) & np.array(list(map(bool, tags.names)))
    rows = np.flatnonzero(common[tags.which])
    names = list(compress(tags.names, common))
    return Tags(tags.count, names, rows, (np.cumsum(common) - 1)[tags.which[rows]])


@dataclass
class WithTargets(Collate):
    """Wrap the inputs' collate function, so that its batches have the cached targets too.

    Args:
        inputs: The modality's collate function.
        after: Finishes the collated batch, given the original samples.
        before: Adds to a sample whatever the modality must transform together with the input, such as a mask.
    """

    inputs: Collate
    after: Callable[[Batch, Sequence[Sample]], Any]
    before: Callable[[Sample], Sample] = dict

    def __post_init__(self) -> None:
        self.copy_settings_from(self.inputs)
        vars(self).update(parts=(*self.inputs.parts, "target"))

    def __call__(self, samples: Sequence[Sample], job: Job) -> Any:
        return self.after(self.inputs(list(map(self.before, samples)), job), samples)
