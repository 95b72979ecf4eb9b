"""One call for your tests: `check_datamodule(MyDataModule(...))`."""

import copy
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from lightning import LightningDataModule

from feedline.data.base import DataModule
from feedline.engine.audit.run import audit_in_full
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

USED_SPLITS = SPLITS[:SKIPPED]
BATCHES = 4  # how many batches to compare, where a check does not need a whole epoch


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


def _faults_of(module: DataModule) -> list[str]:
    trial = _Trial(module)
    faults = []
    for name, check in _CHECKS.items():
        try:
            faults += [f"{name}: {fault}" for fault in check(trial)]
        except Exception as error:
            if "module" not in vars(trial):
                raise BrokenPromise(f"{type(module).__name__} cannot be set up: {cause(error)}") from error
            faults.append(f"{name}: the check met {cause(error)}")
    return faults


class _Trial:
    """Builds fresh copies of the module under test, and caches what several checks need."""

    def __init__(self, original: DataModule) -> None:
        self.original = original

    def make(self, methods: dict[str, Any] | None = None, **options: Any) -> DataModule:
        """Build and set up a copy of the module, with these methods and options overridden."""
        cls = type(self.original)
        positional, named = self.original.made_with
        module: DataModule = (type(f"Varied{cls.__name__}", (cls,), methods) if methods else cls)(*positional, **named)
        vars(module).update({"cache_dir": None, "num_workers": 0, "batch_keys": None} | options)
        if methods:  # its options may no longer apply
            module.inherited = frozenset(module.__dataclass_fields__)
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
    def loaded_rows(self) -> dict[str, Array]:
        """The rows that each split's loader yields. A wrapped Dataset's batches have no `row`, so its split is used."""
        rows = {}
        for split in USED_SPLITS:
            batches = [batch.get("row") if isinstance(batch, dict) else None for batch in _loader(self.module, split)]
            unmarked = not batches or any(batch is None for batch in batches)
            rows[split] = self.prepared.rows_in(split) if unmarked else np.concatenate(batches)  # type: ignore[arg-type]
        return rows


def _loader(module: DataModule, split: str) -> Any:
    return getattr(module, f"{split}_dataloader")()


def _digests(module: DataModule, split: str, seed: int = 0, most: int | None = BATCHES) -> list[int]:
    """Hash the inputs of a split's first `most` batches, as the model gets them after the transfer hooks."""
    with seeded(seed), _in_stage(module, split):
        batches = (
            module.on_after_batch_transfer(module.on_before_batch_transfer(batch, 0), 0)
            for batch in islice(_loader(module, split), most)
        )
        # Row and scene numbers shift when other rows go, and no model is given them.
        return [digest_batch(batch.get("input", batch) if isinstance(batch, dict) else batch) for batch in batches]


@contextmanager
def _in_stage(module: DataModule, split: str) -> Iterator[None]:
    """Attach an idle Trainer in this split's stage, for hooks that look at the Trainer's state."""
    idle_trainer(module, {"val": "validate"}.get(split, split))
    try:
        yield
    finally:
        module.trainer = None


def _crossing_groups(trial: _Trial) -> Iterator[str]:
    """Report groups, or sets of duplicates, that appear in the loaders of two splits."""
    samples = trial.prepared.samples
    _, first, family = np.unique(trial.prepared.decoded.copies, return_index=True, return_inverse=True)
    copies = [f"the copies of {id}" for id in samples.texts("id", first[family])]
    for names in (samples.texts("group"), copies):
        train, val, test = ({names[row] for row in trial.loaded_rows[split]} - {""} for split in USED_SPLITS)
        if crossing := sorted(train & val | train & test | val & test):
            yield (
                f"{some(crossing)} reach the loaders of two splits. Return the groups from find_samples as "
                "Samples(group=...), and leave the split and the loaders to the base class."
            )
            return


def _random_evaluation(trial: _Trial) -> Iterator[str]:
    """Report validation or test batches that vary with the seed.

    Evaluation always uses the same seed, so an augmented loader would still repeat itself. Other seeds are tried too.
    """
    prepared = trial.prepared
    for split in filter(lambda split: len(prepared.rows_in(split)), USED_SPLITS[1:]):
        batches = _loader(trial.module, split).dataset
        batches = batches if isinstance(batches, BatchDataset) else prepared.batches(split)
        passes = {tuple(_digests(trial.module, split, seed, None)) for seed in range(3)}
        if len(passes) > 1 or is_random(batches.make, prepared.rows_in(split)):
            yield f"the {split} batches vary. Augment in train_transform alone, and do not shuffle evaluation."


def _resamples(module: DataModule) -> bool:
    """Whether the training loader is meant to leave rows out or to repeat them."""
    sampler = module.make_batch_sampler("train")
    return sampler.drop_last or sampler.weights is not None or sampler.own_sampler is not None


def _rows_lost_or_repeated(trial: _Trial) -> Iterator[str]:
    module = trial.module
    prepared = trial.prepared
    for split, rows in trial.loaded_rows.items():
        if split == "train" and _resamples(module):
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
    """Report leakage: alter the validation and test rows, and see if the statistics or training batches change."""
    prepared = trial.prepared
    cls = type(trial.original)
    samples = prepared.samples
    training = prepared.split == TRAIN
    held_out = np.flatnonzero(~training & (prepared.split != SKIPPED))
    if not len(held_out):
        return
    decoded = prepared.decoded
    altered = decoded.modality.with_other_rows_changed(decoded.store, np.flatnonzero(training))
    if altered is not None:  # the rows overlap, as windows of one series do
        statistics = trial.module.fit_statistics(altered, np.flatnonzero(training))
        if changed := [
            name for name in statistics if digest_batch(statistics[name]) != digest_batch(prepared.statistics[name])
        ]:
            yield f"changing validation and test steps changes {some(changed)}. Fit on the training rows alone."
        return
    one_per_stratum = held_out[np.unique(prepared.target.tags(samples).strata()[held_out], return_index=True)[1]]
    held_out_ids = set(samples.texts("id", held_out))
    stand_in = samples.cell("id", held_out[0])

    def variant(rows: Array, swap: bool) -> DataModule:
        """Build the module on `rows` alone. With `swap`, every held-out row reads as one and the same sample."""

        def find_samples(self: DataModule) -> Samples:
            cls.find_samples(self)  # for whatever it opens or works out
            columns = {
                name: samples[name].take(rows) for name in ("id", "label", "group", "target_file") if name in samples
            }
            further = {name: column.take(rows) for name, column in samples.unused.items()}
            return Samples(
                **columns, split=np.where(training[rows], "train", "test"), columns=further, classes=samples.classes
            )

        def read(self: DataModule, id: str) -> Any:
            id = stand_in if swap and id in held_out_ids else id
            has_own_read = cls.read is not DataModule.read
            if "file" in samples and not has_own_read:
                return self.read_file(self.base_folder / samples.cell("file", samples.row_of[id]))
            if "inline" in samples and not has_own_read:
                return samples.cell("inline", samples.row_of[id])
            return cls.read(self, id)

        return trial.make(
            {"find_samples": find_samples, "read": read},
            val_fraction=0,
            resplit=False,
            fold=None,
            weight_column=None,
            label_separator=None,
            decimal=".",
        )

    rows = np.flatnonzero(training)
    before = variant(np.union1d(rows, held_out), swap=False)
    after = variant(np.union1d(rows, one_per_stratum), swap=True)
    original = before.for_training().statistics
    varied = after.for_training().statistics
    # A target's names come from all rows, and the rest of it is not the user's to fit.
    changed = [
        name for name in original if name != "target" and digest_batch(original[name]) != digest_batch(varied[name])
    ]
    if changed or _digests(before, "train") != _digests(after, "train"):
        yield (
            f"changing validation and test rows changes {some(changed) or 'the training batches'}. Work out all "
            "statistics in fit_statistics, from its rows alone, and none in find_samples, read or setup."
        )


def _trouble_with_workers(trial: _Trial) -> Iterator[str]:
    """Report reads that are not thread-safe, state that cannot be pickled, and batches that differ in workers."""
    with_workers = trial.make(num_workers=2, worker_type="process")
    advice = "Open files and connections lazily, once in each worker, and define transforms at the top of a module."
    prepared = with_workers.for_training()
    state: dict[str, Any] = {"the training transform": prepared.batches("train").collate}
    if isinstance(store := prepared.decoded.store, LocalStore):
        reader = store.reader
        entries = reader.entries(prepared.samples.used[:64])
        inner = [one for one in vars(reader).values() if isinstance(one, Reader)]
        for one in (reader, *inner):
            for method in vars(one).values():
                owner = getattr(method, "__self__", None)
                if isinstance(owner, UserCode):  # a user's method is pickled with its module's attributes
                    state |= owner.attributes

        def read(entry: Any) -> int:
            return digest_batch(reader.decode(reader.read(entry)).parts)

        if list(thread_map(read, entries, 4)) != list(map(read, entries)):
            yield f"read gives other results when several threads call it. {advice}"
    for name, value in state.items():
        try:
            pickle.dumps(value)
        except Exception as error:
            yield f"{name} cannot be sent to a worker process, as macOS and Windows need ({cause(error)}). {advice}"
    without_workers = trial.make()
    try:
        if any(_digests(with_workers, split) != _digests(without_workers, split) for split in USED_SPLITS[:2]):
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
