"""Multi-class classification: one class for each row."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor
from torch.nn import functional

from feedline.engine.cache import Store
from feedline.engine.core import Calibration, Metric, Modality, Results, Target
from feedline.engine.core.target import Columns, Headline, Metrics, shape_error
from feedline.engine.digests import Array
from feedline.engine.errors import DataError, counted, some
from feedline.engine.loading.collate import Batch
from feedline.engine.options import Options
from feedline.engine.samples import UNREADABLE, Note, Reason, Samples
from feedline.engine.samples.columns import factorize, is_blank, legible, map_text, strings
from feedline.engine.samples.screen import broken_rows_error
from feedline.engine.samples.tags import Tags
from feedline.engine.targets import counts
from feedline.engine.targets.auroc import macro_auroc
from feedline.engine.targets.calibration import best_temperature, calibration_error, confidences
from feedline.engine.targets.interval import accuracy_interval, fraction_correct, tries
from feedline.engine.targets.label_checks import refuse_other_targets, refuse_placeholders, respellings
from feedline.engine.targets.sheet import Sheet, rounded
from feedline.engine.targets.withheld import other_class_notes
from feedline.engine.targets.written import NO_LABEL, columns_of, marks_of, relabelled

UNKNOWN_CLASS = Reason("a class that the run does not know")
PLACEHOLDERS = {"?", "-", "--", "#n/a"}  # words such as NA and None are often classes
SEVERAL = Reason("marked for several classes")


@dataclass(frozen=True)
class Classes(Target):
    """A batch's `label` is `[B]`: each row's index into `names`, or -1 if it has none. Logits are `[B,K]`."""

    name = "classes"
    calibrated = True
    headline = Headline("accuracy", "accuracy")

    def screen(self, samples: Samples, options: Options) -> Samples:
        if columns_of(samples["label"]):
            samples = _from_one_hot(samples, options)
        else:
            samples = samples.with_column("label", relabelled({"label": samples["label"]}, options)["label"])
        samples = samples.with_notes(NO_LABEL.at(is_blank(samples["label"])))
        if spellings := respellings(_class_counts(samples, samples.used), options):
            samples = samples.with_column("label", map_text(samples["label"], lambda name: spellings.get(name, name)))
        return samples.with_notes(*other_class_notes(samples, options))

    def named_by(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Self:
        class_counts = _class_counts(self.inspect(samples, store, modality, options), samples.used)
        if not samples.classes and options.similar_classes != "keep":
            refuse_other_targets(class_counts, options)
            refuse_placeholders(class_counts, options, PLACEHOLDERS)
        names = samples.classes or tuple(class_counts)
        if len(names) < 2:
            raise DataError(f"{options.root} has the one class {names[0]!r}, and training needs two. Check root.")
        return replace(self, names=names)

    def inspect(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Samples:
        """Raise `DataError` if every sample of some class is unreadable."""
        broken = samples.reasons.get(UNREADABLE, np.zeros(0, np.int64))
        if lost := sorted(_class_counts(samples, broken).keys() - _class_counts(samples, samples.used).keys()):
            examples = broken[[name == lost[0] for name in samples.texts("label", broken)]]
            what = f"{options.root}: no sample of the class {some(map(repr, lost))} can be read"
            raise broken_rows_error(samples, examples, what)
        return samples

    def parse(self, samples: Samples) -> tuple[Array, list[Note]]:
        distinct, codes = factorize(samples["label"])
        labels = self.indices(distinct)[codes]
        unknown = np.flatnonzero((labels < 0) & ~samples.skipped)
        return labels, [UNKNOWN_CLASS.at(unknown, samples.texts("label", unknown))]

    def tags(self, samples: Samples) -> Tags:
        return Tags.one_each(samples["label"])

    def loss_inputs(self, logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Hard labels `[B]` become `int64`. Soft labels `[B,K]` stay as they are."""
        labels = batch["label"]
        return self._check_shape(logits), labels if labels.ndim == 2 and labels.is_floating_point() else labels.long()

    def metric_inputs(self, logits: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        yield self.predict(logits, batch), batch["label"].long()

    def predict(self, logits: Tensor, batch: Batch) -> Tensor:
        return self._check_shape(logits).float().softmax(dim=1)

    def _check_shape(self, logits: Tensor) -> Tensor:
        if logits.ndim != 2 or logits.shape[1] < max(len(self.names), 2):
            hint = " Turn one logit z for each row into torch.stack([0 * z, z], dim=1)." if len(self.names) == 2 else ""
            raise shape_error(logits, len(self.names), hint)
        return logits

    def results(self, logits: Tensor, batch: Batch) -> Batch:
        probabilities = self.predict(logits, batch)
        labels = batch["label"].long()
        return {
            "label": labels,
            "prediction": probabilities.argmax(dim=1),
            "probabilities": probabilities,
            "loss": functional.cross_entropy(logits.float(), labels, reduction="none", ignore_index=-1),
        }

    def calibrate(self, results: Results) -> Calibration:
        correct = results["label"] == results["prediction"]
        return {"temperature": best_temperature(results["probabilities"], correct)}

    def finish(self, results: Results, calibration: Calibration) -> Results:
        calibrated, raw = confidences(results["probabilities"], [calibration.get("temperature", 1), 1]).T
        return results | {"confidence": calibrated.copy(), "raw_confidence": raw.copy()}

    def metrics(self, results: Results, groups: Array) -> Metrics:
        labels, predictions = results["label"], results["prediction"]
        correct = labels == predictions
        # A model may have more outputs than there are classes.
        outputs = results["probabilities"].shape[1]
        sums = np.stack([np.bincount(part, minlength=outputs) for part in (labels[correct], labels, predictions)])
        return {
            "accuracy": float(correct.mean()),
            "accuracy_interval": accuracy_interval(correct, groups),
            "largest_class_accuracy": float(sums[1].max() / len(labels)),
            "auroc": macro_auroc(results["probabilities"], lambda column: labels == column),
            "calibration_error": calibration_error(results["confidence"], correct),
            "raw_calibration_error": calibration_error(results["raw_confidence"], correct),
            **counts.classification_report(self.names, sums),
        }

    def guess(self, metrics: Metrics) -> float:
        return float(metrics["largest_class_accuracy"])

    def lines(self, results: Results) -> Columns:
        named = {
            key: list(map(self.describe, results[key].tolist())) for key in ("label", "prediction") if key in results
        }
        return named | {"confidence": rounded(results["confidence"])}

    def rescore(self, lines: Columns) -> tuple[Metric, Array]:
        return fraction_correct, tries(np.array(lines["label"], object) == np.array(lines["prediction"], object))

    def severity(self, results: Results) -> Array:
        return np.where(results["label"] == results["prediction"], 0, results["confidence"])

    def columns(self, outputs: Tensor, batch: Batch, sheet: Sheet) -> Columns:
        probabilities = outputs.cpu().numpy()
        results = {"prediction": probabilities.argmax(axis=1), "confidence": probabilities.max(axis=1)}
        return self.lines(results) | sheet.probability_columns(self.names, probabilities)

    def describe(self, label: int) -> str:
        """A model may have more outputs than there are classes. The extra ones go by their number."""
        return self.names[label] if label < len(self.names) else str(label)


def _from_one_hot(samples: Samples, options: Options) -> Samples:
    """Turn one-hot label columns into one column of class names. Rows marked for several classes are skipped."""
    columns = columns_of(samples["label"])
    names = [*map(legible, columns), ""]
    one_hot = marks_of(columns, samples.used, options) == 1
    several = one_hot.sum(axis=1) > 1
    if several[samples.used].mean() > 0.1:
        raise DataError(
            f"{counted(several.sum(), 'row')}, such as {samples.cell('id', several.argmax())}, are marked for several "
            "classes. Set target to labels."
        )
    labels = strings(names).take(np.where(one_hot.sum(axis=1) == 1, one_hot.argmax(axis=1), len(names) - 1))
    return samples.with_column("label", labels).with_notes(SEVERAL.at(several))


def _class_counts(samples: Samples, rows: Array) -> Counter[str]:
    """How many of `rows` each class has, in the order of the class names. Classes with none are left out."""
    names, codes = factorize(samples["label"])
    return +Counter(dict(zip(names, np.bincount(codes[rows], minlength=len(names)).tolist(), strict=True)))
