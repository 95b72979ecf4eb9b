"""Serialise a target for the cache without pickle: numbers, text, arrays, and lists, tuples and dicts of them."""

import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
import torch

from feedline.engine.digests import Array
from feedline.engine.errors import DataError

# torchvision's tensors that move with an image, each with the attributes that it is made from.
TV_TENSORS = {
    "BoundingBoxes": ("format", "canvas_size", "clamping_mode"),
    "KeyPoints": ("canvas_size",),
    "Mask": (),
    "Image": (),
}


def pack(value: Any) -> Array:
    """Serialise a value as `uint8`: the length of a JSON header (8 bytes), the header, then its arrays' contents."""
    contents = bytearray()

    def to_json(part: Any) -> Any:
        if type(part).__name__ in TV_TENSORS and torch.is_tensor(part):
            options = {name: getattr(part, name) for name in TV_TENSORS[type(part).__name__]}
            options = {name: value.value if isinstance(value, Enum) else value for name, value in options.items()}
            return {"tv": [type(part).__name__, to_json(part.as_subclass(torch.Tensor)), to_json(options)]}
        if torch.is_tensor(part):
            part = part.detach().cpu().numpy()
        if isinstance(part, np.ndarray) and part.dtype.kind in "buif":
            start = len(contents)
            dtype = part.dtype.newbyteorder("<")
            contents.extend(part.astype(dtype).tobytes())
            return {"array": [start, dtype.str, part.shape]}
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
    """Reverse `pack`. Trailing bytes are ignored. Plain tensors come back as arrays, which are views of `packed`."""
    header_end = 8 + int.from_bytes(packed[:8].tobytes(), "little")

    def from_json(part: dict[str, Any]) -> Any:
        ((tag, content),) = part.items()
        if tag == "tv":
            return _tv_tensor(*content)
        if tag != "array":
            return {"dict": dict, "tuple": tuple, "list": list}[tag](content)
        start, dtype, shape = content
        return np.ndarray(shape, dtype, packed, header_end + start)

    return json.loads(packed[8:header_end].tobytes(), object_hook=from_json)


def _tv_tensor(name: str, values: Array, options: dict[str, Any]) -> Any:
    from torchvision import tv_tensors

    if "canvas_size" in options and values.dtype.kind != "f":  # or resizing would round them
        values = values.astype(np.float32)
    return getattr(tv_tensors, name)(torch.tensor(values), **options)
