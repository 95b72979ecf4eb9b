"""The files beside packed shards, and the members of a sample within them."""

import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feedline.core.digests import Array, digest_file
from feedline.core.errors import DataError, cause
from feedline.core.samples import SKIPPED, Samples, number
from feedline.core.samples.tables import read_table
from feedline.core.store import Entry, Fields
from feedline.core.store.cache import load_arrays
from feedline.shards.remote import MissingError, Remote
from feedline.shards.stream import PLACES

FORMAT = 1
MANIFEST, INDEX, SPLIT = "manifest.json", "index.npz", "split.csv"
# What the index of packed shards has beside the store's own columns.
PACKED: Fields = [*PLACES, ("extra", "i8"), ("side", "i1"), ("group", "u8"), ("copies", "i8")]


@dataclass
class Packed:
    manifest: dict[str, Any]
    index: Array
    samples: Samples

    @property
    def fitted(self) -> dict[str, Any]:
        tensors = self.manifest["fitted_tensors"]
        return {
            name: torch.tensor(value) if name in tensors else value for name, value in self.manifest["fitted"].items()
        }

    @property
    def shards(self) -> list[tuple[str, int]]:
        return [(shard["name"], shard["bytes"]) for shard in self.manifest["shards"]]


def unpack(record: Any, span: bytes) -> Entry:
    """A span runs from the first number of the .npy member to the end of the .bin member, if there is one."""
    array = np.ndarray(tuple(filter(None, record["shape"].tolist())), record["dtype"], span)
    return Entry(array, np.frombuffer(span, np.uint8, offset=len(span) - int(record["extra"])))


def read_packed(remote: Remote) -> Packed:
    with tempfile.TemporaryDirectory() as folder:
        try:
            remote.download(MANIFEST, f"{folder}/{MANIFEST}")
        except MissingError as error:
            raise DataError(
                f"{error} For shards that Feedline did not pack, say which are which split with the option shards."
            ) from None
        try:
            manifest = json.loads(Path(folder, MANIFEST).read_text("utf-8"))
            version = manifest["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"{remote.place(MANIFEST)} is not a Feedline manifest ({cause(error)}).") from None
        if version != FORMAT:
            raise DataError(f"{remote.place(MANIFEST)} has format {version}, and this Feedline reads format {FORMAT}.")
        for name in (INDEX, SPLIT):
            remote.download(name, f"{folder}/{name}")
            if f"{digest_file(Path(folder, name)):016x}" != manifest["digests"][name]:
                raise DataError(f"{remote.place(name)} is not the file that was packed. Copy it again.")
        index = load_arrays(Path(folder, INDEX))["index"]
        names = ("id", "split", "label", "group", "note")
        columns = read_table(Path(folder, SPLIT), {name: name for name in names}, names)
    if not all(re.fullmatch(r"\w[\w.-]*", shard["name"]) for shard in manifest["shards"]):
        raise DataError(f"{remote.place(MANIFEST)} names a shard outside its own folder.")
    if any(np.dtype(code).kind not in "uif" for code in np.unique(index["dtype"][index["side"] != SKIPPED])):
        raise DataError(f"{remote.place(INDEX)} describes samples that are not numbers.")

    notes = np.array(columns.pop("note"), object)
    samples = Samples(**columns)
    topics, topic = number(np.array([note.partition(":")[0] for note in notes], object))
    samples.topics = {name: np.flatnonzero(topic == n) for n, name in enumerate(topics) if name}
    samples.note, samples.skipped = notes, index["side"] == SKIPPED
    return Packed(manifest, index, samples)
