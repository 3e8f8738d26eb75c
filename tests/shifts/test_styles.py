import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_dilation, binary_erosion
from sklearn.datasets import load_sample_images

import autoeval
from autoeval import Recipe, Step

STYLES = ("sketch", "cartoon", "paint", "spectrum")
PHOTOGRAPHS = np.stack([Image.fromarray(each).resize((64, 48)) for each in load_sample_images().images])


def changed(op, magnitude, images=PHOTOGRAPHS, number=0):
    recipe = Recipe(op, [Step(op, magnitude, magnitude)])
    drawn = autoeval.draw_set(images, [0, 1], number, recipe=recipe, set_size=2)
    return drawn.images[np.argsort(drawn.labels)]


def test_a_sketch_is_white_apart_from_lines_along_the_edges():
    square = np.zeros((48, 64), bool)
    square[12:36, 16:48] = True
    dark = changed("sketch", 1, np.stack([0.8 - 0.6 * square] * 2))[0, ..., 0] < 0.5
    edge = binary_dilation(square, iterations=3) & ~binary_erosion(square, iterations=3)
    assert dark[~edge].sum() == 0 and dark.sum() > 100


def test_a_cartoon_is_mostly_of_a_few_levels():
    assert np.isin(changed("cartoon", 3), [0, 0.5, 1]).mean() > 0.7 > np.mean(PHOTOGRAPHS % 127 == 0)


def test_spectrum_takes_one_images_amplitudes_and_keeps_the_phases():
    faint = np.float32(0.4 + 0.2 * PHOTOGRAPHS / 255)
    before, after = (np.fft.rfft2(each, axes=(1, 2)) for each in (faint, changed("spectrum", 1, faint)))
    np.testing.assert_allclose(np.abs(after[0]), np.abs(after[1]), atol=0.01)
    strong = np.minimum(np.abs(before), np.abs(after)) > 0.5
    np.testing.assert_allclose(np.angle(after * before.conj())[strong], 0, atol=0.01)


def test_paint_changes_details_and_keeps_the_picture():
    change = changed("paint", 0.05) - PHOTOGRAPHS / 255
    in_blocks = change.reshape(2, 3, 16, 4, 16, 3).mean(axis=(2, 4))
    assert np.abs(change).mean() > 0.02 and np.abs(in_blocks).mean() < np.abs(change).mean() / 2


@pytest.mark.parametrize("kind", ["colour", "brightness"])
def test_a_rule_for_a_kind_covers_the_styles_and_leaves_older_recipes_as_they_were(kind):
    photo, wide = (Recipe.named(name).with_rules({kind: "forbid"}) for name in ("photo", "wide"))
    assert not any(step.probability for step in photo.steps if step.op in STYLES)
    assert not set(STYLES) & set(wide.to_dict()["rules"])


def test_a_new_built_in_op_brings_no_rule_for_a_users_op_of_its_name():
    own = Step(autoeval.Op("solarise", lambda image, *_: image), 0, 1)
    assert Recipe("mine", [own]).with_rules({"colour": "forbid"}).rule_for("solarise") == "keep"
    assert Recipe.named("randaugment").with_rules({"colour": "forbid"}).rule_for("solarise") == "forbid"
