"""What a checkpoint remembers of a run's rows: digests, and no sample, file name or group name."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from feedline.engine.digests import Array, digest_each, find, mix
from feedline.engine.duplicates.nearby import close_pairs
from feedline.engine.errors import counted, some
from feedline.engine.readers.tables import BLOCK
from feedline.engine.samples import SKIPPED, TEST, TRAIN, VAL, Samples
from feedline.engine.split.groups import group_digests

SAME_SKETCH = 0.998  # stricter than the search for copies, as there is no sample here to confirm it
MOST_ALIKE = 0.25  # of the held-out rows
PHOTO_SKETCH = 96
_WAVES = sorted(np.ndindex(13, 13), key=sum)[1:91]  # its first values: how many half waves down and across each is
# What a checkpoint calls each field.
_STORED = {"row": "row", "raw": "content", "decoded": "digest", "group": "group", "sketch": "sketch", "split": "side"}


@dataclass(frozen=True)
class Record:
    """Each array has a value for every row that could be read."""

    row: Array  # its id, label, group, time, given split, raw input and any stored target, all in one
    raw: Array
    decoded: Array
    group: Array
    sketch: Array
    split: Array
    cut: Array | None = None  # of a long row's first window, all that 0.1.0 decoded. It is not stored.
    steps: Array | None = None  # where rows overlap: a digest of each step in training or validation, in order

    @classmethod
    def of(cls, samples: Samples, index: Array, split: Array | None = None) -> "Record":
        rows = np.flatnonzero(index["readable"])
        names = [name for name in ("id", "label", "group", "split", "time") if name in samples]
        blocks = (
            [samples.texts(name, some) for name in names] for some in np.array_split(rows, len(rows) // BLOCK + 1)
        )
        described = ("\0".join(cells) for block in blocks for cells in zip(*block, strict=True))
        sketched = "sketch" in (index.dtype.names or ())
        row = mix(digest_each(described), index["raw_digest"][rows])
        return cls(
            row=mix(row, index["target_digest"][rows]) if "target_digest" in (index.dtype.names or ()) else row,
            raw=index["raw_digest"][rows],
            decoded=index["decoded_digest"][rows],
            group=group_digests(samples)[rows],
            sketch=index["sketch"][rows] if sketched else np.zeros((len(rows), 0), np.int8),
            split=np.zeros(len(rows), np.int8) if split is None else split[rows],
            cut=index["cut_digest"][rows] if "cut_digest" in (index.dtype.names or ()) else None,
        )

    def to_tensors(self) -> dict[str, torch.Tensor]:
        arrays = {stored: np.array(getattr(self, name)) for name, stored in _STORED.items()}
        arrays |= {} if self.steps is None else {"steps": self.steps}
        return {name: torch.from_numpy(a.view(np.int64) if a.dtype == np.uint64 else a) for name, a in arrays.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, torch.Tensor]) -> "Record":
        names = _STORED | ({"steps": "steps"} if "steps" in tensors else {})
        arrays = {name: tensors[stored].cpu().numpy() for name, stored in names.items()}
        return cls(**{name: a.view(np.uint64) if a.dtype == np.int64 else a for name, a in arrays.items()})

    def difference(self, now: "Record", ids: list[str]) -> str:
        """How the rows now, with these ids, differ from the run's. Empty if they do not."""
        if np.array_equal(self.row, now.row):
            return ""
        new = [ids[at] for at in np.flatnonzero(~np.isin(now.row, self.row))]
        gone = int(np.sum(~np.isin(self.row, now.row)))
        changes = [f"new or changed: {some(new)}"] if new else []
        changes += [f"{counted(gone, 'row')} of the run not found unchanged"] if gone else []
        return "; ".join(changes) or "the rows are in another order"

    def holds(self, chosen: Array, now: "Record", near: bool) -> Array:
        """Which of the rows now are among the chosen ones: renamed, re-encoded or, with `near`, resized or turned."""
        held = np.isin(now.raw, self.raw[chosen]) | np.isin(now.decoded, self.decoded[chosen])
        if now.cut is not None:
            held |= np.isin(now.cut, self.decoded[chosen]) & (now.cut != 0)
        strangers = np.flatnonzero(~held & ~np.isin(now.raw, self.raw[self.split != SKIPPED]))
        if near and len(strangers) and chosen.any() and now.sketch.shape[1] and self._sketches_tell:
            held[strangers] = _close_to(self.sketch[chosen], now.sketch[strangers])
        return np.asarray(held)

    @cached_property
    def _sketches_tell(self) -> bool:
        """Not if the run's own held-out rows would pass for its training rows, as under a fixed camera."""
        held_out = self.sketch[np.isin(self.split, (VAL, TEST))]
        if not held_out.size:
            return bool(self.sketch.shape[1])
        return bool(_close_to(self.sketch[self.split == TRAIN], held_out).mean() <= MOST_ALIKE)

    def saw_group(self, now: "Record") -> Array:
        return np.asarray(np.isin(now.group, self.group[self.split < TEST]) & (now.group != 0))

    def left_out(self, now: "Record") -> Array:
        """Which of the rows now the run had too, and skipped."""
        at = find(now.row, self.row)
        return np.asarray((at >= 0) & (self.split[at] == SKIPPED))


def _close_to(known: Array, sketches: Array) -> Array:
    known = np.unique(known, axis=0)
    views = [sketches]
    if sketches.shape[1] == PHOTO_SKETCH:
        known, views = known[:, : len(_WAVES)], _views(sketches[:, : len(_WAVES)])
    distinct, which = np.unique(np.concatenate(views), axis=0, return_inverse=True)
    pairs = close_pairs(np.concatenate([known, distinct]), SAME_SKETCH)
    close = np.isin(which, pairs[pairs[:, 0] < len(known), 1] - len(known))
    return np.asarray(close.reshape(len(views), -1).any(axis=0))


def _views(sketches: Array) -> list[Array]:
    """A photo's sketch as it would be after each quarter turn and mirroring, which only swap and negate its waves."""
    swapped = sketches[:, [_WAVES.index((across, down)) for down, across in _WAVES]]
    down, across = (-1) ** np.array(_WAVES, np.int8).T
    return [one * signs for one in (sketches, swapped) for signs in (1, down, across, down * across)]
