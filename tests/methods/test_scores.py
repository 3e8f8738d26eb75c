"""Each score against a plain statement of its formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import entropy, wasserstein_distance
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from autoeval.metaset.representation import Clean
from autoeval.methods import signals
from autoeval.methods.builtin import REPRESENTATIONS
from autoeval.methods.confidence import CONFIDENCE
from autoeval.methods.distances import ATC_DIST, SEMI_STRUCTURED
from autoeval.methods.transport import TRANSPORT
from autoeval.methods.tuning import Tuning
from autoeval.models.outputs import Outputs
from autoeval.opinions.second_model import SecondModel
from autoeval.opinions.views import INVARIANCE

CLASSES = 5
OF_THE_MODEL = signals.signals_for({}, Tuning())
(AGREEMENT,) = SecondModel().methods(Tuning()).representations


def labelled(seed, count, lead, favour=0.0):
    """Overconfident logits in which the true class leads, and in which class 0 may be favoured."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % CLASSES
    logits = 4 * (rng.normal(size=(count, CLASSES)) + lead * np.eye(CLASSES)[labels])
    logits[:, 0] += favour
    features = logits @ np.random.default_rng(9).normal(size=(CLASSES, 12)) + rng.normal(size=(count, 12))
    return Outputs(logits.astype(np.float32), features.astype(np.float32)), labels


SEED, LABELS = labelled(0, 400, 2.5)
CLEAN = Clean.of_classes(SEED, LABELS, SEED)
TARGET, _ = labelled(1, 300, 1.2, favour=4)
P = softmax(np.float64(TARGET.logits), axis=1)
SCALED_SEED, SCALED = (
    softmax(np.float64(each.logits) / CLEAN.temperature, axis=1) for each in (SEED, TARGET)
)
ERRORS = np.sum(SEED.logits.argmax(axis=1) != LABELS)


@pytest.fixture(scope="module")
def row(row_of):
    return row_of([*REPRESENTATIONS, OF_THE_MODEL], CLEAN, TARGET)


def assigned_probabilities(probabilities, prior):
    classes = np.repeat(np.arange(CLASSES), np.rint(np.multiply(prior, len(probabilities))).astype(int))
    images, places = linear_sum_assignment(probabilities[:, classes], maximize=True)
    return probabilities[images, classes[places]]


def test_the_temperature_makes_the_labels_most_likely():
    grid = np.geomspace(0.2, 20, 2000)
    losses = [-log_softmax(np.float64(SEED.logits) / t, axis=1)[np.arange(400), LABELS].mean() for t in grid]
    assert CLEAN.temperature == pytest.approx(grid[np.argmin(losses)], rel=0.01)


def test_confidence_entropy_and_doc(row):
    assert row["average_confidence"] == pytest.approx(P.max(axis=1).mean(), abs=1e-5)
    assert row["entropy"] == pytest.approx(entropy(P, axis=1).mean(), abs=1e-5)
    drop = softmax(SEED.logits, axis=1).max(axis=1).mean() - P.max(axis=1).mean()
    assert row["doc"] == pytest.approx(1 - ERRORS / 400 - drop, abs=1e-5)


def test_atc_with_both_scores(row):
    scores = (lambda p: p.max(axis=1), lambda p: -entropy(p, axis=1))
    for found, score in zip(row["atc"], scores, strict=True):
        # Any threshold between the last error's score and the next is the method's.
        low, high = np.sort(score(SCALED_SEED))[[ERRORS - 1, ERRORS]]
        assert np.mean(score(SCALED) >= high) - 1e-6 <= found <= np.mean(score(SCALED) > low) + 1e-6


@pytest.mark.parametrize("prior", [[0.2] * 5, [0.5, 0.3, 0.2, 0, 0]])
def test_cot_and_cott_equal_an_exact_assignment(row_of, prior):
    cot, cott = row_of([TRANSPORT], CLEAN, TARGET, np.float32(prior))["transport"]
    assigned = assigned_probabilities(SCALED, prior)
    assert cot == pytest.approx(assigned.mean(), abs=0.003)
    threshold = np.sort(assigned_probabilities(SCALED_SEED, [0.2] * 5))[ERRORS - 1 : ERRORS + 1].mean()
    assert cott == pytest.approx(np.mean(assigned >= threshold), abs=0.015)


def test_cot_holds_when_the_model_collapses_to_one_class(row_of):
    collapsed, _ = labelled(2, 300, 0.5, favour=14)
    assigned = assigned_probabilities(softmax(np.float64(collapsed.logits) / CLEAN.temperature, 1), [0.2] * 5)
    assert row_of([TRANSPORT], CLEAN, collapsed)["transport"][0] == pytest.approx(assigned.mean(), abs=0.003)


def test_nuclear_norm_dispersion_and_mde(row):
    assert row["nuclear_norm"] == pytest.approx(np.linalg.norm(P, "nuc") / np.sqrt(300 * CLASSES), abs=1e-4)
    groups = [TARGET.features[P.argmax(axis=1) == k] for k in range(CLASSES)]
    scatter = sum(len(g) * np.sum((g.mean(axis=0) - TARGET.features.mean(axis=0)) ** 2) for g in groups)
    assert row["dispersion"] == pytest.approx(np.log(scatter / (CLASSES - 1)) - np.log(300), abs=1e-4)
    energy = -logsumexp(TARGET.logits, axis=1)
    assert row["mde"] == pytest.approx(logsumexp(energy) - energy.mean() - np.log(300), abs=1e-4)


@pytest.mark.parametrize("scale", [1.0, 0.1])
def test_both_branches_of_mano(row_of, scale):
    seed, target = (Outputs(np.float32(scale) * each.logits, each.features) for each in (SEED, TARGET))
    assert (-log_softmax(seed.logits, axis=1).mean() > 5) == (scale == 1)
    taylor = 1 + target.logits + target.logits**2 / 2
    q = softmax(target.logits, 1) if scale == 1 else normalize(taylor - taylor.min(1, keepdims=True), "l1")
    found = row_of(CONFIDENCE, Clean.of_classes(seed, LABELS, seed), target)["mano"]
    assert found == pytest.approx(np.mean(q**4) ** 0.25, abs=1e-5)


def test_mmd_and_sliced_wasserstein(row):
    a, b = normalize(SEED.features), normalize(TARGET.features)
    width = np.median(cdist(a, a, "sqeuclidean"))
    aa, bb, ab = (np.exp(-cdist(x, y, "sqeuclidean") / width).mean() for x, y in [(a, a), (b, b), (a, b)])
    assert row["mmd"] == pytest.approx(np.sqrt(aa + bb - 2 * ab), abs=1e-4)
    directions = next(r for r in REPRESENTATIONS if r.name == "sliced_wasserstein").fit(CLEAN)["directions"]
    expected = np.mean([wasserstein_distance(a @ each, b @ each) for each in directions.T])
    assert row["sliced_wasserstein"] == pytest.approx(expected, abs=1e-5)


def test_agreement_and_invariance(row_of):
    views = np.float32(TARGET.logits[:, None] + 3 * np.random.default_rng(0).normal(size=(300, 4, CLASSES)))
    target = Outputs(TARGET.logits, TARGET.features, {"views": views, "second_model": views[:, 0]})
    found, kept = row_of([AGREEMENT, INVARIANCE], CLEAN, target), views.argmax(2) == P.argmax(1)[:, None]
    assert found["agreement"] == pytest.approx(kept[:, 0].mean())
    confidences = np.sqrt(P.max(axis=1)[:, None] * softmax(views, axis=2).max(axis=2))
    assert found["invariance"] == pytest.approx(np.mean(kept * confidences), abs=1e-5)


def test_the_semi_structured_representation(row_of):
    found, state = row_of([SEMI_STRUCTURED], CLEAN, TARGET)["semi_structured"], SEMI_STRUCTURED.fit(CLEAN)
    rows = (TARGET.features - state["mean"]) @ state["basis"]
    histograms = [np.histogram(column.clip(-3, 3), 30, (-3, 3))[0] / 300 for column in rows.T]
    np.testing.assert_allclose(found[:30].T, histograms, atol=0.004)
    clusters = KMeans(10, init=state["centres"], n_init=1, max_iter=10, tol=0).fit(rows)
    np.testing.assert_allclose(found[30:40], clusters.cluster_centers_, atol=1e-3)
    chosen = [rows.mean(axis=0)]
    for _ in range(100):
        chosen.append(rows[cdist(rows, chosen).min(axis=1).argmax()])
    np.testing.assert_allclose(found[40:], chosen[1:], atol=1e-3)


@pytest.mark.parametrize("labels", [LABELS, SEED.logits.argmax(axis=1)], ids=["errors", "no errors"])
def test_the_seed_set_as_target_gives_its_accuracy(row_of, labels):
    clean = Clean.of_classes(SEED, labels, SEED)
    row = row_of([*CONFIDENCE, TRANSPORT], clean, SEED)
    assert [*row["atc"], *row["doc"], row["transport"][1]] == pytest.approx([clean.accuracy] * 4, abs=0.003)


def test_no_score_grows_with_the_count(row_of, row):
    tripled = row_of(
        [*REPRESENTATIONS, OF_THE_MODEL], CLEAN, jax.tree.map(lambda a: np.tile(a, (3, 1)), TARGET)
    )
    # Clusters are found in parts, so their signals agree over the set and not for each image.
    np.testing.assert_allclose(tripled["signals"].mean(axis=0), row["signals"].mean(axis=0), atol=0.02)
    row, tripled["signals"] = row | {"signals": row["signals"][:, :8]}, tripled["signals"][:300, :8]
    for name, value in row.items():
        np.testing.assert_allclose(tripled[name], value, rtol=0.01, atol=1e-3, err_msg=name)


@pytest.mark.parametrize(("in_a_class", "used"), [(6, False), (20, False), (1000, True)])
def test_signals_are_alike_on_seed_images_and_on_fresh_ones(in_a_class, used):
    """Sample sets are made of seed images, so a signal that knows their labels would mislead on targets."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((50, 144), np.float32) / 12

    def drawn(count):
        labels = np.arange(count) % 50
        features = centres[labels] + 0.25 * rng.standard_normal((count, 144), np.float32)
        return Outputs(jnp.asarray(20 * features @ centres.T), jnp.asarray(features)), labels

    (seed, labels), (fresh, _) = drawn(50 * in_a_class), drawn(50 * in_a_class)
    state = OF_THE_MODEL.fit(Clean.of_classes(seed, labels, seed))
    cosines = [
        OF_THE_MODEL.compute(each, state)[:, OF_THE_MODEL.entries.index("cosine")].mean().item()
        for each in (seed, fresh)
    ]
    assert cosines[0] == pytest.approx(cosines[1], abs=0.005) and (cosines[0] > 0.2) == used


def test_cosines_to_others_leave_the_image_out():
    rng = np.random.default_rng(0)
    rows, shares = np.float32(normalize(rng.normal(size=(9, 20)))), rng.dirichlet(np.ones(3), 9)
    centres = np.stack([np.delete(shares, n, 0).T @ np.delete(rows, n, 0) for n in range(9)])
    expected = np.einsum("nd,nkd->nk", rows, centres / np.linalg.norm(centres, axis=2, keepdims=True))
    np.testing.assert_allclose(jax.jit(signals._cosines_to_others)(rows, shares), expected, atol=1e-4)


def test_clusters_mark_wrong_predictions_alike_in_small_and_large_sets():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(1900) % 12)
    features = np.float32(0.2 * rng.normal(size=(12, 400))[labels] + rng.normal(size=(1900, 400)))
    logits = np.float32(3 * np.eye(12)[labels] + 1.3 * rng.normal(size=(1900, 12)))
    state, predicted = {"temperature": 1.0, "class_prior": np.full(12, 1 / 12, np.float32)}, logits.argmax(1)
    clustered = jax.jit(lambda *given: signals._cluster_signals(*given, state, Tuning())["own clusters"])
    whole = clustered(Outputs(logits, features), predicted)
    assert whole[predicted == labels].mean() > 3 * whole[predicted != labels].mean()
    parts = [
        clustered(Outputs(logits[at], features[at]), predicted[at]) for at in np.split(np.arange(1900), 10)
    ]
    assert whole.mean() == pytest.approx(np.mean(parts), abs=0.04)


def test_atc_dist_also_counts_images_far_from_the_training_set_as_wrong(row_of, row):
    train, target = labelled(2, 600, 2.5)[0], Outputs(TARGET.logits, 1.5 * TARGET.features)
    neighbours = NearestNeighbors(n_neighbors=25).fit(train.features)
    on_seed, on_target = (neighbours.kneighbors(each.features)[0].mean(axis=1) for each in (SEED, target))
    threshold = np.sort(SCALED_SEED.max(axis=1))[[ERRORS - 1, ERRORS]].mean()
    expected = np.mean((SCALED.max(axis=1) > threshold) & (on_target <= np.percentile(on_seed, 99)))
    found = row_of([ATC_DIST], Clean.of_classes(SEED, LABELS, train), target)["atc_dist"]
    assert found == pytest.approx(expected, abs=0.004) and found < row["atc"][0] - 0.05
