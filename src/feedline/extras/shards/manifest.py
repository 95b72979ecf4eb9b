"""The format of a packed set, and the source that reads it.

- `train-000000.tar`, `val-...`, `test-...`: for each row, its class as `ROW.cls` and the decoded input as `ROW.npy`.
  Other targets have their label in `ROW.txt`, and any stored array in `ROW.target`. `ROW.bin` is a GlyphLab mask, the
  start of a text, or a backbone's whole text or waveform. Training rows are shuffled across shards.
- `manifest.json`: the format version, classes, shard sizes, statistics, and the DataModule and model with options.
- `index.npz`: each row's shard, byte range and hashes.
- `split.csv` and `notes.json`: each row's split and notes, and the reasons behind those.
- `columns.parquet`: any feature columns, weights and unknown labels.
"""

import io
import json
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
import xxhash
from numpy.lib.recfunctions import assign_fields_by_name, require_fields

from feedline.engine.cache import Fields, Sample, new_index
from feedline.engine.cache.index import view
from feedline.engine.core import DecodedDataset, Modality, Prepared, Target
from feedline.engine.datamodule.decoding import Source
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, cause
from feedline.engine.options import Options
from feedline.engine.readers.tables import read_table
from feedline.engine.samples import SKIPPED, Note, Reason, Samples
from feedline.engine.split.assign import Assignment
from feedline.engine.split.split_csv import COLUMNS
from feedline.engine.workers import thread_map
from feedline.extras.shards.legacy import notes_from_split
from feedline.extras.shards.remote import MissingError, Remote
from feedline.extras.shards.stream import PLACES, READERS, StreamStore

FORMAT = 1
MANIFEST = "manifest.json"
INDEX = "index.npz"
SPLIT = "split.csv"
NOTES = "notes.json"
FURTHER_COLUMNS = "columns.parquet"
# The columns of index.npz, besides the modality's `facts`. `side` is the split, and `size` is 0 for a row that could
# not be read.
ON_DISK: Fields = [
    *[("content", "u8"), ("digest", "u8"), ("size", "i8"), ("dtype", "S3"), ("shape", "i4", 3), *PLACES],
    *[("extra", "i8"), ("side", "i1"), ("group", "u8"), ("copies", "i8")],
    *[("target_start", "i8"), ("target_size", "i8")],  # within the row's byte range, if its target is stored
]


def extra_part(modality: Modality) -> str | None:
    """The part of a sample that is packed as ROW.bin, if any. Parts that only serve to find duplicates are dropped."""
    return next((name for name in modality.parts if name not in ("input", "thumbnail", "grey")), None)


def index_to_pack(prepared: Prepared) -> Array:
    """The contents of index.npz, except each row's shard and byte range, which are known once it is written."""
    decoded = prepared.decoded
    stored = decoded.store.index
    index: Array = require_fields(stored, ON_DISK + decoded.modality.facts)
    index["content"] = stored["raw_digest"]
    index["digest"] = stored["decoded_digest"]
    index["dtype"] = stored["input"]["dtype"]
    index["shape"] = stored["input"]["shape"]
    index["shard"] = -1
    index["side"] = prepared.split
    index["group"] = prepared.groups
    index["copies"] = decoded.copies
    return index


def read_manifest(remote: Remote) -> dict[str, Any]:
    """Download and parse manifest.json, and check its format version and its shards' names."""
    try:
        manifest: dict[str, Any] = json.loads(remote.read_whole(MANIFEST))
        version = manifest["format"]
    except MissingError as error:
        raise DataError(
            f"{error} For shards that Feedline did not pack, say which are which split with the option shards."
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{remote.place(MANIFEST)} is not a Feedline manifest ({cause(error)}).") from None
    if version != FORMAT:
        raise DataError(f"{remote.place(MANIFEST)} has format {version}, and this Feedline reads format {FORMAT}.")
    if not all(re.fullmatch(r"\w[\w.-]*", shard["name"]) for shard in manifest["shards"]):
        raise DataError(f"{remote.place(MANIFEST)} names a shard outside its own folder.")
    return manifest


@dataclass(frozen=True)
class Packed(Source):
    """The source for shards that Feedline packed, which bring their own split and fitted statistics."""

    remote: Remote
    manifest: dict[str, Any]
    buffer: int

    def open(self, modality: Modality, target: Target, options: Options) -> DecodedDataset:
        # Fields that an earlier release did not write are zero.
        on_disk = require_fields(np.load(self._fetch(INDEX))["index"], ON_DISK + modality.facts)
        if any(np.dtype(code).kind not in "uif" for code in np.unique(on_disk["dtype"][on_disk["side"] != SKIPPED])):
            raise DataError(f"{self.remote.place(INDEX)} describes samples that are not numbers.")
        shards = [(shard["name"], shard["bytes"]) for shard in self.manifest["shards"]]
        list(thread_map(lambda shard: self.remote.refuse_cut(*shard), shards, READERS))
        parts = tuple(filter(None, ["input", extra_part(modality), "target" if on_disk["target_size"].any() else None]))
        store = StreamStore(_store_index(on_disk, parts, modality), parts, self.remote, shards, _unpack, self.buffer)
        samples = self._samples(on_disk["side"] == SKIPPED)
        tensors = self.manifest["fitted_tensors"]
        fitted = self.manifest["fitted"]
        statistics = {name: torch.tensor(value) if name in tensors else value for name, value in fitted.items()}
        assigned = Assignment(on_disk["side"].copy(), on_disk["group"].copy())
        return DecodedDataset(options.root, modality, samples, store, on_disk["copies"].copy(), (assigned, statistics))

    def _fetch(self, name: str) -> io.BytesIO:
        """Download a file, and check it against the manifest's hash."""
        content = self.remote.read_whole(name)
        if xxhash.xxh3_64_hexdigest(content) != self.manifest["digests"][name]:
            raise DataError(f"{self.remote.place(name)} is not the file that was packed. Copy it again.")
        return io.BytesIO(content)

    def _samples(self, skipped: Array) -> Samples:
        """Rebuild the table of samples from split.csv, notes.json and columns.parquet."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, SPLIT)
            path.write_bytes(self._fetch(SPLIT).read())
            table = read_table(path, {name: name for name in COLUMNS}, COLUMNS)
        samples = Samples(
            table["id"], table["label"], table["group"], split=table["split"], classes=self.manifest["classes"]
        )
        if FURTHER_COLUMNS in self.manifest["digests"]:
            further = pq.read_table(self._fetch(FURTHER_COLUMNS))
            for name in further.column_names:
                samples = samples.with_column(name, further[name])
        if NOTES not in self.manifest["digests"]:
            return samples.with_notes(*notes_from_split(table["note"].to_pylist(), skipped))
        notes = json.load(self._fetch(NOTES))
        return samples.with_notes(*(Note(Reason(**why), np.array(rows), texts) for why, rows, texts in notes))


def _store_index(on_disk: Array, parts: tuple[str, ...], modality: Modality) -> Array:
    """Convert index.npz to a store's index.

    A row's byte range runs from the first array element of its .npy member to the end of its last member.
    """
    index = new_index(len(on_disk), parts, modality.facts + PLACES)
    assign_fields_by_name(index, on_disk, zero_unassigned=False)
    index["raw_digest"] = on_disk["content"]
    index["decoded_digest"] = on_disk["digest"]
    index["readable"] = on_disk["size"] > 0
    index["input"]["dtype"] = on_disk["dtype"]
    index["input"]["shape"] = on_disk["shape"]
    for name in parts[1:]:
        size = on_disk["target_size" if name == "target" else "extra"]
        index[name]["dtype"] = "|u1"
        index[name]["shape"][:, 0] = size
        index[name]["start"] = on_disk["target_start"] if name == "target" else index["end"] - index["start"] - size
    return index


def _unpack(record: Any, span: bytes, parts: Sequence[str]) -> Sample:
    """A sample's parts, as views of the bytes `span` that were read for its row."""
    layouts = {name: record[name].item() for name in parts}
    return {name: view(span, start, dtype, *shape.tolist()) for name, (start, dtype, shape) in layouts.items()}
