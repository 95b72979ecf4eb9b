"""Features that give the label away: with the steps sorted by one, neighbours have the same label."""

import numpy as np

from feedline.engine.digests import Array
from feedline.extras.windows.steps import Steps

MOST_STEPS, FEWEST_STEPS = 20_000, 50
NEARLY_NONE = 0.03  # of the differences between labels are left


def leaking_columns(steps: Steps, rows: Array) -> list[str]:
    last, horizon = np.random.default_rng(0).permutation(steps.spans.last[rows])[:MOST_STEPS], steps.spans.horizon

    def apart(one: Array, other: Array) -> float:
        gaps = np.abs(one - other)[~np.isnan(other)]
        return float(np.mean(gaps if steps.features.numbers else gaps > 0)) if len(gaps) else np.inf

    def left(labels: Array, key: Array) -> float:
        in_order = labels[np.argsort(key, kind="stable")]
        return apart(in_order[1:], in_order[:-1])

    found = []
    for answers in steps.answers.T:
        at = last[~np.isnan(answers[last + horizon])]
        labels = answers[at + horizon]
        # With a horizon, it is no news that the present tells much of the future.
        usual = min(apart(labels[1:], labels[:-1]), apart(labels, answers[at]) if horizon else np.inf)
        if len(at) >= FEWEST_STEPS and usual > 2 * (least := left(labels, labels)):
            most = least + NEARLY_NONE * usual
            found += [name for name, column in steps.features.values.items() if left(labels, column[at]) < most]
    return list(dict.fromkeys(found))
