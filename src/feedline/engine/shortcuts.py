"""Find a shortcut: a label that can be predicted from a sample's size, format or table columns, without its content.

A small model is fitted to those on some training rows, and scored on some validation rows. It is a decision tree or,
for regression and multi-label targets, a ridge regression if that does better.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from feedline.engine.core import Metadata, Prepared
from feedline.engine.digests import Array
from feedline.engine.errors import some
from feedline.engine.features import feature_columns
from feedline.engine.targets import counts

MAX_ROWS = 1000  # of each split
MAX_OUTPUTS = 64  # the first numbers, or the commonest labels
MAX_ERROR_LEFT = 0.2  # a shortcut leaves at most this share of the error that is made without it
MIN_Z_SCORE = 1.9  # of a sign test on the validation rows, against the model without it
MIN_IMPORTANCE = 0.1  # for a column to be named


@dataclass(frozen=True)
class Shortcut:
    columns: list[str]
    metric: str  # its name
    keys: tuple[str, ...]  # where the model's value of it is, in a split's metrics
    score: float
    format: str = ".1%"

    def describe(self, validation: dict[str, Any] | None = None) -> str:
        """A finding, with the model's score too if its validation metrics are given."""
        model: Any = validation
        for key in self.keys:
            model = model.get(key) if model else None
        beside = "" if model is None else f", where the model has {model:{self.format}}"
        return (
            f"The label can be predicted from {some(self.columns)} alone. That shortcut has {self.metric} "
            f"{self.score:{self.format}} on validation rows{beside}. If it will not be there when the model is used, "
            "even it out among the samples, or if it is a column, leave it out of feature_columns."
        )


@dataclass(frozen=True)
class _Fit:
    predictions: Array  # for the validation rows: classes [V], or numbers [V,K]
    importances: Array  # [D]


def find_shortcut(prepared: Prepared) -> Shortcut | None:
    """The shortcut that nearly solves the validation rows, if there is one."""
    task = prepared.target.name
    random = np.random.default_rng(0)
    train, val = (random.permutation(prepared.rows_in(split)) for split in ("train", "val"))
    if not len(train) or not len(val):
        return None
    if task == "classes":  # take from each class in turn, so that rare ones are among the rows
        rank_in_class = pd.Series(train).groupby(prepared.labels[train]).cumcount()
        train = train[np.argsort(rank_in_class, kind="stable")]
    train, val = train[:MAX_ROWS], val[:MAX_ROWS]
    rows = np.append(train, val)
    metadata = _metadata(prepared, rows)
    if metadata.classes is None and task not in ("classes", "labels", "numbers"):
        return None
    if not metadata.columns.keys() - metadata.fair:
        return None
    names = np.array([name for name, values in metadata.columns.items() for _ in np.atleast_2d(values.T)])
    inputs = np.column_stack(list(metadata.columns.values())).astype(np.float32)
    labels = prepared.labels[rows] if metadata.classes is None else metadata.classes
    if labels.ndim == 2:
        commonest = np.argsort(-np.nansum(labels, axis=0), kind="stable")
        labels = labels[:, commonest[:MAX_OUTPUTS]] if task == "labels" else labels[:, :MAX_OUTPUTS]
    true = labels[len(train) :]

    def errors(predictions: Array) -> Array:
        """Each row's errors: `[V,K]` for numbers, which are judged apart, and otherwise `[V,1]`."""
        if true.ndim == 1:  # weighted so that all classes count alike
            _, codes, sizes = np.unique(true, return_inverse=True, return_counts=True)
            return np.asarray((predictions != true) * (true >= 0) / sizes[codes])[:, None]
        squares: Array = np.nan_to_num((predictions - true) ** 2)
        return squares.sum(axis=1, keepdims=True) if task == "labels" else squares

    fair = np.isin(names, metadata.fair)
    constant = true.max() if true.ndim == 1 else pd.DataFrame(true).mean().to_numpy()
    without = [fit.predictions for fit in _fits(inputs[:, fair], labels, len(train))]
    baseline = min(map(errors, [*without, constant]), key=np.sum)
    fit = min(_fits(inputs, labels, len(train)), key=lambda fit: _error_left(errors(fit.predictions), baseline).min())
    left = _error_left(errors(fit.predictions), baseline)
    if left.min() > MAX_ERROR_LEFT:
        return None
    weights = pd.Series(fit.importances[~fair]).groupby(names[~fair]).sum().sort_values(ascending=False)
    used = weights.index[weights >= min(MIN_IMPORTANCE * weights.sum(), weights.max())]
    return _scored(list(used), prepared, fit.predictions, true, int(left.argmin()))


def _error_left(errors: Array, baseline: Array) -> Array:
    """For each output, the share of the baseline's error that remains, or 1 if a sign test puts the gain at chance."""
    signs = np.sign(baseline - errors)
    significant = signs.sum(axis=0) > MIN_Z_SCORE * np.linalg.norm(signs, axis=0)
    return np.where(significant, errors.sum(axis=0) / np.maximum(baseline.sum(axis=0), 1e-12), 1)


def _scored(columns: list[str], prepared: Prepared, predictions: Array, true: Array, output: int) -> Shortcut:
    if true.ndim == 1:
        return Shortcut(columns, "accuracy", ("accuracy",), float(np.mean((predictions == true)[true >= 0])))
    if prepared.target.name == "labels":
        sums = counts.from_multi_hot(true == 1, (predictions > 0.5) & ~np.isnan(true)).sum(axis=0)
        return Shortcut(columns, "macro-F1", ("macro_f1",), float(counts.macro_f1(sums)))
    name = prepared.target.names[output]
    r2 = 1 - np.nanmean((predictions - true)[:, output] ** 2) / np.nanvar(true[:, output])
    return Shortcut(columns, f"for {name} an R² of", ("per_target", name, "r2"), float(r2), ".3f")


def _metadata(prepared: Prepared, rows: Array) -> Metadata:
    """What varies among these rows, of what the modality knows, their files' formats and their feature columns."""
    samples, decoded = prepared.samples, prepared.decoded
    metadata = decoded.modality.metadata(decoded.store, rows, prepared.statistics)
    columns = dict(metadata.columns)
    if "inline" not in samples:
        endings = (re.search(r"\.([a-z]\w{1,4})$", path.lower()) for path in samples.texts(samples.path_column, rows))
        formats = np.array([ending[1].replace("jpeg", "jpg") if ending else "" for ending in endings])
        columns["the file format"] = formats[:, None] == np.unique(formats)[:20]
    if prepared.features is not None:
        columns |= feature_columns(prepared.features[rows], prepared.statistics)
    varying = {name: values for name, values in columns.items() if (values != values[0]).any()}
    return replace(metadata, columns=varying)


def _fits(inputs: Array, labels: Array, trained: int) -> list[_Fit]:
    """Fit to the first `trained` rows, and predict the others. No inputs give no model."""
    if not inputs.shape[1]:
        return []
    from sklearn.linear_model import Ridge
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    training, validation = inputs[:trained], inputs[trained:]
    labels = labels[:trained]
    if labels.ndim == 1:
        leaves = max(8, 2 * len(np.unique(labels)))
        tree = DecisionTreeClassifier(
            min_samples_leaf=3, max_leaf_nodes=leaves, class_weight="balanced", random_state=0
        )
        tree.fit(training, labels)
        return [_Fit(tree.predict(validation), tree.feature_importances_)]
    labels = np.nan_to_num(labels)
    scale = np.maximum(training.std(axis=0, dtype=np.float64), 1e-12)
    ridge = Ridge(alpha=0.01).fit(training / scale, labels)
    tree = DecisionTreeRegressor(min_samples_leaf=3, max_depth=5, random_state=0).fit(training, labels)
    shape = len(validation), -1
    return [
        _Fit(ridge.predict(validation / scale).reshape(shape), np.square(np.atleast_2d(ridge.coef_)).sum(axis=0)),
        _Fit(tree.predict(validation).reshape(shape), tree.feature_importances_),
    ]
