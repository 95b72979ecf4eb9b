"""Each interval covers the value of the whole population about 95 times in 100, where a group's rows fare alike."""

import numpy as np
import pytest

from feedline.engine.targets.registry import target_class

NAMES = tuple("abcd")


def labels(random, skill):
    true = random.random((len(skill), 4)) < [0.5, 0.3, 0.15, 0.08]
    predicted = true ^ (random.random(true.shape) < (1 - skill[:, None]) * (0.3 + true) / 1.3)
    return {"label": true, "prediction": predicted, "probabilities": predicted.astype(float)}


def numbers(random, skill):
    errors = random.normal(size=(len(skill), 4)) * (1.1 - skill[:, None]) * [1, 2, 3, 4]
    return {"label": random.normal(size=errors.shape) * 0, "prediction": errors, "guess": errors}


def dense(random, skill):
    true = random.poisson(random.gamma(1, [900, 200, 60, 20], (len(skill), 4)))
    hits = random.binomial(true, skill[:, None])
    return {"counts": np.stack([hits, true, hits + np.roll(true - hits, 1, axis=1)], axis=1)}


def coverage(target, make, groups, trials):
    random, key = np.random.default_rng(0), target.headline[0]

    def scores(count):
        skill = random.beta(8, 2, count).repeat(5)
        return target.metrics(make(random, skill) | {"loss": skill}, np.arange(5 * count) // 5)

    truth = scores(40_000)[key]
    return np.mean([low <= truth <= high for low, high in (scores(groups)[f"{key}_interval"] for _ in range(trials))])


MAKERS = {"labels": labels, "numbers": numbers, "mask": dense, "steps": dense}


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("groups", [12, 60])
@pytest.mark.slow
def test_the_interval_covers_the_truth(name, groups):
    assert 0.91 <= coverage(target_class(name)(NAMES), MAKERS[name], groups, 300) <= 0.985
