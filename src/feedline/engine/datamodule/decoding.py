"""Sources of samples. Opening one lists the rows, decodes them into a store, and finds the duplicates."""

from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from feedline.engine.cache import Store
from feedline.engine.cache.build import Workers, build_store
from feedline.engine.cache.readers import Calls, Cells, Files, Reader, WithTarget, decode_paired
from feedline.engine.cache.store import PositionStore
from feedline.engine.cache.user_code import UserCode, is_stale, raise_users_error, refuse_random_reads
from feedline.engine.core import DecodedDataset, Modality
from feedline.engine.core.target import Target
from feedline.engine.datamodule.named_columns import with_named_columns
from feedline.engine.duplicates.families import find_families
from feedline.engine.errors import DataError
from feedline.engine.options import Options
from feedline.engine.samples import Samples
from feedline.engine.samples.screen import screen_rows
from feedline.engine.workers import reporting_killed_workers


class Source(Protocol):
    def open(self, modality: Modality, target: Target, options: Options) -> DecodedDataset: ...


@dataclass(frozen=True)
class Listed:
    """The samples of a module's `find_samples`. Only each row's position is stored, as suits a torch Dataset."""

    module: Any

    @reporting_killed_workers()
    def open(self, modality: Modality, target: Target, options: Options) -> DecodedDataset:
        samples = screen_rows(target.screen(with_named_columns(self.find(), options), options), options.root)
        samples, store = self.store(samples, modality, target)
        pa.default_memory_pool().release_unused()  # Arrow would keep what reading the tables took
        samples, copies = find_families(
            samples, store, modality.similarity(), options, target=target.name, new_run=not self.module.is_restored()
        )
        return DecodedDataset(options.root, modality, samples, store, copies)

    @reporting_killed_workers()
    def open_inputs(self, modality: Modality) -> DecodedDataset:
        """For prediction: the rows need no labels, and duplicates are not looked for."""
        samples = with_named_columns(self.find(), self.module, predicting=True)
        samples, store = self.store(samples, modality, Target())
        return DecodedDataset(self.module.root, modality, samples, store, np.arange(len(samples)))

    def find(self) -> Samples:
        samples = self.module.find_samples()
        if not isinstance(samples, Samples) or not len(samples):
            raise DataError(f"{type(self.module).__name__}.find_samples must return Samples with at least one row.")
        return samples

    def store(self, samples: Samples, modality: Modality, target: Target) -> tuple[Samples, Store]:
        return samples, PositionStore(samples)


class Local(Listed):
    """The samples of a module's `find_samples`, decoded into the cache on this machine."""

    def store(self, samples: Samples, modality: Modality, target: Target) -> tuple[Samples, Store]:
        module = self.module
        own = module.user_code()  # only now: a worker needs the attributes that `find_samples` has set
        reader = inputs = self._input_reader(samples, modality, own)
        recipe: str | None = repr([type(modality).__name__, modality.recipe()])
        has_custom_read = own.has("read") or own.has("read_file")
        just_read = {}
        if has_custom_read:
            just_read = refuse_random_reads(inputs, type(module).__name__)
            added = own.recipe(declared=self._options_not_for_reading(modality, own))
            recipe = added and f"{recipe} {added}"
        parts, facts = modality.parts, modality.facts
        if target.stored and (targets := self._target_reader(samples, target, own)):
            reader = WithTarget(samples, partial(decode_paired, modality.decode), inputs, targets)
            parts = (*parts, "target")
            facts = [*facts, ("target_digest", "u8")]
            recipe = recipe and f"{recipe} {target.recipe()}"

        runs_user_code = has_custom_read or own.has("read_target")
        workers: Workers = "processes"
        if runs_user_code:
            workers = "threads" if module.num_workers != 0 else None
        build = partial(build_store, reader, parts, facts, recipe, module.cache_dir, module.root, workers=workers)
        store, unreadable = build()
        if recipe and is_stale(store, inputs, just_read):
            store, unreadable = build(reuse=False)
        if runs_user_code and not module.predicting:  # in prediction, any number of inputs may be unreadable
            raise_users_error(reader, unreadable.rows)
        return samples.with_notes(unreadable), store

    def _input_reader(self, samples: Samples, modality: Modality, own: UserCode) -> Reader:
        if own.has("read") or (own.has("read_file") and own.has("fingerprint")):
            return Calls(samples, modality.decode, own.read, own.fingerprint if own.has("fingerprint") else None)
        if "inline" in samples:
            return Cells(samples, modality.decode)
        read_file = own.read_file if own.has("read_file") else modality.read_file
        return Files(samples, modality.decode, self.module.base_folder, read_file, modality.max_file_bytes)

    def _target_reader(self, samples: Samples, target: Target, own: UserCode) -> Reader | None:
        if own.has("read_target"):
            reader = Calls(samples, target.decode, own.read_target, None)
            refuse_random_reads(reader, type(self.module).__name__, "read_target")
            return reader
        if "target_file" in samples:
            return Files(samples, target.decode, self.module.base_folder, Path, Modality.max_file_bytes, "target_file")
        return None

    def _options_not_for_reading(self, modality: Modality, own: UserCode) -> set[str]:
        """The options to leave out of the cache key of a user's `read`, so that changing `flip` decodes nothing."""
        declared = [*fields(Options), *fields(modality)]
        parent: Any = next(cls for cls in type(self.module).__mro__ if "make_modality" in vars(cls))
        built_in: Any = own.built_in
        if parent.read is built_in.read and parent.read_file is built_in.read_file:
            declared += fields(parent)
        return {option.name for option in declared}
