"""The DataModule that streams shards. Their manifest names the DataModule whose transforms apply."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from feedline.data.base import DataModule
from feedline.engine.cache import Store
from feedline.engine.contract import Idle
from feedline.engine.core import DecodedDataset, FittedSplit, Modality, Statistics
from feedline.engine.datamodule.decoding import Source
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.samples import SKIPPED, SPLITS
from feedline.engine.saved import class_at, make_module, refuse_classes
from feedline.engine.targets.registry import restored_target
from feedline.engine.workers import machine_lock
from feedline.extras.shards.foreign import Foreign
from feedline.extras.shards.manifest import Packed, read_manifest
from feedline.extras.shards.remote import Remote


@dataclass(eq=False)
class ShardDataModule(DataModule):
    """WebDataset shards, streamed from a folder or an fsspec URL."""

    root: str = "data/shards"  # type: ignore[assignment]  # as a Path, a URL would lose a slash
    """The folder or URL that holds the shards."""
    _: KW_ONLY
    shards: dict[str, str] | None = None
    """For shards with no manifest, the names of each split's, such as {train: 'a-{00..09}.tar', test: b.tar}."""
    kind_options: dict[str, Any] | None = None
    """Options of the modality in the shards, such as {flip: true}, over those in the manifest."""
    shuffle_buffer: int = 1000
    """Rows that are mixed at a time. Each process holds about twice as many in memory."""
    retries: int = 6
    """How often a failed read is tried again. The pauses double, and six add up to half a minute."""

    def __post_init__(self) -> None:
        url = str(self.root)
        super().__post_init__()
        self.root = url if "://" in url else str(self.root)
        self._modules: dict[str, DataModule] = {}
        self._remote = Remote(self.root, self.retries)

    def check_options(self) -> None:
        super().check_options()
        self.require("shuffle_buffer", self.shuffle_buffer >= 1, "at least 1")
        self.require("target", self.target == "class" or not self.shards, "class for other people's shards")
        self.require("retries", self.retries >= 0, "at least 0")
        self.require("shards", set(self.shards or ()) <= set(SPLITS[:SKIPPED]), "keyed by train, val or test")
        split_options = () if self.shards else ("resplit", "fold", "split_from")
        columns = "group_column", "time_column", "weight_column", "feature_columns"
        for name in ("table", "pattern", *columns, *split_options):
            self.require(name, not getattr(self, name), "left out for these shards: give it when packing")

    def make_source(self) -> Source:
        if self.shards:
            return Foreign(self._remote, self.shards, self.shuffle_buffer, self.cache_dir)
        return Packed(self._remote, self._manifest, self.shuffle_buffer)

    def make_modality(self) -> Modality:
        return self.transform_module().make_modality()

    def split_and_fit(self) -> FittedSplit:
        """Take the split and the statistics from the manifest. Shards with none are split and fitted as usual."""
        decoded = self.decode_samples()
        if not decoded.packed:
            return super().split_and_fit()
        assignment, statistics = decoded.packed
        target = restored_target(decoded.samples.classes, statistics, self.make_target())
        return FittedSplit(decoded, decoded.samples, assignment, target, statistics)

    def fit_statistics(self, store: Store, train_rows: Array) -> Statistics:
        return self.transform_module().fit_statistics(store, train_rows)

    def idle_options(self, fitted: FittedSplit) -> Iterator[Idle]:
        for names, why in self.transform_module().idle_options(fitted):
            if given := [name for name in names if (self.kind_options or {}).get(name)]:
                yield Idle(("kind_options",), f"it sets {given[0]}, and {why}")

    def transform_module(self) -> DataModule:
        return self._shared_module(self._packed_class, self.kind_options)

    def decode_samples(self) -> DecodedDataset:
        self.check_options()
        modality = self.make_modality()
        if (
            not self.shards
            and modality.recipe() != self._shared_module(self._manifest["kind"], None).make_modality().recipe()
        ):
            if self.restored_run():
                raise DataError(
                    f"{self.root} was packed with other preprocessing than the run had. Pack it with the run's."
                )
            raise DataError(
                "kind_options changes how samples are decoded, and packed ones are decoded already. Pack again."
            )
        # One process scans shards that have no manifest, and the rest find its index in the cache.
        with machine_lock("scan", self.root) if self.shards and self.cache_dir else nullcontext():
            return replace(super().decode_samples(), modality=modality)

    def packed_model(self) -> dict[str, Any] | None:
        """The model's options in the config that the shards were packed with."""
        return None if self.shards else self._manifest.get("model")

    def open_inputs(self, path: Path) -> DecodedDataset:
        """Inputs are ordinary files, so a checkpoint needs no shards to predict."""
        return self.reading_module().open_inputs(path)

    def reading_module(self) -> DataModule:
        """A DataModule that reads ordinary files the way that the packed ones were read."""
        return _module(self._packed_class.get("reader", self._packed_class), self.kind_options)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return state | {"fitted": state["fitted"] | {"kind": self._packed_class}}

    def _shared_module(self, stored: dict[str, Any], overrides: dict[str, Any] | None) -> DataModule:
        """A cached `_module`, as parsing the options is slow. Callers must not change it."""
        key = repr((stored, overrides))
        if key not in self._modules:
            self._modules[key] = _module(stored, overrides)
        return self._modules[key]

    @cached_property
    def _manifest(self) -> dict[str, Any]:
        return read_manifest(self._remote)

    @property
    def _packed_class(self) -> dict[str, Any]:
        """The class and the options of the DataModule that was packed."""
        if run := self.restored_run():
            return dict(run.statistics["kind"])
        return {"class_path": "feedline.ImageDataModule"} if self.shards else self._manifest["kind"]


def _module(stored: dict[str, Any], overrides: dict[str, Any] | None) -> DataModule:
    """Instantiate the DataModule that a manifest or checkpoint names, with `overrides` on top of its stored options."""
    refuse_classes({"class_path": stored["class_path"]}, "data")
    if not issubclass(cls := class_at(stored["class_path"]), DataModule):
        raise DataError(f"The shards name {stored['class_path']} as their kind, which is not a Feedline DataModule.")
    module: DataModule = make_module(cls, stored.get("init_args", {}) | (overrides or {}), {})
    return module
