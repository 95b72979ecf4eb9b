"""Run a modality's near-duplicate searches. The descriptors, the pairwise differences and the result are cached."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from statistics import median
from typing import Any

import numpy as np
from tqdm import tqdm

from feedline.engine.cache import Store
from feedline.engine.digests import Array, digest, digest_code
from feedline.engine.duplicates import nearby
from feedline.engine.duplicates.cache_file import CacheFile
from feedline.engine.duplicates.similarity import Differ, Search, SearchRows, Similarity
from feedline.engine.workers import can_fork, process_map

MAX_FAILED_COMPARISONS = 3  # a row stops asking for comparisons once it has failed to match this many families
BASELINE_PAIRS = 15  # random pairs that measure how much the dataset's rows typically differ
MIN_BASELINE = 0.1  # a floor on that. If rows hardly differ, all are linked, and so reported as all alike
CHUNK = 64  # rows or pairs that a worker takes at a time
CODE = digest_code(__file__, nearby.__file__)
DescriptorsByDigest = dict[int, Array]  # by `raw_digest`


def find_links(store: Store, rows: Array, similarity: Similarity, known: DescriptorsByDigest) -> list[Array]:
    """Return, for each search, the verified near duplicates as `[pairs,2]` positions in `rows`.

    `rows` must be sorted by `raw_digest`. `known` holds any descriptors that are already computed.
    """
    links_file = _cache_file(store, "links", similarity, digest(store.index["raw_digest"][rows]))
    if links := links_file.load():
        return links
    differences_file = _cache_file(store, "differences", similarity)
    cached = dict(zip(*(array.tolist() for array in differences_file.load()), strict=True))
    verifier = _Verifier(SearchRows(store, rows, *_descriptors(store, rows, similarity, known)), cached)
    links = [verifier.confirmed(search, number) for number, search in enumerate(similarity.searches())]
    store.release_memory()
    differences_file.save(np.array(list(verifier.compared), np.uint64), np.array(list(verifier.compared.values())))
    links_file.save(*links)
    return links


def cached_descriptors(store: Store, similarity: Similarity) -> DescriptorsByDigest:
    """Return the descriptors that an earlier search of this store has left in its cache."""
    if not (arrays := _cache_file(store, "descriptors", similarity).load()):
        return {}
    contents, joined, starts = arrays
    return dict(zip(contents.tolist(), np.split(joined, starts[1:-1]), strict=True))


def _descriptors(store: Store, rows: Array, similarity: Similarity, known: DescriptorsByDigest) -> tuple[Array, Array]:
    """Return the descriptors of `rows`, concatenated, and their offsets `[len(rows)+1]`.

    Only the rows that are neither cached nor in `known` are read.
    """
    if not (part := similarity.descriptor_part):
        return np.zeros(0), np.zeros(1, np.int64)

    def describe(job: tuple[Array, Sequence[bytes] | None]) -> list[Array]:
        described = [similarity.descriptors(sample[part]) for sample in store.read(job[0], [part], job[1])]
        store.release_memory()
        return described

    digests = store.index["raw_digest"]
    contents = digests[rows].tolist()
    descriptors = known | cached_descriptors(store, similarity)
    new = np.sort(rows[[content not in descriptors for content in contents]])  # read them in storage order
    batches = _chunks(new)
    jobs = zip(batches, store.fetch_ahead(batches), strict=True)
    descriptors.update(zip(digests[new].tolist(), _map_chunks(describe, jobs, len(new), store), strict=True))
    in_order = [descriptors[content] for content in contents]
    starts = np.cumsum([0, *map(len, in_order)])
    joined = np.frombuffer(b"".join(one.data for one in in_order), in_order[0].dtype)  # quicker than concatenate
    if len(new) or known:
        _cache_file(store, "descriptors", similarity).save(digests[rows], joined, starts)
    return joined, starts


class _Verifier:
    """Verifies candidate pairs, and tracks the resulting families with union-find.

    The `cached` differences of an earlier run only save time: they never change which pairs are compared.
    """

    def __init__(self, searched: SearchRows, cached: dict[int, float]) -> None:
        self.searched = searched
        self.cached = cached
        self.compared: dict[int, float] = {}  # the differences that this run needed, by a digest of the pair
        self.parent: dict[int, int] = {}  # the union-find forest. A family's root has no entry

    def confirmed(self, search: Search, number: int) -> Array:
        """Return the proposed pairs `[pairs,2]` that the search's `differ` confirms."""
        searched, differ = self.searched, search.differ
        pairs = search.propose(searched)
        if differ is None or not len(pairs):
            return pairs
        contents = searched.store.index["raw_digest"][searched.rows].data

        def key_of(measure: Differ, one: int, other: int) -> int:
            return digest((number, measure is differ, contents[one], contents[other]))

        def difference(measure: Differ, one: int, other: int) -> float:
            key = key_of(measure, one, other)
            self.compared[key] = self.cached[key] if key in self.cached else measure(searched, one, other)
            return self.compared[key]

        threshold = search.allowed
        if search.usual and len(contents) >= 2 * BASELINE_PAIRS:
            # Neighbours in the order of digests are as good as random pairs.
            baseline = median(difference(search.usual, 2 * n, 2 * n + 1) for n in range(BASELINE_PAIRS))
            threshold *= max(baseline, MIN_BASELINE)
        if can_fork(len(pairs)) and searched.store.blocks is None:
            # Most comparisons fail. So a dry run in which all do finds most of those that are needed, for all cores.
            asked: list[tuple[int, int]] = []
            _link(pairs, lambda *pair: asked.append(pair), dict(self.parent))
            asked = [pair for pair in asked if key_of(differ, *pair) not in self.cached]
            results = _map_chunks(
                lambda chunk: [differ(searched, *pair) for pair in chunk], _chunks(asked), len(asked), searched.store
            )
            self.cached.update(zip((key_of(differ, *pair) for pair in asked), results, strict=True))
        return _link(pairs, lambda *pair: difference(differ, *pair) <= threshold, self.parent)


def _link(pairs: Array, matches: Callable[[int, int], bool | None], parent: dict[int, int]) -> Array:
    """Go through `pairs` in order, and return those that `matches`. They are joined in the union-find forest `parent`.

    Pairs already in one family are passed over, so a row costs one successful comparison and a few failed ones.
    """
    links = []
    failed: list[tuple[int, ...]] = [()] * (pairs.max() + 1)  # the families that each row has failed to match
    for one, other in _progress(zip(pairs[:, 0].data, pairs[:, 1].data, strict=True), len(pairs)):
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


def _chunks(items: Any) -> list[Any]:
    return [items[start : start + CHUNK] for start in range(0, len(items), CHUNK)]


def _map_chunks(work: Callable[[Any], list[Any]], chunks: Iterable[Any], count: int, store: Store) -> Iterable[Any]:
    """Chain the results of `work` on chunks of `count` items. A stream's connections would not survive a fork."""
    results = process_map(work, chunks, count) if store.blocks is None else map(work, chunks)
    return _progress(chain.from_iterable(results), count)


def _progress(items: Iterable[Any], count: int) -> Iterable[Any]:
    return tqdm(items, "Searching for duplicates", count, delay=2, leave=False, disable=None)


def _cache_file(store: Store, name: str, similarity: Similarity, *inputs: int) -> CacheFile:
    return CacheFile(store, name, CODE, similarity, similarity.code, inputs)
