"""What a checkpoint stores about a run's rows: digests and sketches, but no sample, file name or group name."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from feedline.engine.digests import Array, digest_each, mix
from feedline.engine.duplicates.nearby import close_pairs
from feedline.engine.errors import counted, some
from feedline.engine.readers.tables import BLOCK
from feedline.engine.samples import SKIPPED, TEST, TRAIN, VAL, Samples
from feedline.engine.samples.table import DESCRIBING
from feedline.engine.split.groups import group_digests
from feedline.engine.split.matching import contains, lookup, take

MIN_SKETCH_COSINE = 0.998  # stricter than the duplicate search, as there is no sample here to confirm a match
MAX_FALSE_MATCHES = 0.25  # ignore the sketches if a larger share of a run's held-out rows match its training rows
IMAGE_SKETCH_SIZE = 96
# An image's sketch starts with 90 DCT coefficients. These are their (vertical, horizontal) frequencies.
_FREQUENCIES = sorted(np.ndindex(13, 13), key=sum)[1:91]
# Each field's key in a checkpoint.
_STORED_NAMES = {
    "row": "row",
    "raw": "content",
    "decoded": "digest",
    "group": "group",
    "sketch": "sketch",
    "split": "side",
}


@dataclass(frozen=True)
class Record:
    """Fingerprints of a dataset's R readable rows, by which a later command recognises the rows that a run saw."""

    row: Array  # [R] one digest of the `DESCRIBING` columns, the raw input and any stored target
    raw: Array  # [R] digest of the raw input
    decoded: Array  # [R] digest of the decoded input
    group: Array  # [R] digest of the declared group, or 0
    sketch: Array  # [R,D] int8 vectors that are close for near duplicates. D is 0 if the modality has none
    split: Array  # [R]
    cut: Array | None = None  # [R] digest of a long row's first window, all that 0.1.0 decoded. Not stored
    steps: Array | None = None  # for overlapping rows: a digest of each training or validation step, in order
    step_history: dict[str, Array] = field(default_factory=dict)  # and whatever else their splitter knows them by

    @classmethod
    def of(cls, samples: Samples, index: Array, split: Array | None = None) -> "Record":
        """Build the record of `samples` from the store's `index`. Without `split` `[N]`, all rows count as TRAIN."""
        rows = np.flatnonzero(index["readable"])
        names = [name for name in DESCRIBING if name in samples]
        blocks = (
            [samples.texts(name, block_rows) for name in names]
            for block_rows in np.array_split(rows, len(rows) // BLOCK + 1)
        )
        described = ("\0".join(cells) for block in blocks for cells in zip(*block, strict=True))
        fields = index.dtype.names or ()
        row = mix(digest_each(described), index["raw_digest"][rows])
        return cls(
            row=mix(row, index["target_digest"][rows]) if "target_digest" in fields else row,
            raw=index["raw_digest"][rows],
            decoded=index["decoded_digest"][rows],
            group=group_digests(samples)[rows],
            sketch=index["sketch"][rows] if "sketch" in fields else np.zeros((len(rows), 0), np.int8),
            split=np.zeros(len(rows), np.int8) if split is None else split[rows],
            cut=index["cut_digest"][rows] if "cut_digest" in fields else None,
        )

    def to_tensors(self) -> dict[str, torch.Tensor]:
        """Convert to tensors for a checkpoint, with the uint64 digests viewed as int64."""
        arrays = {stored: np.array(getattr(self, name)) for name, stored in _STORED_NAMES.items()}
        if self.steps is not None:
            arrays["steps"] = self.steps
        arrays |= {f"history.{name}": array for name, array in self.step_history.items()}
        return {name: torch.from_numpy(a.view(np.int64) if a.dtype == np.uint64 else a) for name, a in arrays.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, torch.Tensor]) -> "Record":
        arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        arrays = {name: a.view(np.uint64) if a.dtype == np.int64 else a for name, a in arrays.items()}
        history = {name.removeprefix("history."): a for name, a in arrays.items() if name.startswith("history.")}
        rows = {name: arrays[stored] for name, stored in _STORED_NAMES.items()}
        return cls(**rows, steps=arrays.get("steps"), step_history=history)

    def used(self) -> "Record":
        """Return the record of the rows that were not skipped."""
        return Record(**{name: getattr(self, name)[self.split != SKIPPED] for name in _STORED_NAMES})

    def difference(self, now: "Record", ids: list[str]) -> str:
        """Describe how the current rows, whose ids are `ids`, differ from the run's. Return "" if they do not."""
        if np.array_equal(self.row, now.row):
            return ""
        new = [ids[at] for at in np.flatnonzero(~np.isin(now.row, self.row))]
        gone = int(np.sum(~np.isin(self.row, now.row)))
        changes = [f"new or changed: {some(new)}"] if new else []
        if gone:
            changes.append(f"{counted(gone, 'row')} of the run not found unchanged")
        return "; ".join(changes) or "the rows are in another order"

    def holds(self, chosen: Array, now: "Record", near: bool) -> Array:
        """Mask the rows of `now` that duplicate a row in the mask `chosen` of this record.

        Digests find renamed and re-encoded rows. With `near`, sketches also find resized, rotated and flipped ones.
        """
        found = contains(now.raw, self.raw[chosen]) | contains(now.decoded, self.decoded[chosen])
        if now.cut is not None:
            found |= contains(now.cut, self.decoded[chosen])
        if near and self.sketch.shape[1] == now.sketch.shape[1] > 0:
            unknown = ~found & ~contains(now.raw, self.raw[self.split != SKIPPED])
            if unknown.any() and chosen.any() and self._sketches_discriminate:
                found[unknown] = _close_to(self.sketch[chosen], now.sketch[unknown])
        return found

    @cached_property
    def _sketches_discriminate(self) -> bool:
        """False if the run's own held-out rows would pass for its training rows, as under a fixed camera."""
        held_out = self.sketch[np.isin(self.split, (VAL, TEST))]
        false_matches = _close_to(self.sketch[self.split == TRAIN], held_out)
        return bool(false_matches.sum() <= MAX_FALSE_MATCHES * len(held_out))

    def saw_group(self, now: "Record") -> Array:
        """Mask the rows of `now` whose declared group was in this run's training or validation split."""
        return contains(now.group, self.group[self.split < TEST])

    def left_out(self, now: "Record") -> Array:
        """Mask the rows of `now` that this run had too, and skipped."""
        return np.asarray(take(self.split, lookup(now.row, self.row), TRAIN) == SKIPPED)


def _close_to(known: Array, sketches: Array) -> Array:
    """Mask the `sketches` `[M,D]` that nearly equal a `known` one. Images match in any of their eight orientations."""
    known = np.unique(known, axis=0)
    views = [sketches]
    if sketches.shape[1] == IMAGE_SKETCH_SIZE:
        known = known[:, : len(_FREQUENCIES)]
        views = _rotations_and_flips(sketches[:, : len(_FREQUENCIES)])
    distinct, which = np.unique(np.concatenate(views), axis=0, return_inverse=True)
    pairs = close_pairs(np.concatenate([known, distinct]), MIN_SKETCH_COSINE)
    close = np.isin(which, pairs[pairs[:, 0] < len(known), 1] - len(known))
    return np.asarray(close.reshape(len(views), len(sketches)).any(axis=0))


def _rotations_and_flips(sketches: Array) -> list[Array]:
    """Return image sketches `[M,90]` under all eight quarter turns and flips, which only swap and negate DCT terms."""
    swapped = sketches[:, [_FREQUENCIES.index((across, down)) for down, across in _FREQUENCIES]]
    down, across = (-1) ** np.array(_FREQUENCIES, np.int8).T
    return [one * signs for one in (sketches, swapped) for signs in (1, down, across, down * across)]
