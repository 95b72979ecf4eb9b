"""Tell families of duplicates from sets in which everything looks alike, and from sets that have no fair split.

The search falls back on exact duplicates (`Families.scenes`) where one family has over 40% of the rows, with several
labels or nearly all of one. So it does where a few families with several labels have over 40% together, and each has
over 20%, or over 10% and meets a given split or a time. Families of under ten samples are always kept.

There is no fair split (`Families.recordings`) where most classes are one recording each, where such classes have over
40% of the rows, or where all rows are overlapping windows of one recording. One class of empty frames is allowed if the
other photos show the same scene.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from feedline.engine.cache import Store
from feedline.engine.digests import Array
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import factorize

MIN_LARGE_FAMILY = 10  # distinct samples. Fewer are never put down to a fixed camera
MIN_RECORDING = 3  # distinct samples
CAMERA_SHARE = 0.1  # of all rows. One of several fixed cameras has more
LARGE_SHARE = 0.2  # of all rows. A family with more cannot be held out
SCENE_SHARE = 0.4  # of all rows. The set is one scene, or a few, if their families cover more
WHOLE_SHARE = 0.75  # a family with more of a class, or of the set, is all of it
LABEL_NOISE = 0.05  # the share of a family that may simply be mislabelled
SAME_SCENE = 0.5  # the cosine between the sketches of two photos from one fixed camera is higher


@dataclass(frozen=True)
class Families:
    """F families of the M used rows. All masks and shares are `[F]`."""

    samples: Samples
    store: Store
    family: Array  # [M]
    contents: Array  # [F] the number of distinct samples
    target: str
    resplit: bool  # whether a given split is ignored

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.family)

    @cached_property
    def shares(self) -> Array:
        return self.sizes / len(self.family)

    @cached_property
    def large(self) -> Array:
        return self.contents >= MIN_LARGE_FAMILY

    @cached_property
    def mixed(self) -> Array:
        """Whether a family has several labels. Numbers must vary half as much as in the whole set."""
        if self.target != "numbers":
            return (self.sizes - _largest(self._rows_by("label")) > LABEL_NOISE * self.sizes) & (self.contents > 1)
        firsts = [cell.partition(";")[0] for cell in self.samples.texts("label", self.samples.used)]
        ranks = pd.to_numeric(pd.Series(firsts), errors="coerce").rank()
        return np.asarray(ranks.groupby(self.family).std(ddof=0) > ranks.std(ddof=0) / 2)

    def scenes(self, proved: bool) -> Array:
        """Mask the families that are the views of fixed cameras, where similarity is no evidence.

        With `proved`, the matches are certain, and only a family's size counts against it.
        """
        giant = self.large & (self.shares > SCENE_SHARE)
        if proved:
            return giant
        # A few cameras can each go to one split. But if a time or a given split fixes the splits, no row would be left.
        crossing = "time" in self.samples or self._crosses_given_split
        cameras = self.large & self.mixed & (self.shares > np.where(crossing, CAMERA_SHARE, LARGE_SHARE))
        cameras &= self.shares[cameras].sum() > SCENE_SHARE
        # A giant with one label is a recording, which stays whole, if enough other rows have that label.
        return np.asarray(cameras | (giant & (self.mixed | self._fills_a_label | (self.shares > WHOLE_SHARE))))

    def recordings(self, proved: bool) -> Array:
        """Mask the families that leave no fair split: each is all of a class or, if `proved`, all of the set."""
        if proved and (whole := self.large & (self.shares > WHOLE_SHARE) & ~self._crosses_given_split).any():
            return np.asarray(whole)
        classes = np.count_nonzero(self._rows_by("label").sum(axis=0))
        filling = self._fills_a_label & ~self.mixed & (self.contents >= MIN_RECORDING)
        if self.target != "classes" or classes < 2 or not filling.any():
            return np.zeros(len(filling), bool)
        most_classes = 2 * filling.sum() > classes
        most_rows = self.shares[filling & self.large].sum() > SCENE_SHARE
        one_scene = filling.sum() == 1 and not proved and self._others_resemble(int(filling.argmax()))
        return np.asarray(filling & (most_classes or (most_rows and not one_scene)))

    @cached_property
    def _fills_a_label(self) -> Array:
        labels = self._rows_by("label")
        commonest = labels.argmax(axis=1)
        return np.asarray(_largest(labels) > WHOLE_SHARE * labels.sum(axis=0)[commonest])

    def _others_resemble(self, family: int) -> bool:
        """Whether the rest of the set is the same scene, as where a fixed camera's empty frames are one class."""
        if self.shares[family] > 1 - CAMERA_SHARE:
            return True
        if "sketch" not in (self.store.index.dtype.names or ()):
            return False
        sketches = self.store.index["sketch"][self.samples.used].astype(np.float32)
        sketches /= np.maximum(np.linalg.norm(sketches, axis=1, keepdims=True), 1)
        scene = sketches[self.family == family].mean(axis=0)
        return bool(np.median(sketches[self.family != family] @ scene) > SAME_SCENE)

    @property
    def _crosses_given_split(self) -> Array:
        return np.asarray((_largest(self._rows_by("split")) < self.sizes) & (not self.resplit))

    def _rows_by(self, column: str) -> sparse.csr_array:
        """Count the rows of each family with each value of this column, `[F,values]`."""
        values = factorize(self.samples[column])[1][self.samples.used]
        return sparse.csr_array((np.ones(len(values), np.float32), (self.family, values)))


def _largest(counts: sparse.csr_array) -> Array:
    return np.asarray(counts.max(axis=1).toarray().ravel())
