"""Write a DataModule's split and decoded samples as standard WebDataset shards."""

import io
import json
import math
import tarfile
from dataclasses import asdict, fields
from functools import lru_cache
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
import xxhash
from tqdm import tqdm

from feedline.engine.cache import LocalStore, Sample
from feedline.engine.cache.disk import save_arrays
from feedline.engine.cache.user_code import UserCode
from feedline.engine.core import Prepared
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.digests import Array, digest_file
from feedline.engine.errors import DataError
from feedline.engine.files import written
from feedline.engine.options import Options
from feedline.engine.samples import SKIPPED, SPLITS
from feedline.engine.samples.table import FURTHER
from feedline.engine.split.split_csv import write_split
from feedline.engine.targets.classes import Classes
from feedline.engine.workers import cores, thread_map
from feedline.extras.shards.manifest import (
    FORMAT,
    FURTHER_COLUMNS,
    INDEX,
    MANIFEST,
    NOTES,
    SPLIT,
    extra_part,
    index_to_pack,
)

CHUNK = 64  # rows that are read at a time
MEMBER_OVERHEAD = 2048  # bytes of tar headers and padding for one sample, roughly
BATCHING_HOOKS = {
    "make_modality",
    "make_padder",
    "make_train_transform",
    "make_eval_transform",
    "make_device_transform",
}


def pack(
    module: ManagedData, options: dict[str, Any], out: Path, shard_bytes: int, model: object = None
) -> dict[str, Any]:
    """Write a prepared DataModule as tar shards, with an index, the split and a manifest.

    Args:
        module: The DataModule.
        options: Its options, as plain values.
        out: The folder to create. It appears only once it is complete.
        shard_bytes: The approximate size of a shard.
        model: The config's model options, as plain values, to keep in the manifest.

    Returns:
        The manifest.
    """
    prepared = module.for_training()
    if not isinstance(prepared.decoded.store, LocalStore):
        raise DataError(
            f"{type(module).__name__} has no decoded samples of its own to pack. Shards are for a module that stores "
            "each row by itself, such as a subclass with find_samples and read."
        )
    if module.has_own_sampler() or module.collate_fn:
        raise DataError("Shards keep neither a train_sampler nor a collate_fn. Pack without, or train on the files.")
    index = index_to_pack(prepared)
    tensors = [name for name, value in prepared.statistics.items() if torch.is_tensor(value)]
    with written(out) as folder:
        folder.mkdir()
        shards = _write_shards(prepared, index, folder, shard_bytes, module.seed)
        save_arrays(folder / INDEX, index=index)
        samples = prepared.samples
        write_split(folder / SPLIT, samples, prepared.split, prepared.groups)
        notes = [[asdict(note.reason), note.rows.tolist(), note.texts] for note in samples.notes]
        (folder / NOTES).write_text(json.dumps(notes), "utf-8")
        files = [INDEX, SPLIT, NOTES]
        if further := [name for name in FURTHER if name in samples]:
            pq.write_table(samples.table.select(further), folder / FURTHER_COLUMNS)
            files.append(FURTHER_COLUMNS)
        manifest = {
            "format": FORMAT,
            "kind": _packed_class(module, options),
            "model": model,
            "classes": module.classes,
            "shards": shards,
            "digests": {name: f"{digest_file(folder / name):016x}" for name in files},
            "fitted_tensors": tensors,
            "fitted": prepared.statistics | {name: prepared.statistics[name].tolist() for name in tensors},
        }
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
    return manifest


def _write_shards(prepared: Prepared, index: Array, folder: Path, shard_bytes: int, seed: int) -> list[dict[str, Any]]:
    """Write each split's rows as tar files, with the training rows shuffled. Returns the manifest's list of them."""
    shards: list[dict[str, Any]] = []
    jobs = []
    for split in SPLITS[:SKIPPED]:
        rows = prepared.rows_in(split)
        if split == "train":
            rows = np.random.default_rng(seed).permutation(rows)
        count = min(len(rows), math.ceil(np.sum(index["size"][rows] + MEMBER_OVERHEAD) / shard_bytes))
        for number, part in enumerate(np.array_split(rows, count) if count else []):
            name = f"{split}-{number:06d}.tar"
            index["shard"][part] = len(shards)
            shards.append({"name": name, "split": split, "rows": len(part)})
            jobs.append((folder / name, part))
    # Small samples are all Python's work, at which threads would only stall each other.
    threads = cores() if index["size"].mean() > 32 * MEMBER_OVERHEAD else 1
    sizes = thread_map(lambda job: _write_tar(prepared, index, *job), jobs, threads)
    for shard in tqdm(shards, "Packing", unit="shard", disable=None):
        shard["bytes"] = next(sizes)
    return shards


def _write_tar(prepared: Prepared, index: Array, path: Path, rows: Array) -> int:
    """Write these rows as one shard, and record each one's byte range and checksum in `index`. Returns its size."""
    extra_name = extra_part(prepared.decoded.modality)
    store = prepared.decoded.store
    parts = [name for name in store.parts if name in ("input", "target", extra_name)]
    samples = chain.from_iterable(store.read(chunk, parts) for chunk in np.array_split(rows, len(rows) // CHUNK + 1))
    has_classes = isinstance(prepared.target, Classes)
    labels = prepared.labels[rows].tolist() if has_classes else prepared.samples.texts("label", rows)
    with open(path, "wb") as file:
        for row, label, sample in zip(rows.tolist(), labels, samples, strict=True):
            record = index[row]  # a view
            members = bytearray()
            _add_member(members, f"{row:09d}.{'cls' if has_classes else 'txt'}", str(label).encode())
            start, end = _add_sample(members, row, sample, extra_name, record)
            record["start"] = file.tell() + start
            record["end"] = file.tell() + end
            record["span_check"] = xxhash.xxh3_64_intdigest(members[start:end])
            file.write(members)
        file.write(bytes(2 * tarfile.BLOCKSIZE))  # the end of the archive
        file.write(bytes(-file.tell() % tarfile.RECORDSIZE))
        return file.tell()


def _add_sample(members: bytearray, row: int, sample: Sample, extra_name: str | None, record: Any) -> tuple[int, int]:
    """Append a sample's arrays as tar members, note their sizes in `record`, and return their byte range."""
    array = sample["input"]
    end = _add_member(members, f"{row:09d}.npy", _npy_header(array.dtype.str, array.shape) + array.tobytes())
    start = end - array.nbytes
    if (target := sample.get("target")) is not None:
        end = _add_member(members, f"{row:09d}.target", target.tobytes())
        record["target_size"] = target.nbytes
        record["target_start"] = end - start - target.nbytes
    if extra_name and (extra := sample[extra_name]).size:
        end = _add_member(members, f"{row:09d}.bin", extra.tobytes())
        record["extra"] = extra.nbytes
    return start, end


def _add_member(members: bytearray, name: str, content: bytes) -> int:
    """Append a tar member, and return the offset at which its content ends."""
    member = tarfile.TarInfo(name)
    member.size = len(content)
    members += member.tobuf(tarfile.USTAR_FORMAT)
    members += content
    end = len(members)
    members += bytes(-end % tarfile.BLOCKSIZE)
    return end


@lru_cache(4096)
def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()


def _packed_class(module: ManagedData, options: dict[str, Any]) -> dict[str, Any]:
    """The `class_path` and `init_args` of the DataModule class that makes the batches, for the manifest.

    A subclass with its own `read` or `read_file` is stored under `reader`, as it is needed again only to predict.
    """
    batching = next(cls for cls in type(module).__mro__ if BATCHING_HOOKS & vars(cls).keys())
    common = {field.name for field in fields(Options)} - {"encoding", "target", "feature_columns", "fill_values"}
    options = {name: value for name, value in options.items() if name not in common}
    names = {field.name for field in fields(batching)}
    stored = _class_config(batching, {name: value for name, value in options.items() if name in names})
    reads = any(map(UserCode(module, batching).has, ("read", "read_file")))
    return stored | {"reader": _class_config(type(module), options)} if reads else stored


def _class_config(cls: type, options: dict[str, Any]) -> dict[str, Any]:
    path = f"{cls.__module__}.{cls.__qualname__}"
    package = __name__.partition(".")[0]
    if cls.__name__ in import_module(package).__all__ and path.startswith(f"{package}."):
        path = f"{package}.{cls.__name__}"  # the public name, which outlasts any moving of files
    return {"class_path": path, "init_args": options}
