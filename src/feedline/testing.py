"""One call for your tests: `check_datamodule(MyDataModule(...))`."""

import pickle
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from feedline.core.batch import digest_batch, seeded
from feedline.core.datamodule import DataModule
from feedline.core.digests import Array
from feedline.core.errors import DataError, cause, some
from feedline.core.samples import SKIPPED, SPLITS, TRAIN, Samples
from feedline.core.store.decoder import ModuleDecoder
from feedline.core.workers import in_threads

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
        kind, (arguments, named) = type(self.original), self.original.arguments
        module: DataModule = (type(kind.__name__, (kind,), methods) if methods else kind)(*arguments, **named)
        vars(module).update({"cache_dir": None, "num_workers": 0, "batch_keys": None} | options)
        module.prepare_data()
        module.setup("fit")
        module.setup("test")
        return module

    @cached_property
    def module(self) -> DataModule:
        return self.make()

    @cached_property
    def delivered(self) -> dict[str, Array]:
        """The rows that each loader really hands over. Items of a wrapped Dataset carry none: those are as planned."""
        rows = {}
        for split in USED:
            batches = [batch.get("row") if isinstance(batch, dict) else None for batch in _loader(self.module, split)]
            unmarked = not batches or any(batch is None for batch in batches)
            rows[split] = self.module.rows_in(split) if unmarked else np.concatenate(batches)  # type: ignore[arg-type]
        return rows


def _loader(module: DataModule, split: str) -> Any:
    return getattr(module, f"{split}_dataloader")()


def _digests(module: DataModule, split: str, seed: int = 0, most: int | None = BATCHES) -> list[int]:
    with seeded(seed):
        batches = islice(_loader(module, split), most)
        # Row and scene numbers shift when other rows go, and no model is given them.
        return [digest_batch(batch.get("input", batch) if isinstance(batch, dict) else batch) for batch in batches]


def _crossing_groups(trial: _Trial) -> Iterator[str]:
    module = trial.module
    copies = np.array(
        [f"the copies of {module.samples.id[row]}" for row in np.unique(module.copies, return_index=True)[1]],
        object,
    )
    for names in (module.samples.group, copies[np.unique(module.copies, return_inverse=True)[1]]):
        train, val, test = (set(names[trial.delivered[split]]) - {""} for split in USED)
        if crossing := sorted(train & val | train & test | val & test):
            yield (
                f"{some(crossing)} reach the loaders of two splits. Return the groups from find_samples as "
                "Samples(group=...), and leave the split and the loaders to the base class."
            )
            return


def _random_evaluation(trial: _Trial) -> Iterator[str]:
    for split in USED[1:]:
        if len({tuple(_digests(trial.module, split, seed, None)) for seed in range(3)}) > 1:
            yield f"passes over {split} differ. Augment in train_transform alone, and do not shuffle evaluation."


def _rows_lost_or_repeated(trial: _Trial) -> Iterator[str]:
    module = trial.module
    for split, rows in trial.delivered.items():
        if split == "train" and (module.balance == "sampler" or module.drop_last):
            continue
        counts = np.bincount(rows, minlength=len(module.samples))
        for what, wrong in (
            ("loses", (module.side == SPLITS.index(split)) & (counts == 0)),
            ("repeats", counts > 1),
        ):
            if wrong.any():
                yield (
                    f"the {split} loader {what} {some(module.samples.id[wrong])}. Use the base class's loaders, and "
                    "leave rows out in find_samples with samples.skip, which lists them."
                )


def _fitted_on_test_rows(trial: _Trial) -> Iterator[str]:
    """Keep the training rows, change what the others are, and see that training does not notice."""
    module, kind = trial.module, type(trial.original)
    found, training = module.samples, module.side == TRAIN
    held_out = np.flatnonzero(~training & (module.side != SKIPPED))
    if not len(held_out):
        return
    one_of_each = held_out[np.unique(module.labels[held_out], return_index=True)[1]]
    others = set(found.id[held_out])

    def variant(rows: Array, swap: bool) -> DataModule:
        def find_samples(self: DataModule) -> Samples:
            kind.find_samples(self)  # for whatever it opens or works out
            inline = None if found.inline is None else found.inline[rows]
            return Samples(
                found.id[rows],
                found.label[rows],
                found.group[rows],
                split=np.where(training[rows], "train", "test"),
                inline=inline,
            )

        def read(self: DataModule, id: str) -> Any:
            return kind.read(self, found.id[held_out[0]] if swap and id in others else id)

        return trial.make({"find_samples": find_samples, "read": read}, val_fraction=0, resplit=False, fold=None)

    rows = np.flatnonzero(training)
    before, after = variant(np.union1d(rows, held_out), False), variant(np.union1d(rows, one_of_each), True)
    names = ("fitted", "mean", "std", "vocab_size", "class_weights")
    changed = [
        name for name in names if digest_batch(getattr(before, name, None)) != digest_batch(getattr(after, name, None))
    ]
    if changed or _digests(before, "train") != _digests(after, "train"):
        yield (
            f"changing validation and test rows changes {some(changed) or 'the training batches'}. Work out all "
            "statistics in fit(rows), from those rows alone, and none in find_samples, read or setup."
        )


def _trouble_with_workers(trial: _Trial) -> Iterator[str]:
    module, fresh = trial.module, trial.make(num_workers=2, worker_type="process")
    advice = "Open files and connections lazily, once in each worker, and define transforms at the top of a module."
    batches = fresh.batches("train")
    state = {name: value for name, value in vars(batches).items() if name != "store"}
    if isinstance(decoder := fresh.store.decoder, ModuleDecoder):
        state |= decoder.picklable_attributes()
        rows = np.flatnonzero(module.side != SKIPPED)[:64].tolist()

        def read(row: int) -> int:
            return digest_batch(decoder.decode(row, None).array)

        if list(in_threads(read, rows, 4)) != list(map(read, rows)):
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
