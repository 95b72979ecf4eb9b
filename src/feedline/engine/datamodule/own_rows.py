"""For `evaluate` on a new root: search for near duplicates beside the run's own rows, while those are still there."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline.engine.cache import Sample, Store
from feedline.engine.core import DecodedDataset, Run
from feedline.engine.digests import Array
from feedline.engine.duplicates.families import find_families
from feedline.engine.duplicates.search import cached_descriptors
from feedline.engine.errors import DataError, cause, counted
from feedline.engine.samples import TEST, Samples
from feedline.engine.saved import make_module
from feedline.engine.split.findings import GRAVE, Finding


def near_own_rows(decoded: DecodedDataset, run: Run, module: Any) -> tuple[Array, list[Finding]]:
    """Mask the rows `[N]` that are near duplicates of the run's training and validation rows under its own root.

    The findings say which of those could not be looked at.
    """
    near = np.zeros(len(decoded.samples), bool)
    similarity = decoded.modality.similarity()
    digests = decoded.store.index["raw_digest"]
    elsewhere = np.setdiff1d(run.record.raw[run.record.split < TEST], digests[decoded.store.held()])
    # A search with no descriptors, as of texts, needs only the sketches that the checkpoint has.
    if module.copies != "near" or not similarity.descriptor_part or not len(elsewhere):
        return near, []
    try:
        own = _open_own_rows(decoded, run, module)
    except Exception as error:  # it may run the user's code, on files that have changed since
        return near, [_unchecked(len(elsewhere), f"as {run.root} cannot be read ({cause(error)})")]

    own_digests = own.store.index["raw_digest"]
    own_rows = own.store.held()[np.isin(own_digests[own.store.held()], elsewhere)]
    rows = decoded.samples.used
    labels = [*own.samples.texts("label", own_rows), *decoded.samples.texts("label", rows)]
    both = Samples(range(len(labels)), labels, split=np.repeat(["train", "test"], [len(own_rows), len(rows)]))
    known = cached_descriptors(own.store, similarity) | cached_descriptors(decoded.store, similarity)
    store = _Joined([own.store, decoded.store], [own_rows, rows])
    _, family = find_families(both, store, similarity, module, known, run.target.name)
    near[rows] = np.isin(family[len(own_rows) :], family[: len(own_rows)])
    gone = len(np.setdiff1d(elsewhere, own_digests[own_rows]))
    return near, [_unchecked(gone, f"which are no longer in {run.root}")] if gone else []


def _open_own_rows(decoded: DecodedDataset, run: Run, module: Any) -> DecodedDataset:
    if decoded.store.blocks is not None:
        raise DataError("shards are not searched again")
    if not Path(run.root).exists():
        raise DataError("it is not there")
    dropped = "train_transform", "eval_transform", "device_transform", "collate_fn", "cache_dir"
    stored = {name: value for name, value in run.options.items() if name not in dropped}
    own_module = make_module(type(module), stored | {"root": run.root}, {"cache_dir": module.cache_dir})
    own_module.load_state_dict(module.state_dict())
    own: DecodedDataset = own_module.decode_samples()
    if own.store.index.dtype != decoded.store.index.dtype:
        raise DataError("it holds another type of data")
    return own


def _unchecked(count: int, why: str) -> Finding:
    return Finding(
        GRAVE,
        f"Could not check for cropped or otherwise altered copies of {counted(count, 'row')} that the run saw, {why}. "
        "Exact copies are still known, and so are photos that were only resized, recompressed, mirrored or turned.",
    )


class _Joined(Store):
    """Some rows of each of several stores, one after another."""

    def __init__(self, stores: list[Store], rows: list[Array]) -> None:
        indexes = [store.index[own] for store, own in zip(stores, rows, strict=True)]
        super().__init__(np.concatenate(indexes), stores[0].parts)
        self.places = [(store, row) for store, own in zip(stores, rows, strict=True) for row in own[:, None]]

    def read(self, rows: Array, parts: Sequence[str], fetched: Sequence[bytes] | None = None) -> list[Sample]:
        return [store.read(row, parts)[0] for store, row in map(self.places.__getitem__, rows)]
