"""Rules of thumb for what to try after a run. They go by the validation split, if there is one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.core import Target
from feedline.engine.errors import counted, some

FEW_GROUPS = 10
WIDE_INTERVAL = 0.2  # a confidence interval wider than this tells little. For an error: twice this fraction of it
# The pretrained config to suggest, by an option that only that modality's datamodule has.
PRETRAINED = {"size": "pretrained", "sample_rate": "pretrained-audio", "max_vocab": "pretrained-text"}
Scores = dict[str, Any]  # one split's part of metrics.json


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
    epochs: Sequence[dict[str, float]] = ()
    cross_validated: bool = False

    def steps(self) -> list[Step]:
        """All the advice that applies, the most serious first."""
        scores = self.metrics.get("val") or self.metrics["test"]
        curves = [*self._overfitting()] or [*self._still_improving()]
        below_baseline = [*self._no_better_than_persistence(scores)] or [
            *self._no_better_than_guessing(scores, not curves)
        ]
        return [*below_baseline, *curves, *self._missed_rare_classes(scores), *self._too_few_test_rows()]

    def _no_better_than_guessing(self, scores: Scores, with_remedy: bool) -> Iterator[Step]:
        """The score, or the worse end of its confidence interval, does not beat a model that ignores its input.

        A better score whose interval is merely wide does not count: that is a matter of too few rows.
        """
        key, name, spec = self.target.headline
        better = self.target.better
        guess = self.target.guess(scores)
        worst = scores[f"{key}_interval"][0 if better > 0 else 1]
        unsure = worst is not None and better * (worst - guess) <= 0 and not self._is_wide(scores)
        if better * (scores[key] - guess) <= 0 or unsure:
            finding = f"The model is no better than guessing: {name} {scores[key]:{spec}}, against {guess:{spec}}."
            look = "Check that what the model is fed shows its labels."
            yield self._suggest_remedy(f"{finding} {look}") if with_remedy else Step(f"{finding} {look}")

    def _no_better_than_persistence(self, scores: Scores) -> Iterator[Step]:
        """A forecast does not beat the persistence baseline, which repeats the last value."""
        key, name, spec = self.target.headline
        if "baseline" in scores and self.target.better * (scores[key] - scores["baseline"][key]) <= 0:
            repeated = scores["baseline"][key]
            yield Step(
                f"The forecast is no better than repeating the last value: {name} {scores[key]:{spec}}, against "
                f"{repeated:{spec}}. Add features that move before the label does, or try another window or horizon."
            )

    def _still_improving(self) -> Iterator[Step]:
        """The last quarter of the epochs beats all earlier ones, in validation loss and in any accuracy or IoU."""
        loss = self._curve("val", "loss")
        score = self._curve("val", "acc", "iou")
        late = len(loss) - max(1, len(loss) // 4)
        if late < 1 or loss[late:].min() > 0.97 * loss[:late].min():
            return
        if len(score) != len(loss) or score[late:].max() >= score[:late].max() + 0.01:
            fell = (
                f"its validation loss fell from {loss[:late].min():.3g} to {loss[late:].min():.3g} after epoch {late}"
            )
            yield Step(
                f"The model was still improving at the last epoch: {fell}. Train for longer:",
                f"--trainer.max_epochs {max(2 * len(loss), 10)}",
            )

    def _overfitting(self) -> Iterator[Step]:
        """The smoothed validation loss has risen from its minimum, or ends far above the training loss."""
        loss = self._curve("val", "loss")
        train_loss = self._curve("train", "loss")
        if len(loss) < 4 or len(train_loss) != len(loss):
            return
        width = len(loss) // 4
        smooth = np.convolve(loss, np.ones(width) / width, "valid")
        rising = smooth[-1] > 1.1 * smooth.min() + 0.02 and train_loss[-1] < 0.9 * train_loss[smooth.argmin()]
        if rising or smooth[-1] > 2 * train_loss[-1] + 0.2:
            yield self._suggest_remedy(
                f"The model is overfitting: its training loss ends at {train_loss[-1]:.3g}, and its validation loss at "
                f"{loss[-1]:.3g}, where the lowest was {loss.min():.3g}. More rows would help most.",
                f"--model.weight_decay {4 * self._option('model', 'weight_decay') or 0.05:g}"
                if self._option("model", "weight_decay") is not None
                else f"--trainer.max_epochs {loss.argmin() + 1}",
            )

    def _missed_rare_classes(self, scores: Scores) -> Iterator[Step]:
        """Classes with under half the mean support that have no true positive in validation or test."""
        per_class = scores.get("per_class", {})
        mean_support = np.mean([one["support"] for one in per_class.values()] or 0)
        rare = {name: one for name, one in per_class.items() if 0 < one["support"] < mean_support / 2}
        parts = [self.metrics[split]["per_class"] for split in ("val", "test") if rare and split in self.metrics]
        missed = [name for name in rare if not any(part[name].get("f1", part[name].get("dice")) for part in parts)]
        if missed:
            finding = f"Rare, and never predicted rightly: {some(missed)}."
            if self._option("data", "balance") == "none":
                yield Step(f"{finding} Draw such rows more often:", "--data.balance sampler")
            else:
                yield Step(f"{finding} Add rows of {'it' if len(missed) == 1 else 'them'}.")

    def _too_few_test_rows(self) -> Iterator[Step]:
        """The test split has few independent groups, or a wide confidence interval."""
        scores = self.metrics.get("test")
        if scores and (scores["groups"] < FEW_GROUPS or self._is_wide(scores)):
            units = counted(scores["groups"], "test group" if scores["groups"] < scores["rows"] else "test row")
            finding = f"With {units}, there are too few to tell how good the model is."
            if self.cross_validated or self._option("data", "split_seed") is None:
                yield Step(f"{finding} Only more of them would narrow the interval.")
            else:
                folds = "Cross-validation scores all of them. Give the same options to:"
                yield Step(f"{finding} {folds}", "python scripts/crossval.py --folds 5")

    def _suggest_remedy(self, finding: str, otherwise: str = "") -> Step:
        """Add a remedy to `finding`: pretrained weights, if the modality has some and the run did not use them.

        Failing that, it is the option in `otherwise`, then fine-tuning a frozen backbone, then a lower learning rate.
        """
        body_lr = self._option("model", "body_lr")
        lr = self._option("model", "lr")
        config = next((name for option, name in PRETRAINED.items() if self._option("data", option, True)), None)
        if body_lr is None and config:
            return Step(
                f"{finding} Try pretrained weights. In place of your config, give:", f"--config configs/{config}.yaml"
            )
        if body_lr == 0 and not otherwise:
            return Step(f"{finding} Try fine-tuning:", "--model.body_lr 5e-5")
        paste = otherwise or (f"--model.lr {lr / 10:g}" if isinstance(lr, float) else "")
        return Step(f"{finding} Try:", paste) if paste else Step(finding)

    def _is_wide(self, scores: Scores) -> bool:
        key = self.target.headline[0]
        low, high = scores[f"{key}_interval"]
        return high is None or bool(
            high - low > (WIDE_INTERVAL if self.target.better > 0 else 2 * WIDE_INTERVAL * scores[key])
        )

    def _curve(self, split: str, *words: str) -> Any:
        """The values by epoch of the first metric logged for this split that has one of `words` in its name."""
        names = [name for name in (self.epochs[-1] if self.epochs else ()) if name.startswith(split)]
        name = next((name for name in names if any(word in name for word in words)), None)
        return np.array([epoch[name] for epoch in self.epochs if name in epoch])

    def _option(self, part: str, name: str, exists: bool = False) -> Any:
        """The value of a `data` or `model` option, or None. With `exists`, whether there is such an option."""
        options = self.options[part].get("init_args", {})
        return name in options if exists else options.get(name)
