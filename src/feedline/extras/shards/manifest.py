"""The format of the files beside packed shards (manifest, index, split and notes), and the source that reads them."""

import json
import re
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch

from feedline.engine.cache import Fields, Sample, new_index
from feedline.engine.cache.disk import load_arrays
from feedline.engine.cache.index import view
from feedline.engine.core import DecodedDataset, Modality, Prepared, Target
from feedline.engine.datamodule.decoding import Source
from feedline.engine.digests import Array, digest_file
from feedline.engine.errors import DataError, cause
from feedline.engine.options import Options
from feedline.engine.readers.tables import read_table
from feedline.engine.samples import SKIPPED, Note, Reason, Samples
from feedline.engine.split.assign import Assignment
from feedline.engine.split.split_csv import COLUMNS
from feedline.engine.workers import thread_map
from feedline.extras.shards.remote import MissingError, Remote
from feedline.extras.shards.stream import PLACES, READERS, StreamStore

FORMAT = 1
MANIFEST = "manifest.json"
INDEX = "index.npz"
SPLIT = "split.csv"
NOTES = "notes.json"
FURTHER_COLUMNS = "columns.parquet"  # the feature columns, weights and unknown labels, if there are any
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
    index = np.zeros(len(stored), ON_DISK + decoded.modality.facts)
    index["content"] = stored["raw_digest"]
    index["digest"] = stored["decoded_digest"]
    index["size"] = stored["size"]
    index["dtype"] = stored["input"]["dtype"]
    index["shape"] = stored["input"]["shape"]
    index["shard"] = -1
    index["side"] = prepared.split
    index["group"] = prepared.groups
    index["copies"] = decoded.copies
    for name, *_ in decoded.modality.facts:
        index[name] = stored[name]
    return index


def notes_to_pack(samples: Samples) -> str:
    return json.dumps([[asdict(note.reason), note.rows.tolist(), note.texts] for note in samples.notes])


def read_manifest(remote: Remote) -> dict[str, Any]:
    """Download and parse manifest.json, and check its format version and its shards' names."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            remote.download(MANIFEST, f"{folder}/{MANIFEST}")
            manifest = json.loads(Path(folder, MANIFEST).read_text("utf-8"))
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
    return dict(manifest)


@dataclass(frozen=True)
class Packed(Source):
    """The source for shards that Feedline packed, which bring their own split and fitted statistics."""

    remote: Remote
    manifest: dict[str, Any]
    buffer: int

    def open(self, modality: Modality, target: Target, options: Options) -> DecodedDataset:
        with tempfile.TemporaryDirectory() as folder:
            names = [name for name in (INDEX, SPLIT, NOTES, FURTHER_COLUMNS) if name in self.manifest["digests"]]
            files = {name: self._fetch(name, folder) for name in names}
            on_disk = load_arrays(files[INDEX])["index"]
            samples = self._samples(files, on_disk["side"] == SKIPPED)
        if any(np.dtype(code).kind not in "uif" for code in np.unique(on_disk["dtype"][on_disk["side"] != SKIPPED])):
            raise DataError(f"{self.remote.place(INDEX)} describes samples that are not numbers.")
        shards = [(shard["name"], shard["bytes"]) for shard in self.manifest["shards"]]
        list(thread_map(lambda shard: self.remote.refuse_cut(*shard), shards, READERS))
        parts: tuple[str, ...] = ("input",)
        if extra := extra_part(modality):
            parts += (extra,)
        if "target_size" in (on_disk.dtype.names or ()) and on_disk["target_size"].any():
            parts += ("target",)
        store = StreamStore(_store_index(on_disk, parts, modality), parts, self.remote, shards, _unpack, self.buffer)
        tensors = self.manifest["fitted_tensors"]
        fitted = self.manifest["fitted"]
        statistics = {name: torch.tensor(value) if name in tensors else value for name, value in fitted.items()}
        assigned = Assignment(on_disk["side"].copy(), on_disk["group"].copy())
        return DecodedDataset(options.root, modality, samples, store, on_disk["copies"].copy(), (assigned, statistics))

    def _fetch(self, name: str, folder: str) -> Path:
        """Download a file into `folder`, and check it against the manifest's hash."""
        self.remote.download(name, f"{folder}/{name}")
        if f"{digest_file(Path(folder, name)):016x}" != self.manifest["digests"][name]:
            raise DataError(f"{self.remote.place(name)} is not the file that was packed. Copy it again.")
        return Path(folder, name)

    def _samples(self, files: dict[str, Path], skipped: Array) -> Samples:
        """Rebuild the table of samples from split.csv, notes.json and columns.parquet."""
        table = read_table(files[SPLIT], {name: name for name in COLUMNS}, COLUMNS)
        samples = Samples(
            table["id"], table["label"], table["group"], split=table["split"], classes=self.manifest["classes"]
        )
        if FURTHER_COLUMNS in files:
            further = pq.read_table(files[FURTHER_COLUMNS])
            for name in further.column_names:
                samples = samples.with_column(name, further[name])
        if NOTES in files:
            notes = json.loads(files[NOTES].read_text("utf-8"))
            return samples.with_notes(
                *(Note(Reason(**why), np.array(rows, np.int64), texts) for why, rows, texts in notes)
            )
        # The earliest packed sets have no notes.json, only the text in split.csv.
        texts = table["note"].to_pylist()
        noted = Note(Reason("noted in split.csv when packed", skips=False), np.arange(len(texts)), texts)
        left_out = Note(Reason("left out when packed, as split.csv says"), noted.rows, texts)
        return samples.with_notes(left_out.only(skipped), noted.only(~skipped & np.array(list(map(bool, texts)))))


def _store_index(on_disk: Array, parts: tuple[str, ...], modality: Modality) -> Array:
    """Convert index.npz to a store's index.

    A row's byte range runs from the first array element of its .npy member to the end of its last member.
    """
    index = new_index(len(on_disk), parts, modality.facts + PLACES)
    for name, *_ in [("size",), *modality.facts, *PLACES]:
        if name in (on_disk.dtype.names or ()):  # older sets lack the fields that only serve to find duplicates
            index[name] = on_disk[name]
    index["raw_digest"] = on_disk["content"]
    index["decoded_digest"] = on_disk["digest"]
    index["readable"] = on_disk["size"] > 0
    index["input"]["dtype"] = on_disk["dtype"]
    index["input"]["shape"] = on_disk["shape"]
    for name in parts[1:]:
        if name == "target":
            size = on_disk["target_size"]
            start = on_disk["target_start"]
        else:
            size = on_disk["extra"]
            start = on_disk["end"] - on_disk["start"] - size
        index[name]["dtype"] = "|u1"
        index[name]["shape"][:, 0] = size
        index[name]["start"] = start
    return index


def _unpack(record: Any, span: bytes, parts: tuple[str, ...]) -> Sample:
    """A sample's parts, as views of the bytes `span` that were read for its row."""
    layouts = {name: record[name].item() for name in parts}
    return {name: view(span, start, dtype, *shape.tolist()) for name, (start, dtype, shape) in layouts.items()}
