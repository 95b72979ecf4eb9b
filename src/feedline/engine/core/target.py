"""The interface of a target, the task to learn: how its labels are parsed, stratified, batched and scored."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from feedline.engine.cache import Store
from feedline.engine.core.modality import Modality, Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.options import Options
from feedline.engine.samples import Note, Samples
from feedline.engine.samples.tags import Tags

Results = dict[str, Array]  # per-sample results: a few numbers for each scored row, from which all metrics follow
Calibration = dict[str, Any]  # what the validation rows chose: a `temperature`, or `thresholds`
Metric = Callable[[Array], Array]  # of per-row statistics summed over rows, or of many such sums along a first axis
Metrics = dict[str, Any]  # one split's part of metrics.json
Columns = dict[str, list[Any]]  # of a table of predictions, by name

METRIC_NAMES = {  # by their keys in metrics.json
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "mean_dice": "mean Dice",
    "rmse": "RMSE",
    "r2": "R²",
    "f1": "F1",
    "iou": "IoU",
    "dice": "Dice",
    "mae": "MAE",
}


class Headline(NamedTuple):
    """A target's main metric."""

    key: str  # in metrics.json
    name: str
    format: str = ".1%"


@dataclass(frozen=True)
class Target:
    """A frozen value. Its fields are plain values, and go into the checkpoint."""

    names: tuple[str, ...] = ()  # of the model's outputs

    name: ClassVar[str]  # as stored. It picks the default loss and metrics, so a subclass keeps its parent's
    noun: ClassVar[str] = "class"  # what each of `names` is
    headline: ClassVar[Headline]
    baseline: ClassVar[str] = "always guessing the largest class"  # what `guess` scores
    better: ClassVar[int] = 1  # or -1, where the main metric is an error
    scored: ClassVar[bool] = True  # otherwise the scores are what the user's model logs
    stored: ClassVar[bool] = False  # it comes from a file or from `read_target`, and is cached with the input
    calibrated: ClassVar[bool] = False  # `calibrate` chooses something
    # "paired": the label has a value for each pixel or step, and moves with the input. "still": nothing may move.
    # Transforms read it from the statistics, where `fit` may change it.
    geometry: ClassVar[str] = ""

    @property
    def training_length(self) -> tuple[int, int, int]:
        """The steps that a run aims for by default, then the fewest and the most epochs."""
        return 1500, 15, 80

    def indices(self, names: Iterable[str], missing: int = -1) -> Array:
        """The index of each of these names in `self.names`, or `missing`."""
        return np.array([self._index.get(name, missing) for name in names], np.int64)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {name: n for n, name in enumerate(self.names)}

    # Reading.

    def screen(self, samples: Samples, options: Options) -> Samples:
        """Write each label as plain text, and skip the rows with nothing to learn from, before any is decoded."""
        return samples

    def decode(self, raw: Any) -> Array:
        """The bytes to cache for what `read_target` or a file gave."""
        raise NotImplementedError

    def recipe(self) -> object:
        """The cache key: the code that `decode` depends on."""
        return type(self).__name__

    def named_by(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Self:
        """This target with its `names`, for a new run."""
        return self

    def inspect(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Samples:
        """Skip or remark on rows, now that they are decoded."""
        return samples

    def parse(self, samples: Samples) -> tuple[Array, list[Note]]:
        """Each row's label as a batch has it, and the rows that this target cannot express."""
        return np.zeros(len(samples), np.int64), []

    # Splitting, fitting and batching.

    def tags(self, samples: Samples) -> Tags:
        """What the rows are stratified by. Each tag is spread over the splits in proportion."""
        raise NotImplementedError

    def class_tags(self, samples: Samples) -> Tags | None:
        """The classes that each row has, for findings on rare and missing ones. None if the target has no classes."""
        return self.tags(samples)

    def fit(self, samples: Samples, rows: Array) -> tuple[Self, Statistics]:
        """This target with what it learnt from the training rows, and any `class_weights`."""
        tags = self.class_tags(samples)
        return self, {"class_weights": tags.weights(self.names, rows)} if tags else {}

    def training_labels(self, labels: Array) -> Array:
        """What `parse` gave, as training batches have it."""
        return labels

    def collate(self, inputs: Collate, training: bool) -> Collate:
        """Wrap the inputs' transform, so that its batches have the cached targets too."""
        return inputs

    def state(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "names"}

    # Training and scoring.

    def loss_inputs(self, logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logits and the labels as torch's losses take them. Raises `DataError` for logits of another shape."""
        raise NotImplementedError

    def metric_inputs(self, logits: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """The predictions and the labels as torchmetrics takes them, in one or more pieces."""
        raise NotImplementedError

    def placeholder_labels(self, batch: Batch) -> Batch:
        """Valid labels for a batch that has none, so that a model's `test_step` can run on it."""
        return {"label": torch.zeros_like(batch["label"])}

    def predict(self, logits: Tensor, batch: Batch) -> Tensor:
        """Outputs as a person would use them, such as probabilities."""
        raise NotImplementedError

    def results(self, logits: Tensor, batch: Batch) -> Batch:
        """A batch's per-sample results, which include `loss`."""
        raise NotImplementedError

    def calibrate(self, results: Results) -> Calibration:
        """Choose thresholds or a temperature, from the validation results. They stay with the model's weights."""
        return {}

    def finish(self, results: Results, calibration: Calibration) -> Results:
        """Add what depends on the calibration, such as each row's `prediction` or `confidence`."""
        return results

    def metrics(self, results: Results, groups: Array) -> Metrics:
        """For metrics.json, beside the loss. Intervals take the groups, not the rows, to be independent."""
        raise NotImplementedError

    # Reporting.

    def remarks(self, metrics: Metrics) -> str:
        """The other metrics and the baselines, in words. For a forecast, the persistence baseline comes first."""
        main, name, spec = self.headline
        others = (
            f"{METRIC_NAMES[key]} {metrics[key]:{spec}}" for key in METRIC_NAMES if key in metrics and key != main
        )
        parts = [", ".join(others), f"{self.baseline} has {name} {self.guess(metrics):{spec}}"]
        if "baseline" in metrics:
            parts.insert(0, f"repeating the last value has {name} {metrics['baseline'][main]:{spec}}")
        if "calibration_error" in metrics:
            after, before = metrics["calibration_error"], metrics["raw_calibration_error"]
            parts.append(f"calibration error {after:.3f} ({before:.3f} uncalibrated)")
        return "; ".join(filter(None, parts))

    def guess(self, metrics: Metrics) -> float:
        """The main metric of a model that ignores its input."""
        raise NotImplementedError

    def lines(self, results: Results) -> Columns:
        """Each row's `prediction`, and any `label` and `confidence`, for a run's predictions.csv."""
        raise NotImplementedError

    def rescore(self, lines: Columns) -> tuple[Metric, Array]:
        """For `compare`: the main metric and each row's sums, from predictions.csv. The target has no names."""
        raise NotImplementedError

    def mistakes(self, results: Results, count: int) -> dict[int, str]:
        """The positions in the results of the worst predictions, each with a caption."""
        severity = self.severity(results)
        worst = np.argsort(-severity, kind="stable")[:count]
        return {at: self.caption(results, at) for at in worst[severity[worst] > 0].tolist()}

    def severity(self, results: Results) -> Array:
        """How bad each row's prediction is, `[N]`, with 0 for a correct one."""
        return results["loss"]

    def caption(self, results: Results, at: int) -> str:
        """Describe the mistake at one position in the results."""
        true, predicted = (self.describe(results[key][at]) for key in ("label", "prediction"))
        confidence = f" ({results['confidence'][at]:.0%})" if "confidence" in results else ""
        return f"true: {true}; predicted: {predicted}{confidence}"

    def describe(self, label: Any) -> str:
        """One row's `label` or `prediction` from the results, as text."""
        raise NotImplementedError

    def columns(self, outputs: Any, batch: Batch, sheet: Any) -> Columns:
        """What the `predict` command writes for a batch. `targets/sheet.py` has what it may ask of the sheet."""
        raise NotImplementedError


def shape_error(logits: Tensor, expected: object, hint: str = "") -> DataError:
    """The error for a model's output whose shape is not `[batch, expected]`."""
    return DataError(f"The logits must have the shape [batch, {expected}], not {list(logits.shape)}.{hint}")
