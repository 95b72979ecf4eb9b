"""Write a DataModule's split and decoded samples as standard WebDataset shards."""

import io
import json
import tarfile
from dataclasses import fields
from functools import lru_cache
from importlib import import_module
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
    notes_to_pack,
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
    if not isinstance(module.for_training().decoded.store, LocalStore):
        raise DataError(
            f"{type(module).__name__} has no decoded samples of its own to pack. Shards are for a kind that stores "
            "each row by itself, such as a subclass with find_samples and read."
        )
    if module.has_own_sampler() or module.collate_fn:
        raise DataError("Shards keep neither a train_sampler nor a collate_fn. Pack without, or train on the files.")
    with written(out) as draft:
        draft.mkdir()
        return _write(module, options, draft, shard_bytes, model)


def _write(
    module: ManagedData, options: dict[str, Any], folder: Path, shard_bytes: int, model: object
) -> dict[str, Any]:
    prepared = module.for_training()
    index = index_to_pack(prepared)
    shards = []
    for split in SPLITS[:SKIPPED]:
        rows = prepared.rows_in(split)
        rows = np.random.default_rng(module.seed).permutation(rows) if split == "train" else rows
        count = min(len(rows), -(-int(np.sum(index["size"][rows] + MEMBER_OVERHEAD)) // shard_bytes))
        shards += [
            (split, f"{split}-{n:06d}.tar", part) for n, part in enumerate(np.array_split(rows, count) if count else [])
        ]

    with tqdm(total=int(np.sum(prepared.split != SKIPPED)), desc="Packing", unit="sample", disable=None) as progress:

        def write_shard(number: int) -> dict[str, Any]:
            split, name, rows = shards[number]
            index["shard"][rows] = number
            _write_tar(prepared, rows, index, folder / name, progress)
            return {"name": name, "split": split, "rows": len(rows), "bytes": (folder / name).stat().st_size}

        # Small samples are all Python's work, at which threads would only stall each other.
        threads = cores() if index["size"].mean() > 32 * MEMBER_OVERHEAD else 1
        listed = list(thread_map(write_shard, range(len(shards)), threads))
    save_arrays(folder / INDEX, index=index)
    write_split(folder / SPLIT, prepared.samples, prepared.split, prepared.groups)
    (folder / NOTES).write_text(notes_to_pack(prepared.samples), "utf-8")
    files = [INDEX, SPLIT, NOTES]
    if further := [name for name in FURTHER if name in prepared.samples]:
        pq.write_table(prepared.samples.table.select(further), folder / FURTHER_COLUMNS)
        files.append(FURTHER_COLUMNS)
    tensors = [name for name, value in prepared.statistics.items() if torch.is_tensor(value)]
    manifest = {
        "format": FORMAT,
        "kind": _packed_class(module, options),
        "model": model,
        "classes": module.classes,
        "shards": listed,
        "digests": {name: f"{digest_file(folder / name):016x}" for name in files},
        "fitted_tensors": tensors,
        "fitted": {name: value.tolist() if name in tensors else value for name, value in prepared.statistics.items()},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
    return manifest


def _write_tar(prepared: Prepared, rows: Array, index: Array, path: Path, progress: Any) -> None:
    """Write these rows as one shard, and record each one's byte range and checksum in `index`."""
    extra_name = extra_part(prepared.decoded.modality)
    store = prepared.decoded.store
    parts = [name for name in store.parts if name in ("input", "target", extra_name)]
    has_classes = isinstance(prepared.target, Classes)
    offset = 0
    with open(path, "wb") as file:
        for chunk in np.array_split(rows, -(-len(rows) // CHUNK)):
            labels = prepared.labels[chunk].tolist() if has_classes else prepared.samples.texts("label", chunk)
            records = index[chunk]
            samples = store.read(chunk, parts)
            for row, label, sample, record in zip(chunk.tolist(), labels, samples, records, strict=True):
                members = bytearray()
                _add_member(members, f"{row:09d}.{'cls' if has_classes else 'txt'}", str(label).encode())
                start, end = _add_sample(members, row, sample, extra_name, record)
                record["start"] = offset + start
                record["end"] = offset + end
                record["span_check"] = xxhash.xxh3_64_intdigest(members[start:end])
                offset += file.write(members)
            index[chunk] = records
            progress.update(len(chunk))
        file.write(bytes(2 * tarfile.BLOCKSIZE))  # the end of the archive
        file.write(bytes(-file.tell() % tarfile.RECORDSIZE))


def _add_sample(members: bytearray, row: int, sample: Sample, extra_name: str | None, record: Any) -> tuple[int, int]:
    """Append a sample's arrays as tar members, note their sizes in `record`, and return their byte range."""
    array = np.ascontiguousarray(sample["input"])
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
