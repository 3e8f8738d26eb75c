"""The joint table, on Gaussian classes whose style and mix are set by hand."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import autoeval
from autoeval.methods.class_mix import class_weights, with_mix
from autoeval.methods.joint import JointTable
from autoeval.methods.tuning import Tuning

WIDTH = 48
STYLE = np.random.default_rng(1).normal(size=(2, WIDTH)) / WIDTH**0.5


class World:
    """A model and an encoder with independent noise. `bias` is added to the model's first logit."""

    def __init__(self, classes, seed=0, model=2.5, encoder=3.5, images=400, mix=None):
        self.rng, self.classes, self.strengths = np.random.default_rng(seed), classes, (model, encoder)
        self.means = self.rng.normal(size=(2, classes, WIDTH)) / WIDTH**0.5
        self.seed_set = self.draw(images, mix)

    def draw(self, count, mix=None, style=0, bias=0):
        labels = self.rng.choice(self.classes, count, p=mix)
        signals = [strength * means for strength, means in zip(self.strengths, self.means, strict=True)]
        clean = [signal[labels] + self.rng.normal(size=(count, WIDTH)) for signal in signals]
        logits = (
            clean[0] @ signals[0].T
            - np.sum(signals[0] ** 2, axis=1) / 2
            + bias * (np.arange(self.classes) == 0)
        )
        return (
            labels,
            logits,
            *(rows + 3 + style * direction for rows, direction in zip(clean, STYLE, strict=True)),
        )

    def estimate(self, target, has_encoder=True, **options):
        (labels, logits, features, encoded), (truth, *own) = self.seed_set, target
        encoded = (encoded, own[2]) if has_encoder else None
        result = autoeval.estimate_from_outputs(
            logits, own[0], labels=labels, features=(features, own[1]), encoded=encoded, **options
        )
        return result, np.mean(own[0].argmax(axis=1) == truth)


def codes(result):
    return [warning.code for warning in result.warnings]


@given(st.integers(0, 1000))
def test_sinkhorns_scaling_meets_the_mix_by_class_weights_alone(seed):
    rng = np.random.default_rng(seed)
    likelihoods, mix = softmax(3 * rng.normal(size=(60, 4)), axis=1), rng.dirichlet(np.ones(4))
    held = with_mix(likelihoods, mix)
    assert held.mean(axis=0) == pytest.approx(mix, abs=1e-3)
    assert np.linalg.matrix_rank(held / likelihoods, tol=1e-8 * np.max(held / likelihoods)) == 1


def test_the_class_weights_maximise_the_posterior():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(30, 3)), rng.choice(3, 30, p=[0.7, 0.2, 0.1])

    def loss(x):
        return -log_softmax(logits + x, axis=1)[np.arange(30), labels].sum() - 2 * np.sum(x - np.exp(x))

    found = class_weights(softmax(logits, axis=1), np.bincount(labels), 2, 200)
    assert found == pytest.approx(np.exp(minimize(loss, np.zeros(3)).x), rel=1e-3)


@pytest.mark.parametrize("has_encoder", [True, False])
def test_a_model_that_calls_everything_defective_is_right_on_the_defective_alone(has_encoder):
    world = World(2)
    result, truth = world.estimate(
        world.draw(1000, [0.05, 0.95], style=5, bias=50), has_encoder, class_prior=[5, 95]
    )
    assert result.mix_source == "given" and result.class_mix == pytest.approx({"0": 0.05, "1": 0.95})
    assert (
        result.value == pytest.approx(0.05, abs=0.015) and result.interval[0] <= truth <= result.interval[1]
    )


@pytest.mark.parametrize("has_encoder", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_change_of_mix_alone_is_read(seed, has_encoder):
    world, mix = World(5, seed), np.array([10, 10, 1, 1, 1]) / 23
    result, truth = world.estimate(world.draw(500, mix), has_encoder)
    assert result.mix_source == "estimated" and list(result.class_mix.values()) == pytest.approx(
        mix, abs=0.06
    )
    assert result.value == pytest.approx(truth, abs=0.04) and "class_collapse" not in codes(result)


def test_the_encoder_sees_through_a_collapse_of_the_model():
    world = World(5)
    result, truth = world.estimate(world.draw(500, style=3, bias=6))
    assert truth < 0.6 and result.value == pytest.approx(truth, abs=0.04) and not result.by_mix


def test_a_model_that_is_better_than_the_probe_is_not_blamed_for_its_mistakes():
    world = World(5, model=5, encoder=2.2)
    result, truth = world.estimate(world.draw(500, style=2))
    assert (
        result.value == pytest.approx(truth, abs=0.03)
        and result.by_method["encoder_agreement"] < truth - 0.15
    )


@pytest.mark.parametrize("mix", [[0.5, 0.5], [0.97, 0.03]], ids=["a collapse", "a change of mix"])
def test_where_the_two_look_alike_the_interval_spans_both_and_labels_settle_it(mix):
    world = World(2, model=1.5)
    target = world.draw(600, mix, style=20, bias=4)
    result, truth = world.estimate(target, has_encoder=False)
    assert result.mix_source == "assumed" and result.interval[0] <= truth <= result.interval[1]
    assert result.by_mix["unchanged"] < 0.6 and result.by_mix["changed"] > 0.9
    (message,) = [warning.message for warning in result.warnings if warning.code == "class_mix"]
    assert all(f"{value:.0%}" in message for value in result.by_mix.values()) and "20 labels" in message
    draws = [
        result.with_labels({int(i): target[0][i] for i in world.rng.choice(600, 20, False)})
        for _ in range(30)
    ]
    assert np.mean([abs(draw.value - truth) for draw in draws]) < 0.1
    assert np.mean([draw.interval[0] <= truth <= draw.interval[1] for draw in draws]) >= 0.8
    assert (
        {draw.mix_source for draw in draws} == {"labels"}
        and not draws[0].by_mix
        and "class_mix" not in codes(draws[0])
    )


def test_with_about_one_image_a_class_a_mix_is_no_quota():
    world = World(200, model=6, images=500)
    result, truth = world.estimate(world.draw(200), False, class_prior=np.ones(200))
    assert result.value == pytest.approx(truth, abs=0.04) and not {"small_target", "class_mix"} & set(
        codes(result)
    )


def test_the_margins_add_up_to_the_interval_and_grow_with_the_shift():
    world = World(5)
    clean, shifted = (world.estimate(world.draw(500, style=style, bias=style))[0] for style in (0, 8))
    below, above = np.linalg.norm(list(shifted.margins.values()), axis=0)
    assert shifted.interval == pytest.approx((shifted.value - below, shifted.value + above))
    assert shifted.margins["shift"][0] > 5 * clean.margins["shift"][0]


@pytest.mark.parametrize(("corrected", "side"), [(0.2, 0), (-0.2, 1)])
def test_the_interval_reaches_back_over_the_networks_correction(corrected, side, monkeypatch):
    tables, margins, world = [], JointTable.margins, World(5)
    monkeypatch.setattr(JointTable, "margins", lambda *given: tables.append(given[0]) or margins(*given))
    world.estimate(world.draw(500))
    moved = replace(tables[0], doubt=tables[0].doubt._replace(corrected=corrected))
    before, after = (margins(each, 500, 0, Tuning())["shift"] for each in (tables[0], moved))
    assert after[side] == pytest.approx(np.hypot(0.2, before[side])) and after[1 - side] == before[1 - side]


@pytest.mark.parametrize(
    "features",
    [
        np.zeros((400, 3)),
        (np.zeros((400, 3)), np.zeros((50, 4))),
        (np.full((400, 3), np.nan), np.zeros((50, 3))),
    ],
)
def test_bad_features_are_refused(features):
    labels, logits, *_ = World(3).seed_set
    with pytest.raises(autoeval.InputError, match="features must"):
        autoeval.estimate_from_outputs(logits, logits[:50], labels=labels, features=features)


@pytest.mark.parametrize("kind", ["rounded", "masked", "wrong labels"])
def test_an_unshifted_target_is_estimated_well_whatever_the_models_scores(kind):
    world = World(5, images=1500)
    labels, logits, features, _ = world.draw(3000)
    if kind == "rounded":
        logits = np.log(softmax(logits, axis=1).round(1) + 1e-30)
    elif kind == "masked":
        logits[np.arange(3000), logits.argmin(axis=1)] = -1e4
    else:
        labels[::10] = world.rng.integers(5, size=300)
    result = autoeval.estimate_from_outputs(
        *np.split(logits, 2), labels=labels[:1500], features=np.split(features, 2)
    )
    assert result.value == pytest.approx(np.mean(logits.argmax(axis=1)[1500:] == labels[1500:]), abs=0.025)


@pytest.mark.parametrize("prior", [None, [1, 1, 1, 1, 0]], ids=["no prior", "a prior that they refute"])
def test_labels_bring_in_a_class_that_was_ruled_out(prior):
    world = World(5, mix=[0.25] * 4 + [0])
    target = world.draw(500)
    result, truth = world.estimate(target, False, class_prior=prior)
    labelled = result.with_labels(dict(enumerate(target[0][:50])))
    assert labelled.mix_source == "labels" and labelled.class_mix["4"] == pytest.approx(0.2, abs=0.07)
    assert result.value < truth - 0.1 and labelled.value == pytest.approx(truth, abs=0.07)
    assert prior is None or "contradict the given class mix" in str(labelled)


@pytest.mark.parametrize("count", [1, 2, 200])
@pytest.mark.parametrize("prior", [None, "estimate", np.ones(200)], ids=["none", "estimate", "equal"])
def test_classes_that_a_small_target_lacks_do_not_count_in_its_means(count, prior):
    world = World(200, model=6, images=1000)
    result, _ = world.estimate(world.draw(count), False, class_prior=prior)
    assert result.by_class and result.metrics["balanced_accuracy"] > 0.9 * (count == 200)
