import numpy as np
import pytest

from autoeval import Estimate
from autoeval.evaluator.alerts import Baseline, baselines_by_day


def day(value, images=200):
    return Estimate(
        value=value,
        metric="accuracy",
        method="",
        interval=(0, 1),
        warnings=[],
        by_method={},
        images=images,
        representations={},
    )


def alerts(baseline, values):
    days = list(map(day, values))
    return [
        each.has_dropped(result) for each, result in zip(baselines_by_day(baseline, days), days, strict=True)
    ]


@pytest.mark.parametrize("accuracy", [0.8, 0.97])
def test_chance_rarely_raises_an_alert_and_a_drop_of_15_points_does(accuracy):
    rng, found = np.random.default_rng(0), []
    for _ in range(100):
        measured = rng.binomial(500, accuracy) / 500
        values = rng.binomial(200, [accuracy] * 100 + [accuracy - 0.15]) / 200
        found.append(alerts(Baseline(measured, measured, 500, 0, {}), values))
    assert np.mean(found, axis=0)[:-1].sum() <= 2 and np.mean(found, axis=0)[-1] >= 0.9


def test_the_usual_level_follows_neither_a_drop_nor_a_slow_decline():
    baseline = Baseline(0.9, 0.9, 500, 0, {})
    assert all(alerts(baseline, [0.7] * 30))
    assert all(alerts(baseline, np.linspace(0.9, 0.7, 200))[100:])
