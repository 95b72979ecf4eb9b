"""One call for your tests: `check_datamodule(MyDataModule(...))`."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from feedline.data.base import DataModule
from feedline.engine.cache import LocalStore
from feedline.engine.cache.readers import Reader
from feedline.engine.cache.user_code import UserCode
from feedline.engine.core import Prepared
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, cause, some
from feedline.engine.loading.collate import BatchDataset
from feedline.engine.loading.job import digest_batch, is_random, seeded
from feedline.engine.loading.trainer import idle_trainer
from feedline.engine.samples import SKIPPED, SPLITS, TRAIN, Samples
from feedline.engine.workers import thread_map

USED = SPLITS[:SKIPPED]
BATCHES = 4  # that are compared, where a check does not need a whole epoch


class BrokenPromise(AssertionError, DataError):
    """Lists each fault that was found, with how to mend it."""


def check_datamodule(module: DataModule) -> None:
    """Raise `BrokenPromise` if a score from this module could mislead. The module itself is not touched.

    It is made again from its constructor's arguments, several times and with no cache, so give it small data.
    """
    if not isinstance(module, DataModule):
        raise BrokenPromise(
            f"{type(module).__name__} has no table of samples to check. Subclass a Feedline DataModule."
        )
    trial, faults = _Trial(module), []
    for name, check in _CHECKS.items():
        try:
            faults += [f"{name}: {fault}" for fault in check(trial)]
        except Exception as error:
            if "module" not in vars(trial):
                raise BrokenPromise(f"{type(module).__name__} cannot be set up: {cause(error)}") from error
            faults.append(f"{name}: the check met {cause(error)}")
    if faults:
        raise BrokenPromise("\n- ".join([f"{type(module).__name__} breaks these promises:", *faults]))


class _Trial:
    def __init__(self, original: DataModule) -> None:
        self.original = original

    def make(self, methods: dict[str, Any] | None = None, **options: Any) -> DataModule:
        cls, (positional, named) = type(self.original), self.original.made_with
        module: DataModule = (type(f"Varied{cls.__name__}", (cls,), methods) if methods else cls)(*positional, **named)
        vars(module).update({"cache_dir": None, "num_workers": 0, "batch_keys": None} | options)
        module.prepare_data()
        module.setup("fit")
        module.setup("test")
        return module

    @cached_property
    def module(self) -> DataModule:
        return self.make()

    @property
    def prepared(self) -> Prepared:
        return self.module.for_training()

    @cached_property
    def delivered(self) -> dict[str, Array]:
        """The rows that each loader really hands over. Items of a wrapped Dataset carry none: those are as planned."""
        rows = {}
        for split in USED:
            batches = [batch.get("row") if isinstance(batch, dict) else None for batch in _loader(self.module, split)]
            unmarked = not batches or any(batch is None for batch in batches)
            rows[split] = self.prepared.rows_in(split) if unmarked else np.concatenate(batches)  # type: ignore[arg-type]
        return rows


def _loader(module: DataModule, split: str) -> Any:
    return getattr(module, f"{split}_dataloader")()


def _digests(module: DataModule, split: str, seed: int = 0, most: int | None = BATCHES) -> list[int]:
    """Of the batches as a model gets them."""
    with seeded(seed), _as_if_in(module, split):
        batches = (
            module.on_after_batch_transfer(module.on_before_batch_transfer(batch, 0), 0)
            for batch in islice(_loader(module, split), most)
        )
        # Row and scene numbers shift when other rows go, and no model is given them.
        return [digest_batch(batch.get("input", batch) if isinstance(batch, dict) else batch) for batch in batches]


@contextmanager
def _as_if_in(module: DataModule, split: str) -> Iterator[None]:
    idle_trainer(module, {"val": "validate"}.get(split, split))
    try:
        yield
    finally:
        module.trainer = None


def _crossing_groups(trial: _Trial) -> Iterator[str]:
    samples = trial.prepared.samples
    _, first, family = np.unique(trial.prepared.decoded.copies, return_index=True, return_inverse=True)
    copies = [f"the copies of {id}" for id in samples.texts("id", first[family])]
    for names in (samples.texts("group"), copies):
        train, val, test = ({names[row] for row in trial.delivered[split]} - {""} for split in USED)
        if crossing := sorted(train & val | train & test | val & test):
            yield (
                f"{some(crossing)} reach the loaders of two splits. Return the groups from find_samples as "
                "Samples(group=...), and leave the split and the loaders to the base class."
            )
            return


def _random_evaluation(trial: _Trial) -> Iterator[str]:
    """Evaluation always has the same draw, so a loader can be augmented and still repeat itself. Try others."""
    prepared = trial.prepared
    for split in filter(lambda split: len(prepared.rows_in(split)), USED[1:]):
        batches = _loader(trial.module, split).dataset
        batches = batches if isinstance(batches, BatchDataset) else prepared.batches(split)
        passes = {tuple(_digests(trial.module, split, seed, None)) for seed in range(3)}
        if len(passes) > 1 or is_random(batches.make, prepared.rows_in(split)):
            yield f"the {split} batches vary. Augment in train_transform alone, and do not shuffle evaluation."


def _rows_lost_or_repeated(trial: _Trial) -> Iterator[str]:
    module, prepared = trial.module, trial.prepared
    for split, rows in trial.delivered.items():
        if split == "train" and (module.balance == "sampler" or module.drop_last):
            continue
        counts = np.bincount(rows, minlength=len(prepared.samples))
        for what, wrong in (
            ("loses", (prepared.split == SPLITS.index(split)) & (counts == 0)),
            ("repeats", counts > 1),
        ):
            if wrong.any():
                yield (
                    f"the {split} loader {what} {some(prepared.samples.texts('id', np.flatnonzero(wrong)))}. Use the "
                    "base class's loaders. To leave a row out, give it the split skipped in find_samples."
                )


def _fitted_on_test_rows(trial: _Trial) -> Iterator[str]:
    """Keep the training rows, change what the others are, and see that training does not notice."""
    prepared, cls = trial.prepared, type(trial.original)
    found, training = prepared.samples, prepared.split == TRAIN
    held_out = np.flatnonzero(~training & (prepared.split != SKIPPED))
    if not len(held_out):
        return
    decoded = prepared.decoded
    altered = decoded.modality.with_other_rows_changed(decoded.store, np.flatnonzero(training))
    if altered is not None:  # the rows are views of shared steps
        statistics = trial.module.fit_statistics(altered, np.flatnonzero(training))
        if changed := [
            name for name in statistics if digest_batch(statistics[name]) != digest_batch(prepared.statistics[name])
        ]:
            yield f"changing validation and test steps changes {some(changed)}. Fit on the training rows alone."
        return
    one_of_each = held_out[np.unique(prepared.target.tags(found).strata()[held_out], return_index=True)[1]]
    others, stand_in = set(found.texts("id", held_out)), found.cell("id", held_out[0])

    def variant(rows: Array, swap: bool) -> DataModule:
        def find_samples(self: DataModule) -> Samples:
            cls.find_samples(self)  # for whatever it opens or works out
            columns = {
                name: found[name].take(rows) for name in ("id", "label", "group", "target_file") if name in found
            }
            return Samples(**columns, split=np.where(training[rows], "train", "test"), classes=found.classes)

        def read(self: DataModule, id: str) -> Any:
            id = stand_in if swap and id in others else id
            own = cls.read is not DataModule.read
            if "file" in found and not own:
                return self.read_file(self.base_folder / found.cell("file", found.row_of[id]))
            return found.cell("inline", found.row_of[id]) if "inline" in found and not own else cls.read(self, id)

        return trial.make(
            {"find_samples": find_samples, "read": read},
            val_fraction=0,
            resplit=False,
            fold=None,
            label_separator=None,
            decimal=".",
        )

    rows = np.flatnonzero(training)
    before, after = variant(np.union1d(rows, held_out), False), variant(np.union1d(rows, one_of_each), True)
    one, other = before.for_training().statistics, after.for_training().statistics
    # A target's names come from all rows, and the rest of it is not the user's to fit.
    changed = [name for name in one if name != "target" and digest_batch(one[name]) != digest_batch(other[name])]
    if changed or _digests(before, "train") != _digests(after, "train"):
        yield (
            f"changing validation and test rows changes {some(changed) or 'the training batches'}. Work out all "
            "statistics in fit_statistics, from its rows alone, and none in find_samples, read or setup."
        )


def _trouble_with_workers(trial: _Trial) -> Iterator[str]:
    fresh = trial.make(num_workers=2, worker_type="process")
    advice = "Open files and connections lazily, once in each worker, and define transforms at the top of a module."
    prepared = fresh.for_training()
    state: dict[str, Any] = {"the training transform": prepared.batches("train").collate}
    if isinstance(store := prepared.decoded.store, LocalStore):
        reader, entries = store.reader, store.reader.entries(prepared.samples.used[:64])
        inner = [one for one in vars(reader).values() if isinstance(one, Reader)]
        for method in (
            value for one in (reader, *inner) for value in vars(one).values()
        ):  # a user's code travels with its module
            if isinstance(own := getattr(method, "__self__", None), UserCode):
                state |= own.attributes

        def read(entry: Any) -> int:
            return digest_batch(reader.decode(reader.read(entry)).parts)

        if list(thread_map(read, entries, 4)) != list(map(read, entries)):
            yield f"read gives other results when several threads call it. {advice}"
    for name, value in state.items():
        try:
            pickle.dumps(value)
        except Exception as error:
            yield f"{name} cannot be sent to a worker process, as macOS and Windows need ({cause(error)}). {advice}"
    alone = trial.make()
    try:
        if any(_digests(fresh, split) != _digests(alone, split) for split in USED[:2]):
            yield (
                "worker processes make other batches than the main process. Keep no state between samples, and "
                "draw from torch's generator."
            )
    except Exception as error:
        yield f"a worker process fails with {cause(error)}. {advice}"


_CHECKS: dict[str, Callable[[_Trial], Iterator[str]]] = {
    "Groups cross": _crossing_groups,
    "Evaluation is random": _random_evaluation,
    "Rows are lost or repeated": _rows_lost_or_repeated,
    "Statistics depend on test rows": _fitted_on_test_rows,
    "Trouble with workers": _trouble_with_workers,
}
