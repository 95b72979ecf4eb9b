"""Sequence labelling: a class for each step of a sequence."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from feedline.engine.cache import Sample, Store
from feedline.engine.core import Modality
from feedline.engine.core.target import Columns, Headline, Metrics, shape_error
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.options import Options
from feedline.engine.samples import Reason, Samples
from feedline.engine.samples.columns import legible, text
from feedline.engine.samples.numbers import MISSING_WORDS
from feedline.engine.samples.tags import joined
from feedline.engine.targets import counts
from feedline.engine.targets.dense import OTHER_SIZE, UNKNOWN, Check, Dense
from feedline.engine.targets.label_checks import refuse_placeholders, respellings
from feedline.engine.targets.packing import pack, unpack
from feedline.engine.targets.sheet import Sheet
from feedline.engine.targets.stored import WithTargets
from feedline.engine.targets.written import label_meanings
from feedline.engine.unlabelled import IGNORE

MAX_CLASSES = 1000
MOST_LOGITS = 1 << 27  # of one row
TOO_LONG = Reason(f"its steps times the classes are past the limit of {MOST_LOGITS:,}", grave=True)


@dataclass(frozen=True)
class Steps(Dense):
    """A batch's `label` is `[B,T]`: each step's index into `names`, or IGNORE where it is unlabelled or padding.

    Logits are `[B,T,K]` or `[B,K,T]`.
    """

    # What a class is called in the run, where `label_values` or a respelling changes that. "" is unlabelled.
    renamed: dict[str, str] = field(default_factory=dict)

    name = "steps"
    axes = 1
    headline = Headline("accuracy", "accuracy")

    def decode(self, raw: Any) -> Array:
        """Pack one row as its own class `names`, and `steps` `[T]` that index them.

        IGNORE and NaN get the empty name, which means unlabelled.
        """
        steps = raw.tolist() if hasattr(raw, "tolist") else raw
        if not isinstance(steps, list | tuple) or any(isinstance(step, list | tuple) for step in steps):
            raise DataError("read_target must return a class for each step, as a list or an array of shape [T]")
        name_of = {step: "" if step == IGNORE else legible(text(step)) for step in set(steps) if step == step}
        names = {name: n for n, name in enumerate(sorted({"", *name_of.values()}))}
        return pack({"names": list(names), "steps": np.array([names[name_of.get(s, "")] for s in steps], np.int32)})

    def named_by(self, samples: Samples, store: Store, modality: Modality, options: Options) -> Self:
        targets = self.stored_targets(store, modality, samples.used)
        found = Counter(name for target in targets for name in target["names"] if name)
        renamed = label_meanings(found, options)
        meant = Counter(renamed.get(name, name) for name in found.elements())
        del meant[""]
        spellings = respellings(meant, options)
        final = {name: spellings.get(one := renamed.get(name, name), one) for name in found}
        found = Counter(filter(None, final.values()))
        refuse_placeholders(found, options, MISSING_WORDS - {".", "-", "--"})  # those are tags of punctuation
        if not 2 <= len(found) <= MAX_CLASSES:
            raise DataError(f"The steps have {len(found):,} classes, and need from 2 to {MAX_CLASSES:,}.")
        numbered = all(name.removeprefix("-").isdecimal() for name in found)
        renamed = {name: new for name, new in final.items() if new != name}
        return replace(self, names=tuple(sorted(found, key=int if numbered else str)), renamed=renamed)

    def check(self, target: dict[str, Any], extent: list[int]) -> Check:
        (length,) = extent
        if len(target["steps"]) != length:
            return Check(OTHER_SIZE, f"{len(target['steps']):,} steps, for an input of {length:,}")
        if length * len(self.names) > MOST_LOGITS:
            return Check(TOO_LONG, f"{length:,} steps")
        if unknown := {self.renamed.get(name, name) for name in target["names"]} - {"", *self.names}:
            return Check(UNKNOWN, min(unknown))
        classes = self._classes_of(target)
        return Check(sizes=np.bincount(classes[classes != IGNORE], minlength=len(self.names)))

    def _classes_of(self, target: dict[str, Any]) -> Array:
        """Each step's index into `names`, or IGNORE."""
        names = (self.renamed.get(name, name) for name in target["names"])
        return np.asarray(self.indices(names, IGNORE)[target["steps"]])

    def collate(self, inputs: Collate, training: bool) -> Collate:
        return WithTargets(inputs, self._with_padded_labels)

    def _with_padded_labels(self, batch: Batch, samples: Sequence[Sample]) -> Batch:
        """Add `label` `[B,T]`, cropped and padded as the input was, and `whole_label` if there is a `whole_input`."""
        starts = batch.pop("start").tolist() if "start" in batch else [0] * len(samples)  # of random crops
        input = _whole(batch, "input")
        lengths = _whole(batch, "length").tolist()
        labels = np.full(input.shape[:2], IGNORE, np.int64)
        for sample, start, length, out in zip(samples, starts, lengths, labels, strict=True):
            steps = self._classes_of(unpack(sample["target"]))[start : start + length]
            out[: len(steps)] = steps
        if "whole_input" in batch:
            batch["whole_label"] = torch.from_numpy(labels)
            labels = labels[:, : batch["input"].shape[1]].copy()
        return batch | {"label": torch.from_numpy(labels)}

    def classes_first(self, logits: Tensor, shape: torch.Size) -> Tensor:
        if logits.shape[1:] == (*shape, len(self.names)):
            return logits.float().transpose(1, 2)
        if logits.shape[1:] != (len(self.names), *shape):
            raise shape_error(logits, f"{shape[0]}, {len(self.names)}")
        return logits.float()

    def predict(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.classes_first(logits, _whole(batch, "input").shape[1:2]).softmax(dim=1).transpose(1, 2)

    def placeholder_labels(self, batch: Batch) -> Batch:
        inputs = {"label": "input", "whole_label": "whole_input"}
        return {
            label: batch[input].new_zeros(batch[input].shape[:2], dtype=torch.int64)
            for label, input in inputs.items()
            if input in batch
        }

    def metric_inputs(self, logits: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the probabilities `[M,K]` and the true classes `[M]` of the batch's M labelled steps."""
        labels = _whole(batch, "label")
        yield self.predict(logits, batch)[labels != IGNORE], labels[labels != IGNORE]

    def true_and_predicted(self, logits: Tensor, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        labels = _whole(batch, "label")
        true = labels.masked_fill(labels == IGNORE, len(self.names))
        return zip(true, self.predict(logits, batch).argmax(dim=2), strict=True)

    def further_metrics(self, sums: Array) -> Metrics:
        largest = float(counts.ratio(sums[1].max(), sums[1].sum()))
        return {"largest_class_accuracy": largest, **counts.classification_report(self.names, sums)}

    def columns(self, outputs: Tensor, batch: Batch, sheet: Sheet) -> Columns:
        confidence, predicted = outputs.max(dim=2)
        lengths = _whole(batch, "length").tolist()
        return {
            "prediction": [
                joined(self.names[n] for n in row[:end]) for row, end in zip(predicted.tolist(), lengths, strict=True)
            ],
            "confidence": [round(row[:end].mean().item(), 6) for row, end in zip(confidence, lengths, strict=True)],
        }


def _whole(batch: Batch, key: str) -> Tensor:
    """`batch[key]` at full length. Where rows exceed `max_length`, the plain key has only their first window."""
    return batch.get(f"whole_{key}", batch[key])
