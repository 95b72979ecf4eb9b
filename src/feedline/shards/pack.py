"""Write a DataModule's split and decoded samples as standard WebDataset shards."""

import io
import json
import shutil
import tarfile
import uuid
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from tqdm import tqdm

from feedline.core.datamodule import DataModule
from feedline.core.digests import Array, digest_file
from feedline.core.errors import DataError
from feedline.core.options import Options
from feedline.core.samples import SKIPPED, SPLITS
from feedline.core.store.cache import save_arrays
from feedline.core.workers import cores, in_threads
from feedline.core.wrapped import DatasetModule
from feedline.shards.manifest import FORMAT, INDEX, MANIFEST, PACKED, SPLIT

MEMBER_OVERHEAD = 2048  # bytes of tar headers and padding for one sample, roughly


def pack(module: DataModule, options: dict[str, Any], out: Path, shard_bytes: int) -> dict[str, Any]:
    """`options` are the module's own, as plain values. `out` appears only once it is whole."""
    if isinstance(module, DatasetModule) or "shard" in (module.store.index.dtype.names or ()):
        raise DataError(
            f"{type(module).__name__} has no decoded samples of its own to pack. "
            "Subclass a kind, with find_samples and read."
        )
    draft = out.absolute().with_name(f".{out.absolute().name}-{uuid.uuid4().hex[:8]}")
    try:
        draft.mkdir(parents=True)
        manifest = _write(module, options, draft, shard_bytes)
        draft.replace(out)
    except OSError as error:
        raise DataError(f"{out} cannot be written: {error.strerror}.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return manifest


def _write(module: DataModule, options: dict[str, Any], folder: Path, shard_bytes: int) -> dict[str, Any]:
    stored = module.store.index
    index = np.zeros(len(stored), stored.dtype.descr + PACKED)
    index[list(stored.dtype.names or ())] = stored
    index["offset"], index["shard"] = -1, -1
    index["side"], index["group"], index["copies"] = module.side, module.groups, module.copies
    shards = []
    for split in SPLITS[:SKIPPED]:
        rows = module.rows_in(split)
        rows = np.random.default_rng(module.seed).permutation(rows) if split == "train" else rows
        count = min(len(rows), -(-int(np.sum(stored["size"][rows] + MEMBER_OVERHEAD)) // shard_bytes))
        shards += [
            (split, f"{split}-{n:06d}.tar", part) for n, part in enumerate(np.array_split(rows, count) if count else [])
        ]

    with tqdm(total=int(np.sum(module.side != SKIPPED)), desc="Packing", unit="sample") as progress:

        def write_shard(number: int) -> dict[str, Any]:
            split, name, rows = shards[number]
            index["shard"][rows] = number
            _write_tar(module, rows, index, folder / name, progress)
            return {"name": name, "split": split, "rows": len(rows), "bytes": (folder / name).stat().st_size}

        written = list(in_threads(write_shard, range(len(shards)), cores()))
    save_arrays(folder / INDEX, index=index)
    module.write_split(folder / SPLIT)
    tensors = [name for name, value in module.fitted.items() if torch.is_tensor(value)]
    manifest = {
        "format": FORMAT,
        "kind": _kind(module, options),
        "classes": module.classes,
        "shards": written,
        "digests": {name: f"{digest_file(folder / name):016x}" for name in (INDEX, SPLIT)},
        "fitted_tensors": tensors,
        "fitted": {name: value.tolist() if name in tensors else value for name, value in module.fitted.items()},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
    return manifest


def _write_tar(module: DataModule, rows: Array, index: Array, path: Path, progress: Any) -> None:
    with (
        open(path, "w+b") as file,
        tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT) as archive,
    ):

        def add(name: str, content: bytes) -> int:
            """Returns where the member's content ends."""
            member = tarfile.TarInfo(name)
            member.size, end = len(content), archive.offset + tarfile.BLOCKSIZE + len(content)
            archive.addfile(member, io.BytesIO(content))
            return end

        for row in rows.tolist():
            (array, extra), content, record = module.store[row], io.BytesIO(), index[row]
            np.save(content, array, allow_pickle=False)
            add(f"{row:09d}.cls", str(module.labels[row]).encode())
            record["end"] = add(f"{row:09d}.npy", content.getvalue())
            record["start"] = record["end"] - array.nbytes
            if extra.size and "sketch" not in (index.dtype.names or ()):  # a thumbnail has done its work
                record["end"], record["extra"] = add(f"{row:09d}.bin", extra.tobytes()), extra.nbytes
            file.seek(record["start"])
            record["span_check"] = xxhash.xxh3_64_intdigest(file.read(record["end"] - record["start"]))
            file.seek(archive.offset)
            progress.update()


def _kind(module: DataModule, options: dict[str, Any]) -> dict[str, Any]:
    """The class that makes the batches, and its options. A subclass that only finds and reads is not needed again."""
    makers = {"batcher", "batch_columns", "on_after_batch_transfer", "decode"}
    kind = next(kind for kind in type(module).__mro__ if makers & set(vars(kind)))
    own = {field.name for field in fields(kind)} - {field.name for field in fields(Options)} | {"encoding"}
    path = f"{kind.__module__}.{kind.__qualname__}"
    package = __name__.partition(".")[0]
    if kind.__name__ in import_module(package).__all__ and path.startswith(f"{package}."):
        path = f"{package}.{kind.__name__}"  # the public name, which outlasts any moving of files
    return {"class_path": path, "init_args": {name: value for name, value in options.items() if name in own}}
