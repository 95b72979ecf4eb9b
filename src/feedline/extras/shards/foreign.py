"""Read WebDataset-style tar shards of images and .cls labels that Feedline did not pack.

They have no manifest, so one pass over each shard indexes its samples' byte ranges, labels and image metadata.
"""

import io
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash
from tqdm import tqdm

from feedline.engine.cache import Sample, describe, new_index
from feedline.engine.cache.disk import load_arrays, save_arrays
from feedline.engine.core import DecodedDataset, Modality, Target
from feedline.engine.datamodule.decoding import Source
from feedline.engine.digests import Array, digest
from feedline.engine.duplicates.families import find_families
from feedline.engine.duplicates.search import DescriptorsByDigest
from feedline.engine.errors import DataError, cause, needs_extra
from feedline.engine.images.decode import open_image
from feedline.engine.images.modality import Images
from feedline.engine.options import Options
from feedline.engine.samples import UNREADABLE, Samples
from feedline.engine.samples.screen import screen_rows
from feedline.engine.workers import cores, thread_map
from feedline.extras.shards.remote import Remote
from feedline.extras.shards.stream import PLACES, READERS, StreamStore

MAX_SHARDS = 100_000


@dataclass(frozen=True)
class Foreign(Source):
    """The source for shards without a manifest. `buffer` is the size of the shuffle buffer, in samples."""

    remote: Remote
    patterns: dict[str, str]  # a brace pattern of shard names for each split
    buffer: int
    cache_dir: Path | None

    def open(self, modality: Modality, target: Target, options: Options) -> DecodedDataset:
        if not isinstance(modality, Images):
            raise DataError("Shards with no manifest hold images, and the run was not on images.")
        named = [(split, name) for split, pattern in self.patterns.items() for name in expand(pattern)]
        shards = list(thread_map(lambda pair: (pair[1], self.remote.size(pair[1])), named, READERS))
        # Descriptors are collected while indexing, or the search for near duplicates would need a second pass.
        descriptors: DescriptorsByDigest | None = {} if options.copies == "near" else None
        passes = thread_map(
            lambda shard: index_shard(self.remote, shard[0], modality, self.cache_dir, descriptors), shards, cores()
        )
        found = list(tqdm(passes, "Indexing", len(shards), unit="shard", disable=None, delay=0.5, leave=False))
        index, keys, labels, faults = (
            np.concatenate([one[name] for one in found]) for name in ("index", "key", "label", "fault")
        )
        index["shard"] = np.repeat(np.arange(len(found)), [len(one["key"]) for one in found])
        ids = [f"{named[shard][1]}/{key}" for shard, key in zip(index["shard"], keys, strict=True)]
        samples = Samples(ids, labels, split=[named[shard][0] for shard in index["shard"]])
        samples = screen_rows(target.screen(samples, options), options.root)
        samples = samples.with_notes(UNREADABLE.at(faults != "", faults[faults != ""]))
        store = StreamStore(index, modality.parts, self.remote, shards, partial(_decode, modality), self.buffer)
        store.folder = self._folder(modality)
        samples, copies = find_families(samples, store, modality.similarity(), options, descriptors)
        return DecodedDataset(options.root, modality, samples, store, copies)

    def _folder(self, modality: Modality) -> Path | None:
        """The cache folder for the results of the search for duplicates."""
        if self.cache_dir is None:
            return None
        folder = self.cache_dir / "shards" / f"{digest([self.remote.place(''), self.patterns, modality.recipe()]):016x}"
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        return folder


def _decode(modality: Modality, record: Any, span: bytes, parts: tuple[str, ...]) -> Sample:
    return modality.decode(open_image(io.BytesIO(span))).parts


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


def index_shard(
    remote: Remote, name: str, modality: Modality, cache_dir: Path | None, descriptors: DescriptorsByDigest | None
) -> dict[str, Array]:
    """Index one shard, or load its index from the cache if neither the shard nor the decoder has changed.

    Returns arrays with an entry for each sample: `key`, `label`, `fault` (why it cannot be read, or empty) and `index`
    (its record in the store's index). A scan also adds each image's descriptors to `descriptors`, if given.
    """
    version = remote.attempt(name, _version)
    cache_key = np.array(digest([version, modality.recipe(), _new_record(modality).dtype]), np.uint64)
    path = cache_dir / "shards" / f"{digest(remote.place(name)):016x}.npz" if cache_dir and version else None
    if path:
        saved = load_arrays(path)
        if saved.get("valid") == cache_key:
            return saved

    def scan(storage: Any, shard_path: str) -> dict[str, Array]:
        with storage.open(shard_path, "rb") as file:
            return _scan(file, remote.size(name), remote.place(name), modality, descriptors)

    found = remote.attempt(name, scan)
    with suppress(OSError):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            save_arrays(path, valid=cache_key, **found)
    return found


def _version(storage: Any, path: str) -> str:
    """A string that changes with a file's content, from its size and its ETag or times. Empty if storage has none."""
    storage.invalidate_cache(path)
    details = storage.info(path)
    stamps = [
        details[key]
        for key in ("ETag", "etag", "generation", "mtime", "created", "LastModified", "Last-Modified")
        if key in details
    ]
    return str([details["size"], *stamps]) if stamps else ""


def _new_record(modality: Modality) -> Array:
    return new_index(1, modality.parts, modality.facts + PLACES)


def _scan(
    file: IO[bytes], size: int, place: str, modality: Modality, descriptors: DescriptorsByDigest | None
) -> dict[str, Array]:
    """Read a shard from start to end, decoding each image. Returns what `index_shard` does."""
    keys, labels, faults, records = [], [], [], []
    similarity = modality.similarity()
    for key, members in groupby(_members(file, size, place, modality), lambda member: member[0]):
        record = _new_record(modality)
        label = ""
        fault = "it has no image member"
        for _, extension, start, content in members:
            if extension == "cls":
                label = content.decode(errors="replace")[:1000]
            elif content and not record["end"][0]:
                check = xxhash.xxh3_64_intdigest(content)
                record["start"], record["end"] = start, start + len(content)
                record["span_check"] = record["raw_digest"] = check
                try:
                    decoded = modality.decode(open_image(io.BytesIO(content)))
                    describe(record, [0], [decoded])
                    if descriptors is not None:
                        descriptors[check] = similarity.descriptors(decoded.parts[similarity.descriptor_part])
                    fault = ""
                except Exception as error:  # reported like any other broken file
                    fault = cause(error)
        keys.append(key)
        labels.append(label)
        faults.append(fault)
        records.append(record.tobytes())
    index = np.frombuffer(b"".join(records), _new_record(modality).dtype).copy()
    return {"key": np.array(keys, str), "label": np.array(labels, str), "fault": np.array(faults, str), "index": index}


def _members(file: IO[bytes], size: int, place: str, modality: Modality) -> Iterator[tuple[str, str, int, bytes]]:
    """Yield the sample key, extension, byte offset and content of each file in a tar stream.

    Nothing is extracted to disk, and the content is empty for all but images and labels.
    """
    try:
        with tarfile.open(fileobj=file, mode="r|", bufsize=1 << 18) as archive:
            for member in archive:
                folder, name = posixpath.split(member.name)
                stem, _, extension = name.partition(".")
                if member.isreg() and stem and not stem.startswith("__"):
                    wanted = extension.lower() == "cls" or name.lower().endswith(Images.extensions)
                    opened = archive.extractfile(member) if wanted and member.size <= modality.max_file_bytes else None
                    yield (
                        posixpath.join(folder, stem),
                        extension.lower(),
                        member.offset_data,
                        opened.read() if opened else b"",
                    )
            # tarfile takes a cut between two members for the end, but a complete archive closes with empty blocks.
            if size < archive.offset + 2 * tarfile.BLOCKSIZE:
                raise tarfile.ReadError("its end is missing")
    except tarfile.TarError as error:
        raise DataError(f"{place} is cut short, or is not an uncompressed tar file ({error}).") from None
