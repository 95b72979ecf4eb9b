"""An existing torch Dataset with Feedline's splits, balancing and loaders. Its items pass through as they are."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from feedline.core.batch import Batcher, Batches, Job, blame, refuse_random
from feedline.core.datamodule import DataModule
from feedline.core.digests import Array, digest_each
from feedline.core.errors import DataError
from feedline.core.gallery import Gallery, Tile
from feedline.core.samples import Samples, texts
from feedline.core.store import Store


class _Untouched(Batcher):
    @property
    def runs_user_code(self) -> bool:
        return True


@dataclass
class _Items(Batches):
    dataset: Any
    collate: Callable[[list[Any]], Any]

    def gather(self, job: Job) -> Any:
        return self.collate(self._items(job))

    def sample(self, job: Job) -> Any:
        with self.guard(job):
            return self._items(job)[0]

    def _items(self, job: Job) -> list[Any]:
        items = []
        for position, row in enumerate(job.rows.tolist()):
            with blame(position):
                items.append(self.dataset[int(self.ids[row])])
        return items


@dataclass(eq=False)
class DatasetModule(DataModule):
    """What `DataModule.from_dataset` returns."""

    _: KW_ONLY
    source: Any
    eval_source: Any = None
    item_labels: Sequence[Any] | None = None
    item_groups: Sequence[Any] | None = None
    collate_fn: Callable[[list[Any]], Any] | None = None

    def find_samples(self) -> Samples:
        count = len(self.source)
        if self.eval_source is not None and len(self.eval_source) != count:
            raise DataError(
                f"eval_dataset has {len(self.eval_source)} items and the dataset {count}. They must be the same items."
            )
        labels = self.item_labels if self.item_labels is not None else getattr(self.source, "targets", None)
        if labels is None:
            labels = [_label_of(self.source[row]) for row in range(count)]
        names = texts(label.item() if torch.is_tensor(label) else label for label in labels)
        self._numbered: list[str] = []
        if all(
            name.isdecimal() and int(name) < 100_000 for name in names
        ):  # the items carry these numbers, so keep them
            known = [str(name) for name in getattr(self.source, "classes", ())]
            self._numbered = known + [str(n) for n in range(len(known), max(map(int, names)) + 1)]
            names = np.array([self._numbered[int(name)] for name in names], object)
        return Samples(range(count), names, self.item_groups)

    def name_classes(self, samples: Samples) -> list[str]:
        return self._numbered or super().name_classes(samples)

    def build_store(self, samples: Samples) -> tuple[Store, dict[int, str]]:
        return Store.without_samples(
            digest_each(f"{id} {label}" for id, label in zip(samples.id, samples.label, strict=True))
        ), {}

    def batcher(self, training: bool) -> Batcher:
        return _Untouched()

    def batches(self, split: str) -> Batches:
        dataset = self.source if split == "train" or self.eval_source is None else self.eval_source
        return _Items(**vars(super().batches(split)), dataset=dataset, collate=self.collate_fn or default_collate)

    def check_batches(self, rows: Array) -> None:
        message = (
            "Reading an item twice gave different results, so evaluation would be random. Pass the same items "
            "without augmentation as eval_dataset."
        )
        refuse_random(self.batches("val"), rows, message)

    def show_rows(self, rows: Array, captions: Sequence[str], split: str = "val") -> Gallery:
        return Gallery([Tile(f"item {row}", caption, str(row)) for row, caption in zip(rows, captions, strict=True)])

    @property
    def decodes_on_the_fly(self) -> bool:
        return False


def _label_of(item: Any) -> Any:
    try:
        return item["label"] if isinstance(item, dict) else item[1]
    except (KeyError, IndexError, TypeError):
        raise DataError(
            "The dataset's items are not (input, label) pairs or dicts with a label. Pass labels."
        ) from None
