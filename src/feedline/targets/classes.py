"""One class for each row."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from feedline.digests import Array
from feedline.errors import DataError, counted, some
from feedline.options import Options
from feedline.samples import SPLITS, TEST, TRAIN, UNREADABLE, VAL, Note, Reason, Samples
from feedline.samples.columns import alike, factorize, is_blank, loosely, respell
from feedline.samples.screen import too_broken
from feedline.sources.names import key, split_names
from feedline.split.findings import GRAVE, THIN, Finding
from feedline.targets.interval import accuracy_interval

NO_LABEL = Reason("no label")
UNKNOWN_CLASS = Reason("a class that the run does not know")
WITHHELD = Reason("no label, as its part shares no class with training", grave=True)
FEW_ROWS = 20  # for training
MOST_CLASSES_LOGGED = 30  # one curve each; metrics.json has them all


@dataclass(frozen=True)
class Classes:
    """A label is the position of the row's class among `names`, or -1. `core/target.py` explains each method."""

    names: tuple[str, ...] = ()

    def screen(self, samples: Samples, options: Options) -> Samples:
        samples = samples.noting(NO_LABEL.at(is_blank(samples["label"])))
        uses = _uses(samples, samples.used)
        if options.similar_classes == "refuse" and (similar := alike(uses, loosely)):
            raise DataError(
                f"{options.root}: the classes {some(map(repr, similar), 8)} differ only in letter case, spacing or "
                "the like. Spell each one way, or set similar_classes to merge or keep."
            )
        if options.similar_classes == "merge":
            usual = {loosely(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
            merged = respell(samples["label"], lambda name: usual.get(loosely(name), name))
            samples = samples.with_column("label", merged)
        return samples.noting(*_withheld(samples, options))

    def refuse_lost(self, samples: Samples, root: Path) -> None:
        broken = samples.reasons.get(UNREADABLE, np.zeros(0, np.int64))
        if lost := sorted(_uses(samples, broken).keys() - _uses(samples, samples.used).keys()):
            examples = broken[[name == lost[0] for name in samples.texts("label", broken)]]
            raise too_broken(samples, examples, f"{root}: no sample of the class {some(map(repr, lost))} can be read")

    def named_by(self, samples: Samples, root: Path) -> "Classes":
        names = samples.classes or tuple(_uses(samples, samples.used))
        if len(names) < 2:
            raise DataError(f"{root} has the one class {names[0]!r}, and training needs two. Check root.")
        return Classes(names)

    def parse(self, samples: Samples) -> tuple[Array, Note]:
        written, which = factorize(samples["label"])
        position = {name: n for n, name in enumerate(self.names)}
        labels = np.array([position.get(name, -1) for name in written], np.int64)[which]
        unknown = np.flatnonzero((labels < 0) & ~samples.skipped)
        return labels, UNKNOWN_CLASS.at(unknown, samples.texts("label", unknown))

    def strata(self, samples: Samples) -> Array:
        return factorize(samples["label"])[1]

    def fit(self, labels: Array) -> dict[str, Any]:
        """A class's weight is the inverse of its share, scaled to average 1 over the rows. 0 for one with none."""
        counts = np.bincount(labels, minlength=len(self.names)).tolist()
        present = len(counts) - counts.count(0)
        return {"class_weights": [len(labels) / present / count if count else 0.0 for count in counts]}

    def row_weights(self, labels: Array, fitted: dict[str, Any]) -> Array:
        return np.asarray(np.array(fitted["class_weights"])[labels])

    def findings(self, labels: Array, split: Array) -> Iterator[Finding]:
        counts = [np.bincount(labels[split == part], minlength=len(self.names)) for part in (TRAIN, VAL, TEST)]
        trained, held_out = counts[TRAIN] > 0, counts[VAL] + counts[TEST] > 0
        troubles = [
            (GRAVE, ~trained & held_out, "only in validation or test, with no training row to learn from"),
            (THIN, trained & (counts[TRAIN] < FEW_ROWS), f"with fewer than {FEW_ROWS} training rows"),
        ]
        for part in (TEST, VAL):
            troubles.append((THIN, trained & (counts[part] == 0) & counts[part].any(), f"missing from {SPLITS[part]}"))
        for urgency, chosen, what in troubles:
            if names := [self.names[n] for n in np.flatnonzero(chosen)]:
                yield Finding(urgency, f"{counted(len(names), 'class')} {what}: {some(names)}.")

    def loss(
        self, logits: torch.Tensor, labels: torch.Tensor, smoothing: float, weights: torch.Tensor | None
    ) -> torch.Tensor:
        losses = functional.cross_entropy(logits, labels.long(), reduction="none", label_smoothing=smoothing)
        return (losses if weights is None else losses * weights[labels.long()]).mean()

    def predict(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.softmax(dim=1)

    def tally(self, logits: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        if not torch.is_tensor(logits) or logits.ndim != 2 or logits.shape[1] < max(len(self.names), 2):
            raise DataError("To be scored, the model's forward must return logits of shape [batch, classes].")
        confidence, prediction = self.predict(logits.float()).max(dim=1)
        loss = functional.cross_entropy(logits.float(), labels.long(), reduction="none", ignore_index=-1)
        return {"label": labels.long(), "prediction": prediction, "confidence": confidence, "loss": loss}

    def metrics(self, tally: dict[str, Array], groups: Array) -> dict[str, Any]:
        labels, predictions = tally["label"], tally["prediction"]
        right, count = labels == predictions, max(len(self.names), predictions.max() + 1)
        support, called, hits = (np.bincount(some, minlength=count) for some in (labels, predictions, labels[right]))
        per_class = {
            "precision": hits / np.maximum(called, 1),
            "recall": hits / np.maximum(support, 1),
            "f1": 2 * hits / np.maximum(support + called, 1),
            "support": support,
        }
        return {
            "loss": float(tally["loss"].mean(dtype=np.float64)),
            "accuracy": float(right.mean()),
            "accuracy_interval": list(accuracy_interval(right, groups)),
            "largest_class_accuracy": float(support.max() / support.sum()),
            "macro_f1": float(per_class["f1"][support + called > 0].mean()),
            "per_class": {
                name: {figure: values[n].item() for figure, values in per_class.items()}
                for n, name in enumerate(self.names)
            },
        }

    def curves(self, metrics: dict[str, Any], split: str) -> tuple[dict[str, float], dict[str, float]]:
        each = metrics["per_class"] if len(self.names) <= MOST_CLASSES_LOGGED else {}
        return (
            {f"{split}/{name}": metrics[name] for name in ("accuracy", "macro_f1", "loss")},
            {f"{split}_f1/{name}": figures["f1"] for name, figures in each.items()},
        )

    def summary(self, metrics: dict[str, Any]) -> tuple[str, str]:
        low, high = metrics["accuracy_interval"]
        return (
            f"accuracy {metrics['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%})",
            f"macro-F1 {metrics['macro_f1']:.1%}; "
            f"always guessing the largest class scores {metrics['largest_class_accuracy']:.1%}",
        )

    def columns(self, tally: dict[str, Array]) -> dict[str, list[Any]]:
        return {
            "prediction": [self.names[n] if n < len(self.names) else str(n) for n in tally["prediction"].tolist()],
            "confidence": [round(share, 6) for share in tally["confidence"].tolist()],
        }


def _withheld(samples: Samples, options: Options) -> Iterator[Note]:
    """A competition fills its test labels with -1, or puts the files in a folder called unknown."""
    meanings, (names, which) = split_names(options.split_folders), factorize(samples["split"])
    given = np.array([meanings.get(key(name), -1) if name else TRAIN for name in names])[which]
    trained = _uses(samples, np.flatnonzero((given == TRAIN) & ~samples.skipped))
    for part in (VAL, TEST):
        rows = np.flatnonzero((given == part) & ~samples.skipped)
        held = _uses(samples, rows)
        # With a new split, a part of other classes is only more data.
        if len(trained) > 1 and not held.keys() & trained.keys() and not (options.resplit and len(held) > 1):
            yield WITHHELD.at(rows)


def _uses(samples: Samples, rows: Array) -> Counter[str]:
    """How many of these rows each class has, in the order of the names."""
    names, which = factorize(samples["label"])
    return +Counter(dict(zip(names, np.bincount(which[rows], minlength=len(names)).tolist(), strict=True)))
