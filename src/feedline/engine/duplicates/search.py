"""Run a modality's near-duplicate searches. The descriptors, the pairwise differences and the result are cached."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from statistics import median

import numpy as np
from tqdm import tqdm

from feedline.engine.cache import Store
from feedline.engine.cache.disk import load_arrays, save_arrays
from feedline.engine.digests import Array, digest, digest_code, find
from feedline.engine.duplicates import nearby
from feedline.engine.duplicates.similarity import Differ, Search, SearchRows, Similarity
from feedline.engine.workers import can_fork, process_map

MAX_FAILED_COMPARISONS = 3  # a row stops asking for comparisons once it has failed to match this many families
BASELINE_PAIRS = 15  # random pairs that measure how much the dataset's rows typically differ
MIN_BASELINE = 0.1  # a floor on that. If rows hardly differ, all are linked, and so reported as all alike
CHUNK = 64  # rows that are read at a time
CODE = digest_code(__file__)
Pair = tuple[int, int]  # two positions among the searched rows
DescriptorsByDigest = dict[int, Array]  # by `raw_digest`. A source computed them while it had the samples in memory


def find_links(store: Store, rows: Array, similarity: Similarity, known: DescriptorsByDigest) -> list[Array]:
    """Return, for each search, the verified near duplicates as `[pairs,2]` positions in `rows`.

    `rows` must be sorted by `raw_digest`.
    """
    contents = store.index["raw_digest"][rows]
    searches = similarity.searches()
    cache = _cache_of(store, similarity)
    result = cache.load("links")
    if result.get("of") == digest(contents):
        return [result[f"search_{number}"] for number in range(len(searches))]

    searched = SearchRows(store, rows, *_descriptors(store, rows, similarity, known, cache))
    verifier = _Verifier(searched, cache.load("differences"))
    links = [verifier.confirmed(search, number) for number, search in enumerate(searches)]
    store.release_memory()
    compared = verifier.compared
    cache.save("differences", pairs=np.array(list(compared), np.uint64), values=np.array(list(compared.values())))
    cache.save("links", of=np.array(digest(contents), np.uint64), **{f"search_{n}": one for n, one in enumerate(links)})
    return links


class _Verifier:
    """Verifies candidate pairs, and tracks the resulting families with union-find.

    Differences cached by an earlier run only save time: they never change which pairs are compared.
    """

    def __init__(self, searched: SearchRows, earlier: dict[str, Array]) -> None:
        self.searched = searched
        self.contents = searched.store.index["raw_digest"][searched.rows]
        self.cached = dict(zip(earlier["pairs"].tolist(), earlier["values"].tolist(), strict=True)) if earlier else {}
        self.compared: dict[int, float] = {}  # the differences that this run needed, by a digest of the pair
        self.parent: dict[int, int] = {}  # the union-find forest. A family's root has no entry

    def confirmed(self, search: Search, number: int) -> Array:
        """Return the proposed pairs `[pairs,2]` that the search's `differ` confirms."""
        pairs = search.propose(self.searched)
        count = len(self.contents)
        differ = search.differ
        if differ is None or not len(pairs):
            return pairs

        def key_of(measure: Differ, one: int, other: int) -> int:
            return digest((number, measure is differ, int(self.contents[one]), int(self.contents[other])))

        def difference(measure: Differ, one: int, other: int) -> float:
            key = key_of(measure, one, other)
            self.compared[key] = self.cached[key] if key in self.cached else measure(self.searched, one, other)
            return self.compared[key]

        threshold = search.allowed
        if search.usual and count >= 2 * BASELINE_PAIRS:
            # Neighbours in the order of digests are as good as random pairs.
            baseline = median(difference(search.usual, 2 * n, 2 * n + 1) for n in range(BASELINE_PAIRS))
            threshold *= max(baseline, MIN_BASELINE)
        if can_fork(_samples_to_fork_for(self.searched.store, len(pairs))):
            # Most comparisons fail. So a dry run in which all do asks for most of those that are needed.
            asked: dict[int, Pair] = {}

            def ask(one: int, other: int) -> bool:
                asked[key_of(differ, one, other)] = one, other
                return False

            _link(pairs, ask, dict(self.parent))
            self._precompute(differ, {key: pair for key, pair in asked.items() if key not in self.cached})
        return _link(pairs, lambda *pair: difference(differ, *pair) <= threshold, self.parent)

    def _precompute(self, differ: Differ, pairs: dict[int, Pair]) -> None:
        """Add the differences of these pairs to `cached`, under their keys, using all cores."""
        listed = list(pairs.values())
        chunks = (listed[start : start + CHUNK] for start in range(0, len(listed), CHUNK))
        results = process_map(lambda chunk: [differ(self.searched, *pair) for pair in chunk], chunks, len(listed))
        each = tqdm(chain.from_iterable(results), "Comparing", len(listed), delay=2, leave=False, disable=None)
        self.cached.update(zip(pairs, each, strict=True))


def _link(pairs: Array, matches: Callable[[int, int], bool], parent: dict[int, int]) -> Array:
    """Go through `pairs` in order, and return those that `matches`. They are joined in the union-find forest `parent`.

    Pairs already in one family are passed over, so a row costs one successful comparison and a few failed ones.
    """
    links = []
    failed: list[tuple[int, ...]] = [()] * (pairs.max() + 1)  # the families that each row has failed to match
    each = zip(pairs[:, 0].data, pairs[:, 1].data, strict=True)
    for one, other in tqdm(each, "Comparing", len(pairs), unit="pair", delay=2, leave=False, disable=None):
        if len(failed[one]) == len(failed[other]) == MAX_FAILED_COMPARISONS:
            continue
        ours, theirs = _root(one, parent), _root(other, parent)
        willing = [
            (row, family)
            for row, family in ((one, theirs), (other, ours))
            if len(failed[row]) < MAX_FAILED_COMPARISONS and family not in failed[row]
        ]
        if ours == theirs or not willing:
            continue
        if matches(one, other):
            parent[max(ours, theirs)] = min(ours, theirs)
            links.append((one, other))
        else:
            for row, family in willing:
                failed[row] += (family,)
    return np.array(links, np.int64).reshape(-1, 2)


def _root(position: int, parent: dict[int, int]) -> int:
    while position in parent:
        above = parent[position]
        parent[position] = parent.get(above, above)  # path compression, for the next lookup
        position = above
    return position


def _samples_to_fork_for(store: Store, samples: int) -> int:
    """The amount of work to tell `process_map` of: none for a stream, whose connections do not survive a fork."""
    return samples if store.blocks is None else 0


def _descriptors(
    store: Store, rows: Array, similarity: Similarity, known: DescriptorsByDigest, cache: "ArrayCache"
) -> tuple[Array, Array]:
    """Return the descriptors of `rows`, concatenated, and their offsets `[len(rows)+1]`.

    Only the rows that are neither cached nor in `known` are read.
    """
    if not similarity.descriptor_part:
        return np.zeros(0), np.zeros(1, np.int64)
    contents = store.index["raw_digest"][rows]
    old = cache.load("marks")
    at = find(contents, old.get("contents", contents[:0]))
    descriptors = {n: known[content] for n, content in enumerate(contents.tolist()) if content in known}
    for n in np.flatnonzero(at >= 0).tolist():
        descriptors[n] = old["marks"][old["starts"][at[n]] : old["starts"][at[n] + 1]]
    new = np.array([n for n in range(len(rows)) if n not in descriptors], np.int64)
    new = new[np.argsort(rows[new])]  # read them in storage order
    chunks = [new[start : start + CHUNK] for start in range(0, len(new), CHUNK)]

    def describe(job: tuple[Array, Sequence[bytes] | None]) -> list[Array]:
        samples = store.read(job[0], [similarity.descriptor_part], job[1])
        described = [similarity.descriptors(sample[similarity.descriptor_part]) for sample in samples]
        store.release_memory()
        return described

    batches = [rows[chunk] for chunk in chunks]
    results = process_map(
        describe, zip(batches, store.fetch_ahead(batches), strict=True), _samples_to_fork_for(store, len(new))
    )
    with tqdm(total=len(new), desc="Searching", unit="sample", delay=2, leave=False, disable=None) as progress:
        for chunk, described in zip(chunks, results, strict=True):
            descriptors.update(zip(chunk.tolist(), described, strict=True))
            progress.update(len(chunk))
    starts = np.cumsum([0, *(len(descriptors[n]) for n in range(len(rows)))])
    joined = np.frombuffer(b"".join([descriptors[n].data for n in range(len(rows))]), descriptors[0].dtype)
    if np.any(at < 0):
        cache.save("marks", contents=contents, marks=joined, starts=starts)
    return joined, starts


def cached_descriptors(store: Store, similarity: Similarity) -> DescriptorsByDigest:
    """Those that an earlier search of this store has left in its cache."""
    old = _cache_of(store, similarity).load("marks")
    return dict(zip(old["contents"].tolist(), np.split(old["marks"], old["starts"][1:-1]), strict=True)) if old else {}


def _cache_of(store: Store, similarity: Similarity) -> "ArrayCache":
    return ArrayCache(store, digest([CODE, nearby.CODE, similarity, similarity.code]))


class ArrayCache:
    """A cache of `.npz` files in the store's folder, if it has one.

    `version` is a digest of the code and the inputs. A file that was saved under another version loads as empty.
    """

    def __init__(self, store: Store, version: int) -> None:
        self.folder = store.folder
        self.version = np.array(version, np.uint64)

    def load(self, name: str) -> dict[str, Array]:
        arrays = load_arrays(self.folder / f"{name}.npz") if self.folder else {}
        return arrays if arrays.get("version") == self.version else {}

    def save(self, name: str, **arrays: Array) -> None:
        with suppress(OSError):  # a failed save only makes the next run slower
            if self.folder:
                save_arrays(self.folder / f"{name}.npz", version=self.version, **arrays)
