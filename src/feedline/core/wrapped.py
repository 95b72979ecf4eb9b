"""An existing torch Dataset as a kind. Its items pass through as they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.core.batch import Batch, Batcher, blame
from feedline.core.kind import Fitted, Kind
from feedline.delivery.job import Job
from feedline.digests import Array
from feedline.samples import Samples
from feedline.store import Sample


@dataclass(frozen=True)
class Items(Kind):
    """A stored sample is only the position of its item."""

    dataset: Any
    eval_dataset: Any
    collate: Callable[[list[Any]], Any]

    cautions = ("The items of a wrapped Dataset are not compared, so copies among them could cross a split.",)
    if_random = (
        "Reading an item twice gave different results, so evaluation would be random. Pass the same items "
        "without augmentation as eval_dataset."
    )

    def batcher(self, fitted: Fitted, training: bool) -> Batcher:
        return _Collate(self.dataset if training or self.eval_dataset is None else self.eval_dataset, self.collate)

    def columns(self, samples: Samples, labels: Array) -> dict[str, Array]:
        return {}

    def depict(self, fed: Batch, stored: Sample, fitted: Fitted) -> str:
        return f"item {stored['input'][0]}"


@dataclass(frozen=True)
class _Collate(Batcher):
    dataset: Any
    collate: Callable[[list[Any]], Any]
    runs_user_code = True

    def __call__(self, samples: Sequence[Sample], job: Job) -> Any:
        return self.collate([self.single([sample], job, position) for position, sample in enumerate(samples)])

    def single(self, samples: Sequence[Sample], job: Job, position: int = 0) -> Any:
        with blame(position):
            return self.dataset[int(samples[0]["input"][0])]
