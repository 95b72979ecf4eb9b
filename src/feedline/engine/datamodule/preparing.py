"""From a decoded dataset to a `Prepared`: for a new run, a resumed one, an evaluation or a prediction."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from feedline.engine.core import DecodedDataset, FittedSplit, Prepared, Run, Statistics, Target
from feedline.engine.datamodule.configured import ConfiguredData
from feedline.engine.datamodule.idle import refuse_idle_options
from feedline.engine.datamodule.own_rows import near_own_rows
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, some
from feedline.engine.features import encode_features
from feedline.engine.loading.collate import BatchDataset
from feedline.engine.loading.job import Job, digest_batch, is_random, is_reproducible
from feedline.engine.options import Options
from feedline.engine.samples import SKIPPED, TEST, TRAIN, Note, Samples
from feedline.engine.samples.screen import refuse_mostly_unsuited, refuse_widely_broken
from feedline.engine.split.ancestors import seen_by_ancestors
from feedline.engine.split.assign import Assignment
from feedline.engine.split.findings import GRAVE, NOTED, Finding, class_findings, note_findings, split_findings
from feedline.engine.split.given import marked
from feedline.engine.split.record import Record
from feedline.engine.split.undeclared import undeclared_groups
from feedline.engine.targets.registry import stored_name
from feedline.engine.targets.withheld import withheld_notes

NOT_REPRODUCIBLE = (
    "Your training transform gives other values under the same seed, so runs do not repeat or resume exactly, and "
    "workers may draw alike. Let it draw from the global generators of torch, numpy or random."
)
MOVES_THE_INPUT_ALONE = (
    "Your training transform changes the input alone. If it crops, flips or turns it, places in the target, such as "
    "boxes, no longer match. Return them as torchvision's tv_tensors, and they follow."
)


def screen_samples(
    decoded: DecodedDataset, target: Target, options: Options, restored: Statistics | None = None
) -> tuple[Samples, Target]:
    """Skip the rows that cannot be used, each with its reason, and find the names of the classes.

    Args:
        restored: A checkpoint's statistics. With these, the target keeps the names that it has.
    """
    if decoded.packed:
        return decoded.samples, target
    modality, store = decoded.modality, decoded.store
    samples = decoded.samples.with_notes(marked(decoded.samples))
    modality.refuse(samples, store)
    samples = samples.with_notes(*modality.inspect(samples, store, restored or {}))
    refuse_widely_broken(samples, decoded.root)
    if restored is not None:
        return target.inspect(samples, store, modality, options), target
    target = target.named_by(samples, store, modality, options)
    inspected = target.inspect(samples, store, modality, options)
    refuse_mostly_unsuited(samples, inspected)
    return inspected.with_notes(*withheld_notes(inspected, options) if target.scored else ()), target


def split_by_group(decoded: DecodedDataset, samples: Samples, target: Target, options: Options) -> Assignment:
    """A stratified split in which each group stays whole with its duplicates. A given split or time order wins."""
    if decoded.packed:
        return decoded.packed[0]
    strata = target.tags(samples).strata()
    return decoded.splitter.assign_splits(samples, strata, decoded.store.index, decoded.copies, options)


def fit_target(target: Target, samples: Samples, train_rows: Array) -> tuple[Target, Statistics]:
    """Fit what the labels need, such as class weights or the scale of numbers."""
    target, statistics = target.fit(samples, train_rows)
    return target, {
        "geometry": target.geometry,
        **statistics,
        "target": {"name": stored_name(target), **target.state()},
    }


def review(fitted: FittedSplit, module: ConfiguredData, ancestors: Sequence[object] = ()) -> Prepared:
    """For a new run: gather what needs attention, and refuse transforms that would spoil the score.

    Args:
        ancestors: The row records of the runs whose weights this one starts from. Their rows leave the held-out splits.
    """
    if ancestors:
        fitted = replace(fitted, statistics=fitted.statistics | {"ancestors": ancestors})
    prepared = _assemble(fitted, module)
    refuse_idle_options(replace(fitted, samples=prepared.samples), module)
    modality = fitted.decoded.modality
    train_rows = np.flatnonzero(fitted.assignment.split == TRAIN)
    scored = prepared.batches("val")
    training = prepared.batches("train")
    modality.check_batches(replace(training, collate_fn=None), replace(scored, collate_fn=None), train_rows)
    if scored.collate.runs_user_code and is_random(replace(scored, collate_fn=None).make, train_rows):
        raise DataError(modality.if_random)
    if scored.collate_fn:
        _check_collate_fn(scored, train_rows)
    findings = list(prepared.findings)
    if training.runs_user_code and not is_reproducible(training.make, train_rows):
        findings.append(Finding(GRAVE, NOT_REPRODUCIBLE))
    if fitted.statistics.get("geometry") == "still" and (training.collate.runs_user_code or prepared.transforms.device):
        findings.append(Finding(NOTED, MOVES_THE_INPUT_ALONE))
    return replace(prepared, findings=sorted(findings, key=lambda finding: finding.urgency))


def _check_collate_fn(scored: BatchDataset, rows: Array) -> None:
    """Refuse a `collate_fn` that is random or reorders samples, as results are matched to rows by position."""
    if is_random(scored.make, rows):
        raise DataError(
            "collate_fn is random, and makes the evaluation batches too. Move its random steps, such as MixUp, to the "
            "model's training_step."
        )

    def digest_of(*some_rows: int) -> int:
        batch = scored.make(Job(np.array(some_rows), (0,)))
        return digest_batch(batch | {"row": None} if isinstance(batch, dict) else batch)

    spread = rows[:: max(1, len(rows) // 16)].tolist()
    for one, other in pairwise(spread):
        if digest_of(one, other) == digest_of(other, one) and digest_of(one) != digest_of(other):
            raise DataError(
                "collate_fn drops or reorders samples, so predictions would go to the wrong rows. Keep all in order. "
                "pack_padded_sequence takes any, with enforce_sorted=False."
            )


def resumed(decoded: DecodedDataset, run: Run, module: ConfiguredData, earlier_ids: Iterable[str] = ()) -> Prepared:
    """Restore a run's split for resuming. Refuses data that has changed, naming any of `earlier_ids` that are gone."""
    index = decoded.store.index
    ids = decoded.samples.texts("id")
    readable_ids = [ids[row] for row in np.flatnonzero(index["readable"])]
    if changes := run.record.difference(Record.of(decoded.samples, index), readable_ids):
        if gone := sorted(set(earlier_ids) - set(ids)):
            changes += f"; gone: {some(gone)}"
        raise DataError(f"{decoded.root} is not as it was in the run ({changes}). Put it back, or start a new run.")
    samples, _ = screen_samples(decoded, run.target, module, run.statistics)
    assignment = decoded.splitter.as_stored(samples, index, decoded.copies, run.record)
    with suppress(DataError):  # splitting again gives the reasons for skipping too, as long as it comes out the same
        again = split_by_group(decoded, samples, run.target, module)
        if np.array_equal(again.split, assignment.split):
            assignment = again
    return _assemble(FittedSplit(decoded, samples, assignment, run.target, run.statistics), module)


def unseen(decoded: DecodedDataset, run: Run, module: ConfiguredData, new_groups: bool = False) -> Prepared:
    """For evaluating a run: the test rows are those that it never saw."""
    samples, _ = screen_samples(decoded, run.target, module, run.statistics)
    own_root = os.path.realpath(decoded.root) == run.root
    if not (own_root or decoded.packed) and run.target.scored:
        samples = samples.with_notes(*withheld_notes(samples, module))
    named_groups = decoded.modality.named_groups and not new_groups
    near_seen, unchecked = (None, []) if own_root else near_own_rows(decoded, run, module)
    how = {"own_root": own_root, "named_groups": named_groups, "near_seen": near_seen}
    assignment = decoded.splitter.unseen(samples, decoded.store.index, decoded.copies, run.record, module, **how)
    prepared = _assemble(FittedSplit(decoded, samples, assignment, run.target, run.statistics), module, named_groups)
    if not len(prepared.rows_in("test")):
        reasons = "; ".join(reason.text for reason in prepared.samples.reasons if reason.skips)
        raise DataError(f"{decoded.root} has no row left to score. Its rows are skipped as: {reasons}.")
    return replace(prepared, findings=[*unchecked, *prepared.findings])


def inputs(decoded: DecodedDataset, run: Run, module: ConfiguredData) -> Prepared:
    """For prediction: all rows that can be read are test rows."""
    samples = decoded.samples.with_notes(marked(decoded.samples))
    samples = samples.with_notes(*decoded.modality.inspect(samples, decoded.store, run.statistics))
    split = np.where(samples.skipped, SKIPPED, TEST)
    labels, _ = run.target.parse(samples.unlabelled())
    features, notes = encode_features(samples, run.statistics, module)
    samples = samples.with_notes(*notes, *_spikes(decoded, samples, run.statistics))
    transforms = module.make_transforms(run.statistics)
    return Prepared(
        decoded, samples, split, decoded.copies, labels, run.target, run.statistics, transforms, [], features
    )


def _spikes(decoded: DecodedDataset, samples: Samples, statistics: Statistics) -> list[Note]:
    return decoded.modality.note_spikes(decoded.store, samples.used, statistics) if "bounds" in statistics else []


def _assemble(fitted: FittedSplit, module: ConfiguredData, named_groups: bool = True) -> Prepared:
    """Parse the labels, skip the rows that this rules out, and list the findings, worst first."""
    decoded, assignment, target = fitted.decoded, fitted.assignment, fitted.target
    samples = fitted.samples.with_notes(*assignment.notes)
    labels, notes = target.parse(samples)
    notes += seen_by_ancestors(decoded, samples, assignment.split, fitted.statistics, module, named_groups)
    samples = samples.with_notes(*notes)
    features, feature_notes = encode_features(samples, fitted.statistics, module)
    if not decoded.packed:
        samples = samples.with_notes(*feature_notes, *_spikes(decoded, samples, fitted.statistics))
    split = assignment.split.astype(np.int8)
    for note in notes:
        if note.reason.skips:
            split[note.rows] = SKIPPED

    findings = note_findings(samples) + decoded.splitter.findings(split)
    if TRAIN in split:
        tags = target.tags(samples)
        if (class_tags := target.class_tags(samples)) is not None:
            findings += class_findings(class_tags, split, target.noun)
        findings += split_findings(samples, assignment, bool(module.fold))
        findings += undeclared_groups(
            samples, assignment, tags.strata(), decoded.store, decoded.modality.profile, module
        )
    findings.sort(key=lambda finding: finding.urgency)
    transforms = module.make_transforms(fitted.statistics)
    return Prepared(
        decoded, samples, split, assignment.groups, labels, target, fitted.statistics, transforms, findings, features
    )
