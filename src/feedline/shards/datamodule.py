"""The DataModule that streams shards. The kind of data that is in them makes the batches."""

import argparse
import copy
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import ArgumentParser
from tqdm import tqdm

from feedline.core.batch import Batch, Batcher
from feedline.core.datamodule import DataModule
from feedline.core.digests import Array
from feedline.core.errors import DataError, cause
from feedline.core.named import refuse_classes, refuse_functions
from feedline.core.plan import Plan
from feedline.core.samples import SKIPPED, SPLITS, Samples
from feedline.core.store import Entry, Store
from feedline.core.workers import cores, in_threads
from feedline.images.datamodule import ImageDataModule
from feedline.shards import foreign
from feedline.shards.manifest import Packed, read_packed, unpack
from feedline.shards.remote import Remote
from feedline.shards.stream import READERS, StreamStore


@dataclass(eq=False)
class ShardDataModule(DataModule):
    """WebDataset shards, streamed from a folder or an fsspec URL."""

    root: str = "data/shards"  # type: ignore[assignment]  # as a Path, a URL would lose a slash
    """The folder or URL that holds the shards."""
    _: KW_ONLY
    shards: dict[str, str] | None = None
    """For shards with no manifest, the names of each split's, such as {train: 'a-{00..09}.tar', test: b.tar}."""
    kind_options: dict[str, Any] | None = None
    """Options of the kind in the shards, such as {flip: true}, over those in the manifest."""
    shuffle_buffer: int = 1000
    """Rows that are mixed at a time. Each process holds about twice as many in memory."""
    retries: int = 6
    """How often a failed read is tried again. The pauses double, and six add up to half a minute."""

    def __post_init__(self) -> None:
        url = str(self.root)
        super().__post_init__()
        self.root = url if "://" in url else str(self.root)
        self._remote = Remote(self.root, self.retries)
        self._packed: Packed | None = None
        self._kind: DataModule | None = None

    def check_options(self) -> None:
        super().check_options()
        self.require("shuffle_buffer", self.shuffle_buffer >= 1, "at least 1")
        self.require("retries", self.retries >= 0, "at least 0")
        self.require("shards", set(self.shards or ()) <= set(SPLITS[:SKIPPED]), "keyed by train, val or test")
        for name in (
            "table",
            "pattern",
            "group_column",
            "time_column",
            *(() if self.shards else ("resplit", "fold")),
        ):
            self.require(name, not getattr(self, name), "left out for these shards: give it when packing")

    # Finding the samples: from the manifest, or by a pass over other people's shards.

    def gather(self) -> Samples:
        if self.shards:
            return super().gather()
        self.check_options()
        self._packed = packed = read_packed(self._remote)
        list(in_threads(lambda shard: self._remote.refuse_cut(*shard), packed.shards, READERS))
        self._spec = packed.manifest["kind"]
        kind = _make_kind(self._spec, self.kind_options)
        if kind.recipe() != _make_kind(self._spec, None).recipe():
            raise DataError(
                "kind_options changes how samples are decoded, and packed ones are decoded already. Pack again."
            )
        if self.fitted and _make_kind(self.fitted["kind"], self.kind_options).recipe() != kind.recipe():
            raise DataError(
                f"{self.root} was packed with other preprocessing than the run had. Pack it with the run's."
            )
        self._kind = self._kind or kind
        self.store = StreamStore(packed.index, self._remote, packed.shards, unpack, self.shuffle_buffer)
        self.copies = packed.index["copies"]
        return packed.samples

    def find_samples(self) -> Samples:
        self._spec = {"class_path": "feedline.ImageDataModule"}
        self._kind = kind = self._kind or _make_kind(self._spec, self.kind_options)
        if not isinstance(kind, ImageDataModule):
            raise DataError("Shards with no manifest hold images, and the run was not on images.")
        named = [(split, name) for split, pattern in (self.shards or {}).items() for name in foreign.expand(pattern)]
        shards = list(in_threads(lambda pair: (pair[1], self._remote.size(pair[1])), named, READERS))
        passes = in_threads(
            lambda shard: foreign.index_shard(self._remote, shard[0], kind, self.cache_dir), shards, cores()
        )
        found = list(tqdm(passes, "Indexing", len(shards), unit="shard", delay=0.5, leave=False))
        index, keys, labels, self._faults = (
            np.concatenate([one[name] for one in found]) for name in ("index", "key", "label", "fault")
        )
        index["shard"] = np.repeat(np.arange(len(found)), [len(one["key"]) for one in found])
        self.store = StreamStore(index, self._remote, shards, foreign.Decode(copy.copy(kind)), self.shuffle_buffer)
        ids = [f"{named[shard][1]}/{key}" for shard, key in zip(index["shard"], keys, strict=True)]
        return Samples(ids, labels, split=[named[shard][0] for shard in index["shard"]])

    def build_store(self, samples: Samples) -> tuple[Store, dict[int, str]]:
        return self.store, {int(row): str(self._faults[row]) for row in np.flatnonzero(self._faults != "")}

    def name_classes(self, samples: Samples) -> list[str]:
        return list(self._packed.manifest["classes"]) if self._packed else super().name_classes(samples)

    def split_rows(self, samples: Samples) -> tuple[Array, Array, dict[int, float]]:
        if not self._packed:
            return super().split_rows(samples)
        return np.where(samples.skipped, SKIPPED, self.store.index["side"]), self.store.index["group"], {}

    def fit(self, rows: Array) -> dict[str, Any]:
        return {**(self._packed.fitted if self._packed else self.kind.fit(rows)), "kind": self._spec}

    def plan(self, split: str, ranks: int = 1) -> Plan:
        plan = super().plan(split, ranks)
        assert isinstance(self.store, StreamStore)
        return replace(plan, blocks=self.store.blocks[plan.rows], window=max(1, self.shuffle_buffer // self.batch_size))

    # All that depends on what the samples are is left to their kind.

    @property
    def kind(self) -> DataModule:
        """The module that makes the batches, with this one's rows and statistics."""
        if self._kind is None:
            self.setup()
        assert self._kind is not None
        shared = ("store", "samples", "side", "labels", "classes", "fitted", "batch_keys")
        vars(self._kind).update({name: vars(self)[name] for name in shared if name in vars(self)})
        return self._kind

    def __getattr__(self, name: str) -> Any:
        if name in ("mean", "std", "vocab_size", "size", "crop", "interpolation"):
            return getattr(self.kind, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def adopt(self) -> None:
        self._kind = _make_kind(self.fitted["kind"], self.kind_options)  # a checkpoint needs no shards to predict
        self.kind.adopt()

    def for_inputs(self, path: Path) -> DataModule:  # type: ignore[override]
        self.kind.load_state_dict(self.state_dict())
        return self.kind.for_inputs(path)

    def inspect(self, samples: Samples, rows: Array) -> None:
        if not self._packed:
            self.kind.inspect(samples, rows)

    def check_batches(self, rows: Array) -> None:
        kind = copy.copy(self.kind)
        kind._found = self._found
        kind.check_batches(rows)

    def are_copies(self, one: Entry, other: Entry) -> bool:
        return self.kind.are_copies(one, other)

    def batcher(self, training: bool) -> Batcher:
        return self.kind.batcher(training)

    def bucket_lengths(self, rows: Array) -> Array | None:
        return self.kind.bucket_lengths(rows)

    def batch_columns(self) -> dict[str, Array]:
        return self.kind.batch_columns()

    def depict(self, sample: Batch) -> Any:
        return self.kind.depict(sample)

    def report_sizes(self, rows: Array) -> dict[str, Array]:
        return self.kind.report_sizes(rows)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return self.kind.on_after_batch_transfer(batch, dataloader_idx)

    @property
    def normalizes(self) -> str:
        return self.kind.normalizes


def _make_kind(stored: dict[str, Any], own: dict[str, Any] | None) -> DataModule:
    spec = {"class_path": stored["class_path"], "init_args": stored.get("init_args", {}) | (own or {})}
    refuse_classes(spec, "data")
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--kind", type=DataModule)
    try:
        parsed = parser.parse_object({"kind": spec})
    except argparse.ArgumentError as error:
        raise DataError(f"The options of the shards' kind cannot be read: {cause(error)}") from None
    refuse_functions(parsed.kind, "data")
    kind: DataModule = parser.instantiate(parsed).kind
    return kind
