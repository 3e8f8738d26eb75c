import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoeval.methods.few_labels import ValueWithInterval, choose_by_strata, combine_chosen


@given(st.lists(st.sampled_from([0, 0.01, 0.5, 0.9, 1]), min_size=1, max_size=40), st.data())
def test_the_strata_cover_every_image_once(chances, data):
    count = data.draw(st.integers(1, len(chances)))
    places, sizes = choose_by_strata(np.array(chances), count, np.random.default_rng(0))
    assert len(set(places)) == count and sizes.min() >= 1 and sizes.sum() == len(chances)


def trials(chances, hits, rng, filled=50):
    label_free = ValueWithInterval(chances.mean(), (chances.mean() - 0.03, chances.mean() + 0.03))
    for _ in range(400):
        places, sizes = (each[:filled] for each in choose_by_strata(chances, 50, rng))
        found = combine_chosen(label_free, hits[places], chances[places], sizes, chances, len(hits))
        yield found.value - hits.mean(), found.interval[0] <= hits.mean() <= found.interval[1]


def test_with_good_chances_50_chosen_labels_beat_150_random_ones():
    rng = np.random.default_rng(0)
    chances = rng.beta(0.15, 0.08, 3000)
    hits = rng.random(3000) < chances
    errors, holds = np.array(list(trials(chances, hits, rng))).T
    assert np.sqrt(np.mean(errors**2)) < np.sqrt(hits.var() / 150) and holds.mean() >= 0.9


@pytest.mark.parametrize("filled", [50, 25])
@pytest.mark.parametrize("hidden_errors", [0.05, 0.4])
def test_wrong_chances_give_no_bias_and_the_interval_holds(hidden_errors, filled):
    rng = np.random.default_rng(0)
    chances = rng.beta(0.6, 0.1, 3000)
    hits = (rng.random(3000) < chances) & (rng.random(3000) > hidden_errors)
    errors, holds = np.array(list(trials(chances, hits, rng, filled))).T
    assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(len(errors)) and holds.mean() >= 0.88
