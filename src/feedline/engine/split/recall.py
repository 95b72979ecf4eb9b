"""Find the rows of an earlier run among today's, though they may have been renamed, moved or saved anew."""

import re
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
from feedline.engine.split.earlier import SIDES, Earlier
from feedline.engine.split.groups import group_digests
from feedline.engine.split.record import Record
from feedline.engine.split.seeded_hash import FREE
from feedline.engine.split.split_csv import COLUMNS, FAMILY, FAMILY_MARK

MOST_AT_ODDS = 0.1  # of the ids, before none is believed


def recall(samples: Samples, index: Array, options: Options) -> Earlier | None:
    if (folder := options.split_from) is None:
        return None
    sheet, families = _read_sheet(folder)
    then, now = _read_record(folder, sheet, families), Record.of(samples, index)
    if options.fold:  # each fold has its own validation rows
        then = replace(then, split=np.where(then.split == VAL, TRAIN, then.split))
    rows, side = np.flatnonzero(index["readable"]), np.full(len(samples), FREE, np.int8)
    side[rows], lost = _match(then, sheet, now, samples, rows)

    kept, declared = then.split != SKIPPED, group_digests(samples)
    at = find(declared, then.group[kept])
    home = np.where((at >= 0) & (declared != 0), then.split[kept][at], FREE)
    ties = np.zeros((len(samples), len(SIDES)), bool)
    for part in SIDES:  # old rows that are still here are left to the search for copies, which can confirm
        ties[rows, part] = then.holds(lost & (then.split == part), now, options.copies == "near")
    if not np.isin(side, SIDES).any() and np.all(home == FREE) and not ties.any():
        raise DataError(
            f"None of the rows of {folder} is in {options.root}. Set split_from to a run on this data, or leave it "
            "out. An audit of 0.1.0 knows its rows only by their ids."
        )
    return Earlier(folder, any(families), side, home, ties, barred=np.zeros_like(ties))


def _match(then: Record, sheet: Samples, now: Record, samples: Samples, rows: Array) -> tuple[Array, Array]:
    """The side that each of these rows had, or FREE, and which old rows are not among them. The surest sign first."""
    side, lost = np.where(then.left_out(now), SKIPPED, FREE), then.split != SKIPPED
    kept, usable = np.flatnonzero(lost), ~samples.skipped[rows]

    def match(old: Array, new: Array, alone: bool = True) -> None:
        """With `alone`, a key that several rows have today names none of them."""
        open_rows, candidates = np.flatnonzero((side == FREE) & usable), np.flatnonzero(lost)
        if alone:
            _, which, count = np.unique(new[open_rows], return_inverse=True, return_counts=True)
            open_rows = open_rows[count[which] == 1]
        at = find(new[open_rows], old[candidates])
        side[open_rows[at >= 0]] = then.split[candidates[at[at >= 0]]]
        lost[np.isin(old, new[open_rows[at >= 0]])] = False

    match(then.row, now.row, alone=False)
    match(mix(then.raw, then.group), mix(now.raw, now.group), alone="time" in samples)  # a copy may be a later one
    match(then.raw, now.raw)
    match(then.decoded, now.decoded)

    # A row that was edited has only its id. Ids count unless files were renamed, or a table's rows have shifted.
    inline = "inline" in samples or "embedded" in samples
    old_names, new_names = np.zeros(len(lost), np.uint64), _names(samples, rows, inline)
    old_names[kept] = _names(sheet, np.arange(len(sheet)), inline)
    at = find(digest_each(sheet.texts("id")), digest_each(samples.texts("id", rows)))
    elsewhere = np.isin(then.raw[kept], now.raw) & (then.raw[kept] != now.raw[at])
    if np.sum((at >= 0) & (elsewhere | (old_names[kept] != new_names[at]))) <= MOST_AT_ODDS * np.sum(at >= 0):
        match(old_names, new_names, alone=False)
    return side, lost


def _names(samples: Samples, rows: Array, inline: bool) -> Array:
    """A path names a file. A place in a table names the same row only as long as the cells beside it are the same."""
    names = digest_each(samples.texts("id", rows))
    return mix(mix(names, digest_each(samples.texts("label", rows))), group_digests(samples)[rows]) if inline else names


def _read_sheet(folder: Path) -> tuple[Samples, list[str]]:
    """The lines of split.csv that have a side, and the family of each."""
    if not (path := folder / "split.csv").is_file():
        raise DataError(f"{folder} has no split.csv. Set split_from to the folder of an earlier run, or leave it out.")
    table = read_table(path, {name: name for name in (*COLUMNS, FAMILY)}, COLUMNS)
    words, word = factorize(table["split"])
    if set(words) - set(SPLITS) or "train" not in words:
        raise DataError(f"{path} is not the split of a run of train or audit. Set split_from to one, or leave it out.")
    table = table.filter(np.array(words)[word] != "skipped")
    families = cells(as_text(table[FAMILY])) if FAMILY in table.column_names else [""] * len(table)
    return Samples(table["id"], table["label"], table["group"], split=table["split"]), families


def _read_record(folder: Path, sheet: Samples, families: list[str]) -> Record:
    """Apart from those that were skipped, it has the sheet's rows in the same order."""
    split = np.array([SPLITS.index(word) for word in sheet.texts("split")], np.int8)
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
    # With no checkpoint there is still each family's key, which for a row by itself is the digest of its content.
    keys = (re.fullmatch(FAMILY_MARK + "([0-9a-f]{16})", family) for family in families)
    raw = np.array([int(key[1], 16) if key else 0 for key in keys], np.uint64)
    nothing = np.zeros(len(sheet), np.uint64)
    return Record(nothing, raw, nothing, group_digests(sheet), np.zeros((len(sheet), 0), np.int8), split)
