"""One call for your tests: `check_datamodule(MyDataModule(...))`."""

import copy
import pickle
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from lightning import LightningDataModule

from feedline.data.base import DataModule
from feedline.engine.audit.reading import loader_of
from feedline.engine.audit.run import audit_in_full
from feedline.engine.cache import LocalStore
from feedline.engine.cache.readers import Reader
from feedline.engine.cache.user_code import UserCode
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, cause, some
from feedline.engine.loading.collate import BatchDataset
from feedline.engine.loading.job import digest_batch, is_random, seeded
from feedline.engine.loading.trainer import idle_trainer
from feedline.engine.samples import SKIPPED, SPLITS, TEST, TRAIN, VAL, Samples
from feedline.engine.workers import thread_map

BATCHES = 4  # how many batches to compare, where a check does not need a whole epoch
WORKER_ADVICE = "Open files and connections lazily, once in each worker, and define transforms at the top of a module."


class BrokenPromise(AssertionError, DataError):
    """Raised by `check_datamodule`. Its message lists each fault, and how to fix it."""


def check_datamodule(module: LightningDataModule) -> None:
    """Check a DataModule for leakage and loader faults that would make its scores misleading.

    It checks that no group or duplicate crosses splits, that evaluation is deterministic, that the loaders neither lose
    nor repeat rows, that statistics depend on the training rows alone, and that workers make the same batches.

    Any other `LightningDataModule` is judged by what its loaders yield, which shows neither groups nor statistics.

    Args:
        module: The DataModule, which is not modified. It is rebuilt from its constructor's arguments several times with
            no cache, so give it small data.

    Raises:
        BrokenPromise: With every fault that was found.
    """
    faults = _faults_of(module) if isinstance(module, DataModule) else audit_in_full(copy.copy(module)).faults()
    if faults:
        raise BrokenPromise("\n- ".join([f"{type(module).__name__} breaks these promises:", *faults]))


def _faults_of(original: DataModule) -> list[str]:
    try:
        module = _rebuilt(original)
    except Exception as error:
        raise BrokenPromise(f"{type(original).__name__} cannot be set up: {cause(error)}") from error
    checks = {
        "Groups cross": _crossing_groups,
        "Evaluation is random": _random_evaluation,
        "Rows are lost or repeated": _rows_lost_or_repeated,
        "Statistics depend on test rows": _fitted_on_test_rows,
        "Trouble with workers": _trouble_with_workers,
    }
    faults = []
    for name, check in checks.items():
        try:
            faults += [f"{name}: {fault}" for fault in check(module)]
        except Exception as error:
            faults.append(f"{name}: the check met {cause(error)}")
    return faults


def _rebuilt(module: DataModule, cls: type[DataModule] | None = None, **options: Any) -> DataModule:
    """Set up a fresh copy of the module, with these options overridden, as an instance of `cls` if given."""
    positional, named = module.made_with
    fresh = (cls or type(module))(*positional, **named)
    vars(fresh).update({"cache_dir": None, "num_workers": 0, "batch_keys": None} | options)
    fresh.prepare_data()
    fresh.setup("fit")
    fresh.setup("test")
    return fresh


def _loaded_rows(module: DataModule, split: str) -> Array:
    """Return the rows that a split's loader yields. A wrapped Dataset's batches have no `row`, so its split is used."""
    batches = [batch["row"] for batch in loader_of(module, split) if isinstance(batch, dict) and "row" in batch]
    return np.concatenate(batches) if batches else module.for_training().rows_in(split)


def _digests(module: DataModule, split: str, seed: int = 0, most: int | None = BATCHES) -> list[int]:
    """Hash the inputs of a split's first `most` batches, as the model gets them after the transfer hooks."""
    idle_trainer(module, "validate" if split == "val" else split)  # for hooks that look at the Trainer's stage
    try:
        with seeded(seed):
            batches = (
                module.on_after_batch_transfer(module.on_before_batch_transfer(batch, 0), 0)
                for batch in islice(loader_of(module, split), most)
            )
            # Row and scene numbers shift when other rows go, and no model is given them.
            return [digest_batch(batch.get("input", batch) if isinstance(batch, dict) else batch) for batch in batches]
    finally:
        module.trainer = None


def _changed_statistics(before: dict[str, Any], after: dict[str, Any]) -> str:
    """Name the statistics that differ. A target's names come from all rows, and its state is not the user's to fit."""
    return some(name for name in before if name != "target" and digest_batch(before[name]) != digest_batch(after[name]))


def _crossing_groups(module: DataModule) -> Iterator[str]:
    """Report groups, or sets of duplicates, that appear in the loaders of two splits."""
    prepared = module.for_training()
    _, first, family = np.unique(prepared.decoded.copies, return_index=True, return_inverse=True)
    copies = [f"the copies of {id}" for id in prepared.samples.texts("id", first[family])]
    loaded = [_loaded_rows(module, split) for split in SPLITS[:SKIPPED]]
    for names in (prepared.samples.texts("group"), copies):
        train, val, test = ({names[row] for row in rows} - {""} for rows in loaded)
        if crossing := sorted(train & val | train & test | val & test):
            yield (
                f"{some(crossing)} reach the loaders of two splits. Return the groups from find_samples as "
                "Samples(group=...), and leave the split and the loaders to the base class."
            )
            return


def _random_evaluation(module: DataModule) -> Iterator[str]:
    """Report validation or test batches that vary with the seed.

    Evaluation always uses the same seed, so an augmented loader would still repeat itself. Other seeds are tried too.
    """
    prepared = module.for_training()
    for split in ("val", "test"):
        if not len(rows := prepared.rows_in(split)):
            continue
        batches = loader_of(module, split).dataset
        batches = batches if isinstance(batches, BatchDataset) else prepared.batches(split)
        passes = {tuple(_digests(module, split, seed, None)) for seed in range(3)}
        if len(passes) > 1 or is_random(batches.make, rows):
            yield f"the {split} batches vary. Augment in train_transform alone, and do not shuffle evaluation."


def _rows_lost_or_repeated(module: DataModule) -> Iterator[str]:
    """Report a loader that does not yield each of its rows once, unless its sampler is meant not to."""
    prepared = module.for_training()
    sampler = module.make_batch_sampler("train")
    resamples = sampler.drop_last or sampler.weights is not None or sampler.own_sampler is not None
    for split in SPLITS[VAL if resamples else TRAIN : SKIPPED]:
        rows, counts = np.unique(_loaded_rows(module, split), return_counts=True)
        for what, wrong in (("loses", np.setdiff1d(prepared.rows_in(split), rows)), ("repeats", rows[counts > 1])):
            if len(wrong):
                yield (
                    f"the {split} loader {what} {some(prepared.samples.texts('id', wrong))}. Use the base class's "
                    "loaders. To leave a row out, give it the split skipped in find_samples."
                )


def _fitted_on_test_rows(module: DataModule) -> Iterator[str]:
    """Report leakage: alter the validation and test rows, and see if the statistics or training batches change."""
    prepared = module.for_training()
    train_rows = prepared.rows_in("train")
    held_out = np.flatnonzero(np.isin(prepared.split, (VAL, TEST)))
    if not len(held_out):
        return
    altered = prepared.decoded.modality.with_other_rows_changed(prepared.decoded.store, train_rows)
    if altered is not None:  # the rows overlap, as windows of one series do
        if changed := _changed_statistics(module.fit_statistics(altered, train_rows), prepared.statistics):
            yield f"changing validation and test steps changes {changed}. Fit on the training rows alone."
        return
    strata = prepared.target.tags(prepared.samples).strata()[held_out]
    one_per_stratum = held_out[np.unique(strata, return_index=True)[1]]
    ids = prepared.samples.texts("id", held_out)
    before = _on_rows(module, np.union1d(train_rows, held_out), {})
    after = _on_rows(module, np.union1d(train_rows, one_per_stratum), dict.fromkeys(ids, ids[0]))
    changed = _changed_statistics(before.for_training().statistics, after.for_training().statistics)
    if changed or _digests(before, "train") != _digests(after, "train"):
        yield (
            f"changing validation and test rows changes {changed or 'the training batches'}. Work out all "
            "statistics in fit_statistics, from its rows alone, and none in find_samples, read or setup."
        )


def _on_rows(module: DataModule, rows: Array, stand_ins: dict[str, str]) -> DataModule:
    """Rebuild the module on `rows` alone, with the same training rows. An id in `stand_ins` reads as another id."""
    cls = type(module)
    samples = module.for_training().samples
    split = np.where(module.for_training().split[rows] == TRAIN, "train", "test")

    def find_samples(self: DataModule) -> Samples:
        cls.find_samples(self)  # for whatever it opens or works out
        known = {name: samples[name].take(rows) for name in ("id", "label", "group", "target_file") if name in samples}
        further = {name: column.take(rows) for name, column in samples.unused.items()}
        return Samples(**known, split=split, columns=further, classes=samples.classes)

    def read(self: DataModule, id: str) -> Any:
        id = stand_ins.get(id, id)
        if cls.read is DataModule.read:
            if "file" in samples:
                return self.read_file(self.base_folder / samples.cell("file", samples.row_of[id]))
            if "inline" in samples:
                return samples.cell("inline", samples.row_of[id])
        return cls.read(self, id)

    return _rebuilt(
        module,
        type(f"Varied{cls.__name__}", (cls,), {"find_samples": find_samples, "read": read}),
        inherited=frozenset(module.__dataclass_fields__),  # its options may no longer apply
        val_fraction=0,
        resplit=False,
        fold=None,
        weight_column=None,
        label_separator=None,
        decimal=".",
    )


def _trouble_with_workers(module: DataModule) -> Iterator[str]:
    """Report reads that are not thread-safe, state that cannot be pickled, and batches that differ in workers."""
    with_workers = _rebuilt(module, num_workers=2, worker_type="process")
    prepared = with_workers.for_training()
    state: dict[str, Any] = {"the training transform": prepared.batches("train").collate}
    if isinstance(store := prepared.decoded.store, LocalStore):
        reader = store.reader
        state |= _user_attributes(reader)

        def read(entry: Any) -> int:
            return digest_batch(reader.decode(reader.read(entry)).parts)

        entries = reader.entries(prepared.samples.used[:64])
        if list(thread_map(read, entries, 4)) != list(map(read, entries)):
            yield f"read gives other results when several threads call it. {WORKER_ADVICE}"
    for name, value in state.items():
        try:
            pickle.dumps(value)
        except Exception as error:
            yield (
                f"{name} cannot be sent to a worker process, as macOS and Windows need ({cause(error)}). "
                f"{WORKER_ADVICE}"
            )
    without_workers = _rebuilt(module)
    try:
        if any(_digests(with_workers, split) != _digests(without_workers, split) for split in ("train", "val")):
            yield (
                "worker processes make other batches than the main process. Keep no state between samples, and "
                "draw from torch's generator."
            )
    except Exception as error:
        yield f"a worker process fails with {cause(error)}. {WORKER_ADVICE}"


def _user_attributes(reader: Reader) -> dict[str, Any]:
    """Collect the attributes of the user's module, which are pickled with any of its methods that the reader holds."""
    attributes: dict[str, Any] = {}
    for value in vars(reader).values():
        if isinstance(value, Reader):
            attributes |= _user_attributes(value)
        elif isinstance(owner := getattr(value, "__self__", None), UserCode):
            attributes |= owner.attributes
    return attributes
