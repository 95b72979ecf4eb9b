"""What is learnt. A target is a frozen value, and nothing else knows what a label means."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor

from feedline.engine.cache import Store
from feedline.engine.core.modality import Modality, Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.options import Options
from feedline.engine.samples import Note, Samples
from feedline.engine.samples.tags import Tags

Results = dict[str, Array]  # a few numbers for each scored row, from which all metrics follow
Metric = Callable[[Array], Array]  # of the sums over some rows, or of many such sums along a first axis


@dataclass(frozen=True)
class Target:
    """`targets/NAME.py` holds one as `TARGET`. Its fields are plain values, and go into the checkpoint."""

    names: tuple[str, ...] = ()  # of the model's outputs

    noun: ClassVar[str] = "class"  # what a name is
    headline: ClassVar[tuple[str, str, str]]  # the first metric: its key, its name, and its format
    better: ClassVar[int] = 1  # or -1, where it is an error
    scored: ClassVar[bool] = True  # otherwise the scores are what the user's model logs
    stored: ClassVar[bool] = False  # it comes from a file or from `read_target`, and is a part of the stored sample
    geometry: ClassVar[str] = ""  # if not free to be moved, the input is "paired" with its label, or "still"

    @property
    def epochs(self) -> tuple[int, int, int]:
        """A run takes so many steps by default, within these numbers of epochs."""
        return 1500, 15, 80

    # Read.

    def screen(self, samples: Samples, options: Options) -> Samples:
        """Write each label as plain text, and skip the rows with nothing to learn from, before any is decoded."""
        return samples

    def decode(self, raw: Any) -> Array:
        """The bytes to store for what `read_target` or a file gave."""
        raise NotImplementedError

    def recipe(self) -> object:
        """The code that `decode` depends on. It keys the cache."""
        return type(self).__name__

    def named_by(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Self:
        """This target with its names, for a new run."""
        return self

    def inspect(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Samples:
        """Skip or remark on rows, now that they are decoded."""
        return samples

    def parse(self, samples: Samples) -> tuple[Array, list[Note]]:
        """Each row's label as a batch has it, and the rows that this target cannot express."""
        return np.zeros(len(samples), np.int64), []

    # Split, fit and batch.

    def tags(self, samples: Samples) -> Tags:
        """What each row is a case of. Each tag is spread over the splits in proportion, and counted in the report."""
        raise NotImplementedError

    def fit(self, samples: Samples, rows: Array) -> tuple[Self, Statistics]:
        """This target with what it learnt from the training rows, and any `class_weights`."""
        return self, {"class_weights": self.tags(samples).weights(self.names, rows)}

    def collate(self, inputs: Collate, training: bool) -> Collate:
        """The kind's batcher, with the stored targets added."""
        return inputs

    def state(self) -> dict[str, Any]:
        fields = {name: value for name, value in asdict(self).items() if name != "names"}
        return {"name": type(self).__module__.rpartition(".")[2], **fields}

    # Learn and score.

    def loss(self, logits: Tensor, labels: Tensor, smoothing: float, weights: Tensor | None) -> Tensor:
        raise NotImplementedError

    def predict(self, logits: Tensor, batch: Batch) -> Tensor:
        """Outputs as a person would use them, such as probabilities."""
        raise NotImplementedError

    def results(self, logits: Tensor, batch: Batch) -> dict[str, Tensor]:
        """A batch's part of the tally, which includes `loss`."""
        raise NotImplementedError

    def choose(self, results: Results) -> dict[str, Any]:
        """What the validation rows decide, such as thresholds or a temperature. It stays with the model's weights."""
        return {}

    def decide(self, results: Results, chosen: dict[str, Any]) -> Results:
        return results

    def metrics(self, results: Results, groups: Array) -> dict[str, Any]:
        """For metrics.json, beside the loss. Intervals take the groups, not the rows, to be independent."""
        raise NotImplementedError

    # Tell.

    def remarks(self, metrics: dict[str, Any]) -> str:
        """The metrics after the first, in words."""
        raise NotImplementedError

    def guess(self, metrics: dict[str, Any]) -> float:
        """The first metric of a model that ignores its input."""
        raise NotImplementedError

    def lines(self, results: Results) -> dict[str, list[Any]]:
        """Each row's `prediction`, and any `label` and `confidence`, for a run's predictions.csv."""
        raise NotImplementedError

    def rescore(self, lines: dict[str, list[str]]) -> tuple[Metric, Array]:
        """The first metric and each row's sums, from those lines as they were written. The target has no names."""
        raise NotImplementedError

    def mistakes(self, results: Results, count: int) -> dict[int, str]:
        """The places in the tally of the worst predictions, each with a caption."""
        raise NotImplementedError

    def columns(self, outputs: Any, batch: Batch, sheet: Any) -> dict[str, list[Any]]:
        """What `predict` writes for a batch. `targets/sheet.py` has what it may ask of the sheet."""
        raise NotImplementedError


def target_class(name: str) -> type[Target]:
    module = f"feedline.engine.targets.{'classes' if name == 'class' else name}"
    try:
        found: type[Target] = import_module(module).TARGET
    except (ModuleNotFoundError, AttributeError):
        raise DataError(f"There is no target {name!r}. Ours are class, labels, numbers, mask, steps and own.") from None
    return found


def restored_target(names: Any, statistics: Statistics) -> Target:
    fields = dict(statistics.get("target", {}))
    return target_class(fields.pop("name", "class"))(tuple(names), **fields)
