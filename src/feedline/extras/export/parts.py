"""What export needs to know of a modality. `images.py` and its siblings each have a `parts` that returns it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from feedline.engine.digests import Array
from feedline.extras.export.program import Settings, files


@dataclass(frozen=True)
class Parts:
    """A modality's preprocessing, divided between predict.py and the ONNX graph."""

    prepare: Callable[..., Array]  # in predict.py: from a file or a text, and the settings, to the graph's input
    front: Callable[[Tensor], Tensor]  # in the graph: from a batch of those to the network's input
    settings: Settings  # the plain values that `prepare` reads, stored in the model's metadata
    write_synthetic: Callable[[Path, int], None]  # writes test inputs of so many steps into a folder, for the check
    list_inputs: Callable[..., Any] = files  # in predict.py: lists the inputs at a command-line path
