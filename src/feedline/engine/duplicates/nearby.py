"""Approximate nearest-neighbour search by locality-sensitive hashing (LSH), which avoids comparing all pairs."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from feedline.engine.digests import Array, mix
from feedline.engine.workers import process_map

TABLES = 20  # independent hashes, of 32 bits each
NEIGHBOURS = 8  # each vector is compared with so many that follow it in the order of a hash
BLOCK = 4096  # vectors at a time, so that they stay in the CPU cache
MAX_PAIRS_PER_OWNER = 32  # on average
VECTORS_TO_A_SAMPLE = 200  # so many take as long as decoding one sample


def close_pairs(vectors: Array, min_cosine: float, owners: Array | None = None) -> Array:
    """Find pairs of similar vectors. The search is approximate, so it may miss some.

    Args:
        vectors: `[M,D]` int8. All-zero vectors match nothing.
        min_cosine: The lowest cosine similarity of a pair.
        owners: `[M]`, the sample that each vector describes, where a sample has several.

    Returns:
        `[pairs,2]` positions in `vectors`, the closest first. With `owners`, pairs of owners instead, those with the
            most close vectors first.
    """
    owners = np.arange(len(vectors), dtype=np.int32) if owners is None else owners
    count = int(owners.max(initial=0)) + 1
    votes = sparse.csr_array((count, count), dtype=np.float32)
    for one, other, cosine in _neighbours(vectors, min_cosine):
        low, high = np.minimum(owners[one], owners[other]), np.maximum(owners[one], owners[other])
        votes += sparse.csr_array(((cosine - min_cosine + 1e-6) * (low != high), (low, high)), shape=votes.shape)
        excess = votes.nnz - MAX_PAIRS_PER_OWNER * count
        if excess > 0:  # drop the weakest pairs, which would outgrow the memory where everything looks alike
            votes.data[votes.data < np.partition(votes.data, excess)[excess]] = 0
            votes.eliminate_zeros()
    votes = votes.tocoo()
    return np.stack(votes.coords, axis=1)[np.argsort(-votes.data, kind="stable")]


def _neighbours(vectors: Array, min_cosine: float) -> Iterator[tuple[Array, Array, Array]]:
    """Random-hyperplane LSH. For each table, yield the two positions and the cosine of each close pair.

    A vector's hash says on which side of each of 32 random planes it lies, so close vectors share most bits. Each table
    sorts the vectors by hash, and pairs each with the closest of the next `NEIGHBOURS`.
    """
    usable = np.flatnonzero(vectors.any(axis=1)).astype(np.int32)
    if len(usable) < 2:
        return
    if len(usable) < len(vectors):  # or the copy would double the memory
        vectors = vectors[usable]
    width = vectors.shape[1]
    # Small integers multiply exactly in float32, so every machine finds the same pairs.
    signs = mix(np.arange(TABLES * width * 32, dtype=np.uint64), 0) & 1
    centre = np.rint(vectors.mean(axis=0)).astype(np.float32)  # planes through it divide the set most evenly

    def search(planes: Array) -> tuple[Array, Array, Array]:
        # The hash goes in a key's high 32 bits and the position in the low 32, so one sort gives the order.
        keys = np.arange(len(vectors), dtype=np.uint64)
        for start in range(0, len(vectors), BLOCK):
            bits = vectors[start : start + BLOCK].astype(np.float32) @ planes > centre @ planes
            keys[start : start + BLOCK] |= np.packbits(bits).view(">u4").astype(np.uint64) << 32
        order = np.sort(keys).astype(np.uint32)
        found = []
        for start in range(0, len(vectors), BLOCK):
            block = order[start : start + BLOCK + NEIGHBOURS]
            batch = vectors.take(block, axis=0).astype(np.float32)
            norms = np.sqrt(np.einsum("ij,ij->i", batch, batch))
            cosines = np.full((len(block), NEIGHBOURS), -1, np.float32)
            for step in range(1, NEIGHBOURS + 1):
                products = np.einsum("ij,ij->i", batch[:-step], batch[step:])
                cosines[:-step, step - 1] = products / (norms[:-step] * norms[step:])
            best = cosines[:BLOCK].argmax(axis=1)
            cosine = cosines[np.arange(len(best)), best]
            close = np.flatnonzero(cosine >= min_cosine)
            found.append((block[close], block[close + best[close] + 1], cosine[close]))
        one, other, cosine = map(np.concatenate, zip(*found, strict=True))
        return usable[one], usable[other], cosine

    tables = (signs.astype(np.float32) * 2 - 1).reshape(TABLES, width, 32)
    yield from process_map(search, tables, len(vectors) // VECTORS_TO_A_SAMPLE)


def whitened(vectors: Array) -> Array:
    """Regularised ZCA whitening of int8 vectors `[M,D]`, each then scaled to a norm of 127.

    It damps the directions that are common in the dataset, so that two vectors are close only for what is rare.
    """
    if len(vectors) < 10 * vectors.shape[1]:  # too few to estimate the covariance
        return vectors
    subset = vectors[:: 1 + len(vectors) // 50_000].astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(np.cov(subset.T))
    whitening = (eigenvectors / np.sqrt(eigenvalues + 0.3 * eigenvalues.mean() + 1e-9)) @ eigenvectors.T
    mean = subset.mean(axis=0)
    result = np.empty(vectors.shape, np.int8)
    for start in range(0, len(vectors), BLOCK):
        block = (vectors[start : start + BLOCK] - mean) @ whitening
        result[start : start + BLOCK] = np.rint(127 * block / (np.linalg.norm(block, axis=1, keepdims=True) + 1e-9))
    return result


def equal_pairs(keys: Array) -> Array:
    """Return `[pairs,2]` positions that chain all equal `keys`. A key of 0 matches none."""
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    at = np.flatnonzero((keys[1:] == keys[:-1]) & (keys[1:] != 0))
    return np.stack([order[at], order[at + 1]], axis=1)
