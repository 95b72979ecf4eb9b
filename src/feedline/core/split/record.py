"""What a checkpoint remembers of a run's rows: digests, and no sample, file name or group name."""

from dataclasses import dataclass, fields

import numpy as np
import torch

from feedline.core.digests import Array, digest_each, find, mix
from feedline.core.errors import counted, some
from feedline.core.samples import SKIPPED, TEST, Samples
from feedline.core.split.assign import group_digests
from feedline.core.store.copies import close_pairs

SAME_SKETCH = 0.998  # stricter than the search for copies, as there is no sample here to confirm it


@dataclass(frozen=True)
class Record:
    """Each array has a value for every row that could be read."""

    row: Array  # its id, label, group, time, given split and content, all in one
    content: Array
    digest: Array
    group: Array
    sketch: Array
    side: Array

    @classmethod
    def of(cls, samples: Samples, index: Array, side: Array) -> "Record":
        rows = np.flatnonzero(index["size"])
        columns = [samples.id, samples.label, samples.group, samples.split]
        described = "\0".join
        cells = zip(
            *(column[rows] for column in [*columns, *([] if samples.time is None else [samples.time])]),
            strict=True,
        )
        sketched = "sketch" in (index.dtype.names or ())
        return cls(
            row=mix(digest_each(map(described, cells)), index["content"][rows]),
            content=index["content"][rows],
            digest=index["digest"][rows],
            group=group_digests(samples)[rows],
            sketch=index["sketch"][rows] if sketched else np.zeros((len(rows), 0), np.int8),
            side=side[rows],
        )

    def to_tensors(self) -> dict[str, torch.Tensor]:
        arrays = {field.name: np.array(getattr(self, field.name)) for field in fields(self)}
        return {name: torch.from_numpy(a.view(np.int64) if a.dtype == np.uint64 else a) for name, a in arrays.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, torch.Tensor]) -> "Record":
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        return cls(**{name: a.view(np.uint64) if a.dtype == np.int64 else a for name, a in arrays.items()})

    def difference(self, now: "Record", ids: Array) -> str:
        """How the rows now, with these ids, differ from the run's. Empty if they do not."""
        if np.array_equal(self.row, now.row):
            return ""
        new, gone = ids[~np.isin(now.row, self.row)], int(np.sum(~np.isin(self.row, now.row)))
        changes = [f"new or changed: {some(new)}"] if len(new) else []
        changes += [f"{counted(gone, 'row')} of the run not found unchanged"] if gone else []
        return "; ".join(changes) or "the rows are in another order"

    def saw(self, now: "Record") -> Array:
        """Which of the rows now the run trained or validated on, be they renamed, re-encoded or resized."""
        used = self.side < TEST
        seen = np.isin(now.content, self.content[used]) | np.isin(now.digest, self.digest[used])
        strangers = np.flatnonzero(~seen & ~np.isin(now.content, self.content[self.side == TEST]))
        if self.sketch.shape[1] and len(strangers):
            known = np.unique(self.sketch[used], axis=0)
            distinct, which = np.unique(now.sketch[strangers], axis=0, return_inverse=True)
            pairs = close_pairs(np.concatenate([known, distinct]), SAME_SKETCH)
            seen[strangers] = np.isin(which, pairs[pairs[:, 0] < len(known), 1] - len(known))
        return np.asarray(seen)

    def saw_group(self, now: "Record") -> Array:
        return np.asarray(np.isin(now.group, self.group[self.side < TEST]) & (now.group != 0))

    def left_out(self, now: "Record") -> Array:
        """Which of the rows now the run had too, and skipped."""
        at = find(now.row, self.row)
        return np.asarray((at >= 0) & (self.side[at] == SKIPPED))
