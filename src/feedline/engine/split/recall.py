"""Match an earlier run's rows to the current ones for `split_from`, even if they were renamed, moved or re-encoded."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from feedline.engine.digests import Array, digest_each, find, mix
from feedline.engine.errors import DataError
from feedline.engine.options import Options
from feedline.engine.readers.tables import read_table
from feedline.engine.samples import SKIPPED, SPLITS, TRAIN, VAL, Samples
from feedline.engine.samples.columns import as_text, cells, factorize
from feedline.engine.split.earlier import USED_SPLITS, Earlier
from feedline.engine.split.groups import group_digests
from feedline.engine.split.record import Record
from feedline.engine.split.seeded_hash import FREE
from feedline.engine.split.split_csv import COLUMNS, FAMILY, family_key

MAX_ID_CONFLICTS = 0.1  # if a larger share of the ids now name other rows, no row is matched by id


def recall(samples: Samples, index: Array, options: Options) -> Earlier | None:
    """Load the run that `split_from` names, if any, and return its constraints on the current rows."""
    if (folder := options.split_from) is None:
        return None
    old_samples, families = read_split_csv(folder)
    old_run = read_record(folder, old_samples, families)
    now = Record.of(samples, index)
    if options.fold:  # each fold has its own validation rows
        old_run = replace(old_run, split=np.where(old_run.split == VAL, TRAIN, old_run.split))
    rows = np.flatnonzero(index["readable"])
    split = np.full(len(samples), FREE, np.int8)
    split[rows], unmatched = _match(old_run, old_samples, now, samples, rows)

    kept = old_run.split != SKIPPED
    declared = group_digests(samples)
    at = find(declared, old_run.group[kept])
    group_split = np.where((at >= 0) & (declared != 0), old_run.split[kept][at], FREE)
    ties = np.zeros((len(samples), len(USED_SPLITS)), bool)
    # Tie rows to the unmatched old rows that they duplicate. Old rows that are still here are left to the duplicate
    # search, which can confirm a match on the samples themselves.
    for part in USED_SPLITS:
        ties[rows, part] = old_run.holds(unmatched & (old_run.split == part), now, options.copies == "near")
    if not np.isin(split, USED_SPLITS).any() and np.all(group_split == FREE) and not ties.any():
        raise DataError(
            f"None of the rows of {folder} is in {options.root}. Set split_from to a run on this data, or leave it "
            "out. An audit of 0.1.0 knows its rows only by their ids."
        )
    return Earlier(folder, any(families), split, group_split, ties, barred=np.zeros_like(ties))


def _match(old_run: Record, old_samples: Samples, now: Record, samples: Samples, rows: Array) -> tuple[Array, Array]:
    """Match current rows to old ones, by the most reliable key first: whole row, raw content, decoded content, id.

    Returns:
        The old split of each of `rows`, or FREE for a new row; and a mask of the old run's rows that found no match.
    """
    split = np.where(old_run.left_out(now), SKIPPED, FREE)
    unmatched = old_run.split != SKIPPED
    kept = np.flatnonzero(unmatched)
    usable = ~samples.skipped[rows]

    def match(old: Array, new: Array, unique_only: bool = True) -> None:
        """Match the remaining rows by key. With `unique_only`, ignore a key that several current rows share."""
        open_rows = np.flatnonzero((split == FREE) & usable)
        candidates = np.flatnonzero(unmatched)
        if unique_only:
            _, which, count = np.unique(new[open_rows], return_inverse=True, return_counts=True)
            open_rows = open_rows[count[which] == 1]
        at = find(new[open_rows], old[candidates])
        split[open_rows[at >= 0]] = old_run.split[candidates[at[at >= 0]]]
        unmatched[np.isin(old, new[open_rows[at >= 0]])] = False

    match(old_run.row, now.row, unique_only=False)
    # With times, a duplicate may be a later row, which must not inherit the old row's split.
    match(mix(old_run.raw, old_run.group), mix(now.raw, now.group), unique_only="time" in samples)
    match(old_run.raw, now.raw)
    match(old_run.decoded, now.decoded)

    # An edited row can only be matched by id. Trust the ids unless files were renamed, or a table's rows have shifted.
    inline = "inline" in samples or "embedded" in samples
    old_names = np.zeros(len(unmatched), np.uint64)
    new_names = _names(samples, rows, inline)
    old_names[kept] = _names(old_samples, np.arange(len(old_samples)), inline)
    at = find(digest_each(old_samples.texts("id")), digest_each(samples.texts("id", rows)))
    content_moved = np.isin(old_run.raw[kept], now.raw) & (old_run.raw[kept] != now.raw[at])
    conflicts = np.sum((at >= 0) & (content_moved | (old_names[kept] != new_names[at])))
    if conflicts <= MAX_ID_CONFLICTS * np.sum(at >= 0):
        match(old_names, new_names, unique_only=False)
    return split, unmatched


def _names(samples: Samples, rows: Array, inline: bool) -> Array:
    """Hash what identifies each row apart from its content.

    A path is enough for a file. An `inline` row's id is its position in a table, which identifies it only as long as
    its label and group are the same too.
    """
    names = digest_each(samples.texts("id", rows))
    return mix(mix(names, digest_each(samples.texts("label", rows))), group_digests(samples)[rows]) if inline else names


def read_split_csv(folder: Path) -> tuple[Samples, list[str]]:
    """Read the rows of a run's split.csv that were not skipped, and each one's `family` cell ("" if there is none)."""
    if not (path := folder / "split.csv").is_file():
        raise DataError(f"{folder} has no split.csv. Set split_from to the folder of an earlier run, or leave it out.")
    table = read_table(path, {name: name for name in (*COLUMNS, FAMILY)}, COLUMNS)
    names, codes = factorize(table["split"])
    if set(names) - set(SPLITS) or "train" not in names:
        raise DataError(f"{path} is not the split of a run of train or audit. Set split_from to one, or leave it out.")
    table = table.filter(np.array(names)[codes] != "skipped")
    families = cells(as_text(table[FAMILY])) if FAMILY in table.column_names else [""] * len(table)
    return Samples(table["id"], table["label"], table["group"], split=table["split"]), families


def read_record(folder: Path, old_samples: Samples, families: list[str]) -> Record:
    """Load a run's record from a checkpoint, or rebuild what split.csv can tell of it.

    Apart from skipped rows, the record has the rows of `old_samples` in the same order.
    """
    split = np.array([SPLITS.index(word) for word in old_samples.texts("split")], np.int8)
    if checkpoint := min(folder.glob("checkpoints/*.ckpt"), default=None):
        try:
            saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
            record = Record.from_tensors(saved["feedline"]["data"]["rows"])
        except Exception as error:  # torch has many ways to fail on a file that is not its own
            raise DataError(f"{checkpoint} does not hold the rows of its run ({type(error).__name__}).") from None
        if not np.array_equal(record.split[record.split != SKIPPED], split):
            raise DataError(
                f"{folder}: split.csv has been changed since the run. Put it back, or leave out split_from."
            )
        return record
    # With no checkpoint there is still each family's key, which for a single row is the digest of its content.
    raw = np.array(list(map(family_key, families)), np.uint64)
    nothing = np.zeros(len(old_samples), np.uint64)
    return Record(nothing, raw, nothing, group_digests(old_samples), np.zeros((len(old_samples), 0), np.int8), split)
