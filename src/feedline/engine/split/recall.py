"""Match an earlier run's rows to the current ones for `split_from`, even if they were renamed, moved or re-encoded.

An `audit` has no checkpoint, so it knows a row by its group, else its content, else its id. The new run stores its own
split, and does not need the earlier folder afterwards.
"""

from dataclasses import replace

import numpy as np

from feedline.engine.digests import Array, digest_each, mix
from feedline.engine.errors import DataError
from feedline.engine.options import Options
from feedline.engine.samples import SKIPPED, TRAIN, VAL, Samples
from feedline.engine.split.earlier import USED_SPLITS, Earlier
from feedline.engine.split.groups import group_digests
from feedline.engine.split.matching import Key, ids_agree, lookup, match_rows, take
from feedline.engine.split.record import Record
from feedline.engine.split.seeded_hash import FREE
from feedline.engine.split.split_csv import FAMILY, read_run

MAX_ID_CONFLICTS = 0.1  # if a larger share of the ids now name other rows, no row is matched by id


def recall(samples: Samples, index: Array, options: Options) -> Earlier | None:
    """Load the run that `split_from` names, if any, and return its constraints on the current rows."""
    if (folder := options.split_from) is None:
        return None
    old_samples, record = read_run(folder)
    old = record.used()
    if options.fold:  # each fold has its own validation rows
        old = replace(old, split=np.where(old.split == VAL, TRAIN, old.split))
    now = Record.of(samples, index)
    rows = np.flatnonzero(index["readable"])

    keys = [
        Key(old.row, now.row),
        # With times, a duplicate may be a later row, which must not inherit the old row's split.
        Key(mix(old.raw, old.group), mix(now.raw, now.group), unique="time" in samples),
        Key(old.raw, now.raw, unique=True),
        Key(old.decoded, now.decoded, unique=True),
    ]
    # An edited row can only be matched by its id. A table row's id is its position, so its label and group count too.
    ids = names = Key(digest_each(old_samples.texts("id")), digest_each(samples.texts("id", rows)))
    if "inline" in samples or "embedded" in samples:
        old_labels = digest_each(old_samples.texts("label"))
        labels = digest_each(samples.texts("label", rows))
        names = Key(mix(mix(ids.old, old_labels), old.group), mix(mix(ids.new, labels), now.group))
    if ids_agree(ids, names, Key(old.raw, now.raw), MAX_ID_CONFLICTS):
        keys.append(names)
    left_out = record.left_out(now)
    matched, unmatched = match_rows(~left_out & ~samples.skipped[rows], *keys)

    split = np.full(len(samples), FREE, np.int8)
    split[rows] = np.where(left_out, SKIPPED, take(old.split, matched, FREE))
    group_split = take(old.split, lookup(group_digests(samples), old.group), FREE)
    # Tie rows to the unmatched old rows that they duplicate. Old rows that are still here are left to the duplicate
    # search, which can confirm a match on the samples themselves.
    ties = np.zeros((len(samples), len(USED_SPLITS)), bool)
    for part in USED_SPLITS:
        ties[rows, part] = old.holds(unmatched & (old.split == part), now, options.copies == "near")
    if unmatched.all() and np.all(group_split == FREE) and not ties.any():
        raise DataError(
            f"None of the rows of {folder} is in {options.root}. Set split_from to a run on this data, or leave it "
            "out. An audit of 0.1.0 knows its rows only by their ids."
        )
    return Earlier(folder, FAMILY in old_samples.unused, split, group_split, ties, barred=np.zeros_like(ties))
