"""Where the rows are. Opening a source gives a corpus: all that is known of the data before it is split."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from feedline.engine.cache import Store
from feedline.engine.cache.build import build_store
from feedline.engine.cache.readers import Calls, Cells, Files, Reader
from feedline.engine.cache.store import PositionStore
from feedline.engine.cache.user_code import UserCode, refuse_random_reads, with_targets
from feedline.engine.core.modality import Modality, Statistics
from feedline.engine.core.target import Target
from feedline.engine.digests import Array
from feedline.engine.duplicates.families import find_copies
from feedline.engine.errors import DataError
from feedline.engine.options import Options
from feedline.engine.samples import Samples
from feedline.engine.samples.screen import screen_rows
from feedline.engine.split.assign import Assignment
from feedline.engine.split.splitter import Splitter


@dataclass(frozen=True)
class DecodedDataset:
    root: Path
    modality: Modality
    samples: Samples
    store: Store
    copies: Array  # a number that a row shares with its family: its copies, altered or not
    packed: tuple[Assignment, Statistics] | None = None  # for data that was split and fitted when it was packed
    splitter: Splitter = field(default_factory=Splitter)


class Source(Protocol):
    def open(self, modality: Modality, target: Target, options: Options) -> DecodedDataset: ...


@dataclass(frozen=True)
class Listed:
    """What a module's `find_samples` lists. Nothing is stored but each row's position, as for a Dataset."""

    module: Any

    def open(self, modality: Modality, target: Target, options: Options) -> DecodedDataset:
        samples, store = self.store(screen_rows(target.screen(self.find(), options), options.root), modality, target)
        pa.default_memory_pool().release_unused()  # Arrow would keep what reading the tables took
        samples, copies = find_copies(samples, store, modality.similarity(), options)
        return DecodedDataset(options.root, modality, samples, store, copies)

    def open_inputs(self, modality: Modality) -> DecodedDataset:
        """To predict: the rows need no labels, and none is left out for what the others are."""
        samples, store = self.store(self.find(), modality, Target())
        return DecodedDataset(self.module.root, modality, samples, store, np.arange(len(samples)))

    def find(self) -> Samples:
        samples = self.module.find_samples()
        if not isinstance(samples, Samples) or not len(samples):
            raise DataError(f"{type(self.module).__name__}.find_samples must return Samples with at least one row.")
        return samples

    def store(self, samples: Samples, modality: Modality, target: Target) -> tuple[Samples, Store]:
        return samples, PositionStore(samples)


@dataclass(frozen=True)
class Local(Listed):
    """The same, decoded into a store on this machine: by default, the folders and tables under the root."""

    built_in: type  # the class whose `read`, `read_file` and `fingerprint` are not the user's own

    def store(self, samples: Samples, modality: Modality, target: Target) -> tuple[Samples, Store]:
        module, own = self.module, UserCode(self.module, self.built_in)
        reader: Reader
        if own.reads_by_id:
            reader = Calls(samples, modality.decode, own.read, own.fingerprint if own.has("fingerprint") else None)
        elif "inline" in samples:
            reader = Cells(samples, modality.decode)
        else:
            read_file = own.read_file if own.has("read_file") else modality.read_file
            reader = Files(samples, modality.decode, module.base_folder, read_file, modality.max_file_bytes)
        recipe: str | None = repr([type(modality).__name__, modality.recipe()])
        if own.has("read") or own.has("read_file"):
            refuse_random_reads(reader, type(module).__name__)
            added = own.recipe(declared={one.name for one in (*fields(Options), *fields(modality))})
            recipe = added and f"{recipe} {added}"
        parts, facts = modality.parts, modality.facts
        if target.stored and (paired := with_targets(reader, own, target.decode)):
            reader, parts, facts = paired, (*parts, "target"), [*facts, ("target_digest", "u8")]
            recipe = recipe and f"{recipe} {target.recipe()}"
        store, unreadable = build_store(reader, parts, facts, recipe, module.cache_dir, module.root)
        return samples.noting(unreadable), store
