"""What is inferred from a set without labels: its classes, their mix, and the images of no class."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.preprocessing import normalize

from autoeval.metaset.representation import Encoded
from autoeval.methods.class_mix import em_label_shift
from autoeval.methods.tuning import Tuning
from autoeval.opinions.probe import adapted_opinion, fit_probe, fit_references, probe_logits, seem_unknown

TUNING = Tuning()
MEANS = normalize(np.random.default_rng(0).normal(size=(7, 64)))


def features_of(labels, seed, shift=0):
    noise = np.random.default_rng(seed).normal(0, 0.1, (len(labels), 64))
    return np.float32(normalize(MEANS[labels] + noise + shift))


SEED = Encoded(features_of(np.arange(200) % 5, 1), np.arange(200) % 5)
PROBE = fit_probe(SEED, 5, TUNING)[0]


def references(seed):
    return fit_references(seed, 5, TUNING) | {"class_prior": np.full(5, 0.2)}


def test_the_estimated_mix_maximises_the_likelihood():
    rng = np.random.default_rng(0)
    learned = np.array([0.5, 0.3, 0.2])
    evidence = 2 * np.eye(3)[rng.choice(3, 500, p=[0.1, 0.3, 0.6])] + rng.normal(size=(500, 3))
    probabilities = softmax(2 * evidence + np.log(learned), axis=1)
    best = minimize(lambda x: -np.log(probabilities / learned @ softmax(x)).mean(), np.zeros(3))
    np.testing.assert_allclose(
        em_label_shift(probabilities / learned, learned, 100), softmax(best.x), atol=1e-3
    )


def test_a_class_that_the_seed_set_lacks_gets_no_share():
    assert em_label_shift(np.full((4, 3), 1 / 3), np.array([0.5, 0.5, 0]), TUNING.mix_steps)[2] == 0


def test_the_probe_adapts_to_a_shift_that_favours_one_class():
    probe, labels = PROBE, np.arange(300) % 5
    rows = features_of(labels, 2, shift=0.9 * MEANS[0])
    assert np.mean(probe_logits(probe, rows).argmax(axis=1) == labels) < 0.9
    assert np.mean(adapted_opinion(probe, rows, TUNING).argmax(axis=1) == labels) > 0.98


@pytest.mark.parametrize("present", [[3], [1, 4]])
def test_the_probe_invents_no_classes_in_a_set_that_has_few(present):
    labels = np.resize(present, 300)
    opinion = adapted_opinion(PROBE, features_of(labels, 2), TUNING)
    assert np.mean(opinion.argmax(axis=1) == labels) > 0.95


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("present", [[0, 1, 2, 3, 4], [0, 1, 2, 3, 4, 5], [2]])
def test_a_new_class_is_found_and_a_shift_is_not_taken_for_one(present, shift):
    labels = np.resize(present, 300)
    rows = features_of(labels, 2, shift=shift * 0.5 * MEANS[6])
    assigned = adapted_opinion(PROBE, rows, TUNING).argmax(axis=1)
    assert np.mean(seem_unknown(references(SEED), rows, assigned, assigned, TUNING) == (labels == 5)) > 0.97


@pytest.mark.parametrize(
    "of_class_0",
    [
        SEED.features[::5].repeat(2, axis=0),
        np.concatenate([SEED.features[::5], SEED.features[:60:5] + 0.3 * features_of([6] * 12, 3)]),
        SEED.features[:1],
        SEED.features[:0],
    ],
    ids=["copies", "bursts", "one image", "no image"],
)
def test_a_class_is_known_however_its_seed_images_were_gathered(of_class_0):
    others, labels = SEED.labels > 0, np.arange(300) % 5
    seed = Encoded(
        np.r_[of_class_0, SEED.features[others]],
        np.r_[[0] * len(of_class_0), SEED.labels[others]].astype(int),
    )
    assert not seem_unknown(references(seed), features_of(labels, 2), labels, labels, TUNING).any()


def test_one_seed_image_is_no_error():
    state, labels = references(Encoded(*(each[:1] for each in SEED))), np.arange(5)
    assert not seem_unknown(state, features_of(labels, 2), labels, labels, TUNING).any()


def test_a_class_with_a_new_look_is_not_taken_for_an_unknown_one():
    labels = np.arange(300) % 5
    rows = features_of(labels, 2, shift=2 * MEANS[5] * (labels == 4)[:, None])
    assert not seem_unknown(references(SEED), rows, labels, labels, TUNING).any()
    assert seem_unknown(references(SEED), rows, labels, labels, replace(TUNING, emptied_class=0))[4::5].all()


@pytest.mark.parametrize("images", [40, 200], ids=["fewer images than features", "more"])
def test_the_probe_is_a_shrunken_linear_discriminant(images):
    rows, labels = (array[:images] for array in SEED)
    means = np.stack([rows[labels == label].mean(axis=0) for label in range(5)])
    shrinkage = TUNING.probe_shrinkage * rows.var(axis=0).sum() * np.eye(64)
    covariance = np.cov(rows - means[labels], rowvar=False, bias=True) + shrinkage
    unseen = features_of(np.arange(50) % 5, 2, shift=MEANS[5])
    expected = np.stack([multivariate_normal(mean, covariance).logpdf(unseen) for mean in means], axis=1)
    found = probe_logits(fit_probe(Encoded(rows, labels), 5, TUNING)[0], unseen)
    assert np.corrcoef(*((logits - logits[:, :1]).ravel() for logits in (found, expected)))[0, 1] > 0.99999
