"""Read WebDataset-style tar shards of images and .cls labels that Feedline did not pack.

They have no manifest, so one pass over each shard indexes its samples' byte ranges, labels and image metadata.
"""

import io
import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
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

Member = tuple[str, str, int, bytes]  # a file in a tar: its sample's key, extension, byte offset and content
MAX_SHARDS = 100_000
STAMPS = ("ETag", "etag", "generation", "mtime", "created", "LastModified", "Last-Modified")  # change with a file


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
        listed = [(name, split) for split, pattern in self.patterns.items() for name in expand(pattern)]
        names, splits = np.transpose(listed)
        shards = list(zip(names.tolist(), thread_map(self.remote.size, names, READERS), strict=True))
        # Descriptors are collected while indexing, or the search for near duplicates would need a second pass.
        descriptors: DescriptorsByDigest | None = {} if options.copies == "near" else None
        passes = thread_map(lambda shard: self._index(*shard, modality, descriptors), shards, cores())
        found = list(tqdm(passes, "Indexing", len(shards), unit="shard", disable=None, delay=0.5, leave=False))
        index, ids, labels, faults = (
            np.concatenate([one[name] for one in found]) for name in ("index", "id", "label", "fault")
        )
        index["shard"] = np.repeat(np.arange(len(found)), [len(one["id"]) for one in found])
        samples = Samples(ids, labels, split=splits[index["shard"]])
        samples = screen_rows(target.screen(samples, options), options.root)
        samples = samples.with_notes(UNREADABLE.at(faults != "", faults[faults != ""]))
        store = StreamStore(index, modality.parts, self.remote, shards, partial(_decode, modality), self.buffer)
        if self.cache_dir:  # for the results of the search for duplicates
            store.folder = self.cache_dir / f"shards/{digest([self.remote.url, self.patterns, modality.recipe()]):016x}"
            with suppress(OSError):
                store.folder.mkdir(parents=True, exist_ok=True)
        samples, copies = find_families(samples, store, modality.similarity(), options, descriptors)
        return DecodedDataset(options.root, modality, samples, store, copies)

    def _index(
        self, name: str, size: int, modality: Modality, descriptors: DescriptorsByDigest | None
    ) -> dict[str, Array]:
        """Return what `_scan` does, from the cache if neither the shard nor the decoder has changed."""
        details = self.remote.info(name)
        stamps = [details[key] for key in STAMPS if key in details]
        key = np.array(digest([name, size, stamps, modality.recipe(), _new_record(modality).dtype]), np.uint64)
        path = (
            self.cache_dir / f"shards/{digest(self.remote.place(name)):016x}.npz" if self.cache_dir and stamps else None
        )
        if path and (saved := load_arrays(path)).get("valid") == key:
            return saved

        def scan(storage: Any, shard_path: str) -> dict[str, Array]:
            with storage.open(shard_path, "rb") as file:
                return _scan(name, _members(file, size, self.remote.place(name), modality), modality, descriptors)

        found = self.remote.attempt(name, scan)
        if path:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                save_arrays(path, valid=key, **found)
        return found


def _decode(modality: Modality, record: Any, span: bytes, parts: Sequence[str]) -> Sample:
    return modality.decode(open_image(io.BytesIO(span))).parts


def expand(pattern: str) -> list[str]:
    """The names that a brace pattern such as train-{000..099}.tar stands for."""
    with needs_extra("shards"):
        from braceexpand import braceexpand
    try:
        names = list(islice(braceexpand(pattern), MAX_SHARDS + 1))
    except ValueError as error:
        raise DataError(f"The shard pattern {pattern!r} cannot be read: {error}.") from None
    if len(names) > MAX_SHARDS or "::" in pattern:
        raise DataError(f"The shard pattern {pattern!r} must name at most {MAX_SHARDS:,} plain files below root.")
    return names


def _new_record(modality: Modality) -> Array:
    return new_index(1, modality.parts, modality.facts + PLACES)


def _scan(
    shard: str, members: Iterator[Member], modality: Modality, descriptors: DescriptorsByDigest | None
) -> dict[str, Array]:
    """Index a shard, decoding each image, and add the images' descriptors to `descriptors` if that is given.

    Returns:
        Arrays with an entry for each sample: `id`, `label`, `fault` (why it cannot be read, or empty) and `index` (its
            record in the store's index).
    """
    samples = []
    records = bytearray()
    similarity = modality.similarity()
    for key, own_members in groupby(members, itemgetter(0)):
        record = _new_record(modality)
        label = ""
        fault = "it has no image member"
        for _, extension, start, content in own_members:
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
        samples.append((f"{shard}/{key}", label, fault))
        records += record.tobytes()
    found = {
        name: np.array([sample[at] for sample in samples], str) for at, name in enumerate(("id", "label", "fault"))
    }
    return found | {"index": np.frombuffer(records, _new_record(modality).dtype)}


def _members(file: IO[bytes], size: int, place: str, modality: Modality) -> Iterator[Member]:
    """Yield each file of a tar stream. Nothing is extracted to disk, and only images and labels have content."""
    try:
        with tarfile.open(fileobj=file, mode="r|", bufsize=1 << 18) as archive:
            for member in archive:
                folder, name = posixpath.split(member.name)
                stem, _, extension = name.partition(".")
                if member.isreg() and stem and not stem.startswith("__"):
                    wanted = extension.lower() == "cls" or name.lower().endswith(Images.extensions)
                    opened = archive.extractfile(member) if wanted and member.size <= modality.max_file_bytes else None
                    content = opened.read() if opened else b""
                    yield posixpath.join(folder, stem), extension.lower(), member.offset_data, content
            # tarfile takes a cut between two members for the end, but a complete archive closes with empty blocks.
            if size < archive.offset + 2 * tarfile.BLOCKSIZE:
                raise tarfile.ReadError("its end is missing")
    except tarfile.TarError as error:
        raise DataError(f"{place} is cut short, or is not an uncompressed tar file ({error}).") from None
