"""The torchmetrics that the default model logs. This file is yours to edit.

Each is updated with `(predictions, labels)`. Predictions are probabilities [N,K] for classes, labels and steps,
numbers [N,K] in their own units, and for masks the classes [N] of one image's labelled pixels.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from lightning import LightningModule
from torch import Tensor
from torchmetrics import MeanMetric, Metric, MetricCollection
from torchmetrics.classification import MulticlassF1Score, MulticlassJaccardIndex

from feedline.engine.core import Calibration, Target
from feedline.engine.errors import DataError, cause
from feedline.engine.evaluation.data_info import target_of
from feedline.engine.runs.mlflow_names import names_for_loggers
from feedline.engine.saved import own_class_at
from feedline.engine.targets.counts import from_classes
from feedline.engine.targets.labels import THRESHOLDS
from feedline.engine.unlabelled import IGNORE

MetricOptions = dict[str, str | dict[str, Any] | Metric]  # a class path, one with its `init_args`, or a metric
MAX_CLASSES_LOGGED = 30  # one curve each. metrics.json has them all


class F1(MulticlassF1Score):
    """torchmetrics' F1, but counted without its confusion matrix, which for 20,000 classes takes 3 GB at each batch."""

    def __init__(self, num_classes: int, average: Literal["macro"] | None) -> None:
        super().__init__(num_classes, average=average, validate_args=False)

    def update(self, preds: Tensor, target: Tensor) -> None:
        predicted = preds.argmax(dim=1) if preds.ndim > 1 else preds
        true_positives, support, num_predicted = from_classes(target, predicted, self.num_classes or 0)
        true_negatives = torch.zeros_like(support)  # F1 does not use them
        self._update_state(true_positives, num_predicted - true_positives, true_negatives, support - true_positives)


class ThresholdedF1(Metric):
    """Multi-label F1 at the thresholds that validation chooses. They come after the pass, so it counts at each one."""

    counts: Tensor  # [3,T,K]: the true positives, support and number predicted, by threshold and label

    def __init__(self, num_labels: int, calibration: Callable[[], Calibration]) -> None:
        super().__init__()
        self.calibration = calibration
        self.add_state("counts", torch.zeros(3, len(THRESHOLDS), num_labels, dtype=torch.int64), "sum")

    def update(self, probabilities: Tensor, labels: Tensor) -> None:
        predicted = probabilities >= probabilities.new_tensor(THRESHOLDS)[:, None, None]
        true = (labels == 1).expand_as(predicted)
        self.counts += torch.stack([predicted & true, true, predicted]).sum(dim=2)

    def compute(self) -> dict[str, Tensor]:
        counts = self.counts.cpu()
        thresholds = torch.tensor(self.calibration().get("thresholds", 0.5)).expand(counts.shape[2])
        chosen = (torch.tensor(THRESHOLDS)[:, None] - thresholds).abs().argmin(dim=0)
        true_positives, true, predicted = counts[:, chosen, torch.arange(counts.shape[2])]
        f1 = 2 * true_positives / (true + predicted).clamp(min=1)
        present = true + predicted > 0
        return {"macro_f1": f1.sum() / present.sum().clamp(min=1), "f1": f1}


class MaskedMAE(Metric):
    """The mean over the columns of each one's mean absolute error. A missing label is NaN, and does not count."""

    errors: Tensor
    counts: Tensor

    def __init__(self, num_outputs: int) -> None:
        super().__init__()
        self.add_state("errors", torch.zeros(num_outputs), "sum")
        self.add_state("counts", torch.zeros(num_outputs, dtype=torch.int64), "sum")

    def update(self, predictions: Tensor, labels: Tensor) -> None:
        known = ~labels.isnan()
        self.errors += (predictions - labels).abs().where(known, 0).sum(dim=0)
        self.counts += known.sum(dim=0)

    def compute(self) -> Tensor:
        return (self.errors / self.counts)[self.counts > 0].mean()


def metrics_for(target: Target, calibration: Callable[[], Calibration]) -> dict[str, Metric | MetricCollection]:
    """The default metrics for labels, numbers and masks."""
    outputs = len(target.names)
    if target.name == "labels":
        return {"thresholded": ThresholdedF1(outputs, calibration)}
    if target.name == "numbers":
        return {"mae": MaskedMAE(outputs)}
    return {"mean_iou": MulticlassJaccardIndex(outputs, validate_args=False), "f1": F1(outputs, average=None)}


def named_metrics(options: MetricOptions, target: Target) -> dict[str, Metric]:
    """Make the metrics of the option `metrics`. The number of classes and the task are filled in."""
    outputs = len(target.names)
    known: dict[str, Any] = {
        "num_classes": outputs,
        "num_labels": outputs,
        "num_outputs": outputs,
        "task": "multiclass",
    }
    if target.name == "labels":
        known |= {"task": "multilabel", "ignore_index": IGNORE}  # which marks an unknown label
    metrics = {}
    for name, option in options.items():
        if name == "loss":
            raise DataError("Give the metric called loss another name, as val/loss is the model's loss.")
        if isinstance(option, Metric):
            metrics[name] = option.clone()
            continue
        spec: dict[str, Any] = {"class_path": option} if isinstance(option, str) else option
        cls = own_class_at(str(spec.get("class_path")), Metric)
        # A class such as torchmetrics.AUROC takes its arguments in __new__, and returns one for the task.
        parameters = {*inspect.signature(cls.__new__).parameters, *inspect.signature(cls.__init__).parameters}
        arguments = {key: value for key, value in known.items() if key in parameters} | spec.get("init_args", {})
        try:
            metrics[name] = cls(**arguments)
        except (TypeError, ValueError) as error:
            raise DataError(f"The metric {name} cannot be made ({cause(error)}). Give its init_args.") from None
    return metrics


@dataclass
class LoaderMetrics:
    loss: MeanMetric
    scores: MetricCollection


class EpochMetrics:
    """The running metrics of one validation or test pass, kept separately for each loader.

    They are not submodules of the model, which under `bf16-true` would round their sums.
    """

    def __init__(self) -> None:
        self.loaders: dict[int, LoaderMetrics] = {}

    def reset(self) -> None:
        self.loaders = {}

    def of_loader(self, index: int, make: Callable[[], MetricCollection], device: torch.device) -> LoaderMetrics:
        if index not in self.loaders:
            dtype = torch.get_default_dtype()  # within a step, that of the Trainer's precision
            torch.set_default_dtype(torch.float32)
            try:
                self.loaders[index] = LoaderMetrics(MeanMetric(nan_strategy="disable").to(device), make().to(device))
            finally:
                torch.set_default_dtype(dtype)
        return self.loaders[index]

    def log(self, model: LightningModule, split: str) -> None:
        """Log each metric as `val/NAME`, or as `val_NAME/CLASS` if it has a value for each class. Then reset."""
        classes = names_for_loggers(target_of(model).names, model.loggers)
        for index, metrics in self.loaders.items():
            suffix = f"/dataloader_idx_{index}" if index else ""
            for name, value in {**metrics.scores.compute(), "loss": metrics.loss.compute()}.items():
                if value.numel() == 1:
                    values = {f"{split}/{name}{suffix}": float(value)}
                elif value.shape == (len(classes),):
                    each = zip(classes, value.tolist(), strict=True) if len(classes) <= MAX_CLASSES_LOGGED else ()
                    values = {f"{split}_{name}/{cls}{suffix}": one for cls, one in each}
                else:
                    raise DataError(f"The metric {name} must give one value, or one for each class, to be logged.")
                # torchmetrics has summed over the processes. All have one value, which max keeps and mean would round.
                model.log_dict(
                    values, prog_bar=value.numel() == 1, sync_dist=True, reduce_fx="max", add_dataloader_idx=False
                )
        self.reset()
