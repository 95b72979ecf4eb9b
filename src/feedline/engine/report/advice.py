"""What to do next, from the evidence of one run. It goes by the validation rows, where there are any."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.core import Target
from feedline.engine.errors import counted, some

FEW_GROUPS = 10
WIDE = 0.2  # an interval of so many points, or of twice that share of an error, tells little
PRETRAINED = {"size": "pretrained", "sample_rate": "pretrained-audio", "max_vocab": "pretrained-text"}  # by an option
Scores = dict[str, Any]  # one split's part of metrics.json


@dataclass(frozen=True)
class Step:
    text: str
    paste: str = ""  # what to add to the command line


@dataclass(frozen=True)
class Advice:
    target: Target
    metrics: dict[str, Any]
    options: dict[str, Any]  # as in config.yaml
    epochs: Sequence[dict[str, float]] = ()
    cross_validated: bool = False

    def steps(self) -> list[Step]:
        scores = self.metrics.get("val") or self.metrics["test"]
        curves = [*self._overfitting()] or [*self._still_improving()]
        useless = [*self._repeating(scores)] or [*self._guessing(scores, not curves)]
        return [*useless, *curves, *self._never_found(scores), *self._too_few()]

    def _guessing(self, scores: Scores, alone: bool) -> Iterator[Step]:
        """A score above the guess, with an interval that is merely wide, is a matter of too few rows."""
        (key, name, form), better, guess = self.target.headline, self.target.better, self.target.guess(scores)
        worst = scores[f"{key}_interval"][0 if better > 0 else 1]
        unsure = worst is not None and better * (worst - guess) <= 0 and not self._is_wide(scores)
        if better * (scores[key] - guess) <= 0 or unsure:
            found = f"The model is no better than guessing: {name} {scores[key]:{form}}, against {guess:{form}}."
            look = "Check that what the model is fed shows its labels."
            yield self._stronger(f"{found} {look}") if alone else Step(f"{found} {look}")

    def _repeating(self, scores: Scores) -> Iterator[Step]:
        key, name, form = self.target.headline
        if "baseline" in scores and self.target.better * (scores[key] - (repeated := scores["baseline"][key])) <= 0:
            yield Step(
                f"The forecast is no better than repeating the last value: {name} {scores[key]:{form}}, against "
                f"{repeated:{form}}. Add features that move before the label does, or try another window or horizon."
            )

    def _still_improving(self) -> Iterator[Step]:
        """The best of the last quarter beats all that came before, in the loss and in any score."""
        loss, score = self._curve("val", "loss"), self._curve("val", "acc", "iou")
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
        """The validation loss has turned, or has been left far behind."""
        loss, trained = self._curve("val", "loss"), self._curve("train", "loss")
        if len(loss) < 4 or len(trained) != len(loss):
            return
        width = len(loss) // 4
        smooth = np.convolve(loss, np.ones(width) / width, "valid")
        turned = smooth[-1] > 1.1 * smooth.min() + 0.02 and trained[-1] < 0.9 * trained[smooth.argmin()]
        if turned or smooth[-1] > 2 * trained[-1] + 0.2:
            yield self._stronger(
                f"The model is overfitting: its training loss ends at {trained[-1]:.3g}, and its validation loss at "
                f"{loss[-1]:.3g}, where the lowest was {loss.min():.3g}. More rows would help most.",
                f"--model.weight_decay {4 * self._option('model', 'weight_decay') or 0.05:g}"
                if self._option("model", "weight_decay") is not None
                else f"--trainer.max_epochs {loss.argmin() + 1}",
            )

    def _never_found(self, scores: Scores) -> Iterator[Step]:
        each = scores.get("per_class", {})
        usual = np.mean([one["support"] for one in each.values()] or 0)
        rare = {name: one for name, one in each.items() if 0 < one["support"] < usual / 2}
        parts = [self.metrics[split]["per_class"] for split in ("val", "test") if rare and split in self.metrics]
        missed = [name for name in rare if not any(part[name].get("f1", part[name].get("dice")) for part in parts)]
        if missed:
            found = f"Rare, and never predicted rightly: {some(missed)}."
            if self._option("data", "balance") == "none":
                yield Step(f"{found} Draw such rows more often:", "--data.balance sampler")
            else:
                yield Step(f"{found} Add rows of {'it' if len(missed) == 1 else 'them'}.")

    def _too_few(self) -> Iterator[Step]:
        scores = self.metrics.get("test")
        if scores and (scores["groups"] < FEW_GROUPS or self._is_wide(scores)):
            units = counted(scores["groups"], "test group" if scores["groups"] < scores["rows"] else "test row")
            found = f"With {units}, there are too few to tell how good the model is."
            if self.cross_validated or self._option("data", "split_seed") is None:
                yield Step(f"{found} Only more of them would narrow the interval.")
            else:
                folds = "Cross-validation scores all of them. Give the same options to:"
                yield Step(f"{found} {folds}", "python scripts/crossval.py --folds 5")

    def _stronger(self, found: str, otherwise: str = "") -> Step:
        """Pretrained weights or, given those, fine-tuning. Or else what the caller offers, or a lower rate."""
        body_lr, lr = self._option("model", "body_lr"), self._option("model", "lr")
        config = next((name for option, name in PRETRAINED.items() if self._option("data", option, True)), None)
        if body_lr is None and config:
            return Step(
                f"{found} Try pretrained weights. In place of your config, give:", f"--config configs/{config}.yaml"
            )
        if body_lr == 0 and not otherwise:
            return Step(f"{found} Try fine-tuning:", "--model.body_lr 5e-5")
        paste = otherwise or (f"--model.lr {lr / 10:g}" if isinstance(lr, float) else "")
        return Step(f"{found} Try:", paste) if paste else Step(found)

    def _is_wide(self, scores: Scores) -> bool:
        key = self.target.headline[0]
        low, high = scores[f"{key}_interval"]
        return high is None or bool(high - low > (WIDE if self.target.better > 0 else 2 * WIDE * scores[key]))

    def _curve(self, split: str, *words: str) -> Any:
        """The first figure that every epoch logged for this split, with one of these words in its name."""
        names = [name for name in (self.epochs[-1] if self.epochs else ()) if name.startswith(split)]
        name = next((name for name in names if any(word in name for word in words)), None)
        return np.array([epoch[name] for epoch in self.epochs if name in epoch])

    def _option(self, part: str, name: str, exists: bool = False) -> Any:
        options = self.options[part].get("init_args", {})
        return name in options if exists else options.get(name)
