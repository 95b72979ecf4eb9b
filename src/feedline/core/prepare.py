"""Split a corpus and fit it, for one of four purposes. The result is frozen."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline.core.batch import Batches
from feedline.core.kind import Fitted
from feedline.core.plan import Plan
from feedline.core.source import Corpus
from feedline.core.target import Target, restored_target
from feedline.delivery.job import Job, is_random
from feedline.digests import Array
from feedline.errors import DataError, some
from feedline.gallery import Gallery, Tile
from feedline.options import Options
from feedline.samples import SKIPPED, SPLITS, TEST, TRAIN, Samples
from feedline.samples.screen import refuse_widely_broken
from feedline.split.ancestors import seen_by_ancestors
from feedline.split.deal import Deal
from feedline.split.findings import Finding, about_notes, about_split, about_tags
from feedline.split.forgotten import forgotten_groups
from feedline.split.given import marked
from feedline.split.record import Record


@dataclass(frozen=True)
class Run:
    """What a checkpoint holds of the data. None of it is ever worked out again."""

    target: Target
    fitted: Fitted
    record: Record
    root: str


@dataclass(frozen=True)
class Prepared:
    """Each array has a value for every row, in the order of split.csv."""

    corpus: Corpus
    samples: Samples  # the corpus's, with the notes of the split
    split: Array
    groups: Array  # a key that a row shares with its group and its copies
    labels: Array
    target: Target
    fitted: Fitted
    findings: list[Finding]

    @cached_property
    def run(self) -> Run:
        record = self.corpus.dealer.record(self.samples, self.corpus.store.index, self.split)
        return Run(self.target, self.fitted, record, os.path.realpath(self.corpus.root))

    def rows_in(self, split: str) -> Array:
        if split not in SPLITS[:SKIPPED]:
            raise DataError(f"There is no split called {split!r}: there are train, val and test.")
        return np.flatnonzero(self.split == SPLITS.index(split))

    def plan(self, split: str, options: Options, ranks: int = 1) -> Plan:
        rows, store, size = self.rows_in(split), self.corpus.store, options.batch_size
        if split != "train":
            outputs = len(self.target.names) if self.target.geometry == "paired" else 0
            return Plan(rows, self.corpus.kind.scored_at_once(store, rows, outputs, size), ranks)
        weights = self.target.tags(self.samples).row_weights(rows) if options.balance == "sampler" else None
        lengths = self.corpus.kind.lengths(store, rows)
        plan = Plan(rows, size, ranks, True, options.seed, weights, lengths, options.drop_last)
        if store.blocks is None:
            return plan
        return replace(plan, blocks=store.blocks[rows], window=max(1, store.buffer // size))

    def batches(self, split: str) -> Batches:
        kind, store = self.corpus.kind, self.corpus.store
        batcher = kind.batcher(self.fitted, training=split == "train")
        columns, stored = kind.columns(self.samples, self.labels), "target" in store.parts
        if stored or not self.labels.size:
            columns.pop("label", None)
        return Batches(
            self.samples, store, self.target.batcher(batcher, split == "train") if stored else batcher, columns
        )

    def show(self, rows: Array, captions: Sequence[str], split: str = "val", seed: int = 0) -> Gallery:
        batches, corpus, tiles = self.batches(split), self.corpus, []
        for row, caption in zip(rows.tolist(), captions, strict=True):
            shown = corpus.kind.depict(batches.make(Job(np.array([row]), (seed, row))), corpus.store[row], self.fitted)
            tiles.append(Tile(shown, caption, self.samples.cell("id", row)))
        return Gallery(tiles)


def prepare(corpus: Corpus, target: Target, options: Options, ancestors: Sequence[object] = ()) -> Prepared:
    """For a new run: draw the split, and fit on its training rows alone. It may start from the weights of others."""
    kind, fitted = corpus.kind, corpus.packed[1] if corpus.packed else {}
    samples, target = _inspected(corpus, restored_target(corpus.samples.classes, fitted) if fitted else target, options)
    dealt = _deal(corpus, samples, target, options)
    rows = np.flatnonzero(dealt.split == TRAIN)
    if not fitted:
        target, fitted = target.fit(samples, rows)
        fitted |= kind.fit(corpus.store, rows) | {"target": target.state(), "geometry": target.geometry}
    fitted = fitted | {"ancestors": ancestors} if ancestors else fitted
    prepared = _reviewed(corpus, samples, dealt, target, fitted, options)

    scored = prepared.batches("val")
    kind.check_batches(prepared.batches("train"), scored, rows)
    if scored.batcher.runs_user_code and is_random(scored.make, rows):
        raise DataError(kind.if_random)
    return prepared


def resumed(corpus: Corpus, run: Run, options: Options, earlier_ids: Iterable[str] = ()) -> Prepared:
    """To go on with a run, whose rows these must be. Given its ids, a refusal names the lost ones."""
    readable, ids = corpus.store.index["readable"], corpus.samples.texts("id")
    now = Record.of(corpus.samples, corpus.store.index)
    if changes := run.record.difference(now, [ids[row] for row in np.flatnonzero(readable)]):
        changes += f"; gone: {some(gone)}" if (gone := sorted(set(earlier_ids) - set(ids))) else ""
        raise DataError(f"{corpus.root} is not as it was in the run ({changes}). Put it back, or start a new run.")
    samples = _inspected(corpus, run.target, options, run.fitted)[0]
    dealt = corpus.dealer.as_stored(samples, corpus.store.index, corpus.copies, run.record)
    with suppress(DataError):  # dealing again gives the reasons for skipping too, as long as it comes out the same
        again = _deal(corpus, samples, run.target, options)
        dealt = again if np.array_equal(again.split, dealt.split) else dealt
    return _reviewed(corpus, samples, dealt, run.target, run.fitted, options)


def unseen(corpus: Corpus, run: Run, options: Options, new_groups: bool = False) -> Prepared:
    """To score a run: the test rows are those that it never saw."""
    samples, index = _inspected(corpus, run.target, options, run.fitted)[0], corpus.store.index
    own, named = os.path.realpath(corpus.root) == run.root, corpus.kind.named_groups and not new_groups
    dealt = corpus.dealer.unseen(samples, index, corpus.copies, run.record, options, own_root=own, named_groups=named)
    prepared = _reviewed(corpus, samples, dealt, run.target, run.fitted, options, named)
    if not len(prepared.rows_in("test")):
        reasons = "; ".join(reason.text for reason in prepared.samples.reasons if reason.skips)
        raise DataError(f"{corpus.root} has no row left to score. Its rows are skipped as: {reasons}.")
    return prepared


def inputs(corpus: Corpus, run: Run) -> Prepared:
    """To predict: all that can be read are test rows."""
    samples = corpus.samples.noting(marked(corpus.samples))
    samples = samples.noting(*corpus.kind.inspect(samples, corpus.store, run.fitted))
    split, labels = np.where(samples.skipped, SKIPPED, TEST), run.target.parse(samples.unlabelled())[0]
    return Prepared(corpus, samples, split, corpus.copies, labels, run.target, run.fitted, [])


def _inspected(corpus: Corpus, target: Target, options: Options, run: Fitted | None = None) -> tuple[Samples, Target]:
    """Unless a `run` fitted it, the target gets its names here."""
    if corpus.packed:
        return corpus.samples, target
    corpus.kind.refuse(samples := corpus.samples.noting(marked(corpus.samples)), corpus.store)
    samples = samples.noting(*corpus.kind.inspect(samples, corpus.store, run or {}))
    refuse_widely_broken(samples, corpus.root)
    target = target.named_by(samples, corpus.store, corpus.kind, options) if run is None else target
    return target.inspect(samples, corpus.store, corpus.kind, options), target


def _deal(corpus: Corpus, samples: Samples, target: Target, options: Options) -> Deal:
    if corpus.packed:
        return corpus.packed[0]
    return corpus.dealer.deal(samples, target.tags(samples).strata(), corpus.store.index, corpus.copies, options)


def _reviewed(
    corpus: Corpus, samples: Samples, dealt: Deal, target: Target, fitted: Fitted, options: Options, named: bool = True
) -> Prepared:
    samples = samples.noting(*dealt.notes)
    labels, notes = target.parse(samples)
    notes += seen_by_ancestors(corpus, samples, dealt.split, fitted, options, named)
    samples, split = samples.noting(*notes), dealt.split.astype(np.int8)
    for note in filter(lambda note: note.reason.skips, notes):
        split[note.rows] = SKIPPED
    findings = about_notes(samples) + corpus.dealer.findings(split)
    if TRAIN in split:
        tags = target.tags(samples)
        findings += [*about_tags(tags, split, target.noun), *about_split(samples, dealt, bool(options.fold))]
        findings += forgotten_groups(samples, dealt, tags.strata(), corpus.store, corpus.kind.profile, options)
    findings.sort(key=lambda finding: finding.urgency)
    return Prepared(corpus, samples, split, dealt.groups, labels, target, fitted, findings)
