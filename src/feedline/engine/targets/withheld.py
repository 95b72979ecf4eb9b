"""Find a given validation or test part whose labels are placeholders, as a competition's are."""

from collections.abc import Iterator

import numpy as np

from feedline.engine.digests import Array
from feedline.engine.options import Options
from feedline.engine.readers.names import key, split_names
from feedline.engine.samples import TEST, TRAIN, VAL, Note, Reason, Samples
from feedline.engine.samples.columns import factorize, is_blank
from feedline.engine.samples.tags import Tags

WITHHELD = Reason("no label, as all of its part has one placeholder, so its labels were withheld", grave=True)
OTHER_CLASSES = Reason("no label, as its part shares no class with training", grave=True)
MIN_ROWS = 3
MAX_CHANCE = 1e-3  # that true labels would all be alike


def _given_parts(samples: Samples, options: Options) -> list[Array]:
    """The usable rows that are given for training, for validation and for the test."""
    split_by_name = split_names(options.split_folders)
    names, codes = factorize(samples["split"])
    given = np.array([split_by_name.get(key(name), -1) if name else TRAIN for name in names])[codes]
    return [np.flatnonzero((given == part) & ~samples.skipped) for part in (TRAIN, VAL, TEST)]


def other_class_notes(samples: Samples, options: Options) -> Iterator[Note]:
    """Skip each held-out part that shares no class with the training rows.

    A competition fills its test labels with -1, or puts the files in a folder named `unknown`.
    """
    classes = factorize(samples["label"])[1]
    training, *parts = _given_parts(samples, options)
    trained = np.unique(classes[training])
    for rows in parts:
        is_more_data = options.resplit and len(np.unique(classes[rows])) > 1
        if len(trained) > 1 and not np.isin(classes[rows], trained).any() and not is_more_data:
            yield OTHER_CLASSES.at(rows)


def withheld_notes(samples: Samples, options: Options) -> Iterator[Note]:
    """Skip each held-out part whose labels are all one value, where the training rows make that unlikely."""
    training, *parts = _given_parts(samples, options)
    is_dense = "holds" in samples  # each row lists the classes of its pixels or steps
    values = factorize(samples["holds" if is_dense else "label"])[1]
    for rows in parts:
        if min(len(rows), len(training)) < MIN_ROWS:
            continue
        alike = not np.ptp(values[rows]) and (is_dense or bool(np.ptp(values[training])))
        if is_dense:
            present = Tags.several(samples["holds"].take(rows), np.zeros(len(rows), bool)).names
            # Placeholder masks may hold a few marks, such as a border, but not what fills the training masks.
            lacks_main = np.mean(~np.isin(samples.texts("main", training), present)) > 0.5
            if lacks_main and len(present) < len(Tags.several(samples["holds"], samples.skipped).names):
                yield WITHHELD.at(rows)
                continue
            alike &= len(present) == 1
        # A group, such as a patient, may well have one label in all its rows.
        ungrouped = is_blank(samples["group"])[rows]
        draws = ungrouped.sum() + len(set(samples.texts("group", rows[~ungrouped])))
        if alike and np.mean(values[training] == values[rows[0]]) ** draws < MAX_CHANCE:
            yield WITHHELD.at(rows)
