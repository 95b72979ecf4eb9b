"""What export needs to know of a modality. `images.py` and its siblings each have a `parts` that returns it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from feedline.engine.digests import Array
from feedline.extras.export.program import files


@dataclass(frozen=True)
class Parts:
    """A modality's preprocessing, divided between the ONNX graph and predict.py."""

    front: Callable[[Tensor], Tensor]  # preprocessing in the graph: from its input to the network's input
    example: Callable[[int], Tensor]  # makes a batch of two graph inputs with this many steps, for tracing
    score: Callable[..., Array]  # in predict.py: from a file or a text to its scores
    settings: dict[str, Any]  # the plain values that `score` reads, stored in the model's metadata
    trials: Callable[[Path, list[int]], None]  # writes synthetic inputs of these lengths into a folder, for the check
    listed: Callable[..., Any] = files  # in predict.py: lists the inputs at a command-line path
