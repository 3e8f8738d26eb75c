"""AutoAugment's ops (Cubuk and others, 2019), which match Pillow's. The paper's recipe has six of them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from autoeval.shifts.ops import packed
from autoeval.shifts.ops.arrays import (
    Image,
    Magnitude,
    call_unfused,
    channel_range,
    coordinates,
    direction,
    grey,
    mix,
    sample_bilinear,
    take,
)
from autoeval.shifts.ops.op import Context, TwoSided, built_in, image_op

_TONES, _TURNING = ("colour", "brightness"), ("orientation", "position")
_OFF_CENTRE = "an off-centre subject"


@built_in("high contrast", 0, 1, kinds=_TONES, on_bytes=packed.autocontrast)
def autocontrast(image: Image, strength: Array, key: PRNGKeyArray) -> Image:
    """Stretches each channel to the full range: not at all at 0, fully at 1."""
    low, high = channel_range(image)
    # Below half a grey level, the range is rounding noise from earlier ops.
    varies = high - low > 0.5 / 255
    gain = strength / jnp.where(varies, high - low, 1)
    return jnp.clip(image * jnp.where(varies, 1 - strength + gain, 1) - varies * gain * low, 0, 1)


@built_in(
    TwoSided(1, "dim light", "bright light"), 0.1, 1.9, kinds=("brightness",), on_bytes=packed.brightness
)
def brightness(image: Image, factor: Array, key: PRNGKeyArray) -> Image:
    """Scales the brightness: black at 0, unchanged at 1."""
    return jnp.clip(image * factor, 0, 1)


@built_in(TwoSided(1, "pale colours", "strong colours"), 0.1, 1.9, kinds=("colour",), on_bytes=packed.colour)
def colour(image: Image, factor: Array, key: PRNGKeyArray) -> Image:
    """Scales the saturation: grey at 0, unchanged at 1."""
    return call_unfused(_blend, grey(image), image, factor)


@built_in(TwoSided(1, "low contrast", "high contrast"), 0.1, 1.9, kinds=("brightness",))
def contrast(image: Image, factor: Array, key: PRNGKeyArray) -> Image:
    """Scales the contrast: the mean grey at 0, unchanged at 1."""
    return _blend(grey(image).mean(), image, factor)


@built_in(TwoSided(1, "blur", "sharpening"), 0.1, 6, on_bytes=packed.sharpness)
def sharpness(image: Image, factor: Array, key: PRNGKeyArray) -> Image:
    """Scales the sharpness: smoothed at 0, unchanged at 1. The outermost pixels stay as they are."""
    height, width, channels = image.shape
    # In the flattened image, each neighbour is at a fixed offset, so the sum vectorises on a CPU.
    values, margin = image.reshape(-1), (width + 1) * channels
    middle = values[margin:-margin]
    around = sum(values[(y * width + x) * channels :][: len(middle)] for y in range(3) for x in range(3))
    inner = np.pad(np.full((height - 2, width - 2, channels), 1 / 13, np.float32), ((1, 1), (1, 1), (0, 0)))
    middle += (factor - 1) * inner.reshape(-1)[margin:-margin] * (9 * middle - around)
    return jnp.clip(jnp.concatenate([values[:margin], middle, values[-margin:]]).reshape(image.shape), 0, 1)


@built_in("rotation", -30, 30, kinds=_TURNING, moves_pixels=True, may_swap=True, on_bytes=packed.rotation)
def rotation(image: Image, degrees: Array, key: PRNGKeyArray) -> Image:
    """Rotates anticlockwise by these degrees, with bilinear sampling. The corners become black."""
    height, width, _ = image.shape
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    y, x = jnp.arange(height)[:, None] - middle_y, jnp.arange(width)[None, :] - middle_x
    sin, cos = jnp.sin(jnp.deg2rad(degrees)), jnp.cos(jnp.deg2rad(degrees))
    return sample_bilinear(image, sin * x + cos * y + middle_y, cos * x - sin * y + middle_x)


def translate(image: Image, right: Magnitude, down: Magnitude) -> Image:
    """Moves by shares of the width and height, rounded to whole pixels. Uncovered pixels become black."""
    height, width, channels = image.shape
    y = jnp.arange(height)[:, None] - jnp.round(down * height).astype(jnp.int32)
    x = jnp.arange(width)[None, :] - jnp.round(right * width).astype(jnp.int32)
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    index = jnp.where(inside, y * width + x, 0)
    return jnp.where(inside[..., None], take(image.reshape(-1, channels), index), 0)


def _blend(start: Array, end: Image, share: Magnitude) -> Image:
    return jnp.clip(start + share * (end - start), 0, 1)


@built_in(_OFF_CENTRE, 0, 0.1, kinds=("position",), moves_pixels=True, on_bytes=packed.translation)
def translation(image: Image, distance: Array, key: PRNGKeyArray) -> Image:
    """Moves by this share of the side in a random direction. Uncovered pixels become black."""
    return translate(image, *distance * direction(key))


@built_in(_OFF_CENTRE, -0.45, 0.45, kinds=("position",), moves_pixels=True)
def translate_x(image: Image, share: Array, key: PRNGKeyArray) -> Image:
    """Moves to the right by this share of the width. Uncovered pixels become black."""
    return translate(image, share, 0.0)


@built_in(_OFF_CENTRE, -0.45, 0.45, kinds=("position",), moves_pixels=True)
def translate_y(image: Image, share: Array, key: PRNGKeyArray) -> Image:
    """Moves down by this share of the height. Uncovered pixels become black."""
    return translate(image, 0.0, share)


@built_in("slant", -0.3, 0.3, kinds=_TURNING, moves_pixels=True)
def shear_x(image: Image, slope: Array, key: PRNGKeyArray) -> Image:
    """Moves each row to the left, by this slope times its distance from the top."""
    y, x = np.indices(image.shape[:2], np.float32)
    return sample_bilinear(image, jnp.asarray(y), x + slope * (y + 0.5))


@built_in("slant", -0.3, 0.3, kinds=_TURNING, moves_pixels=True)
def shear_y(image: Image, slope: Array, key: PRNGKeyArray) -> Image:
    """Moves each column up, by this slope times its distance from the left."""
    y, x = np.indices(image.shape[:2], np.float32)
    return sample_bilinear(image, y + slope * (x + 0.5), jnp.asarray(x))


@built_in("high contrast", 0, 1, kinds=_TONES)
def equalise(image: Image, strength: Array, key: PRNGKeyArray) -> Image:
    """Flattens each channel's histogram: not at all at 0, fully at 1."""

    def of_channel(levels: Int[Array, "h w"]) -> Int[Array, "h w"]:
        counts = jnp.bincount(levels.ravel(), length=256)
        # As in Pillow, the brightest level does not count, and a channel of few pixels stays as it is.
        step = (levels.size - counts[levels.max()]) // 255
        table = jnp.minimum((jnp.cumsum(counts) - counts + step // 2) // jnp.maximum(step, 1), 255)
        return jnp.where(step > 0, take(table[:, None], levels)[..., 0], levels)

    return mix(image, jax.vmap(of_channel, 2, 2)(_levels(image)).astype(jnp.float32) / 255, strength)


@built_in("inverted tones", 0, 1, kinds=_TONES, may_swap=True)
def solarise(image: Image, share: Array, key: PRNGKeyArray) -> Image:
    """Inverts this share of the grey levels, from the brightest down."""
    return jnp.where(_levels(image) >= jnp.round(256 * (1 - share)), 1 - image, image)


@built_in("flat colours", 2, 8, kinds=_TONES)
def posterise(image: Image, bits: Array, key: PRNGKeyArray) -> Image:
    """Keeps this many of each value's 8 bits."""
    dropped = 8 - jnp.clip(jnp.round(bits), 0, 8).astype(jnp.int32)
    return (_levels(image) >> dropped << dropped).astype(jnp.float32) / 255


@built_in("occlusion", 0, 0.5)
def cutout(image: Image, side: Array, key: PRNGKeyArray) -> Image:
    """Covers a square at a random place with grey. Its side is this share of the image's shorter one."""
    size = np.array(image.shape[:2], np.float32)
    (y, x), centre = coordinates(image), jax.random.uniform(key, (2,), jnp.float32) - 0.5
    half = side * size.min() / size / 2
    covered = (jnp.abs(y - centre[0]) < half[0]) & (jnp.abs(x - centre[1]) < half[1])
    return jnp.where(covered[..., None], 0.5, image)


@image_op("a photograph mixed in", 0, 0.4, kinds=(*_TONES, "background"))
def sample_pairing(image: Image, share: Array, context: Context) -> Image:
    """Blends in this share of another image of the set."""
    return mix(image, context.seed_image(context.image_draws[0]).image, share)


def _levels(image: Image) -> Int[Array, "h w c"]:
    return (255 * image + 0.5).astype(jnp.int32)
