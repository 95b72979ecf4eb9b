"""Any plain value as bytes for the store: numbers, text, arrays, and lists, tuples and dicts of them. No pickle."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from feedline.engine.digests import Array
from feedline.engine.errors import DataError


def pack(value: Any) -> Array:
    """The length of a JSON text, that text, and the arrays that it points to."""
    contents = bytearray()

    def plain(part: Any) -> Any:
        if torch.is_tensor(part):
            part = part.detach().cpu().numpy()
        if isinstance(part, np.ndarray) and part.dtype.kind in "buif":
            start = len(contents)
            contents.extend(part.astype(part.dtype.newbyteorder("<"), copy=False).tobytes())
            return {"array": [start, part.dtype.newbyteorder("<").str, part.shape]}
        if isinstance(part, np.generic | np.ndarray):
            return plain(part.tolist())
        if isinstance(part, Mapping):
            return {"dict": [[plain(name), plain(one)] for name, one in part.items()]}
        if isinstance(part, list | tuple):
            return {"tuple" if isinstance(part, tuple) else "list": list(map(plain, part))}
        if part is None or isinstance(part, str | int | float):
            return part
        raise DataError(
            f"its target holds a {type(part).__name__}. Return numbers, text, arrays, or lists or dicts of them"
        )

    head = json.dumps(plain(value)).encode()
    return np.frombuffer(len(head).to_bytes(8, "little") + head + contents, np.uint8)


def unpack(packed: Array) -> Any:
    """Bytes after the end do no harm. The arrays are views."""
    end = 8 + int.from_bytes(packed[:8].tobytes(), "little")

    def whole(part: dict[str, Any]) -> Any:
        ((kind, held),) = part.items()
        if kind != "array":
            return {"dict": dict, "tuple": tuple, "list": list}[kind](held)
        start, dtype, shape = held
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return packed[end + start : end + start + size].view(dtype).reshape(shape)

    return json.loads(packed[8:end].tobytes(), object_hook=whole)
