"""Cheap features of sequences, for finding undeclared groups: one speaker, sensor or writer gives similar ones."""

import numpy as np

from feedline.engine.cache import Store
from feedline.engine.digests import Array, mix

MAX_STEPS = 1000
MAX_FEATURES = 64
BUCKETS = 1024


def sequence_features(store: Store, rows: Array, tokens: bool) -> Array:
    """The feature vectors `[N,D]` of these rows, which hold token ids if `tokens`, and else measurements."""
    describe = _of_tokens if tokens else _of_frames
    return np.array([describe(store.read(row, ["input"])[0]["input"][:MAX_STEPS]) for row in rows[:, None]])


def _of_tokens(tokens: Array) -> Array:
    """Feature hashing of the set of tokens. Random signs keep tokens that share a bucket from looking alike."""
    hashed = mix(np.unique(tokens).astype(np.uint64), 0) >> np.uint64(32)
    signs = np.where(hashed // BUCKETS % 2, 1, -1)
    sums = np.bincount((hashed % BUCKETS).astype(np.int64), signs, BUCKETS)
    return np.asarray(sums / np.sqrt(len(hashed)), np.float32)


def _of_frames(frames: Array) -> Array:
    """Each feature's mean, standard deviation and mean absolute change from step to step."""
    frames = frames.reshape(len(frames), -1)
    stride = -(-frames.shape[1] // MAX_FEATURES)  # rounded up
    frames = frames[:, ::stride].astype(np.float64)
    change = np.abs(np.diff(frames, axis=0, prepend=frames[:1])).mean(axis=0)
    return np.concatenate([frames.mean(axis=0), frames.std(axis=0), change])
