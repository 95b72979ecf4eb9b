"""What the targets share that are a part of the stored sample."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils._pytree import tree_map

from feedline.engine.cache import Sample, Store
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.job import Job
from feedline.engine.samples import Samples
from feedline.engine.samples.tags import Tags
from feedline.engine.targets.packing import unpack

FEWEST = 10  # rows with a label that only stratifies. Rarer ones are pooled, or all would go to training.


def stored_targets(store: Store, rows: Array) -> Iterator[tuple[int, Any]]:
    for start in range(0, len(rows), 256):
        block = rows[start : start + 256]
        for row, sample in zip(block.tolist(), store.read(block, ["target"]), strict=True):
            yield row, unpack(sample["target"])


def given_tags(samples: Samples) -> Tags:
    """From a label that only stratifies."""
    tags = Tags.one_each(samples["label"])
    common = (tags.counts(samples.used) >= FEWEST) & np.array(list(map(bool, tags.names)))
    rows = np.flatnonzero(common[tags.which])
    names = [name for name, kept in zip(tags.names, common, strict=True) if kept]
    return Tags(tags.count, names, rows, (np.cumsum(common) - 1)[tags.which[rows]])


@dataclass
class WithTargets(Collate):
    """`before` gives a sample what the kind is to move with its input, and `after` finishes the batch."""

    inputs: Collate
    after: Callable[[Batch, Sequence[Sample]], Any]
    before: Callable[[Sample], Sample] = dict

    def __post_init__(self) -> None:
        kept = {name: getattr(self.inputs, name) for name in ("most_workers", "runs_user_code")}
        vars(self).update(kept, parts=(*self.inputs.parts, "target"))

    def __call__(self, samples: Sequence[Sample], job: Job) -> Any:
        return self.after(self.inputs(list(map(self.before, samples)), job), samples)

    def single(self, samples: Sequence[Sample], job: Job) -> Any:
        return tree_map(lambda values: values[0], self(samples, job), is_leaf=lambda part: isinstance(part, list))
