"""What is learnt. A target is a frozen value that answers these, and nothing else knows what a label means."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from feedline.digests import Array
from feedline.options import Options
from feedline.samples import Note, Samples
from feedline.split.findings import Finding

Tally = dict[str, Array]  # a few numbers for each scored row, from which all metrics follow


class Target(Protocol):
    @property
    def names(self) -> tuple[str, ...]:
        """Of the model's outputs."""

    def screen(self, samples: Samples, options: Options) -> Samples:
        """Skip the rows with nothing to learn from, before any is decoded."""

    def refuse_lost(self, samples: Samples, root: Path) -> None:
        """Stop if the unreadable rows took a whole part of the target with them."""

    def named_by(self, samples: Samples, root: Path) -> "Target":
        """This target with its names."""

    def parse(self, samples: Samples) -> tuple[Array, Note]:
        """Each row's label as a batch has it, and the rows that this target cannot express."""

    def strata(self, samples: Samples) -> Array:
        """A number for each row. Rows that share one are spread over the splits in proportion."""

    def fit(self, labels: Array) -> dict[str, Any]:
        """What is learnt from the training labels, for the checkpoint."""

    def row_weights(self, labels: Array, fitted: dict[str, Any]) -> Array:
        """How often to draw each row, to balance an epoch."""

    def findings(self, labels: Array, split: Array) -> Iterator[Finding]:
        """What a person should know about how the labels fell."""

    def loss(self, logits: Tensor, labels: Tensor, smoothing: float, weights: Tensor | None) -> Tensor:
        """Of a training batch."""

    def predict(self, logits: Tensor) -> Tensor:
        """Outputs as a person would use them, such as probabilities."""

    def tally(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """A batch's part of the tally, which includes `loss`."""

    def metrics(self, tally: Tally, groups: Array) -> dict[str, Any]:
        """For metrics.json. Intervals take the groups, not the rows, to be independent."""

    def curves(self, metrics: dict[str, Any], split: str) -> tuple[dict[str, float], dict[str, float]]:
        """What is logged after each epoch: the main figures, and the details."""

    def summary(self, metrics: dict[str, Any]) -> tuple[str, str]:
        """The first metric in words, and the others."""

    def columns(self, tally: Tally) -> dict[str, list[Any]]:
        """What `predict` writes."""
