"""Serialise a target for the cache without pickle: numbers, text, arrays, and lists, tuples and dicts of them."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from feedline.engine.digests import Array
from feedline.engine.errors import DataError


def pack(value: Any) -> Array:
    """Serialise a value as `uint8`: the length of a JSON header (8 bytes), the header, then its arrays' contents."""
    contents = bytearray()

    def to_json(part: Any) -> Any:
        if torch.is_tensor(part):
            part = part.detach().cpu().numpy()
        if isinstance(part, np.ndarray) and part.dtype.kind in "buif":
            start = len(contents)
            contents.extend(part.astype(part.dtype.newbyteorder("<"), copy=False).tobytes())
            return {"array": [start, part.dtype.newbyteorder("<").str, part.shape]}
        if isinstance(part, np.generic | np.ndarray):
            return to_json(part.tolist())
        if isinstance(part, Mapping):
            return {"dict": [[to_json(name), to_json(one)] for name, one in part.items()]}
        if isinstance(part, list | tuple):
            return {"tuple" if isinstance(part, tuple) else "list": list(map(to_json, part))}
        if part is None or isinstance(part, str | int | float):
            return part
        raise DataError(
            f"its target holds a {type(part).__name__}. Return numbers, text, arrays, or lists or dicts of them"
        )

    header = json.dumps(to_json(value)).encode()
    return np.frombuffer(len(header).to_bytes(8, "little") + header + contents, np.uint8)


def unpack(packed: Array) -> Any:
    """Reverse `pack`. Trailing bytes are ignored. Arrays come back as views of `packed`, and so do tensors."""
    header_end = 8 + int.from_bytes(packed[:8].tobytes(), "little")

    def from_json(part: dict[str, Any]) -> Any:
        ((tag, content),) = part.items()
        if tag != "array":
            return {"dict": dict, "tuple": tuple, "list": list}[tag](content)
        start, dtype, shape = content
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return packed[header_end + start : header_end + start + size].view(dtype).reshape(shape)

    return json.loads(packed[8:header_end].tobytes(), object_hook=from_json)
