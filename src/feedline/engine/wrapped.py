"""An existing torch Dataset as a kind. Its items pass through as they are, but for labels that are names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

from feedline.data.base import DataModule
from feedline.engine.cache import Sample
from feedline.engine.core import DecodedDataset, Modality, Source, Statistics
from feedline.engine.core.source import Listed
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Batch, Collate, blame
from feedline.engine.loading.job import Job
from feedline.engine.readers.dataset import list_items, named_label_key
from feedline.engine.samples import Samples


@dataclass(eq=False)
class DatasetModule(DataModule):
    """What `DataModule.from_dataset` returns."""

    _: KW_ONLY
    items: "Items"
    labels: Any = None
    groups: Any = None

    def find_samples(self) -> Samples:
        return list_items(self.items.dataset, self.items.eval_dataset, self.labels, self.groups, self.target)

    def make_source(self) -> Source:
        return Listed(self)

    def make_modality(self) -> Modality:
        return replace(self.items, numbers_names=self.target == "class")

    def open_inputs(self, path: Path) -> DecodedDataset:
        return Listed(self).open_inputs(self.make_modality())


@dataclass(frozen=True)
class Items(Modality):
    """A stored sample is only the position of its item."""

    dataset: Any
    eval_dataset: Any
    collate_fn: Callable[[list[Any]], Any]
    numbers_names: bool = True  # a caption is no name

    cautions = ("Only exact copies are found among a wrapped Dataset's items, so altered ones could cross a split.",)
    if_random = (
        "Reading an item twice gave different results, so evaluation would be random. Pass the same items "
        "without augmentation as eval_dataset."
    )

    def collate(self, statistics: Statistics, training: bool) -> Collate:
        dataset = self.dataset if training or self.eval_dataset is None else self.eval_dataset
        return _Collate(dataset, self.collate_fn, self._named_key is not None)

    def columns(self, samples: Samples, labels: Array) -> dict[Any, Array]:
        return {} if (key := self._named_key) is None else {key: labels}  # a name's number takes its place

    @property
    def _named_key(self) -> int | str | None:
        return named_label_key(self.eval_dataset or self.dataset, self.collate_fn) if self.numbers_names else None

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> str:
        return f"item {stored['input'][0]}"


@dataclass(frozen=True)
class _Collate(Collate):
    dataset: Any
    collate: Callable[[list[Any]], Any]
    renumbered: bool  # then the label is replaced: in a copy, as the item may be a tuple or the Dataset's own
    runs_user_code = True

    def __call__(self, samples: Sequence[Sample], job: Job) -> Any:
        return self._open(self.collate([self.single([sample], job, at) for at, sample in enumerate(samples)]))

    def single(self, samples: Sequence[Sample], job: Job, position: int = 0) -> Any:
        with blame(position):
            return self._open(self.dataset[int(samples[0]["input"][0])])

    def _open(self, parts: Any) -> Any:
        return parts if not self.renumbered else dict(parts) if isinstance(parts, Mapping) else list(parts)
