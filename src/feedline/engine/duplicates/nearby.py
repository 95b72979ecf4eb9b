"""Find the vectors that are close to one another, without comparing all pairs."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from feedline.engine.digests import Array, digest_code, mix

TABLES = 20
NEIGHBOURS = 8
BLOCK = 4096  # vectors at a time, which stay in the processor's cache
MOST_PAIRS = 32  # for each owner, on average
CODE = digest_code(__file__)


def close_pairs(vectors: Array, least: float, owners: Array | None = None) -> Array:
    """Pairs of positions whose int8 vectors have at least this cosine, the closest first.

    Where each vector has an owner, the pairs are of owners, and those with the most close vectors come first.
    """
    owners = np.arange(len(vectors), dtype=np.int32) if owners is None else owners
    count = int(owners.max(initial=0)) + 1
    votes = sparse.csr_array((count, count), dtype=np.float32)
    for one, other, cosine in _neighbours(vectors, least):
        low, high = np.minimum(owners[one], owners[other]), np.maximum(owners[one], owners[other])
        votes += sparse.csr_array(((cosine - least + 1e-6) * (low != high), (low, high)), shape=votes.shape)
        if (spare := votes.nnz - MOST_PAIRS * count) > 0:  # where all looks alike, they would outgrow the memory
            votes.data[votes.data < np.partition(votes.data, spare)[spare]] = 0
            votes.eliminate_zeros()
    votes = votes.tocoo()
    return np.stack(votes.coords, axis=1)[np.argsort(-votes.data, kind="stable")]


def _neighbours(vectors: Array, least: float) -> Iterator[tuple[Array, Array, Array]]:
    """Close vectors fall on the same side of most random planes.

    So sort by those sides, several times over, and pair each vector with the closest of its next few.
    """
    usable = np.flatnonzero(vectors.any(axis=1)).astype(np.int32)
    if len(usable) < 2:
        return
    vectors, width = vectors if len(usable) == len(vectors) else vectors[usable], vectors.shape[1]
    # Small whole numbers multiply exactly in float32, so every machine finds the same pairs.
    signs = mix(np.arange(TABLES * width * 32, dtype=np.uint64), 0) & np.uint64(1)
    middle = np.rint(vectors.mean(axis=0)).astype(np.float32)  # planes through it part the set most evenly
    for planes in (signs.astype(np.float32) * 2 - 1).reshape(TABLES, width, 32):
        keys = np.arange(len(vectors), dtype=np.uint64)  # the sides go in the high half, so one sort gives the order
        for start in range(0, len(vectors), BLOCK):
            sides = vectors[start : start + BLOCK].astype(np.float32) @ planes > middle @ planes
            keys[start : start + BLOCK] |= np.packbits(sides).view(">u4").astype(np.uint64) << np.uint64(32)
        order, found = np.sort(keys).astype(np.uint32), []
        for start in range(0, len(vectors), BLOCK):
            block = order[start : start + BLOCK + NEIGHBOURS]
            some = vectors.take(block, axis=0).astype(np.float32)
            lengths = np.sqrt(np.einsum("ij,ij->i", some, some))
            cosines = np.full((len(block), NEIGHBOURS), -1, np.float32)
            for step in range(1, NEIGHBOURS + 1):
                products = np.einsum("ij,ij->i", some[:-step], some[step:])
                cosines[:-step, step - 1] = products / (lengths[:-step] * lengths[step:])
            best = cosines[:BLOCK].argmax(axis=1)
            cosine = cosines[np.arange(len(best)), best]
            close = np.flatnonzero(cosine >= least)
            found.append((block[close], block[close + best[close] + 1], cosine[close]))
        one, other, cosine = map(np.concatenate, zip(*found, strict=True))
        yield usable[one], usable[other], cosine


def whitened(vectors: Array) -> Array:
    """The vectors with what is usual among them played down, so that two are close only for what is rare."""
    if len(vectors) < 10 * vectors.shape[1]:  # too few to tell what is usual
        return vectors
    some = vectors[:: 1 + len(vectors) // 50_000].astype(np.float64)
    spreads, ways = np.linalg.eigh(np.cov(some.T))
    scaling = (ways / np.sqrt(spreads + 0.3 * spreads.mean() + 1e-9)) @ ways.T
    middle, result = some.mean(axis=0), np.empty(vectors.shape, np.int8)
    for start in range(0, len(vectors), BLOCK):
        block = (vectors[start : start + BLOCK] - middle) @ scaling
        result[start : start + BLOCK] = np.rint(127 * block / (np.linalg.norm(block, axis=1, keepdims=True) + 1e-9))
    return result


def equal_pairs(keys: Array, owners: Array | None = None) -> Array:
    """Pairs of positions, or of their owners, that link all with equal keys. A key of 0 equals no other."""
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    at = np.flatnonzero((keys[1:] == keys[:-1]) & (keys[1:] != 0))
    pairs = np.stack([order[at], order[at + 1]], axis=1)
    return pairs if owners is None else owners[pairs]
