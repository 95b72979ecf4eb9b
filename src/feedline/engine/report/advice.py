"""Rules of thumb for what to try after a run. They go by the validation split, if there is one."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.core import Target
from feedline.engine.core.target import Metrics
from feedline.engine.errors import counted, some
from feedline.engine.report.charts import Epochs

FEW_GROUPS = 10
WIDE_INTERVAL = 0.2  # a confidence interval wider than this tells little. For an error: twice this fraction of it
# The pretrained config to suggest, by an option that only that modality's datamodule has.
PRETRAINED = {"size": "pretrained", "sample_rate": "pretrained-audio", "max_vocab": "pretrained-text"}


@dataclass(frozen=True)
class Step:
    """One piece of advice."""

    text: str
    paste: str = ""  # what to add to the command line


@dataclass(frozen=True)
class Advice:
    """Diagnoses a run from its metrics.json, its options and the values logged in each epoch."""

    target: Target
    metrics: dict[str, Any]
    options: dict[str, Any]  # as in config.yaml
    epochs: Epochs = ()
    cross_validated: bool = False

    def steps(self) -> list[Step]:
        """All the advice that applies, the most serious first."""
        scores = self.metrics.get("val") or self.metrics["test"]
        curves = self._overfitting() or self._still_improving()
        baseline = self._no_better_than_persistence(scores) or self._no_better_than_guessing(scores, not curves)
        return list(filter(None, [baseline, curves, self._missed_rare_classes(scores), self._too_few_test_rows()]))

    def _no_better_than_guessing(self, scores: Metrics, with_remedy: bool) -> Step | None:
        """The score, or the worse end of its confidence interval, does not beat a model that ignores its input.

        A better score whose interval is merely wide does not count: that is a matter of too few rows.
        """
        key, name, spec = self.target.headline
        better = self.target.better
        guess = self.target.guess(scores)
        worst = scores[f"{key}_interval"][0 if better > 0 else 1]
        unsure = worst is not None and better * (worst - guess) <= 0 and not self._is_wide(scores)
        if better * (scores[key] - guess) > 0 and not unsure:
            return None
        finding = (
            f"The model is no better than guessing: {name} {scores[key]:{spec}}, against {guess:{spec}}. Check that "
            "the labels can be seen in the model's inputs."
        )
        return self._suggest_remedy(finding) if with_remedy else Step(finding)

    def _no_better_than_persistence(self, scores: Metrics) -> Step | None:
        """A forecast does not beat the persistence baseline, which repeats the last value."""
        key, name, spec = self.target.headline
        repeated = scores.get("baseline", {}).get(key)
        if repeated is None or self.target.better * (scores[key] - repeated) > 0:
            return None
        return Step(
            f"The forecast is no better than repeating the last value: {name} {scores[key]:{spec}}, against "
            f"{repeated:{spec}}. Add features that move before the label does, or try another window or horizon."
        )

    def _still_improving(self) -> Step | None:
        """The last quarter of the epochs lowered the best validation loss by 3%, and raised any score by a point."""
        loss = self._curve("val", "loss")
        score = self._curve("val", "acc|iou")
        late = len(loss) - max(1, len(loss) // 4)
        if late < 1:
            return None
        before, after = loss[:late].min(), loss[late:].min()
        if after > 0.97 * before or (len(score) == len(loss) and score[late:].max() < score[:late].max() + 0.01):
            return None
        return Step(
            f"The model was still improving at the last epoch: its validation loss fell from {before:.3g} to "
            f"{after:.3g} after epoch {late}. Train for longer:",
            f"--trainer.max_epochs {max(2 * len(loss), 10)}",
        )

    def _overfitting(self) -> Step | None:
        """The smoothed validation loss ends a tenth above its minimum, or at over twice the training loss."""
        loss = self._curve("val", "loss")
        train_loss = self._curve("train", "loss")
        if len(loss) < 4 or len(train_loss) != len(loss):
            return None
        width = len(loss) // 4
        smooth = np.convolve(loss, np.ones(width) / width, "valid")
        rising = smooth[-1] > 1.1 * smooth.min() + 0.02 and train_loss[-1] < 0.9 * train_loss[smooth.argmin()]
        if not (rising or smooth[-1] > 2 * train_loss[-1] + 0.2):
            return None
        decay = self._options("model").get("weight_decay")
        stop_early = f"--trainer.max_epochs {loss.argmin() + 1}"
        return self._suggest_remedy(
            f"The model is overfitting: its training loss ends at {train_loss[-1]:.3g}, and its validation loss at "
            f"{loss[-1]:.3g}, where the lowest was {loss.min():.3g}. More rows would help most.",
            stop_early if decay is None else f"--model.weight_decay {4 * decay or 0.05:g}",
        )

    def _missed_rare_classes(self, scores: Metrics) -> Step | None:
        """Classes with under half the mean support that have no true positive in validation or test."""
        if "per_class" not in scores:
            return None
        support = {name: one["support"] for name, one in scores["per_class"].items()}
        limit = sum(support.values()) / len(support) / 2
        parts = [split["per_class"] for split in self.metrics.values()]
        found = {name for part in parts for name, one in part.items() if one.get("f1") or one.get("dice")}
        missed = [name for name in support if 0 < support[name] < limit and name not in found]
        if not missed:
            return None
        finding = f"Rare, and never predicted correctly: {some(missed)}."
        if self._options("data").get("balance") == "none":
            return Step(f"{finding} Oversample such rows:", "--data.balance sampler")
        return Step(f"{finding} Add more such rows.")

    def _too_few_test_rows(self) -> Step | None:
        """The test split has under `FEW_GROUPS` independent groups, or a wide confidence interval."""
        scores = self.metrics.get("test")
        if not scores or (scores["groups"] >= FEW_GROUPS and not self._is_wide(scores)):
            return None
        units = counted(scores["groups"], "test group" if scores["groups"] < scores["rows"] else "test row")
        finding = f"With {units}, there are too few to tell how good the model is."
        if self.cross_validated or self._options("data").get("split_seed") is None:
            return Step(f"{finding} Only more of them would narrow the interval.")
        return Step(
            f"{finding} Cross-validation scores all of them. Give the same options to:",
            "python scripts/crossval.py --folds 5",
        )

    def _suggest_remedy(self, finding: str, otherwise: str = "") -> Step:
        """Add a remedy to `finding`: pretrained weights, if the modality has some and the run did not use them.

        Failing that, it is the option in `otherwise`, then fine-tuning a frozen backbone, then a lower learning rate.
        """
        body_lr = self._options("model").get("body_lr")
        lr = self._options("model").get("lr")
        config = next((name for option, name in PRETRAINED.items() if option in self._options("data")), None)
        if body_lr is None and config:
            return Step(
                f"{finding} Try pretrained weights. In place of your config, give:", f"--config configs/{config}.yaml"
            )
        if body_lr == 0 and not otherwise:
            return Step(f"{finding} Try fine-tuning:", "--model.body_lr 5e-5")
        paste = otherwise or (f"--model.lr {lr / 10:g}" if isinstance(lr, float) else "")
        return Step(f"{finding} Try:", paste) if paste else Step(finding)

    def _is_wide(self, scores: Metrics) -> bool:
        key = self.target.headline.key
        low, high = scores[f"{key}_interval"]
        return high is None or bool(
            high - low > (WIDE_INTERVAL if self.target.better > 0 else 2 * WIDE_INTERVAL * scores[key])
        )

    def _curve(self, split: str, pattern: str) -> Any:
        """The values by epoch of the first metric logged for this split that has `pattern` in its name."""
        names = self.epochs[-1] if self.epochs else ()
        name = next((name for name in names if re.match(f"{split}.*({pattern})", name)), None)
        return np.array([epoch[name] for epoch in self.epochs if name in epoch])

    def _options(self, part: str) -> Any:
        """The options of `data` or of `model`."""
        return self.options[part].get("init_args", {})
