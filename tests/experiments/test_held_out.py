from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

import autoeval
from autoeval.io.readers import ImageSet
from experiments import held_out

KEY = jax.random.key(0)
PICTURE = Image.fromarray(load_sample_images().images[0]).resize((60, 40))


def applied(op, picture, magnitude):
    return 255 * np.asarray(jax.jit(op)(np.float32(picture) / 255, np.float32(magnitude), KEY))


@pytest.mark.parametrize("picture", [PICTURE, Image.new("RGB", (60, 40), (9, 200, 0))])
def test_equalise_is_pillows(picture):
    np.testing.assert_allclose(applied(held_out.equalise, picture, 0), ImageOps.equalize(picture), atol=0.01)


def test_shear_is_pillows_away_from_the_edges():
    expected = PICTURE.transform(PICTURE.size, Image.AFFINE, (1, 0.3, -6, 0, 1, 0), Image.BILINEAR)
    np.testing.assert_allclose(
        applied(held_out.shear, PICTURE, 0.3)[:, 8:-8], np.array(expected)[:, 8:-8], atol=1.5
    )


def test_cutout_covers_its_share_and_warm_light_has_a_black_bodys_colour():
    white = np.full((40, 40, 3), 255)
    assert np.mean(applied(held_out.cutout, white, 0.5) < 200) == 0.25
    # In sRGB, one of 3,000 K is about #ffb46b.
    np.testing.assert_allclose(
        applied(held_out.colour_temperature, white, 3000)[0, 0], [255, 180, 107], atol=4
    )


def test_transformed_targets_have_every_image_once():
    images = np.random.default_rng(0).random((20, 24, 24, 3), np.float32)
    versions = held_out.with_transformed({"noise": ImageSet(images, np.arange(20))})
    assert list(versions) == ["noise", "noise-A", "noise-B"]
    for name in ("noise-A", "noise-B"):
        assert sorted(versions[name].labels) == list(range(20))
        assert np.abs(versions[name].images - images[versions[name].labels]).mean() > 0.05


@pytest.mark.parametrize("name", ["wide", "photo", "imaging", "paper"])
def test_every_built_in_recipe_keeps_its_other_ops_and_passes_the_check(name):
    recipe = autoeval.Recipe.named(name)
    used = held_out.require_unseen(held_out.without_held_out(recipe))
    assert {step.op for step in recipe.steps if step.probability} - held_out.HELD_OUT <= set(used)


def test_the_check_refuses_a_recipe_with_a_held_out_op(monkeypatch):
    wide, paper = map(autoeval.Recipe.named, ("wide", "paper"))
    reduced = held_out.without_held_out(wide)
    assert len(held_out.require_unseen(reduced)) == len(wide.steps) - 4
    assert held_out.without_held_out(paper) is paper and held_out.require_unseen(paper)
    with pytest.raises(autoeval.InputError, match="duotone, occlusion, recolour, shear"):
        held_out.require_unseen(wide)
    with pytest.raises(autoeval.InputError, match="colour_temperature, equalise"):
        held_out.require_unseen(held_out.GROUPS[1])
    monkeypatch.setattr(held_out, "companion_recipe", lambda recipe: replace(paper, steps=wide.steps[:5]))
    with pytest.raises(autoeval.InputError, match=r"ops: shear\."):
        held_out.require_unseen(reduced)
