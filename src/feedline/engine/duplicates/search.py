"""Run a kind's searches for relatives. Each row's marks and each pair's difference are kept, and so is the result."""

from contextlib import suppress
from statistics import median

import numpy as np
from tqdm import tqdm

from feedline.engine.cache import Store
from feedline.engine.cache.disk import load_arrays, save_arrays
from feedline.engine.digests import Array, digest, digest_code, find
from feedline.engine.duplicates import nearby
from feedline.engine.duplicates.similarity import Differ, Search, Searched, Similarity

TRIES = 3  # families that a row may be compared with in vain
SAMPLED = 15  # pairs that tell how much the rows of a set usually differ
LEAST_USUAL = 0.1  # where they hardly do, the whole set is joined, and so found to be all alike
CHUNK = 64  # rows that are read at a time
CODE = digest_code(__file__)
Marked = dict[int, Array]  # marks that a source worked out while it had the samples at hand, by `raw_digest`


def find_links(store: Store, rows: Array, similarity: Similarity, marked: Marked) -> list[Array]:
    """For each search, the pairs of positions in `rows` that it joins. The rows come in order of `raw_digest`."""
    contents, searches = store.index["raw_digest"][rows], similarity.searches()
    kept = Kept(store, digest([CODE, nearby.CODE, similarity, similarity.code]))
    if (result := kept.load("links")).get("of") == digest(contents):
        return [result[f"search_{number}"] for number in range(len(searches))]

    searched = Searched(store, rows, *_marks(store, rows, similarity, marked, kept))
    judge = _Judge(searched, kept.load("differences"))
    links = [judge.confirmed(search, number) for number, search in enumerate(searches)]
    store.let_go()
    kept.save("differences", pairs=np.array(list(judge.asked), np.uint64), values=np.array(list(judge.asked.values())))
    kept.save("links", of=np.array(digest(contents), np.uint64), **{f"search_{n}": one for n, one in enumerate(links)})
    return links


class _Judge:
    """Compares pairs. What an earlier run found only saves time: it never changes which pairs are asked about."""

    def __init__(self, searched: Searched, earlier: dict[str, Array]) -> None:
        self.searched, self.contents = searched, searched.store.index["raw_digest"][searched.rows]
        self.known = dict(zip(earlier["pairs"].tolist(), earlier["values"].tolist(), strict=True)) if earlier else {}
        self.asked: dict[int, float] = {}
        self.joined: dict[int, int] = {}  # from a row to another of its family, and so on to the family's head

    def confirmed(self, search: Search, number: int) -> Array:
        """Go down the pairs that are not yet in one family. So a row costs one comparison, and a few that fail."""
        pairs, count, differ = search.propose(self.searched), len(self.contents), search.differ
        if differ is None or not len(pairs):
            return pairs

        def difference(measure: Differ, one: int, other: int) -> float:
            key = digest((number, measure is differ, int(self.contents[one]), int(self.contents[other])))
            self.asked[key] = self.known[key] if key in self.known else measure(self.searched, one, other)
            return self.asked[key]

        most = search.allowed
        if search.usual and count >= 2 * SAMPLED:  # neighbours in the order of digests are as good as random
            most *= max(median(difference(search.usual, 2 * n, 2 * n + 1) for n in range(SAMPLED)), LEAST_USUAL)
        links = []
        strangers: list[tuple[int, ...]] = [()] * count  # the families that each row was compared with in vain
        each = zip(pairs[:, 0].data, pairs[:, 1].data, strict=True)
        for one, other in tqdm(each, "Comparing", len(pairs), unit="pair", delay=2, leave=False, disable=None):
            ours, theirs = self._head(one), self._head(other)
            askers = [
                (row, family)
                for row, family in ((one, theirs), (other, ours))
                if len(strangers[row]) < TRIES and family not in strangers[row]
            ]
            if ours == theirs or not askers:
                continue
            if difference(differ, one, other) <= most:
                self.joined[max(ours, theirs)] = min(ours, theirs)
                links.append((one, other))
            else:
                for row, family in askers:
                    strangers[row] += (family,)
        return np.array(links, np.int64).reshape(-1, 2)

    def _head(self, position: int) -> int:
        while position in self.joined:
            above = self.joined[position]
            self.joined[position] = self.joined.get(above, above)  # which shortens the way for the next time
            position = above
        return position


def _marks(store: Store, rows: Array, similarity: Similarity, marked: Marked, kept: "Kept") -> tuple[Array, Array]:
    """The marks of these rows end to end, and where each row's begin. Only new rows are read."""
    if not similarity.marked:
        return np.zeros(0), np.zeros(1, np.int64)
    contents, old = store.index["raw_digest"][rows], kept.load("marks")
    at = find(contents, old.get("contents", contents[:0]))
    marks = {n: marked[content] for n, content in enumerate(contents.tolist()) if content in marked}
    for n in np.flatnonzero(at >= 0).tolist():
        marks[n] = old["marks"][old["starts"][at[n]] : old["starts"][at[n] + 1]]
    new = np.array([n for n in range(len(rows)) if n not in marks], np.int64)
    new = new[np.argsort(rows[new])]  # as they lie in the store
    chunks = [new[start : start + CHUNK] for start in range(0, len(new), CHUNK)]
    with tqdm(total=len(new), desc="Searching", unit="sample", delay=2, leave=False, disable=None) as progress:
        for chunk, fetched in zip(chunks, store.fetch_ahead([rows[chunk] for chunk in chunks]), strict=True):
            for n, sample in zip(chunk.tolist(), store.read(rows[chunk], [similarity.marked], fetched), strict=True):
                marks[n] = similarity.marks(sample[similarity.marked])
            store.let_go()
            progress.update(len(chunk))
    starts = np.cumsum([0, *(len(marks[n]) for n in range(len(rows)))])
    joined = np.frombuffer(b"".join([marks[n].data for n in range(len(rows))]), marks[0].dtype)
    if np.any(at < 0):
        kept.save("marks", contents=contents, marks=joined, starts=starts)
    return joined, starts


class Kept:
    """Arrays in the store's folder, if it has one, that hold for one version of the code and the question."""

    def __init__(self, store: Store, version: int) -> None:
        self.folder, self.version = store.folder, np.array(version, np.uint64)

    def load(self, name: str) -> dict[str, Array]:
        arrays = load_arrays(self.folder / f"{name}.npz") if self.folder else {}
        return arrays if arrays.get("version") == self.version else {}

    def save(self, name: str, **arrays: Array) -> None:
        with suppress(OSError):  # without it the next run only takes longer
            if self.folder:
                save_arrays(self.folder / f"{name}.npz", version=self.version, **arrays)
