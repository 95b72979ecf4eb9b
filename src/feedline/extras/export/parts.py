"""What export needs of a kind of input. `images.py` and its siblings each give one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from feedline.engine.digests import Array
from feedline.extras.export.program import files


@dataclass(frozen=True)
class Parts:
    front: Callable[[Tensor], Tensor]  # in the graph: from its input to the network's
    example: Callable[[int], Tensor]  # a batch of two such inputs, of so many steps
    score: Callable[..., Array]  # in predict.py: from a file or a text to its scores
    settings: dict[str, Any]  # what that reads, as plain values
    trials: Callable[[Path, list[int]], None]  # writes made-up inputs of these lengths into a folder, to check with
    listed: Callable[..., Any] = files  # in predict.py: from an argument to its inputs
