"""A sequence network for labels that belong to a row's last step, or to a later one."""

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import nn

from feedline.engine.contract import SizedByData
from feedline.engine.digests import Array
from feedline.engine.evaluation.batches import as_dict
from feedline.engine.evaluation.data_info import datamodule_of
from feedline.engine.evaluation.hooks import evaluation_batch
from feedline.models.sequence import SequenceNet

DRIFT = 0.3  # deviations, by which each feature of a training row is shifted
LEAD = 5  # logits are larger than standardised numbers, so the linear part must learn them faster
AS_GOOD = 0.01  # in macro-F1
MOST_ROWS, MOST_FEATURES, CANDIDATES = 4096, 3, 20  # for the plain rules


class LastStep(nn.Module):
    """A linear function of the last step, to which the network adds what it finds in the whole row.

    Sensors drift. So `classes` are learnt from shifted rows, and if a logistic regression on a few features of the last
    step is as good on the validation rows, that plain rule answers instead.

    `continued` are the features of which the outputs are later values. Such a forecast starts out as their last values,
    and its network sees only the differences from the last step, so it holds at levels that training never reached.
    """

    def __init__(self, net: SequenceNet, features: int, outputs: int, classes: bool, continued: list[int]) -> None:
        super().__init__()
        self.net, self.linear, self.classes, self.continued = net, nn.Linear(features, outputs), classes, continued
        self.rule: torch.Tensor  # the weights of each feature, then the biases. All 0 while the network answers
        self.register_buffer("rule", torch.zeros(features + 1, outputs))
        self.rules: list[Array] = []
        for weight in (*self.linear.parameters(), *net.head[-1].parameters()):
            nn.init.zeros_(weight)

    def forward(self, input: torch.Tensor, length: torch.Tensor | None = None) -> torch.Tensor:
        if self.classes and self.training:
            input = input + DRIFT * torch.randn_like(input[:, :1])
        last = _last(input, length)
        linear = self.linear(last) * (LEAD if self.classes else 1)
        if self.continued:
            linear, input = linear + last[:, self.continued], input - last[:, None]
        outputs: torch.Tensor = linear + self.net(input, length)
        return (
            outputs if self.training else torch.where(self.rule.any(), last @ self.rule[:-1] + self.rule[-1], outputs)
        )

    @torch.no_grad()
    def choose(self, model: LightningModule) -> None:
        """The simplest that is as good as the best. Every process scores the same rows, so all choose alike."""
        from sklearn.metrics import f1_score

        if not self.rules:
            last, labels, _ = self._seen(model, "train")
            self.rules = _rules(last, labels, self.rule.shape[1])
        self.rule.zero_()
        last, labels, called = self._seen(model, "val")
        calls = [*((last @ rule[:-1] + rule[-1]).argmax(axis=1) for rule in self.rules), called]
        scores = np.array([f1_score(labels, one, average="macro") for one in calls])
        if (simplest := int(np.argmax(scores >= scores.max() - AS_GOOD))) < len(self.rules):
            self.rule.copy_(torch.from_numpy(self.rules[simplest]))

    def _seen(self, model: LightningModule, split: str) -> list[Array]:
        """For some rows of a split: the last steps, the labels, and what is predicted now."""
        data = datamodule_of(model)
        prepared = data.for_training()
        rows = np.random.default_rng(0).permutation(prepared.rows_in(split))[:MOST_ROWS]
        parts = []
        for some in np.array_split(rows, -(-len(rows) // data.batch_size)):
            batch = as_dict(evaluation_batch(model, prepared, some), model)
            input, length = batch["input"], batch.get("length")
            parts.append([_last(input, length).float(), batch["label"], self(input, length).argmax(dim=1)])
        return [torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True)]


class ChooseRule(Callback):
    """Before each validation in training, has a `LastStep` network choose between itself and its plain rules."""

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        net = pl_module.net if isinstance(pl_module, SizedByData) else None
        if not (isinstance(net, LastStep) and net.classes and trainer.state.fn == "fit"):
            return
        if len(datamodule_of(pl_module).for_training().rows_in("val")):
            net.choose(pl_module)


def _last(input: torch.Tensor, length: torch.Tensor | None) -> torch.Tensor:
    return input[:, -1] if length is None else input[torch.arange(input.shape[0], device=input.device), length - 1]


def _rules(last: Array, labels: Array, outputs: int) -> list[Array]:
    """Logistic regressions on one feature, then two and so on, each adding that which best fits the training rows."""
    from sklearn.linear_model import LogisticRegression

    def fitted(features: list[int]) -> tuple[float, list[int], Array]:
        model, rule = LogisticRegression(max_iter=1000).fit(last[:, features], labels), np.zeros_like(blank)
        rule[-1] = -30  # for a class that training lacks
        rule[-1, present] = 0
        rule[np.ix_(np.append(features, -1), present[-len(model.coef_) :])] = np.vstack(
            [model.coef_.T, model.intercept_]
        )
        shares = model.predict_proba(last[:, features])[np.arange(len(labels)), which]
        return float(-np.log(shares + 1e-12).mean()), features, rule

    (present, which), blank = np.unique(labels, return_inverse=True), np.zeros((last.shape[1] + 1, outputs))
    spread = sum(
        np.sum(which == n) * (last[which == n].mean(axis=0) - last.mean(axis=0)) ** 2 for n in range(len(present))
    )
    candidates, rules, chosen = np.argsort(-spread)[:CANDIDATES].tolist(), [], list[int]()
    for _ in range(min(MOST_FEATURES, len(candidates)) * (len(present) > 1)):
        _, chosen, rule = min(
            (fitted([*chosen, one]) for one in candidates if one not in chosen), key=lambda fit: fit[0]
        )
        rules.append(rule)
    return rules
