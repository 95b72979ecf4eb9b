"""A few numbers for each sequence, close for those of one speaker, sensor or writer."""

import numpy as np

from feedline.engine.cache import Store
from feedline.engine.digests import Array, mix

MOST_STEPS, MOST_FEATURES, BUCKETS = 1000, 64, 1024


def of_sequences(store: Store, rows: Array, tokens: bool) -> Array:
    describe = _of_tokens if tokens else _of_frames
    return np.array([describe(store.read(row, ["input"])[0]["input"][:MOST_STEPS]) for row in rows[:, None]])


def _of_tokens(tokens: Array) -> Array:
    """Which words are used, folded into buckets. The signs keep words that share one from looking alike."""
    hashed = mix(np.unique(tokens).astype(np.uint64), 0) >> np.uint64(32)
    signs = np.where(hashed // BUCKETS % 2, 1, -1)
    sums = np.bincount((hashed % BUCKETS).astype(np.int64), signs, BUCKETS)
    return np.asarray(sums / np.sqrt(len(hashed)), np.float32)


def _of_frames(frames: Array) -> Array:
    """Each feature's level, spread and pace."""
    frames = frames.reshape(len(frames), -1)
    frames = frames[:, :: -(-frames.shape[1] // MOST_FEATURES)].astype(np.float64)
    pace = np.abs(np.diff(frames, axis=0, prepend=frames[:1])).mean(axis=0)
    return np.concatenate([frames.mean(axis=0), frames.std(axis=0), pace])
