from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import autoeval
from autoeval import InputError, Step
from autoeval.shifts.recipe import PHOTO
from tests.helpers import BRIEF_TUNING

STEPS = [Step("rotation", -60, 60, probability=0.15, spread=0.3, family=str(index)) for index in range(12)]
UNUSED = autoeval.Estimator("unused", lambda columns, state: columns["mean"][:, 0], requires=["mean"])
SETTINGS = {"recipe": replace(PHOTO, steps=STEPS), "sets": 80, "set_size": 96, "tuning": BRIEF_TUNING}


@pytest.mark.slow
def test_values_are_those_of_separate_fits_and_the_encoder_runs_once(own_model, seed_set, held_out):
    encoded = Counter()

    def encoder(images):
        encoded[phase] += len(images)
        return np.asarray(images).reshape(len(images), -1)

    models = {
        "half blind": lambda images: own_model(images * (np.arange(12) < 6)[:, None]),
        "whole": own_model,
    }
    phase = "rank"
    best, worst = autoeval.rank(
        models,
        *seed_set,
        held_out[0],
        encoder=encoder,
        class_prior="estimate",
        estimators=[UNUSED],
        **SETTINGS,
    )
    phase = "fit"
    alone = autoeval.fit(own_model, *seed_set, encoder=encoder, only=["ensemble"], **SETTINGS).estimate(
        held_out[0], class_prior="estimate"
    )

    assert (best.name, worst.name) == ("whole", "half blind") and best.seed_accuracy > worst.seed_accuracy
    assert (best.value, *best.interval) == pytest.approx((alone.value, *alone.interval), abs=5e-3)
    assert best.ties == worst.ties == ()
    assert encoded["rank"] < 1.1 * encoded["fit"]


@pytest.mark.slow
def test_models_that_cannot_be_told_apart_are_named(own_model, seed_set, held_out):
    models = {
        "model": own_model,
        "twin": lambda images: 1.01 * own_model(images),
        "blind": lambda images: own_model(images * (np.arange(12) < 5)[:, None]),
    }
    recipe = replace(SETTINGS["recipe"], companion_images=0, shifts=None)
    rows = autoeval.rank(models, *seed_set, held_out[0], **SETTINGS | {"recipe": recipe, "sets": 60})
    assert {row.name: row.ties for row in rows} == {"model": ("twin",), "twin": ("model",), "blind": ()}


def test_the_label_rules_are_checked():
    is_light = np.arange(200) % 2
    images = 0.1 + 0.7 * is_light[:, None, None] + 0.1 * np.random.default_rng(0).random((200, 12, 12))
    models = {"mean": lambda batch: (batch.mean(axis=(1, 2)) - 0.5) * np.float32([-20, 20])}
    settings = {"recipe": autoeval.Recipe("mine", [Step("invert", 1, 1)]), "sets": 12, "set_size": 50}
    with pytest.raises(InputError, match=r"mean: Confident predictions change class.*No other op is left"):
        autoeval.rank(models, images, is_light, images, **settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": {}}, "dict from names to models"),
        ({"models": {"fine": np.square, "broken": 3}}, "broken: The model must be callable"),
        ({"target": "nowhere"}, "nowhere"),
        ({"metaset": "sets"}, "stores no meta-sets"),
    ],
)
def test_bad_input_is_refused_before_any_fit(own_model, seed_set, change, message, capsys):
    usual = {
        "models": {"own": own_model},
        "images": seed_set[0],
        "labels": seed_set[1],
        "target": seed_set[0],
    }
    with pytest.raises(InputError, match=message):
        autoeval.rank(**usual | change)
    assert "Model 1 of" not in capsys.readouterr().err
