"""The default model of configs/series.yaml. This file is yours to edit."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feedline.engine.contract import Sizes
from feedline.engine.datamodule.sampling import sampling_weights
from feedline.engine.evaluation.batches import as_dict
from feedline.engine.evaluation.data_info import data_target, datamodule_of, loss_weights, ours, target_of
from feedline.engine.evaluation.hooks import evaluation_batch
from feedline.engine.sequences.arrays import LONG
from feedline.models.classifier import Classifier
from feedline.models.minirocket import MiniRocket

MAX_ROWS = 2000  # training rows. With more, a network has enough to learn its own kernels


class SeriesClassifier(Classifier):
    """`Classifier`, but with MiniRocket as the network for a small set of series.

    Ridge regression fits its last layer before the first step, so two epochs are enough.
    It is not used with a `net`, `width` or `loss` of your own, for steps or tokens, with feature columns, a sampler or
    a collate of your own, or for rows longer than `max_length`.
    """

    def usual_length(self, datamodule: Any) -> int | None:
        """The steps of a typical training row, if MiniRocket suits the data and the options."""
        data = ours(datamodule)
        if data is None or self.net is not None or self.width or self.loss:
            return None
        prepared = data.for_training()
        rows, modality = prepared.rows_in("train"), prepared.decoded.modality
        is_series = modality.reads_series and modality.has_measurements and prepared.target.geometry != "paired"
        is_plain = not (data.num_features or data.collate_fn or data.has_own_sampler())
        if not (is_series and is_plain) or len(rows) > MAX_ROWS or LONG in prepared.samples.reasons:
            return None
        return int(np.median(modality.extents(prepared.decoded.store, rows)))

    def measure(self) -> Sizes:
        steps = self.usual_length(datamodule_of(self))
        return super().measure() | ({"usual_length": steps} if steps else {})

    def make_network(self, sizes: Sizes) -> nn.Module:
        if "usual_length" not in sizes:
            return super().make_network(sizes)
        return MiniRocket(sizes["num_classes"], math.prod(sizes["shape"][1:]), sizes["usual_length"], self.dropout)

    def training_length(self, data: Any) -> tuple[int, int, int]:
        return (0, 2, 2) if self.usual_length(data) else data_target(data).training_length

    @torch.no_grad()
    def on_train_start(self) -> None:
        """Every process fits the same rows, and so gets the same weights."""
        net = self.net
        if not isinstance(net, MiniRocket) or self.global_step:
            return
        data = datamodule_of(self)
        prepared = data.for_training()
        rows = np.random.default_rng(data.seed).permutation(prepared.rows_in("train"))
        parts = np.array_split(rows, -(-len(rows) // data.batch_size))
        features: list[Tensor] = []
        labels = []
        for part in parts:
            batch = as_dict(evaluation_batch(self, prepared, part), self)
            if not features:
                net.fit_thresholds(batch["input"], batch.get("length"))
            features.append(net.features(batch["input"], batch.get("length")).cpu())
            labels.append(batch["label"].cpu())
        weights = sampling_weights(data, rows) if loss_weights(self) is None else prepared.balancing_weights(rows)
        net.fit_head(torch.cat(features), self._ideal_outputs(torch.cat(labels)), weights)

    def _ideal_outputs(self, labels: Tensor) -> Tensor:
        """Standardised numbers, or logits that give the label a probability of about 90%: [N,K]."""
        target = target_of(self)
        if target.name == "classes":
            return functional.one_hot(labels, len(target.names)) * math.log(9 * len(target.names))
        return (labels if target.name == "numbers" else (2 * labels - 1) * math.log(9)).nan_to_num()
