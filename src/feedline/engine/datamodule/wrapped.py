"""An existing torch Dataset as a DataModule. Its items pass through as they are, but for labels that are names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from feedline.engine.cache import Sample
from feedline.engine.core import DecodedDataset, Modality, Statistics
from feedline.engine.datamodule.decoding import Listed, Source
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.digests import Array
from feedline.engine.loading.collate import Batch, Collate, blame
from feedline.engine.loading.job import Job
from feedline.engine.readers.dataset import list_items, named_label_key
from feedline.engine.samples import Samples


@dataclass(eq=False)
class WrappedDataset(ManagedData):
    """`DataModule.from_dataset` explains the fields."""

    _: KW_ONLY
    items: Any
    eval_items: Any
    collate_items: Callable[[list[Any]], Any]
    labels: Any = None
    groups: Any = None

    reads_root = False

    def find_samples(self) -> Samples:
        return list_items(self.items, self.eval_items, self.labels, self.groups, self.target)

    def make_source(self) -> Source:
        return Listed(self)

    def make_modality(self) -> "Items":
        if not self.learns("class"):  # a caption is no class name
            return Items(None)
        return Items(named_label_key(self.eval_items or self.items, self.collate_items))

    def make_train_transform(self, statistics: Statistics) -> Collate:
        return self._collate(self.items)

    def make_eval_transform(self, statistics: Statistics) -> Collate:
        return self._collate(self.items if self.eval_items is None else self.eval_items)

    def _collate(self, items: Any) -> Collate:
        return _CollateItems(items, self.collate_items, self.make_modality().label_key is not None)

    def open_inputs(self, path: Path) -> DecodedDataset:
        return Listed(self).open_inputs(self.make_modality())


@dataclass(frozen=True)
class Items(Modality):
    """A stored sample is only the position of its item."""

    label_key: int | str | None  # where a batch has its labels, if those are names that must become numbers

    cautions = ("Only exact copies are found among a wrapped Dataset's items, so altered ones could cross a split.",)
    if_random = (
        "Reading an item twice gave different results, so evaluation would be random. Pass the same items "
        "without augmentation as eval_dataset."
    )

    def columns(self, samples: Samples, labels: Array) -> dict[Any, Array]:
        return {} if self.label_key is None else {self.label_key: labels}

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> str:
        return f"item {stored['input'][0]}"


@dataclass(frozen=True)
class _CollateItems(Collate):
    dataset: Any
    collate_fn: Callable[[list[Any]], Any]
    replaces_labels: bool
    runs_user_code = True

    def __call__(self, samples: Sequence[Sample], job: Job) -> Any:
        items = [self.single([sample], job, position) for position, sample in enumerate(samples)]
        return self._writable(self.collate_fn(items))

    def single(self, samples: Sequence[Sample], job: Job, position: int = 0) -> Any:
        with blame(position):
            return self._writable(self.dataset[int(samples[0]["input"][0])])

    def _writable(self, parts: Any) -> Any:
        """A copy in which the label can be replaced, as the item may be a tuple or the Dataset's own."""
        if not self.replaces_labels:
            return parts
        return dict(parts) if isinstance(parts, Mapping) else list(parts)
