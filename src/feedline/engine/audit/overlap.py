"""Samples that are in two splits, exactly or nearly."""

import os
import tempfile
from collections.abc import Iterator
from itertools import combinations
from typing import cast

import numpy as np

from feedline.engine.cache import Decoded, LocalStore, describe, new_index
from feedline.engine.cache.disk import Cache
from feedline.engine.cache.readers import Reader
from feedline.engine.digests import Array, digest, mix
from feedline.engine.duplicates.families import components, find_families
from feedline.engine.duplicates.nearby import close_pairs, equal_pairs
from feedline.engine.errors import counted, some
from feedline.engine.images import grids, similarity
from feedline.engine.options import Options
from feedline.engine.samples import Samples

SKETCH = 96  # the values of a count sketch, by which inputs other than photos are compared
MIN_VALUES = 32  # with fewer, unrelated inputs may be close
MIN_COSINE = 0.995
MAX_FAMILY = 10  # so many close inputs are a cluster of the data, and no copies of one sample
PARTS = ("input", *similarity.PARTS)


class Overlap:
    """Keeps a digest and a small descriptor of each sample that it is given.

    Args:
        max_photos: Past so many, photos are no longer searched for near duplicates.
    """

    def __init__(self, max_photos: float) -> None:
        self.photos_left = max_photos
        self.splits: list[str] = []
        self.digests: list[int] = []
        self.only_exact = False  # whether some inputs are token ids, or too small for closeness to mean anything
        self._blank: list[int] = []  # positions of constant inputs, which are alike by nature
        self._sketches: dict[int, Array] = {}
        self._photos: dict[int, Array] = {}  # each one's record in the index of `_cache`
        self._cache = Cache(tempfile.TemporaryFile(buffering=0), np.zeros(0))  # noqa: SIM115

    @property
    def searches_photos(self) -> bool:
        return self.photos_left >= 0

    def add(self, split: str, input: Array) -> int:
        """Take in one sample, and return its digest."""
        position = len(self.digests)
        self.splits.append(split)
        self.digests.append(digest(input))
        if input.min() == input.max():
            self._blank.append(position)
        elif input.ndim == 3 and min(input.shape[1:]) >= similarity.MIN_SIDE:
            self.photos_left -= 1
            if self.searches_photos:
                self._photos[position] = self._keep_photo(input)
        elif input.size >= MIN_VALUES and (input.dtype.kind == "f" or input.ndim == 3):  # token ids are not quantities
            hashes = mix(np.arange(input.size, dtype=np.uint64), 0)
            signed = np.where(hashes >> 63, 1.0, -1.0) * input.ravel()
            self._sketches[position] = np.bincount((hashes % SKETCH).astype(int), signed, SKETCH)
        else:
            self.only_exact = True
        return self.digests[-1]

    def _keep_photo(self, input: Array) -> Array:
        """Write what the search needs of a photo to a temporary file, and return its index record."""
        parts, facts = similarity.describe(grids.picture(input))
        record = new_index(1, PARTS, similarity.FACTS)
        record["raw_digest"] = self.digests[-1]
        photo = Decoded({"input": record["raw_digest"].copy(), **parts}, facts)
        record["offset"] = self._cache.append(describe(record, [0], [photo]))
        return record

    def faults(self) -> Iterator[str]:
        """Yield a message for each pair of splits that share samples."""
        digests = np.array(self.digests, np.uint64)
        digests[self._blank] = self._blank
        pairs = np.concatenate([equal_pairs(digests), self._close_sketches(digests), self._close_photos()])
        family = components(len(digests), *pairs.T)
        splits = np.array(self.splits)
        for earlier, later in combinations(dict.fromkeys(self.splits), 2):
            ours, theirs = splits == later, splits == earlier
            shared = np.flatnonzero(np.isin(family[ours], family[theirs]))
            exact = int(np.isin(digests[ours], digests[theirs]).sum())
            if len(shared):
                yield (
                    f"Samples are in two splits: {len(shared):,} of {counted(int(ours.sum()), f'{later} sample')} are "
                    f"also in {earlier}, {exact:,} exactly and {len(shared) - exact:,} nearly. In the {later} loader "
                    f"they are at {some(shared)}, from 0. Split once, with a fixed seed, and keep duplicates together: "
                    "feedline.find_duplicates and feedline.group_split do that."
                )

    def _close_sketches(self, digests: Array) -> Array:
        """Find near duplicates `[pairs,2]` among the count sketches, and leave out the clusters of the data."""
        positions = np.array(list(self._sketches), np.int64)
        positions = positions[np.unique(digests[positions], return_index=True)[1]]
        if len(positions) < MAX_FAMILY:
            return np.zeros((0, 2), np.int64)
        sketches = np.nan_to_num([self._sketches[position] for position in positions.tolist()])
        sketches -= sketches.mean(axis=0)
        pairs = close_pairs(sketches.astype(np.float32), MIN_COSINE)
        # Unlike the angle, the distance tells a copy from a stronger sample of the same pattern.
        one, other = sketches[pairs[:, 0]], sketches[pairs[:, 1]]
        is_close = np.sum((one - other) ** 2, axis=1) <= (1 - MIN_COSINE) * np.sum(one**2 + other**2, axis=1)
        family = components(len(positions), *pairs.T)
        return np.asarray(positions[pairs[is_close & (np.bincount(family)[family[pairs[:, 0]]] < MAX_FAMILY)]])

    def _close_photos(self) -> Array:
        """Find near duplicates `[pairs,2]` among the photos, as a Feedline DataModule would."""
        if not (self._photos and self.searches_photos):
            return np.zeros((0, 2), np.int64)
        positions = np.array(list(self._photos))
        file = open(os.dup(self._cache.file.fileno()), "rb", buffering=0)  # noqa: SIM115 - the store closes it
        store = LocalStore(np.concatenate(list(self._photos.values())), PARTS, file, cast(Reader, None))
        _, family = find_families(Samples(positions), store, similarity.Photos(), Options())
        return np.asarray(positions[equal_pairs(family)])
