import numpy as np
import pytest
from scipy.stats import binomtest

from autoeval.methods import few_labels
from autoeval.methods.few_labels import ValueWithInterval, combine

MANY = 10**9


@pytest.mark.parametrize(("right", "count"), [(0, 20), (7, 20), (20, 20), (1, 1), (180, 200)])
def test_without_knowledge_it_is_the_exact_binomial_interval(right, count, monkeypatch):
    monkeypatch.setattr(few_labels, "_LEAST_SHARE", 0.5)
    found = combine(
        ValueWithInterval(0.5, (0, 1)), np.arange(count) < right, np.full(count, 0.5), np.full(99, 0.5), MANY
    )
    assert found.interval == pytest.approx(binomtest(right, count).proportion_ci(0.9), abs=1e-3)


@pytest.mark.parametrize(
    ("limit", "values"), [(0.5, [0.9, 0.7, -0.6, 0.2, 1.4] * 4), (0.8, [1.0] * 19 + [-0.1])]
)
def test_the_beta_form_follows_random_weights(limit, values):
    means = np.random.default_rng(0).dirichlet(np.ones(len(values)), 100_000) @ values
    assert few_labels._chance_below(
        np.array(values), np.ones(len(values)), 0, np.array([limit])
    ) == pytest.approx(np.mean(means < limit), abs=0.015)


def _trials(hits, chances, guess, labels, examined=None):
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        chosen = rng.choice(len(hits), examined or labels, replace=False)
        sample = chances[chosen] if examined else chances
        found.append(
            combine(guess, hits[chosen[:labels]], chances[chosen[:labels]], sample, len(hits)).interval
        )
    low, high = np.transpose(found)
    return np.mean((low <= hits.mean()) & (hits.mean() <= high)), np.mean(high - low)


@pytest.fixture(scope="module")
def target():
    rng = np.random.default_rng(1)
    chances = rng.beta(0.4, 0.2, 5000)
    return rng.random(5000) < chances, chances


@pytest.mark.parametrize("labels", [20, 200])
def test_a_sound_estimate_narrows_the_interval(target, labels):
    coverage, width = _trials(*target, ValueWithInterval(0.67, (0.61, 0.73)), labels)
    low, high = binomtest(round(0.67 * labels), labels).proportion_ci(0.9)
    assert coverage >= 0.88 and width < 0.75 * (high - low)


@pytest.mark.parametrize("labels", [20, 200])
@pytest.mark.parametrize("fault", ["reversed", "sure", "rarely wrong"])
def test_a_wrong_estimate_does_not_cost_coverage(target, labels, fault):
    hits, chances = target
    if fault == "rarely wrong":
        hits = (chances > 0.5) & (np.arange(len(hits)) % 12 > 0)
    chances = {
        "reversed": 1 - chances,
        "sure": np.full(len(hits), 0.99),
        "rarely wrong": 1.0 * (chances > 0.5),
    }[fault]
    guess = ValueWithInterval(chances.mean(), (chances.mean() - 0.005, chances.mean() + 0.005))
    assert _trials(hits, chances, guess, labels)[0] >= 0.87


def test_chances_for_only_a_part_of_the_target_widen_the_interval(target):
    guess = ValueWithInterval(0.3, (0.2, 0.4))
    coverage, width = _trials(*target, guess, 200, examined=220)
    assert coverage >= 0.87 and width > _trials(*target, guess, 200)[1]


def test_with_every_label_it_is_the_accuracy(target):
    hits, chances = target
    value, interval = combine(ValueWithInterval(0.1, (0, 0.2)), hits, chances, chances, len(hits))
    assert (value, *interval) == pytest.approx([hits.mean()] * 3)
