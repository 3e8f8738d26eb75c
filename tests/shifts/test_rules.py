import json
from collections import namedtuple
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoeval
from autoeval import InputError, Op, Recipe, Step
from autoeval.cli.options import parse_rules
from autoeval.opinions import companion as companion_training
from autoeval.shifts.ops.catalogue import TURNS
from autoeval.shifts.recipe import PAPER, WIDE
from autoeval.shifts.sampler import SeedImages, make_sampler


def draw_bars(subjects):
    """Two noisy 6 x 6 views of each subject's bar, which is vertical (1) or horizontal (0)."""
    rng = np.random.default_rng([0, *b"rules"])
    labels, places = np.arange(subjects) % 2, rng.integers(1, 5, subjects)
    columns = np.broadcast_to((np.arange(6) == places[:, None])[:, None], (subjects, 6, 6))
    bars = np.where(labels[:, None, None] == 1, columns, columns.swapaxes(1, 2))
    clean = rng.uniform(0, 0.15, (subjects, 1, 1)) + rng.uniform(0.6, 1, (subjects, 1, 1)) * bars
    views = (clean.repeat(2, axis=0) + rng.normal(0, 0.04, (2 * subjects, 6, 6))).clip(0, 1)
    return Bars(np.float32(views[..., None]), labels.repeat(2))


Bars = namedtuple("Bars", ["images", "labels"])
BARS, SWAP = draw_bars(60), {0: 1, 1: 0}
COMPASS = {"up": "left", "left": "down", "down": "right", "right": "up"}


def by_direction(images):
    """Right on every clean bar, turned or not."""
    spread = [images[..., 0].mean(axis=axis).std(axis=1) for axis in (2, 1)]
    return 50 * jnp.stack(spread, axis=1)


def turned(rule, low=1, high=1):
    return Recipe("turned", [Step("quarter_turn", low, high)], rules={"quarter_turn": rule})


@pytest.mark.parametrize("side", [12, 7])
def test_turns_equal_numpys(side):
    ramp, times = np.arange(side * side * 3, dtype=np.float32).reshape(side, side, 3), np.arange(-1, 5)
    ramp /= ramp.max()
    expected = {
        "quarter_turn": [np.rot90(ramp, k) for k in times],
        "mirror": [np.fliplr(ramp) if k % 2 else ramp for k in times],
        "flip": [np.flipud(ramp) if k % 2 else ramp for k in times],
    }
    for name, op in TURNS.items():
        assert np.array_equal(
            jax.jit(jax.vmap(op.apply, (None, 0, None)))(ramp, times + 0.3, None), expected[name]
        )


def test_turns_are_never_on_without_a_rule():
    assert not {step.op for step in (*WIDE.steps, *PAPER.steps)} & set(TURNS)
    for op in [*TURNS, Op("mine", lambda image, *_: image, rule=None)]:
        with pytest.raises(InputError, match="needs a rule"):
            Recipe("bad", [Step(op, 1, 1)])
    assert not any(step._is_turn for step in WIDE.with_rules({"orientation": "keep", "flip": "forbid"}).steps)
    assert (WIDE.rule_for("blur"), WIDE.rule_for("mirror")) == ("keep", "forbid")


def test_labels_follow_any_order_of_turns_in_any_part_of_a_set():
    up = np.pad(np.ones((2, 1), np.float32), ((0, 3), (2, 2)))
    arrows = np.stack([np.rot90(up, k) for k in range(4)] * 10)
    rules = {"quarter_turn": COMPASS, "mirror": {"left": "right", "right": "left"}}
    down = Op("upside down", lambda image, *_: image[::-1], rule={"up": "down", "down": "up"})
    steps = [Step("quarter_turn", -1.5, 2.5), Step("mirror", 0, 1), Step(down, 0, 0, probability=0.7)]
    recipe = Recipe("compass", steps, shuffle=True, mixed=0.5, rules=rules)
    for number in range(12):
        drawn = autoeval.draw_set(arrows, list(COMPASS) * 10, number, recipe=recipe, set_size=40)
        shown = np.abs(drawn.images[:, None, ..., 0] - arrows[:4]).sum(axis=(2, 3)).argmin(axis=1)
        assert drawn.labels.tolist() == [list(COMPASS)[each] for each in shown]
    assert (
        Recipe.from_dict(json.loads(json.dumps(recipe.to_dict())), ops=[down]).to_dict() == recipe.to_dict()
    )


def test_the_companion_and_the_calibration_obey_the_rules():
    recipe = PAPER.with_rules({"colour": "forbid", "background": "forbid", "quarter_turn": SWAP})
    assert recipe.background.probability == 0
    for each in (recipe, recipe._restrict(WIDE), companion_training.companion_recipe(recipe)):
        used = {step.op for step in each.steps if step.probability}
        assert not used & {"colour", "duotone", "invert", "binarise", "overlay", "autocontrast", "texture"}
        assert each.rule_for("quarter_turn") == {"0": "1", "1": "0"} and "quarter_turn" in used


def test_rules_in_a_recipes_own_fields_act_as_those_of_with_rules():
    rules = {"colour": "forbid", "mirror": "keep"}
    assert (
        replace(WIDE, rules=rules)
        == WIDE.with_rules(rules)
        == Recipe.from_dict(WIDE.with_rules(rules).to_dict())
    )
    assert replace(WIDE, rules=None) == WIDE
    dark = WIDE.with_rules({"light": "forbid"})
    assert (dark.rule_for("gamma"), dark.rule_for("invert")) == ("forbid", "keep")
    with pytest.raises(InputError, match="forbids gamma already"):
        dark.with_rules({"gamma": "keep"})


def test_a_set_is_drawn_again_where_rules_name_numbered_classes():
    recipe = turned({"wide": "tall", "tall": "wide"})
    drawn = autoeval.draw_set(*BARS[:2], 0, recipe=recipe, classes=["wide", "tall"], set_size=20)
    assert np.array_equal(by_direction(drawn.images).argmax(axis=1), drawn.labels)


def test_the_companion_learns_mapped_labels():
    recipe = replace(turned(SWAP), companion_images=0.5)
    sampler = make_sampler(recipe, SeedImages(*BARS[:2], indices_of=lambda names: names.astype(int)), None, 0)
    maps = companion_training._small_grey_source(sampler).label_maps
    assert len(maps) == len(companion_training.companion_recipe(recipe).steps)
    assert maps[0].tolist() == [[0, 1], [1, 0]] * 2 and np.all(maps[1:] == np.arange(2))


def test_without_colour_ops_the_colour_stays():
    images = np.zeros((20, 12, 12, 3), np.float32)
    images[:, 3:9, 3:9, 0] = 0.8
    off = {name: "forbid" for name in ("colour", "background", "occlusion", "noise", "compression")}
    steps = [step for step in WIDE.steps if step.family in ("colour", "polarity", "stroke", "light")]
    recipe = Recipe("red", [replace(step, probability=1) for step in steps]).with_rules(off)
    for number in range(10):
        red, green, blue = autoeval.draw_set(images, [0] * 20, number, recipe=recipe, set_size=8).images.T
        assert np.all(red >= green - 1e-6) and np.allclose(green, blue) and (red - green).max() > 0


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"mirorr": "keep"}, "no op or family"),
        ({"mirror": "maybe"}, "must be 'keep', 'forbid'"),
        ({"mirror": {"b": "d"}}, "both directions"),
        ({"mirror": COMPASS}, "2 times over"),
        ({"rotation": SWAP}, "keep or forbid"),
        ({"mirror": {"b": "d", "d": "b"}}, "In the rule for mirror: The labels include b, d"),
    ],
)
def test_bad_rules(rules, message):
    with pytest.raises(InputError, match=message):
        autoeval.draw_set(*BARS[:2], 0, recipe=turned("keep").with_rules(rules))


def test_rules_as_typed():
    typed = ["colour=Forbid", "quarter_turn = up:left:down:right", "mirror=b:d, p:q"]
    assert parse_rules(typed) == {
        "colour": "forbid",
        "quarter_turn": COMPASS,
        "mirror": dict(zip("bdpq", "dbqp", strict=True)),
    }
    for text in ("mirror", "mirror=b", "mirror=a:b,b:c"):
        with pytest.raises(InputError, match="must look like"):
            parse_rules([text])


def test_the_check_flags_a_turn_that_keeps_labels_and_passes_one_that_maps_them():
    def moves(rule):
        recipe = Recipe("turned", [Step("brightness", 0.6, 1.4)]).with_rules({"quarter_turn": rule})
        return autoeval.check_recipe(by_direction, *BARS[:2], recipe=recipe)

    found = [
        (each.op, each.source, each.target, each.share, each.images, each.mutual) for each in moves("keep")
    ]
    assert found == [("quarter_turn", "0", "1", 1, 60, True), ("quarter_turn", "1", "0", 1, 60, True)]
    assert moves(SWAP) == []
    with pytest.raises(InputError, match="confidently right"):
        autoeval.check_recipe(lambda images: by_direction(images) / 99, *BARS[:2], recipe=turned("keep"))


def test_the_check_flags_colour_ops_where_colour_is_the_label():
    labels = np.arange(90) % 3
    images = np.ones((90, 6, 6, 1), np.float32) * np.eye(3, dtype=np.float32)[labels, None, None]
    recipe = Recipe("tinted", [Step("recolour", 0.2, 1), Step("blur", 0.01, 0.09)])

    def moves(**rules):
        return autoeval.check_recipe(
            lambda x: 20 * x.mean(axis=(1, 2)), images, labels, recipe=recipe, rules=rules
        )

    assert [(each.op, each.mutual) for each in moves()] == [("recolour", True)] * 3
    assert moves(colour="forbid") == []


def test_a_model_that_collapses_is_not_flagged(own_model, seed_set):
    recipe = Recipe("dark", [Step("brightness", 0, 0)])
    assert autoeval.check_recipe(lambda images: 20 * own_model(images), *seed_set, recipe=recipe) == []
    assert jax.nn.softmax(20 * own_model(np.zeros((1, 144)))).max() > 0.8


def test_training_learns_the_mapped_labels_and_records_its_recipe(tmp_path):
    """Each class has bars at other places, and the turned ones come from augmentation alone."""
    images = np.zeros((64, 12, 12), np.float32)
    images[:32, :, 2:4] = images[32:, 2:4] = 1
    labels, others = ["tall"] * 32 + ["wide"] * 32, images[[0, 32], ::-1, ::-1, None]
    rules = {"quarter_turn": {"tall": "wide", "wide": "tall"}, "mirror": "keep"}
    autoeval.save_model(autoeval.train(images, labels, size=12, epochs=60, rules=rules), tmp_path / "model")
    model = autoeval.load_model(tmp_path / "model")
    assert np.all(jax.nn.softmax(model(others)[0]).diagonal() > 0.9)
    steps = [
        (each["op"], each["family"], each["probability"], each["rule"])
        for each in model.augmentation["steps"]
    ]
    assert steps == [
        ("mirror", "mirror", 1, "keep"),
        ("quarter_turn", "quarter_turn", 1, rules["quarter_turn"]),
    ]
    assert model.augmentation["order"] == "as listed"
    assert Recipe.from_dict(model.augmentation["recipe"]).rule_for("mirror") == "keep"
