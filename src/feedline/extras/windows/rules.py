"""Let a logistic regression on a few features of the last step answer in place of the default network.

Where one sensor all but gives the class, a network also leans on the others, and fails when they drift. The option
`linear_rules` turns this off. `net.rule` holds the chosen weights, or zeros for the network. The rules were designed on
the occupancy data of Candanedo and Feldheim, so a score there proves nothing.
"""

import numpy as np
import pandas as pd
import torch
from lightning import Callback, LightningModule, Trainer
from torch import nn

from feedline.engine.contract import SizedByData
from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import some
from feedline.engine.evaluation.batches import as_dict
from feedline.engine.evaluation.data_info import datamodule_of
from feedline.engine.evaluation.hooks import evaluation_batch
from feedline.models.last_step import LastStep, last_step

F1_TOLERANCE = 0.01  # a simpler model wins if its macro-F1 is within this of the best
MAX_ROWS = 4096  # of a split, to fit or score the rules on
MAX_FEATURES = 3  # in one rule
MAX_CANDIDATES = 20  # features that forward selection tries


class ChooseRule(Callback):
    """Before each validation, select the simplest of the rules and the network that is about as good as the best.

    Every process scores the same rows, so all make the same choice.
    """

    def __init__(self) -> None:
        self.rules: list[Array] = []  # the candidates, simplest first

    @torch.no_grad()
    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        net = pl_module.net if isinstance(pl_module, SizedByData) else None
        if not (isinstance(net, LastStep) and net.classes and trainer.state.fn == "fit"):
            return
        if not len(datamodule_of(pl_module).for_training().rows_in("val")):
            return
        from sklearn.metrics import f1_score

        if not self.rules:
            last, labels, _ = _predict_subset(net, pl_module, "train")
            self.rules = _fit_rules(last, labels, net.rule.shape[1])
        net.rule.zero_()
        last, labels, predicted = _predict_subset(net, pl_module, "val")
        predictions = [*((last @ rule[:-1] + rule[-1]).argmax(axis=1) for rule in self.rules), predicted]
        scores = np.array([f1_score(labels, one, average="macro") for one in predictions])
        simplest = int(np.argmax(scores >= scores.max() - F1_TOLERANCE))
        if simplest < len(self.rules):
            net.rule.copy_(torch.from_numpy(self.rules[simplest]))


def describe_winner(net: nn.Module, statistics: Statistics) -> str | None:
    """For the summary: which model answers, if `net` is one that a rule may replace."""
    if not (isinstance(net, LastStep) and net.classes):
        return None
    if not net.rule.any():
        return "The network answers, and no logistic regression."
    categories = statistics["categories"]
    names = [*statistics["features"], *(name for name, values in categories.items() for _ in values)]
    used = dict.fromkeys(names[at] for at in net.rule[:-1].any(dim=1).nonzero().flatten().tolist())
    return (
        f"A logistic regression on the last step's {some(used)} answers, as it did as well as the network in "
        "validation. For the network, train with --data.linear_rules false."
    )


def _predict_subset(net: LastStep, model: LightningModule, split: str) -> list[Array]:
    """For a fixed random subset of a split: the last steps [N,F], the labels [N] and the predicted classes [N]."""
    data = datamodule_of(model)
    prepared = data.for_training()
    rows = np.random.default_rng(0).permutation(prepared.rows_in(split))[:MAX_ROWS]
    parts = []
    for batch_rows in np.array_split(rows, -(-len(rows) // data.batch_size)):
        batch = as_dict(evaluation_batch(model, prepared, batch_rows), model)
        input = batch["input"]
        length = batch.get("length")
        parts.append([last_step(input, length).float(), batch["label"], net(input, length).argmax(dim=1)])
    return [torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True)]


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
    from sklearn.metrics import log_loss

    present = np.unique(labels)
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
        return log_loss(labels, model.predict_proba(last[:, features])), features, rule

    between_class_variance = pd.DataFrame(last).groupby(labels).transform("mean").var()
    candidates = between_class_variance.nlargest(MAX_CANDIDATES).index
    rules = []
    selected: list[int] = []
    for _ in candidates[:MAX_FEATURES]:
        _, selected, rule = min(fit_rule([*selected, feature]) for feature in candidates if feature not in selected)
        rules.append(rule)
    return rules
