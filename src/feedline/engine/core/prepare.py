"""Split a corpus and fit it, for one of four purposes. The result is frozen."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline.engine.core.modality import Statistics
from feedline.engine.core.source import DecodedDataset
from feedline.engine.core.target import Target, restored_target
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.gallery import Gallery, Tile
from feedline.engine.loading.batch_sampler import BatchSampler
from feedline.engine.loading.collate import BatchDataset
from feedline.engine.loading.job import Job, is_random
from feedline.engine.options import Options
from feedline.engine.samples import SKIPPED, SPLITS, TEST, TRAIN, Samples
from feedline.engine.samples.screen import refuse_widely_broken
from feedline.engine.split.ancestors import seen_by_ancestors
from feedline.engine.split.assign import Assignment
from feedline.engine.split.findings import Finding, about_notes, about_split, about_tags
from feedline.engine.split.given import marked
from feedline.engine.split.record import Record
from feedline.engine.split.undeclared import undeclared_groups


@dataclass(frozen=True)
class Run:
    """What a checkpoint holds of the data. None of it is ever worked out again."""

    target: Target
    statistics: Statistics
    record: Record
    root: str


@dataclass(frozen=True)
class Prepared:
    """Each array has a value for every row, in the order of split.csv."""

    decoded: DecodedDataset
    samples: Samples  # the corpus's, with the notes of the split
    split: Array
    groups: Array  # a key that a row shares with its group and its copies
    labels: Array
    target: Target
    statistics: Statistics
    findings: list[Finding]

    @cached_property
    def run(self) -> Run:
        record = self.decoded.splitter.record(self.samples, self.decoded.store.index, self.split)
        return Run(self.target, self.statistics, record, os.path.realpath(self.decoded.root))

    def rows_in(self, split: str) -> Array:
        if split not in SPLITS[:SKIPPED]:
            raise DataError(f"There is no split called {split!r}: there are train, val and test.")
        return np.flatnonzero(self.split == SPLITS.index(split))

    def batch_sampler(self, split: str, options: Options, ranks: int = 1) -> BatchSampler:
        rows, store, size = self.rows_in(split), self.decoded.store, options.batch_size
        if split != "train":
            outputs = len(self.target.names) if self.target.geometry == "paired" else 0
            return BatchSampler(rows, self.decoded.modality.scored_at_once(store, rows, outputs, size), ranks)
        weights = self.target.tags(self.samples).row_weights(rows) if options.balance == "sampler" else None
        lengths = self.decoded.modality.lengths(store, rows)
        batch_sampler = BatchSampler(rows, size, ranks, True, options.seed, weights, lengths, options.drop_last)
        if store.blocks is None:
            return batch_sampler
        return replace(batch_sampler, blocks=store.blocks[rows], window=max(1, store.buffer // size))

    def batches(self, split: str) -> BatchDataset:
        modality, store = self.decoded.modality, self.decoded.store
        collate = modality.collate(self.statistics, training=split == "train")
        columns, stored = modality.columns(self.samples, self.labels), "target" in store.parts
        if stored or not self.labels.size:
            columns.pop("label", None)
        return BatchDataset(
            self.samples, store, self.target.collate(collate, split == "train") if stored else collate, columns
        )

    def show(self, rows: Array, captions: Sequence[str], split: str = "val", seed: int = 0) -> Gallery:
        batches, decoded, tiles = self.batches(split), self.decoded, []
        for row, caption in zip(rows.tolist(), captions, strict=True):
            shown = decoded.modality.depict(
                batches.make(Job(np.array([row]), (seed, row))), decoded.store[row], self.statistics
            )
            tiles.append(Tile(shown, caption, self.samples.cell("id", row)))
        return Gallery(tiles)


def prepare(decoded: DecodedDataset, target: Target, options: Options, ancestors: Sequence[object] = ()) -> Prepared:
    """For a new run: draw the split, and fit on its training rows alone. It may start from the weights of others."""
    modality, statistics = decoded.modality, decoded.packed[1] if decoded.packed else {}
    samples, target = _inspected(
        decoded, restored_target(decoded.samples.classes, statistics) if statistics else target, options
    )
    assigned = _deal(decoded, samples, target, options)
    rows = np.flatnonzero(assigned.split == TRAIN)
    if not statistics:
        target, statistics = target.fit(samples, rows)
        statistics |= modality.fit(decoded.store, rows) | {"target": target.state(), "geometry": target.geometry}
    statistics = statistics | {"ancestors": ancestors} if ancestors else statistics
    prepared = _reviewed(decoded, samples, assigned, target, statistics, options)

    scored = prepared.batches("val")
    modality.check_batches(prepared.batches("train"), scored, rows)
    if scored.collate.runs_user_code and is_random(scored.make, rows):
        raise DataError(modality.if_random)
    return prepared


def resumed(decoded: DecodedDataset, run: Run, options: Options, earlier_ids: Iterable[str] = ()) -> Prepared:
    """To go on with a run, whose rows these must be. Given its ids, a refusal names the lost ones."""
    readable, ids = decoded.store.index["readable"], decoded.samples.texts("id")
    now = Record.of(decoded.samples, decoded.store.index)
    if changes := run.record.difference(now, [ids[row] for row in np.flatnonzero(readable)]):
        changes += f"; gone: {some(gone)}" if (gone := sorted(set(earlier_ids) - set(ids))) else ""
        raise DataError(f"{decoded.root} is not as it was in the run ({changes}). Put it back, or start a new run.")
    samples = _inspected(decoded, run.target, options, run.statistics)[0]
    assigned = decoded.splitter.as_stored(samples, decoded.store.index, decoded.copies, run.record)
    with suppress(DataError):  # dealing again gives the reasons for skipping too, as long as it comes out the same
        again = _deal(decoded, samples, run.target, options)
        assigned = again if np.array_equal(again.split, assigned.split) else assigned
    return _reviewed(decoded, samples, assigned, run.target, run.statistics, options)


def unseen(decoded: DecodedDataset, run: Run, options: Options, new_groups: bool = False) -> Prepared:
    """To score a run: the test rows are those that it never saw."""
    samples, index = _inspected(decoded, run.target, options, run.statistics)[0], decoded.store.index
    own, named = os.path.realpath(decoded.root) == run.root, decoded.modality.named_groups and not new_groups
    assigned = decoded.splitter.unseen(
        samples, index, decoded.copies, run.record, options, own_root=own, named_groups=named
    )
    prepared = _reviewed(decoded, samples, assigned, run.target, run.statistics, options, named)
    if not len(prepared.rows_in("test")):
        reasons = "; ".join(reason.text for reason in prepared.samples.reasons if reason.skips)
        raise DataError(f"{decoded.root} has no row left to score. Its rows are skipped as: {reasons}.")
    return prepared


def inputs(decoded: DecodedDataset, run: Run) -> Prepared:
    """To predict: all that can be read are test rows."""
    samples = decoded.samples.noting(marked(decoded.samples))
    samples = samples.noting(*decoded.modality.inspect(samples, decoded.store, run.statistics))
    split, labels = np.where(samples.skipped, SKIPPED, TEST), run.target.parse(samples.unlabelled())[0]
    return Prepared(decoded, samples, split, decoded.copies, labels, run.target, run.statistics, [])


def _inspected(
    decoded: DecodedDataset, target: Target, options: Options, run: Statistics | None = None
) -> tuple[Samples, Target]:
    """Unless a `run` fitted it, the target gets its names here."""
    if decoded.packed:
        return decoded.samples, target
    decoded.modality.refuse(samples := decoded.samples.noting(marked(decoded.samples)), decoded.store)
    samples = samples.noting(*decoded.modality.inspect(samples, decoded.store, run or {}))
    refuse_widely_broken(samples, decoded.root)
    target = target.named_by(samples, decoded.store, decoded.modality, options) if run is None else target
    return target.inspect(samples, decoded.store, decoded.modality, options), target


def _deal(decoded: DecodedDataset, samples: Samples, target: Target, options: Options) -> Assignment:
    if decoded.packed:
        return decoded.packed[0]
    return decoded.splitter.assign_splits(
        samples, target.tags(samples).strata(), decoded.store.index, decoded.copies, options
    )


def _reviewed(
    decoded: DecodedDataset,
    samples: Samples,
    assigned: Assignment,
    target: Target,
    statistics: Statistics,
    options: Options,
    named: bool = True,
) -> Prepared:
    samples = samples.noting(*assigned.notes)
    labels, notes = target.parse(samples)
    notes += seen_by_ancestors(decoded, samples, assigned.split, statistics, options, named)
    samples, split = samples.noting(*notes), assigned.split.astype(np.int8)
    for note in filter(lambda note: note.reason.skips, notes):
        split[note.rows] = SKIPPED
    findings = about_notes(samples) + decoded.splitter.findings(split)
    if TRAIN in split:
        tags = target.tags(samples)
        findings += [*about_tags(tags, split, target.noun), *about_split(samples, assigned, bool(options.fold))]
        findings += undeclared_groups(
            samples, assigned, tags.strata(), decoded.store, decoded.modality.profile, options
        )
    findings.sort(key=lambda finding: finding.urgency)
    return Prepared(decoded, samples, split, assigned.groups, labels, target, statistics, findings)
