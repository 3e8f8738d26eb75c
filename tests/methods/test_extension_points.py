"""What the default estimator does, a user's own parts can do."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import autoeval
from autoeval import Estimator, InputError, Recipe, Representation, Step
from autoeval.evaluator.calibration import Calibration
from autoeval.metaset.table import Table
from autoeval.methods.builtin import direct
from autoeval.methods.estimator import columns_for
from autoeval.methods.tuning import Tuning
from autoeval.shifts.sampler import SetContents
from tests.helpers import BRIEF_TUNING, LIGHT_WIDE


def second_opinion(outputs, state):
    agrees = outputs.others["second_model"].argmax(axis=1) == outputs.logits.argmax(axis=1)
    return jax.numpy.stack([jax.nn.softmax(outputs.logits).max(axis=1), agrees], axis=1)


OPINION = Representation(
    "opinion",
    second_opinion,
    reduce="mean",
    requires=["second_model"],
    entries=["sure", "agrees"],
    by_image=True,
)
AGREEING = Estimator(
    "agreeing",
    lambda columns, state: columns["opinion/agrees"].mean(axis=1),
    requires=["opinion/agrees"],
    by_image=lambda columns, state: columns["opinion/agrees"][..., 0],
)
OWN = {"representations": [OPINION], "estimators": [AGREEING]}
TURNS = Recipe("turns", [Step("rotation", -50, 50, spread=0.1)])


def test_own_parts_read_another_model_and_give_the_headline(own_model, lenet, seed_set, held_out, tmp_path):
    settings = {"sets": 60, "set_size": 200, "recipe": LIGHT_WIDE, "metaset": tmp_path / "sets"}
    settings |= {"only": [], "tuning": BRIEF_TUNING}
    evaluator = autoeval.fit(own_model, *seed_set, second_model=lenet, method="agreeing", **OWN, **settings)
    images = held_out[0][:200] / np.float32(255)
    agrees = np.asarray(lenet(images)[0]).argmax(axis=1) == own_model(images).argmax(axis=1)

    result = evaluator.estimate(images)
    assert (result.method, result.value) == ("agreeing", pytest.approx(agrees.mean()))
    assert 0 < result.interval[0] < result.value < result.interval[1]
    likely_errors = [int(each.name.split()[1]) for each in result._details.findings.likely_errors]
    assert len(likely_errors) == 12 and not agrees[likely_errors].any()

    evaluator.save(tmp_path / "evaluator")
    assert (
        autoeval.load(tmp_path / "evaluator", model=own_model, second_model=lenet, **OWN).estimate(images)
        == result
    )
    errors = autoeval.load_metaset(tmp_path / "sets").validation_rmse([AGREEING])
    assert errors["agreeing"] == evaluator.validation_rmse["agreeing"]


def assert_refused_early(model, seed_set, settings, message, folder):
    """A trained companion would be in the cache, and any set in the folder."""
    with pytest.raises(InputError, match=message):
        autoeval.fit(model, *seed_set, metaset=folder, cache=(cache := {}), tuning=BRIEF_TUNING, **settings)
    assert not cache and not list(folder.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"representations": [OPINION]}, "opinion requires the model second_model"),
        ({"estimators": [AGREEING]}, "agreeing requires opinion/agrees"),
        ({"estimators": [Estimator("e", len, requires=["atc/odds"])]}, "It has atc/confidence, atc/entropy"),
        ({"method": "nearest"}, "There is no estimator 'nearest'"),
    ],
)
def test_what_is_lacking_is_named_before_any_set_is_made(own_model, seed_set, settings, message, tmp_path):
    assert_refused_early(own_model, seed_set, settings, message, tmp_path)


def test_a_signal_is_found_by_name_whichever_models_there_are(own_model, lenet, seed_set):
    reader = direct("reader", "signals/views")

    def views_signal(**models):
        settings = {"sets": 4, "set_size": 20, "recipe": TURNS, "extra_scores": ["invariance"]}
        table = autoeval.make_metaset(
            own_model, *seed_set, estimators=[reader], only=[], **settings, **models
        ).table
        return table.entries["signals"].index("views"), columns_for(reader, table)

    (place, alone), (later_place, beside) = views_signal(), views_signal(second_model=lenet)
    assert (place, later_place) == (10, 11)
    np.testing.assert_allclose(alone["signals/views"], beside["signals/views"], atol=1e-5)


def top(outputs, state):
    return outputs.logits.max(axis=1)


TOP = Representation("top", top, reduce="mean")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"representations": [replace(TOP, compute=lambda outputs, state: outputs.logit)]},
            r"representation top fails \(test_extension_points.py, line \d+\): AttributeError",
        ),
        ({"representations": [replace(TOP, finish=lambda value, state: np.nan)]}, "top is NaN"),
        (
            {"estimators": [Estimator("e", lambda columns, state: columns["atcc"], requires=["atc"])]},
            "estimator e fails.*KeyError",
        ),
        (
            {"estimators": [Estimator("e", lambda columns, state: columns["atc"], requires=["atc"])]},
            "one finite value",
        ),
        (
            {"recipe": Recipe("r", [Step(autoeval.Op("half", lambda image, *_: image[::2]), 0, 1)])},
            "half turned the shape",
        ),
    ],
)
def test_a_wrong_part_is_refused_before_any_set_is_made(own_model, seed_set, settings, message, tmp_path):
    assert_refused_early(own_model, seed_set, settings, message, tmp_path)


def test_an_estimator_that_keeps_its_fit_outside_its_state_ends_with_the_whole_table():
    has, sizes = np.random.default_rng(0).random((12, 200)) < 0.2, []

    def fit(training, validation, key):
        sizes.append(len(training))
        return {}

    def fit_on_all_alone(training, validation, key):
        assert len(training) == 150
        return {}

    estimators = [
        Estimator(name, lambda columns, state: columns["x"], fit=each)
        for name, each in {"outside": fit, "needs all": fit_on_all_alone}.items()
    ]
    table = Table(np.arange(200), np.full(200, 0.5), {"x": np.full((200, 1), 0.6)})
    contents = SetContents(dict(zip("abcdefghijkl", has, strict=True)), np.zeros(200, bool))
    fitted = Calibration(["outside", "needs all"], None, 0, Tuning(), contents).fit(estimators, table, table)
    assert sizes[-1] == 150 > max(sizes[:-1])
    assert fitted.error_quantiles == {"outside": pytest.approx(0.1 / np.sqrt(0.6 * 0.4))}


def test_the_dry_run_lets_an_estimator_read_a_column_that_it_does_not_name(quick_fit, own_model, seed_set):
    reads_more = Estimator("e", lambda columns, state: columns["confident"][:, 0], requires=["fd"])
    errors = quick_fit(own_model, *seed_set, estimators=[reads_more], only=["threshold_0.7"]).validation_rmse
    assert errors["e"] == pytest.approx(errors["threshold_0.7"])
