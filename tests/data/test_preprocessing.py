import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from autoeval.data.preprocessing import Preprocessing, derive_masks

SIDES = st.integers(1, 40)


@given(height=SIDES, width=SIDES, new_height=SIDES, new_width=SIDES)
def test_resizing_equals_pillows_bilinear(height, width, new_height, new_width):
    image = np.random.default_rng(0).random((height, width), np.float32)
    expected = Image.fromarray(image).resize((new_width, new_height), Image.Resampling.BILINEAR)
    resized = Preprocessing(new_height, new_width, 1)(image[None, ..., None])
    np.testing.assert_allclose(resized[0, ..., 0], expected, atol=1e-5)


@given(
    shape=st.tuples(st.integers(1, 3), SIDES, SIDES, st.sampled_from([1, 3])),
    new_shape=st.tuples(SIDES, SIDES, st.sampled_from([1, 3])),
    aspect=st.sampled_from(["stretch", "crop", "pad"]),
)
def test_the_sparse_form_gives_the_same_pixels(shape, new_shape, aspect):
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    convert = Preprocessing(*new_shape, aspect)
    np.testing.assert_allclose(convert.sparse()(images), convert(images), atol=1e-6, strict=True)


def test_a_fine_checkerboard_becomes_grey():
    board = (np.indices((128, 128)).sum(axis=0) % 2 * 255).astype(np.uint8)
    np.testing.assert_allclose(Preprocessing(17, 17, 1)(board[None, ..., None]), 0.5, atol=0.01)


def test_channels_are_converted_as_in_pillow():
    colour = np.random.default_rng(0).integers(0, 256, (1, 5, 5, 3), np.uint8)
    grey = np.asarray(Image.fromarray(colour[0]).convert("L"))[None, ..., None]
    np.testing.assert_allclose(Preprocessing(5, 5, 1)(colour) * 255, grey, atol=0.51)
    np.testing.assert_array_equal(Preprocessing(5, 5, 3)(grey), grey.repeat(3, axis=-1))


def test_crop_keeps_the_centre_and_pad_adds_black():
    wide = np.random.default_rng(0).random((1, 4, 8, 1), np.float32)
    np.testing.assert_allclose(Preprocessing(4, 4, 1, "crop")(wide), wide[:, :, 2:6], atol=1e-6)
    padded = np.pad(wide, ((0, 0), (2, 2), (0, 0), (0, 0)))
    np.testing.assert_allclose(Preprocessing(8, 8, 1, "pad")(wide), padded, atol=1e-6)


@pytest.mark.parametrize("restyle", [lambda x: x, lambda x: 1 - x, lambda x: 0.4 + 0.2 * x])
def test_derived_masks_mark_the_ink_on_any_plain_ground(held_out, restyle):
    ink = held_out[0] > 127
    np.testing.assert_array_equal(derive_masks(restyle(ink.astype(np.float32))), ink)
