"""The engine's tests train a model of their own, so that editing `models/` does not break them.

`pin` gives `Classifier` this file's network for images, loss for classes, metrics, optimiser and callbacks. As a
program, this file runs a command with those: python tests/support/pinned.py train OPTIONS
"""

import gc
import sys

if __name__ == "__main__":
    gc.disable()  # while torch is imported, as Feedline's own program does. It saves two seconds of each start

import pytest
import torch
from torch import nn
from torch.nn import functional
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy

from feedline import Classifier
from feedline.engine.evaluation.data_info import data_callbacks, loss_weights, target_of
from feedline.engine.evaluation.scorer import Calibrate
from feedline.engine.program import run
from feedline.engine.runs.thawing import thawing_callbacks
from feedline.models.losses import WeightedLoss, loss_for
from feedline.models.metrics import F1, metrics_for, named_metrics
from feedline.models.networks import default_network
from feedline.models.optim import adam_eps, parameter_groups, warmup_cosine


class PinnedCNN(nn.Module):
    def __init__(self, channels, size, num_classes, width, dropout=0.1):
        super().__init__()
        stride = max(1, size // 48)
        layers = [
            nn.Conv2d(channels, width, 2 * stride + 1, stride, stride, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
        ]
        for stage in range(3):
            layers += [nn.MaxPool2d(2, ceil_mode=True)] if size // stride >> stage >= 8 else []
            layers += [nn.Conv2d(width, 2 * width, 3, padding=1, bias=False), nn.BatchNorm2d(2 * width), nn.ReLU()]
            width *= 2
        self.body = nn.Sequential(*layers)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * width, num_classes))

    def forward(self, images):
        maps = self.body(images.contiguous(memory_format=torch.channels_last))
        return self.head(torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], dim=1))


class PinnedLoss(WeightedLoss):
    smoothing = 0.0

    def forward(self, logits, labels):
        if not self.training:
            return functional.cross_entropy(logits.float(), labels)
        losses = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=self.smoothing)
        return (losses if self.class_weights is None else losses * self.class_weights[labels]).mean()


def make_network(model, sizes):
    shape = sizes["shape"]
    if len(shape) == 3 and not sizes.get("dense"):
        return PinnedCNN(shape[0], min(shape[1:]), sizes["num_classes"], model.width or 24, model.dropout)
    return default_network(sizes, model.width, model.dropout)


def make_loss(model):
    if target_of(model).name != "classes":
        return loss_for(target_of(model), loss_weights(model))
    loss = PinnedLoss(loss_weights(model))
    loss.smoothing = model.label_smoothing
    return loss


def make_metrics(model):
    target = target_of(model)
    count = len(target.names)
    if target.name in ("classes", "steps"):
        accuracy = MulticlassAccuracy(count, average="micro", validate_args=False)
        metrics = {"accuracy": accuracy, "macro_f1": F1(count, "macro"), "f1": F1(count, None)}
    else:
        metrics = metrics_for(target, lambda: model.calibration)
    return MetricCollection(metrics | named_metrics(model.extra_metrics, target), compute_groups=False)


def configure_optimizers(model):
    optimizer = torch.optim.AdamW(parameter_groups(model, model.lr, model.weight_decay), model.lr, eps=adam_eps(model))
    scheduler = warmup_cosine(optimizer, model.trainer.estimated_stepping_batches)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def configure_callbacks(model):
    return [Calibrate(), *thawing_callbacks(model), *data_callbacks(model)]


def pin(set_attribute=setattr, network=True):
    for method in (
        make_loss,
        make_metrics,
        configure_optimizers,
        configure_callbacks,
        *([make_network] if network else []),
    ):
        set_attribute(Classifier, method.__name__, method)


@pytest.fixture(autouse=True)
def with_a_pinned_model(monkeypatch):
    pin(monkeypatch.setattr)
    monkeypatch.setenv("TESTS_PIN_THE_MODEL", "1")  # for `makers.script`


if __name__ == "__main__":
    gc.freeze()
    pin()
    run(sys.argv[1], sys.argv[2:])
