"""Find the rows that are copies of one another, without comparing all pairs."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from feedline.digests import Array, digest, digest_code, mix
from feedline.store import Sample, Store
from feedline.store.cache import load_arrays, save_arrays

TABLES = 16
NEIGHBOURS = 4
CANDIDATE = 0.95  # the likeness of two sketches at which the samples are compared
TRIES = 4  # comparisons that one row may ask for
_CODE = digest_code(__file__)


def find_copies(store: Store, rows: Array, same: Callable[[Sample, Sample], bool]) -> Array:
    """A number for each row of the store, shared by those of `rows` that are copies.

    Exact copies have one digest. A kind whose index has a `sketch` column has near copies too: rows with
    close sketches, of which `same` says so.
    """
    digests, first, exact = np.unique(store.index["decoded_digest"][rows], return_index=True, return_inverse=True)
    copies = len(rows) + np.arange(len(store.index))
    copies[rows] = exact
    if "sketch" not in (store.index.dtype.names or ()):
        return copies
    path = store.folder and store.folder / "copies.npz"
    saved = load_arrays(path) if path else {}
    searched = digest([_CODE, digest(digests)])
    if saved.get("of") != searched:
        saved = {"of": np.array(searched, np.uint64), "pairs": _near_copies(store, rows[first], same)}
        with suppress(OSError):
            if path:
                save_arrays(path, **saved)
    copies[rows] = components(len(digests), *saved["pairs"].T)[exact]
    return copies


def components(count: int, one: Array, other: Array) -> Array:
    """A number for each of `count` things, shared by those that the pairs link."""
    links = sparse.coo_array((np.ones(len(one), bool), (one, other)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1], np.int64)


def close_pairs(sketches: Array, likeness: float) -> Array:
    """Pairs of positions whose sketches have at least this cosine, the closest first.

    Close sketches fall on the same side of most random planes. So sort by those sides, several times over,
    and compare each sketch with its next few neighbours alone.
    """
    usable = np.flatnonzero(sketches.any(axis=1))
    count, width = len(usable), sketches.shape[1]
    # Small whole numbers multiply exactly in float32, so every machine finds the same pairs.
    signs = mix(np.arange(TABLES * width * 64, dtype=np.uint64), 0) & np.uint64(1)
    planes = (signs.astype(np.float32) * 2 - 1).reshape(TABLES, width, 64)
    found, cosines = [np.zeros(0, np.int64)], [np.zeros(0)]
    for table in planes:
        codes = np.zeros(count, ">u8")
        for start in range(0, count, 4096):
            sides = sketches[usable[start : start + 4096]].astype(np.float32) @ table > 0
            codes[start : start + 4096] = np.packbits(sides, axis=1).view(">u8")[:, 0]
        order = usable[np.argsort(codes.astype(np.uint64), kind="stable")]
        for start in range(0, count, 4096):
            block = order[start : start + 4096 + NEIGHBOURS]
            vectors = sketches[block].astype(np.float32)
            lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors).astype(np.float64))
            for step in range(1, NEIGHBOURS + 1):
                cosine = np.einsum("ij,ij->i", vectors[:-step], vectors[step:]) / (lengths[:-step] * lengths[step:])
                close = cosine >= likeness
                one, other = block[:-step][close], block[step:][close]
                found.append(np.minimum(one, other) * len(sketches) + np.maximum(one, other))
                cosines.append(cosine[close])
        pairs, first = np.unique(np.concatenate(found), return_index=True)
        found, cosines = [pairs], [np.concatenate(cosines)[first]]
    return np.stack(np.divmod(found[0][np.argsort(-cosines[0], kind="stable")], len(sketches)), axis=1)


def _near_copies(store: Store, rows: Array, same: Callable[[Sample, Sample], bool]) -> Array:
    misses = np.zeros(len(rows), np.int64)
    pairs = []
    for one, other in close_pairs(store.index["sketch"][rows], CANDIDATE):
        if max(misses[one], misses[other]) >= TRIES:  # its closest were no copies, so these are none either
            continue
        if same(store[rows[one]], store[rows[other]]):
            pairs.append((one, other))
        else:
            misses[[one, other]] += 1
    return np.array(pairs, np.int64).reshape(-1, 2)
