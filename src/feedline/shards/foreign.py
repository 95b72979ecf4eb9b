"""Other people's shards of images and .cls members: one pass finds where each sample lies, and what it is like."""

import io
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from feedline.core.digests import Array, digest
from feedline.core.errors import DataError, cause, needs_extra
from feedline.core.store import FIELDS, Entry, describe
from feedline.core.store.cache import load_arrays, save_arrays
from feedline.core.store.decoder import recipe_of
from feedline.images.datamodule import ImageDataModule
from feedline.images.decode import open_image
from feedline.shards.remote import Remote
from feedline.shards.stream import PLACES

MAX_SHARDS = 100_000


@dataclass
class Decode:
    """The kind's own decoder, on the bytes of a member."""

    kind: ImageDataModule

    def __call__(self, record: Any, span: bytes) -> Entry:
        decoded = self.kind.decode(open_image(io.BytesIO(span)))
        return Entry(decoded.array, decoded.extra)


def expand(pattern: str) -> list[str]:
    """The names that a brace pattern such as train-{000..099}.tar stands for."""
    with needs_extra("shards"):
        from braceexpand import braceexpand
    try:
        names = [name for name, _ in zip(braceexpand(pattern), range(MAX_SHARDS + 1), strict=False)]
    except ValueError as error:
        raise DataError(f"The shard pattern {pattern!r} cannot be read: {error}.") from None
    if len(names) > MAX_SHARDS or "::" in pattern:
        raise DataError(f"The shard pattern {pattern!r} must name at most {MAX_SHARDS:,} plain files below root.")
    return names


def index_shard(remote: Remote, name: str, kind: ImageDataModule, cache_dir: Path | None) -> dict[str, Array]:
    """Each sample's key, label, fault and row of the index. Kept until the shard or the decoder changes."""
    version = remote.attempt(name, _version)
    valid = np.array(digest([version, recipe_of(kind)]), np.uint64)
    path = cache_dir / "shards" / f"{digest(remote.place(name)):016x}.npz" if cache_dir and version else None
    if path and (saved := load_arrays(path)).get("valid") == valid:
        return saved

    def scan(storage: Any, at: str) -> dict[str, Array]:
        with storage.open(at, "rb") as file:
            return _scan(file, remote.size(name), remote.place(name), kind)

    found = remote.attempt(name, scan)
    with suppress(OSError):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            save_arrays(path, valid=valid, **found)
    return found


def _version(storage: Any, path: str) -> str:
    """What storage says about a file that changes with its content. Empty if it says nothing of the kind."""
    storage.invalidate_cache(path)
    details = storage.info(path)
    marks = [
        details[key] for key in ("ETag", "etag", "generation", "mtime", "created", "LastModified") if key in details
    ]
    return str([details["size"], *marks]) if marks else ""


def _scan(file: IO[bytes], size: int, place: str, kind: ImageDataModule) -> dict[str, Array]:
    keys, labels, faults, records = [], [], [], []
    dtype = np.dtype(FIELDS + kind.facts + PLACES)
    for key, members in groupby(_members(file, size, place, kind), lambda member: member[0]):
        record, label, fault = np.zeros(1, dtype), "", "it has no image member"
        for _, ending, start, content in members:
            if ending == "cls":
                label = content.decode(errors="replace")[:1000]
            elif content and not record["end"][0]:
                check = xxhash.xxh3_64_intdigest(content)
                record["start"], record["end"], record["span_check"] = start, start + len(content), check
                try:
                    decoded = kind.decode(open_image(io.BytesIO(content)))
                    decoded.content, fault = check, ""
                    describe(record[0], check, decoded)
                except Exception as error:  # listed, like any broken file
                    fault = cause(error)
        keys.append(key)
        labels.append(label)
        faults.append(fault)
        records.append(record.tobytes())
    index = np.frombuffer(b"".join(records), dtype).copy()
    index["offset"] = -1
    return {
        "key": np.array(keys, str),
        "label": np.array(labels, str),
        "fault": np.array(faults, str),
        "index": index,
    }


def _members(file: IO[bytes], size: int, place: str, kind: ImageDataModule) -> Iterator[tuple[str, str, int, bytes]]:
    """Key, ending, position and content. Members are only ever read into memory, and only images and labels."""
    try:
        with tarfile.open(fileobj=file, mode="r|", bufsize=1 << 18) as archive:
            for member in archive:
                folder, name = posixpath.split(member.name)
                stem, _, ending = name.partition(".")
                if member.isreg() and stem and not stem.startswith("__"):
                    wanted = ending.lower() == "cls" or name.lower().endswith(kind.extensions)
                    opened = archive.extractfile(member) if wanted and member.size <= kind.max_file_bytes else None
                    yield (
                        posixpath.join(folder, stem),
                        ending.lower(),
                        member.offset_data,
                        opened.read() if opened else b"",
                    )
            # tarfile takes a cut between two members for the end, but a whole archive closes with empty blocks.
            if size < archive.offset + 2 * tarfile.BLOCKSIZE:
                raise tarfile.ReadError("its end is missing")
    except tarfile.TarError as error:
        raise DataError(f"{place} is cut short, or is not an uncompressed tar file ({error}).") from None
