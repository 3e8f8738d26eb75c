from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import beta

import autoeval
from autoeval import Recipe, Step
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.metaset import ingredients_of
from autoeval.methods import few_labels
from autoeval.methods.intervals import interval, spread_at
from autoeval.shifts.recipe import PAPER, WIDE
from autoeval.shifts.sampler import SeedImages, make_sampler


def codes(result):
    return [each.code for each in result.warnings if "overlap" in each.code]


@pytest.fixture(scope="module")
def fitted(quick_fit, own_model, digits, seed_set, tmp_path_factory):
    """Its training set has the first 20 seed images. It has been saved and opened again."""
    named = {
        "groups": [("lab", n // 5) for n in range(500)],
        "train_groups": [f"W{n // 5}" for n in range(220)],
    }
    path = tmp_path_factory.mktemp("fitted") / "evaluator"
    quick_fit(own_model, *seed_set, train=digits[0][800:1020], sets=8, **named).save(path)
    return autoeval.load(path, model=own_model)


def test_fit_warns_of_training_images_in_the_seed_set(fitted):
    assert codes(fitted) == ["overlaps_training_set"]
    assert "20 of the 500" in fitted.warnings[0].message


def test_estimate_warns_of_either_set_and_of_no_other(fitted, digits, held_out):
    def with_some(images):
        return codes(fitted.estimate(np.concatenate([held_out[0][5:], images[:5]])))

    assert with_some(held_out[0]) == []
    assert with_some(digits[0][900:]) == ["overlaps_training_set"]
    assert with_some(digits[0][1100:]) == ["overlaps_seed_set"]
    enlarged = np.kron(digits[0][1100:1397], np.ones((1, 3, 3, 3), np.uint8))
    assert codes(fitted.estimate(enlarged)) == ["overlaps_seed_set"]


def test_subjects_overlap_only_within_a_collection(fitted, held_out):
    def found(name):
        return codes(fitted.estimate(held_out[0], groups=[name(n) for n in range(297)]))

    assert found(lambda n: ("lab", n)) == ["overlaps_seed_set"]
    assert found(lambda n: f"w{n}") == ["overlaps_training_set"]
    assert found(lambda n: ("field", n)) == found(lambda n: n) == []


def test_fit_holds_out_and_compares_subjects(own_model, digits, seed_set):
    groups = [f"P{n // 5}" if n < 250 else n // 5 for n in range(500)]
    given = {
        "train": digits[0][:4],
        "train_groups": ["p1", "P2", 60, 500],
        "groups": groups,
    }
    recipe = Recipe("dim", [Step("brightness", 0, 1)], validation_images=0.4)
    metaset = autoeval.make_metaset(
        own_model, *seed_set, sets=4, set_size=20, recipe=recipe, only=["linear"], **given
    )
    source = ingredients_of(metaset).row_maker.sampler.source
    training, held_out = np.split(np.asarray(source.order) // 5, source.pools[1, :1])
    assert (len(set(training)), len(set(held_out))) == (60, 40)
    shared, numbered = autoeval.fit_estimators(metaset, intervals=False).warnings
    assert shared.code == "overlaps_training_set" and "2 of their subjects" in shared.message
    assert numbered.code == "same_subject_numbers"


@pytest.mark.parametrize("balanced", [False, True])
def test_the_three_pools_share_no_subject(seed_set, balanced):
    subject_ids = np.random.default_rng(0).integers(0, 60, 500)
    sampler = make_sampler(
        replace(WIDE, balanced=balanced), SeedImages(*seed_set, subject_ids=subject_ids), None, 0
    )
    order = np.asarray(sampler.source.order)
    pools = [*(order[start : start + count] for start, count in sampler.source.pools), sampler.reserved]
    assert sum(len(set(subject_ids[each])) for each in pools) == 60
    assert [len(set(each)) for each in pools] == pytest.approx([150, 100, 250], abs=15)


def test_the_papers_recipe_keeps_its_way_and_few_subjects_warn(seed_set):
    subject_ids = np.arange(500) % 2
    plain, given = (
        make_sampler(PAPER, SeedImages(*seed_set, subject_ids=each), None, 0) for each in (None, subject_ids)
    )
    assert np.array_equal(plain.source.order, given.source.order) and given.notices == plain.notices
    assert "few_subjects" in [
        each.code
        for each in make_sampler(WIDE, SeedImages(*seed_set, subject_ids=subject_ids), None, 0).notices
    ]
    three = make_sampler(WIDE, SeedImages(*seed_set, subject_ids=np.minimum(np.arange(500), 2)), None, 0)
    assert len(three.reserved) and three.source.pools[1, 0] > 0


def test_the_interval_counts_subjects(fitted, held_out, tmp_path):
    learned = {None: fitted._state.learned[None]._replace(error_quantiles={fitted.method: 0.1})}
    evaluator = Evaluator(replace(fitted._state, learned=learned))
    np.savez(tmp_path / "target.npz", images=held_out[0], groups=np.arange(297) // 27)
    plain, grouped = evaluator.estimate(held_out[0]), evaluator.estimate(tmp_path / "target.npz")
    assert (plain.subjects, grouped.subjects, grouped.value) == (None, 11, plain.value)
    assert plain.interval == interval(plain.value, 0.1 * spread_at(plain.value), 297)
    assert grouped.interval == interval(plain.value, 0.1 * spread_at(plain.value), 11) != plain.interval
    assert "297 images of 11 subjects" in str(grouped)


def test_labels_of_two_views_count_as_one_subject(monkeypatch):
    monkeypatch.setattr(few_labels, "_LEAST_SHARE", 0.5)
    hits, chances = np.arange(40) < 30, np.full(40, 0.5)
    found = few_labels.combine(
        few_labels.ValueWithInterval(0.5, (0, 1)), hits, chances, chances, 10**9, label_weight=0.5
    )
    assert found.interval == pytest.approx((beta.ppf(0.05, 15, 6), beta.ppf(0.95, 16, 5)), abs=2e-3)
