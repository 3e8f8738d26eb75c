import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.preprocessing import normalize

from autoeval import InputError, Representation, frechet_distance
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import SAMPLE_CAP, Clean
from autoeval.methods.builtin import REPRESENTATIONS
from autoeval.methods.paper import PAPER_REPRESENTATIONS, WIDEST_COVARIANCE, feature_statistics
from autoeval.methods.signals import signals_for
from autoeval.methods.tuning import Tuning
from autoeval.models.outputs import Outputs

MEDIAN = Representation("median", lambda outputs, state: jnp.median(outputs.logits))
RAW = feature_statistics(lambda outputs: outputs.features)


def outputs(seed, count, width=16, offset=0.0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(count, width)) @ rng.normal(size=(width, width)) + offset
    return Outputs(3 * rng.normal(size=(count, 5)).astype(np.float32), features.astype(np.float32))


def reduce(representations, train, target, batch_size=32):
    """Padding is NaN, so it spoils any statistic that counts it."""
    reducer = fit_reducer(representations, Clean.of_classes(train, train.logits.argmax(axis=1), train))
    count, add = len(target.logits), jax.jit(reducer.add)
    rows_of = jax.jit(lambda batch: reducer.rows(reducer.streamed, batch))
    padded = jax.tree.map(lambda a: np.pad(a, ((0, batch_size), (0, 0)), constant_values=np.nan), target)
    totals = None
    for start in range(0, count, batch_size):
        positions = np.arange(start, start + batch_size, dtype=np.int32)
        batch = Outputs(padded.logits[positions], padded.features[positions])
        rows = rows_of(batch)
        totals = add(totals or reducer.start(batch, rows, count), batch, rows, positions, count)
    return reducer.finish(jax.device_get(reducer.close(totals)), count, "the set")


@pytest.mark.parametrize("batch_size", [1, 7, 128])
def test_any_batch_size_gives_numpys_statistics(batch_size):
    train, target = outputs(0, 300), outputs(1, 101)
    row = reduce([*PAPER_REPRESENTATIONS, MEDIAN], train, target, batch_size)
    unit, top = normalize(target.features), softmax(target.logits, axis=1).max(axis=1)
    np.testing.assert_allclose(row["mean"], unit.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(row["covariance"], np.cov(unit.T), atol=1e-6)
    np.testing.assert_allclose(row["fd"], frechet_distance(normalize(train.features), unit), atol=1e-5)
    np.testing.assert_allclose(row["confident"], [np.mean(top > t) for t in (0.7, 0.8, 0.9)], atol=1e-6)
    np.testing.assert_allclose(row["class_mix"], np.bincount(target.logits.argmax(axis=1)) / 101, atol=1e-6)
    np.testing.assert_allclose(row["median"], np.median(target.logits), atol=1e-6)


@pytest.mark.parametrize(("count", "offset"), [(5, 0), (2, 0), (3000, 0), (3000, 1e4)])
def test_streamed_distance_is_within_a_ten_thousandth_of_the_traces(count, offset):
    train, target = outputs(0, 500, 64, offset), outputs(1, count, 64, offset)
    traces = sum(np.cov(each.features.T).trace() for each in (train, target))
    expected = frechet_distance(train.features, target.features)
    assert reduce(RAW, train, target)["fd"][0] == pytest.approx(expected, abs=1e-4 * traces)


def test_extreme_logits_and_dead_features_give_finite_values():
    extreme = Outputs(np.tile(np.float32([1000, 0, 0, 0, 0]), (40, 1)), np.zeros((40, 16), np.float32))
    row = reduce([*REPRESENTATIONS, signals_for({}, Tuning())], outputs(0, 100), extreme)
    assert all(np.isfinite(value).all() for value in row.values())
    np.testing.assert_array_equal(row["confident"], 1)


def test_a_duplicated_set_has_the_same_statistics():
    train, target = outputs(0, 300), outputs(1, 500)
    once = reduce(PAPER_REPRESENTATIONS, train, target)
    often = reduce(PAPER_REPRESENTATIONS, train, jax.tree.map(lambda a: np.tile(a, (10, 1)), target))
    for name, value in once.items():
        np.testing.assert_allclose(often[name], value, rtol=0.01, atol=1e-5, err_msg=name)


def test_a_sample_is_capped():
    size = Representation("size", lambda outputs, state: len(outputs.logits))
    assert reduce([size], outputs(0, 9), outputs(1, SAMPLE_CAP + 50), 512)["size"] == SAMPLE_CAP


@pytest.mark.parametrize("count", [1, 50, 83, 84])
def test_a_set_with_fewer_images_than_features_gives_numpys_moments(count):
    target = outputs(1, count, 84, offset=100)
    row = reduce(RAW, outputs(0, 300, 84), target)
    expected = np.cov(target.features.T) if count > 1 else np.zeros((84, 84))
    np.testing.assert_allclose(row["covariance"], expected, atol=1e-3)


@pytest.mark.parametrize(("trained", "count"), [(400, 300), (400, 60), (60, 300), (70, 60)])
def test_wide_features_keep_an_exact_distance_and_a_bounded_covariance(trained, count):
    train, target = outputs(0, trained, 200), outputs(1, count, 200)
    row = reduce(RAW, train, target)
    assert row["covariance"].shape == (WIDEST_COVARIANCE, WIDEST_COVARIANCE)
    assert row["fd"][0] == pytest.approx(frechet_distance(train.features, target.features), rel=1e-4)


@pytest.mark.parametrize(
    ("representation", "message"),
    [
        (
            Representation("host", lambda o, s: np.asarray(o.logits), reduce="mean"),
            "cannot run under jax.jit",
        ),
        (Representation("scalar", lambda o, s: o.logits.sum(), reduce="mean"), "a row for each"),
        (Representation("undefined", lambda o, s: jnp.log(-1.0)), "undefined is NaN"),
        (Representation("object", lambda o, s: 0.0, fit=lambda clean: {"a": object()}), "numeric arrays"),
    ],
)
def test_faulty_representations_are_named(representation, message):
    with pytest.raises(InputError, match=message):
        reduce([representation], outputs(0, 9), outputs(1, 9))
