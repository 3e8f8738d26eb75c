import numpy as np
import pytest

import autoeval
from autoeval import Op, Recipe, Step

MOVING = [
    Step("elastic", 0.05, 0.08),
    Step("tilt", 20, 40),
    Step("shear", 0.3, 0.5),
    Step("aspect", 0.4, 0.5),
    Step("scale", -0.6, -0.4),
    Step("shift", 0.1, 0.2),
    Step("crop", 0.9, 1.0),
    Step("neighbours", 0.6, 0.7),
    Step("restyle", 0.8, 1.0),
    Step("rotation", 20, 40),
    Step("translation", 0.1, 0.2),
    Step(Op("transpose", lambda image, _, key: image.swapaxes(0, 1), moves_pixels=True), 0, 0),
]


@pytest.fixture(scope="module")
def painted():
    """Red is label 1 and green label 2, so a drawn image shows what its mask must be."""
    masks = np.zeros((6, 40, 40), np.uint8)
    masks[:, 8:18, 10:28], masks[:, 22:32, 8:18] = 1, 2
    return np.eye(4, dtype=np.float32)[masks][..., 1:], masks


def labels_shown(images):
    return np.concatenate([1 - images.sum(axis=3, keepdims=True), images], axis=3).argmax(axis=3)


def test_every_op_that_moves_pixels_moves_the_mask(painted):
    recipe, seen = Recipe("moving", MOVING, choose=1), set()
    for number in range(60):
        drawn = autoeval.draw_set(*painted, number, set_size=3, recipe=recipe)
        assert np.mean(drawn.labels != labels_shown(drawn.images)) < 0.004, drawn.ops
        if np.mean(drawn.labels != painted[1][0]) > 0.01:
            seen.update(drawn.ops)
    assert seen == {step.operation.name for step in MOVING}


def test_other_ops_leave_the_mask(painted):
    steps = [Step("blur", 0.1, 0.1), Step("occlusion", 0.4, 0.4), Step("thickness", 0.1, 0.1)]
    drawn = autoeval.draw_set(*painted, 0, set_size=3, recipe=Recipe("still", steps))
    assert np.array_equal(drawn.labels, painted[1][:3]) and sorted(drawn.ops) == ["blur", "occlusion"]


def test_a_rule_swaps_the_labels_of_pixels_and_ignored_ones_move_too(painted):
    images, masks = painted[0], painted[1].copy()
    masks[:, :, :3] = 255
    recipe = Recipe("mirrored", [Step("mirror", 1, 1)], rules={"mirror": {"left": "right", "right": "left"}})
    drawn = autoeval.draw_set(
        images, masks, 0, set_size=2, recipe=recipe, classes=["left", "right"], ignore=255
    )
    assert np.array_equal(drawn.labels, np.array([0, 2, 1, 3])[masks.clip(max=3)][:2, :, ::-1])
