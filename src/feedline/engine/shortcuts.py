"""Find a shortcut: a label that can be had from a sample's size, format or table columns, without its content.

A small model is fitted to those on some training rows, and scored on some validation rows. It is a decision tree or,
for numbers and lists of labels, a ridge regression if that does better.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.engine.core import Metadata, Prepared
from feedline.engine.digests import Array
from feedline.engine.errors import some
from feedline.engine.features import feature_columns
from feedline.engine.split.groups import sum_by_key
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
            f"The label can be had from {some(self.columns)} alone. That shortcut has {self.metric} "
            f"{self.score:{self.format}} on validation rows{beside}. If it will not be there when the model is used, "
            "even it out among the samples, or if it is a column, leave it out of feature_columns."
        )


@dataclass(frozen=True)
class _Fit:
    predictions: Array  # for the validation rows: classes [V], or numbers [V,K]
    importances: Array  # [D]


def find_shortcut(prepared: Prepared) -> Shortcut | None:
    random = np.random.default_rng(0)
    train, val = (random.permutation(prepared.rows_in(split)) for split in ("train", "val"))
    if not len(train) or not len(val):
        return None
    if prepared.target.name == "classes":  # so that rare classes are among the rows
        train = train[np.argsort(_ranks_within(prepared.labels[train]), kind="stable")]
    train, val = train[:MAX_ROWS], val[:MAX_ROWS]
    rows = np.append(train, val)
    metadata = _metadata(prepared, rows)
    if metadata.classes is None and prepared.target.name not in ("classes", "labels", "numbers"):
        return None
    columns = {
        name: np.reshape(values, (len(rows), -1)).astype(np.float32) for name, values in metadata.columns.items()
    }
    columns = {name: values for name, values in columns.items() if np.ptp(values, axis=0).any()}
    if not columns.keys() - set(metadata.fair):
        return None
    names = np.repeat(list(columns), [values.shape[1] for values in columns.values()])
    inputs = np.concatenate(list(columns.values()), axis=1)
    labels = prepared.labels[rows] if metadata.classes is None else metadata.classes
    outputs = np.arange(min(len(prepared.target.names), MAX_OUTPUTS))
    if prepared.target.name == "labels":
        outputs = np.argsort(-np.nansum(labels, axis=0), kind="stable")[:MAX_OUTPUTS]
    labels = labels if labels.ndim == 1 else labels[:, outputs]
    true = labels[len(train) :]

    fair = np.isin(names, metadata.fair)
    without = [_errors(fit.predictions, true) for fit in _fits(inputs[:, fair], labels, len(train))]
    baseline = min([*without, _errors(_oracle_predictions(np.zeros((len(true), 1)), true), true)], key=np.sum)
    if prepared.target.name == "labels":  # judged together, where each number is judged by itself
        baseline = baseline.sum(axis=1, keepdims=True)

    def error_left(predictions: Array) -> Array:
        """For each output, the share of the baseline's error that remains, or 1 if the gain may be chance."""
        errors = _errors(predictions, true).reshape(*baseline.shape, -1).sum(axis=2)
        signs = np.sign(baseline - errors)
        significant = signs.sum(axis=0) > MIN_Z_SCORE * np.sqrt(np.abs(signs).sum(axis=0))
        return np.where(significant, errors.sum(axis=0) / np.maximum(baseline.sum(axis=0), 1e-12), 1)

    # No model beats a table of the validation rows' own labels. That settles most sets, with no need to fit one.
    if error_left(_oracle_predictions(inputs[len(train) :], true)).min() > MAX_ERROR_LEFT:
        return None
    fit = min(_fits(inputs, labels, len(train)), key=lambda fit: error_left(fit.predictions).min())
    left = error_left(fit.predictions)
    if left.min() > MAX_ERROR_LEFT:
        return None
    weights = {name: fit.importances[names == name].sum() for name in columns if name not in metadata.fair}
    ranked = sorted(weights, key=lambda name: -weights[name])
    used = [name for name in ranked if weights[name] >= min(MIN_IMPORTANCE * sum(weights.values()), weights[ranked[0]])]
    return _scored(used, prepared, fit.predictions, true, int(left.argmin()))


def _scored(columns: list[str], prepared: Prepared, predictions: Array, true: Array, output: int) -> Shortcut:
    if true.ndim == 1:
        return Shortcut(columns, "accuracy", ("accuracy",), float(np.mean((predictions == true)[true >= 0])))
    if prepared.target.name == "labels":
        predicted, present = (predictions > 0.5) & ~np.isnan(true), true == 1
        sums = np.stack([predicted & present, present, predicted]).sum(axis=1)
        return Shortcut(columns, "macro-F1", ("macro_f1",), float(counts.macro_f1(sums)))
    name = prepared.target.names[output]
    r2 = 1 - np.nanmean((predictions - true)[:, output] ** 2) / np.nanvar(true[:, output])
    return Shortcut(columns, f"for {name} an R² of", ("per_target", name, "r2"), float(r2), ".3f")


def _metadata(prepared: Prepared, rows: Array) -> Metadata:
    """What the modality knows of these rows, with their files' formats and their feature columns."""
    samples, decoded = prepared.samples, prepared.decoded
    metadata = decoded.modality.metadata(decoded.store, rows, prepared.statistics)
    columns = dict(metadata.columns)
    if "inline" not in samples:
        endings = (re.search(r"\.([a-z]\w{1,4})$", path.lower()) for path in samples.texts(samples.path_column, rows))
        formats = np.array([ending[1].replace("jpeg", "jpg") if ending else "" for ending in endings])
        columns["the file format"] = formats[:, None] == np.unique(formats)[:20]
    if prepared.features is not None:
        columns |= feature_columns(prepared.features[rows], prepared.statistics)
    return Metadata(columns, metadata.fair, metadata.classes)


def _fits(inputs: Array, labels: Array, trained: int) -> list[_Fit]:
    """Fit to the first `trained` rows, and predict the others. No inputs give no model."""
    if not inputs.shape[1]:
        return []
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
    from sklearn.linear_model import Ridge

    labels = np.nan_to_num(labels)
    scale = np.maximum(training.std(axis=0, dtype=np.float64), 1e-12)
    ridge = Ridge(alpha=0.01).fit(training / scale, labels)
    tree = DecisionTreeRegressor(min_samples_leaf=3, max_depth=5, random_state=0).fit(training, labels)
    shape = len(validation), -1
    return [
        _Fit(ridge.predict(validation / scale).reshape(shape), np.square(np.atleast_2d(ridge.coef_)).sum(axis=0)),
        _Fit(tree.predict(validation).reshape(shape), tree.feature_importances_),
    ]


def _errors(predictions: Array, true: Array) -> Array:
    """Each row's errors `[V,K]`: squared for numbers and, for classes, weighted so that all count alike."""
    if true.ndim == 2:
        return np.asarray(np.nan_to_num((predictions - true) ** 2))
    _, codes, sizes = np.unique(true, return_inverse=True, return_counts=True)
    return np.asarray((predictions != true) * (true >= 0) / sizes[codes])[:, None]


def _oracle_predictions(inputs: Array, true: Array) -> Array:
    """The predictions with the least error, of those that are equal for equal inputs."""
    cell = np.unique(inputs, axis=0, return_inverse=True)[1]
    if true.ndim == 2:
        known = ~np.isnan(true)
        return np.asarray(sum_by_key(np.nan_to_num(true), cell) / np.maximum(sum_by_key(known, cell), 1))
    classes, codes, sizes = np.unique(true, return_inverse=True, return_counts=True)
    votes = np.zeros((cell.max() + 1, len(classes)))
    np.add.at(votes, (cell, codes), (true >= 0) / sizes[codes])
    return np.asarray(classes[votes.argmax(axis=1)][cell])


def _ranks_within(classes: Array) -> Array:
    """Number each class's rows from 0, in order."""
    order = np.argsort(classes, kind="stable")
    ranks = np.empty(len(classes), np.int64)
    ranks[order] = np.arange(len(classes)) - np.searchsorted(classes[order], classes[order])
    return ranks
