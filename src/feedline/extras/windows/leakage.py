"""Detect target leakage: a feature that alone all but determines the label."""

import numpy as np

from feedline.engine.digests import Array
from feedline.extras.windows.steps import Steps

MAX_STEPS = 20_000
MIN_STEPS = 50
MAX_UNEXPLAINED = 0.03  # the share of the usual difference between labels that a leaking feature leaves unexplained


def leaking_columns(steps: Steps, rows: Array) -> list[str]:
    """Name the features that leak the label, judged on the last steps of a sample of the windows `rows`.

    A feature leaks if sorting by it makes neighbouring labels nearly as similar as sorting by the label itself.
    """
    last = np.random.default_rng(0).permutation(steps.spans.last[rows])[:MAX_STEPS]
    horizon = steps.spans.horizon

    def distance(one: Array, other: Array) -> float:
        """The mean absolute difference for regression, or else the share of labels that differ."""
        gaps = np.abs(one - other)[~np.isnan(other)]
        return float(np.mean(gaps if steps.features.numbers else gaps > 0)) if len(gaps) else np.inf

    def unexplained(labels: Array, key: Array) -> float:
        """The distance between neighbouring labels, once they are sorted by `key`."""
        in_order = labels[np.argsort(key, kind="stable")]
        return distance(in_order[1:], in_order[:-1])

    found = []
    for all_labels in steps.answers.T:
        at = last[~np.isnan(all_labels[last + horizon])]
        labels = all_labels[at + horizon]
        # With a horizon, the present label may legitimately predict the future one, so a leak must beat that too.
        usual = min(distance(labels[1:], labels[:-1]), distance(labels, all_labels[at]) if horizon else np.inf)
        if len(at) < MIN_STEPS:
            continue
        best = unexplained(labels, labels)
        if usual > 2 * best:
            limit = best + MAX_UNEXPLAINED * usual
            found += [name for name, column in steps.features.values.items() if unexplained(labels, column[at]) < limit]
    return list(dict.fromkeys(found))
