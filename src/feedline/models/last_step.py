"""A network for windows of a time series, whose label belongs to the last step or to a later one."""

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

DRIFT = 0.3  # the scale of the random offset added to each feature of a training row, in standard deviations
LOGIT_GAIN = 5  # logits are larger than standardised numbers, so the linear part must learn them faster
F1_TOLERANCE = 0.01  # a simpler model wins if its macro-F1 is within this of the best
MAX_ROWS = 4096  # of a split, to fit or score the rules on
MAX_FEATURES = 3  # in one rule
MAX_CANDIDATES = 20  # features that forward selection tries


class LastStep(nn.Module):
    """A linear layer on the last step, plus a `SequenceNet` on the whole window. Both start with outputs of zero.

    Sensors drift, so a classifier trains on windows with a random offset added to each feature. It also competes with
    "rules": logistic regressions on a few features of the last step. If a rule is as good on the validation split, it
    replaces the network outside training.

    Args:
        net: The network for the whole window, with `outputs` outputs.
        features: The values in each step, F.
        outputs: The number of classes, or of regression targets, K.
        classes: True for classification, and False for regression.
        continued: For a forecast of input features, the index of the feature that each output continues. Otherwise
            empty. Such a forecast starts out as the last values, and `net` sees only differences from the last step,
            so it holds at levels that training never reached.
    """

    def __init__(self, net: SequenceNet, features: int, outputs: int, classes: bool, continued: list[int]) -> None:
        super().__init__()
        self.net = net
        self.linear = nn.Linear(features, outputs)
        self.classes = classes
        self.continued = continued
        self.rule: torch.Tensor  # [F+1,K]: the chosen rule's weights, then its biases. All 0 if the network is used
        self.register_buffer("rule", torch.zeros(features + 1, outputs))
        self.rules: list[Array] = []  # the candidates, simplest first
        for weight in (*self.linear.parameters(), *net.head[-1].parameters()):
            nn.init.zeros_(weight)

    def forward(self, input: torch.Tensor, length: torch.Tensor | None = None) -> torch.Tensor:
        """Compute logits or standardised numbers, [B,K].

        Args:
            input: Standardised windows, [B,T,F].
            length: Each row's steps before the padding, [B]. If None, there is no padding.
        """
        if self.classes and self.training:
            input = input + DRIFT * torch.randn_like(input[:, :1])
        last = _last_step(input, length)
        linear = self.linear(last) * (LOGIT_GAIN if self.classes else 1)
        if self.continued:
            linear = linear + last[:, self.continued]
            input = input - last[:, None]
        outputs: torch.Tensor = linear + self.net(input, length)
        if self.training:
            return outputs
        return torch.where(self.rule.any(), last @ self.rule[:-1] + self.rule[-1], outputs)

    @torch.no_grad()
    def choose(self, model: LightningModule) -> None:
        """Select the simplest of the rules and the network whose validation macro-F1 is about as good as the best.

        The rules are fitted on the first call. Every process scores the same rows, so all make the same choice.

        Args:
            model: The LightningModule that holds this network, through which the data is reached.
        """
        from sklearn.metrics import f1_score

        if not self.rules:
            last, labels, _ = self._predict_subset(model, "train")
            self.rules = _fit_rules(last, labels, self.rule.shape[1])
        self.rule.zero_()
        last, labels, predicted = self._predict_subset(model, "val")
        predictions = [*((last @ rule[:-1] + rule[-1]).argmax(axis=1) for rule in self.rules), predicted]
        scores = np.array([f1_score(labels, one, average="macro") for one in predictions])
        simplest = int(np.argmax(scores >= scores.max() - F1_TOLERANCE))
        if simplest < len(self.rules):
            self.rule.copy_(torch.from_numpy(self.rules[simplest]))

    def _predict_subset(self, model: LightningModule, split: str) -> list[Array]:
        """For a fixed random subset of a split: the last steps [N,F], the labels [N] and the predicted classes [N]."""
        data = datamodule_of(model)
        prepared = data.for_training()
        rows = np.random.default_rng(0).permutation(prepared.rows_in(split))[:MAX_ROWS]
        parts = []
        for batch_rows in np.array_split(rows, -(-len(rows) // data.batch_size)):
            batch = as_dict(evaluation_batch(model, prepared, batch_rows), model)
            input = batch["input"]
            length = batch.get("length")
            parts.append([_last_step(input, length).float(), batch["label"], self(input, length).argmax(dim=1)])
        return [torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True)]


class ChooseRule(Callback):
    """Before each validation while fitting, makes a `LastStep` classifier choose between its network and its rules."""

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        net = pl_module.net if isinstance(pl_module, SizedByData) else None
        if not (isinstance(net, LastStep) and net.classes and trainer.state.fn == "fit"):
            return
        if len(datamodule_of(pl_module).for_training().rows_in("val")):
            net.choose(pl_module)


def _last_step(input: torch.Tensor, length: torch.Tensor | None) -> torch.Tensor:
    """Each row's last step before the padding: [B,T,F] -> [B,F]."""
    return input[:, -1] if length is None else input[torch.arange(input.shape[0], device=input.device), length - 1]


def _fit_rules(last: Array, labels: Array, outputs: int) -> list[Array]:
    """Forward feature selection: logistic regressions on one feature, then on two, up to `MAX_FEATURES`.

    Each round adds the feature that gives the lowest training log loss.

    Args:
        last: The last steps of the training rows, [N,F].
        labels: Their classes, [N].
        outputs: The number of classes, K.

    Returns:
        One rule [F+1,K] for each round: the weights, then the biases. Empty if the rows have only one class.
    """
    from sklearn.linear_model import LogisticRegression

    present, codes = np.unique(labels, return_inverse=True)
    if len(present) < 2:
        return []

    def fit_rule(features: list[int]) -> tuple[float, list[int], Array]:
        """Fit a logistic regression on these features. Returns its log loss, the features and the rule."""
        model = LogisticRegression(max_iter=1000).fit(last[:, features], labels)
        rule = np.zeros((last.shape[1] + 1, outputs))
        rule[-1] = -30  # for a class that training lacks
        rule[-1, present] = 0
        columns = present[-len(model.coef_) :]  # of two classes, scikit-learn has weights for the second alone
        rule[np.ix_(np.append(features, -1), columns)] = np.vstack([model.coef_.T, model.intercept_])
        likelihoods = model.predict_proba(last[:, features])[np.arange(len(labels)), codes]
        return float(-np.log(likelihoods + 1e-12).mean()), features, rule

    between_class_variance = sum(
        np.sum(codes == n) * (last[codes == n].mean(axis=0) - last.mean(axis=0)) ** 2 for n in range(len(present))
    )
    candidates = np.argsort(-between_class_variance)[:MAX_CANDIDATES].tolist()
    rules = []
    selected: list[int] = []
    for _ in range(min(MAX_FEATURES, len(candidates))):
        fits = (fit_rule([*selected, feature]) for feature in candidates if feature not in selected)
        _, selected, rule = min(fits, key=lambda fit: fit[0])
        rules.append(rule)
    return rules
