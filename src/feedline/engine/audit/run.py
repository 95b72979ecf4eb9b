"""Run all checks over a DataModule's loaders, in full or within a few seconds."""

import logging
import math
import time
from collections import Counter
from typing import Any

from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.fabric.utilities.data import sized_len
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.seed import isolate_rng

from feedline.engine.audit.loaders import miscounted_rows, random_evaluation, repeated_samples, workers_drawing_alike
from feedline.engine.audit.overlap import MIN_VALUES, Overlap
from feedline.engine.audit.reading import inputs_of, loader_of, planned_batches
from feedline.engine.errors import cause, counted
from feedline.engine.loading.trainer import idle_trainer

log = logging.getLogger("feedline")
QUICK_SECONDS = 1.5  # for reading each loader
QUICK_SAMPLES = 64  # that are read twice
MAX_STREAMED = 100_000  # samples of a stream with no length, which may be endless
QUICK_PHOTOS = 400  # that are searched for near duplicates


class Audit:
    """Takes in a module's loaders one at a time, as Lightning sets each up at another moment.

    Args:
        quick: Read only what takes a few seconds, and no stream, which reading might use up.
    """

    def __init__(self, module: LightningDataModule, quick: bool = False) -> None:
        self.module = module
        self.quick = quick
        self.counts: Counter[str] = Counter()  # the samples that were read of each split
        self.left_out: list[str] = []
        self._faults: list[str] = []
        self._overlap = Overlap(QUICK_PHOTOS if quick else math.inf)
        self._dataset_lengths: list[int | None] = []

    def read(self, split: str) -> None:
        """Check `train`, and then `val` or `test`. Of several evaluation loaders, the first is the one scored."""
        if not is_overridden(f"{split}_dataloader", self.module):
            return
        try:
            with isolate_rng(include_cuda=False):  # draw no random number that a training run would have had
                loaders = loader_of(self.module, split)
                flat = (loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)).flattened
                for loader in flat if split == "train" else flat[:1]:
                    self._check(split, loader)
        except Exception as error:
            if not self.quick:  # a check never stops a training run
                raise
            self.left_out.append(f"the {split} loader ({cause(error)})")

    def faults(self) -> list[str]:
        return [*self._overlap.faults(), *self._faults]

    def omissions(self) -> list[str]:
        """Name the checks that were not made."""
        left_out = self.left_out + ([] if self._overlap.searches_photos else ["near duplicates"])
        advice = " The audit command reads all of it." if self.quick and left_out else ""
        if self._overlap.only_exact:
            left_out.append(f"near duplicates among token ids, texts, or inputs of under {MIN_VALUES} values")
        return [f"Not checked: {'; '.join(left_out)}.{advice}"] if left_out else []

    def _check(self, split: str, loader: Any) -> None:
        batches = planned_batches(loader)
        if batches == []:
            return
        if self.quick and batches is None:
            self.left_out.append(f"the {split} loader, which is a stream")
            return
        digests: list[int] = []
        complete = self._read_samples(split, loader, batches, digests)
        self.counts[split] += len(digests)
        length = sized_len(getattr(loader, "dataset", None))
        if split == "train":
            self._faults += repeated_samples(split, loader, digests)
            self._faults += workers_drawing_alike(loader)
        else:
            shares_dataset = length in self._dataset_lengths
            self._faults += miscounted_rows(split, loader, digests if complete else None, shares_dataset)
            if batches or complete:
                self._faults += random_evaluation(split, loader, QUICK_SAMPLES if self.quick else None)
        self._dataset_lengths.append(length)

    def _read_samples(self, split: str, loader: Any, batches: list[Any] | None, digests: list[int]) -> bool:
        """Append the samples' digests to `digests`, and return whether they are all that the loader has."""
        deadline = time.monotonic() + QUICK_SECONDS
        for number, batch in enumerate(loader, 1):
            digests += [self._overlap.add(split, input) for input in inputs_of(batch)]
            if self.quick and batches and number < len(batches) and time.monotonic() > deadline:
                unread = sum(map(len, batches[number:]))
                self.left_out.append(f"whether {counted(unread, f'{split} sample')} are in another split too")
                return False
            if len(digests) >= MAX_STREAMED and sized_len(loader) is None:
                self.left_out.append(f"the {split} stream beyond {MAX_STREAMED:,} samples")
                return False
        return True


def audit_in_full(module: LightningDataModule) -> Audit:
    """Set a module up in Lightning's order, in which a `setup` that splits anew for each stage shows."""
    audit = Audit(module)
    idle_trainer(module, "train")
    module.prepare_data()
    module.setup("fit")
    audit.read("train")
    audit.read("val")
    module.setup("test")
    audit.read("test")
    module.trainer = None
    return audit


class QuickAudit(Callback):
    """For `train`: checks each loader when the Trainer has set it up, and adds what it finds to `cautions`."""

    def __init__(self, module: LightningDataModule, cautions: list[str]) -> None:
        self.audit = Audit(module, quick=True)
        self.cautions = cautions
        self.said: list[str] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._read(trainer, "train", "val")

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._read(trainer, "test")

    def _read(self, trainer: Trainer, *splits: str) -> None:
        for split in splits:
            self.audit.read(split)
        faults = self.audit.faults()
        for fault in faults:
            if trainer.is_global_zero and fault not in self.said:
                log.warning(fault)
        others = [caution for caution in self.cautions if caution not in self.said]
        self.said = [*faults, *self.audit.omissions()]
        self.cautions[:] = [*self.said, *others]
