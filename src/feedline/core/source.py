"""Where the rows are. Opening a source gives a corpus: all that is known of the data before it is split."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from feedline.core.kind import Fitted, Kind
from feedline.core.target import Target
from feedline.digests import Array
from feedline.errors import DataError
from feedline.options import Options
from feedline.samples import Samples
from feedline.samples.screen import screen_rows
from feedline.split.copies import find_copies
from feedline.split.deal import Deal
from feedline.split.dealer import Dealer
from feedline.store import Store
from feedline.store.build import build_store
from feedline.store.own import OwnCode, refuse_random_reads, with_targets
from feedline.store.readers import Calls, Cells, Files, Reader
from feedline.store.store import PositionStore


@dataclass(frozen=True)
class Corpus:
    root: Path
    kind: Kind
    samples: Samples
    store: Store
    copies: Array  # a number that a row shares with its family: its copies, altered or not
    packed: tuple[Deal, Fitted] | None = None  # for data that was split and fitted when it was packed
    dealer: Dealer = field(default_factory=Dealer)


class Source(Protocol):
    def open(self, kind: Kind, target: Target, options: Options) -> Corpus: ...


@dataclass(frozen=True)
class Listed:
    """What a module's `find_samples` lists. Nothing is stored but each row's position, as for a Dataset."""

    module: Any

    def open(self, kind: Kind, target: Target, options: Options) -> Corpus:
        samples, store = self.store(screen_rows(target.screen(self.find(), options), options.root), kind, target)
        pa.default_memory_pool().release_unused()  # Arrow would keep what reading the tables took
        samples, copies = find_copies(samples, store, kind.likeness(), options)
        return Corpus(options.root, kind, samples, store, copies)

    def open_inputs(self, kind: Kind) -> Corpus:
        """To predict: the rows need no labels, and none is left out for what the others are."""
        samples, store = self.store(self.find(), kind, Target())
        return Corpus(self.module.root, kind, samples, store, np.arange(len(samples)))

    def find(self) -> Samples:
        samples = self.module.find_samples()
        if not isinstance(samples, Samples) or not len(samples):
            raise DataError(f"{type(self.module).__name__}.find_samples must return Samples with at least one row.")
        return samples

    def store(self, samples: Samples, kind: Kind, target: Target) -> tuple[Samples, Store]:
        return samples, PositionStore(samples)


@dataclass(frozen=True)
class Local(Listed):
    """The same, decoded into a store on this machine: by default, the folders and tables under the root."""

    built_in: type  # the class whose `read`, `read_file` and `fingerprint` are not the user's own

    def store(self, samples: Samples, kind: Kind, target: Target) -> tuple[Samples, Store]:
        module, own = self.module, OwnCode(self.module, self.built_in)
        reader: Reader
        if own.reads_by_id:
            reader = Calls(samples, kind.decode, own.read, own.fingerprint if own.has("fingerprint") else None)
        elif "inline" in samples:
            reader = Cells(samples, kind.decode)
        else:
            read_file = own.read_file if own.has("read_file") else kind.read_file
            reader = Files(samples, kind.decode, module.base_folder, read_file, kind.max_file_bytes)
        recipe: str | None = repr([type(kind).__name__, kind.recipe()])
        if own.has("read") or own.has("read_file"):
            refuse_random_reads(reader, type(module).__name__)
            added = own.recipe(declared={one.name for one in (*fields(Options), *fields(kind))})
            recipe = added and f"{recipe} {added}"
        parts, facts = kind.parts, kind.facts
        if target.stored and (paired := with_targets(reader, own, target.decode)):
            reader, parts, facts = paired, (*parts, "target"), [*facts, ("target_digest", "u8")]
            recipe = recipe and f"{recipe} {target.recipe()}"
        store, unreadable = build_store(reader, parts, facts, recipe, module.cache_dir, module.root)
        return samples.noting(unreadable), store
