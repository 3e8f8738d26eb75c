"""The `Op` and `SceneOp` types, and the basic ops, which match Pillow's. Images are H x W x C in [0, 1]."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval.core.devices import on_cpu
from autoeval.data.preprocessing import LUMA
from autoeval.shifts.rules import KEEP, checked_rule


@jax.custom_batching.custom_vmap
def take(pixels: Float[Array, "n c"], index: Int[Array, "*shape"]) -> Float[Array, "*shape c"]:
    """Returns `pixels[index]`. The indices must be in bounds."""
    return pixels.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@take.def_vmap
def _take_from_many(size: int, batched: list[bool], pixels: Array, index: Array) -> tuple[Array, bool]:
    """Batches `take` with one flat index. JAX's own rule would store and read a second, for the image."""
    if not batched[1]:
        index = jnp.broadcast_to(index, (size, *index.shape))
    if batched[0]:
        index += pixels.shape[1] * jax.lax.broadcasted_iota(index.dtype, index.shape, 0)
    return take(pixels.reshape(-1, pixels.shape[-1]), index), True


def call_unfused(function: Callable[..., Array], *arguments: Any) -> Array:
    """Calls `function(*arguments)`, and makes XLA compute the arguments once beforehand.

    XLA would otherwise fuse their computation into the function, and repeat it for each neighbour and
    channel, at several times the cost. It cannot fuse across a condition, even one that always holds. An
    accelerator has arithmetic to spare, and would wait for the host at the condition.
    """
    if not on_cpu():
        return function(*arguments)
    shape = jax.eval_shape(function, *arguments)
    always = jax.lax.optimization_barrier(jnp.array(True))
    return jax.lax.cond(always, function, lambda *_: jnp.zeros(shape.shape, shape.dtype), *arguments)


Image = Float[Array, "h w c"]
Magnitude = Float[Array, ""] | float


@dataclass(frozen=True)
class Op:
    """An image transformation that a recipe can use.

    No file holds code, so a stored recipe has only the op's name. Pass the op to `Recipe.from_dict` again.

    Attributes:
        name: The op's name in recipes, label rules and reports.
        apply: `apply(image, magnitude, key)` is a JAX function. It takes one H x W x C image in [0, 1], a
            magnitude and a random key, and returns an image of the same shape.
        moves_pixels: Whether masks must follow the image. If so, the op is also applied to them, with the
            same magnitude and key.
        rule: What the op does to labels: "keep", "forbid", or a dict from old labels to new ones, as in
            `Recipe.with_rules`. With None, each recipe must give the rule.
    """

    name: str
    apply: Callable[[Image, Float[Array, ""], PRNGKeyArray], Image]
    _: KW_ONLY
    moves_pixels: bool = False
    rule: Any = KEEP

    def __post_init__(self) -> None:
        if self.rule is not None:
            object.__setattr__(self, "rule", checked_rule(self.name, self.rule))


def autocontrast(image: Image, strength: Magnitude) -> Image:
    """Stretches each channel to the full range: not at all at 0, fully at 1."""
    low, high = channel_range(image)
    # Below half a grey level, the range is rounding noise from earlier ops.
    varies = high - low > 0.5 / 255
    gain = strength / jnp.where(varies, high - low, 1)
    return jnp.clip(image * jnp.where(varies, 1 - strength + gain, 1) - varies * gain * low, 0, 1)


def channel_range(image: Image) -> tuple[Float[Array, " c"], Float[Array, " c"]]:
    """Returns each channel's minimum and maximum.

    Non-negative floats sort like their bits, so they are compared as integers and by whole rows, which
    vectorises on a CPU.
    """
    height, width, channels = image.shape
    rows = image.astype(jnp.float32).view(jnp.int32).reshape(height, -1)
    low, high = (f(f(rows, axis=0).reshape(width, channels), axis=0) for f in (jnp.min, jnp.max))
    return low.view(jnp.float32), high.view(jnp.float32)


def brightness(image: Image, factor: Magnitude) -> Image:
    """Scales the brightness: black at 0, unchanged at 1."""
    return jnp.clip(image * factor, 0, 1)


def colour(image: Image, factor: Magnitude) -> Image:
    """Scales the saturation: grey at 0, unchanged at 1."""
    return call_unfused(_blend, grey(image), image, factor)


def contrast(image: Image, factor: Magnitude) -> Image:
    """Scales the contrast: the mean grey at 0, unchanged at 1."""
    return _blend(grey(image).mean(), image, factor)


def sharpness(image: Image, factor: Magnitude) -> Image:
    """Scales the sharpness: smoothed at 0, unchanged at 1. The outermost pixels stay as they are."""
    height, width, channels = image.shape
    # In the flattened image, each neighbour is at a fixed offset, so the sum vectorises on a CPU.
    values, margin = image.reshape(-1), (width + 1) * channels
    middle = values[margin:-margin]
    around = sum(values[(y * width + x) * channels :][: len(middle)] for y in range(3) for x in range(3))
    inner = np.pad(np.full((height - 2, width - 2, channels), 1 / 13, np.float32), ((1, 1), (1, 1), (0, 0)))
    middle += (factor - 1) * inner.reshape(-1)[margin:-margin] * (9 * middle - around)
    return jnp.clip(jnp.concatenate([values[:margin], middle, values[-margin:]]).reshape(image.shape), 0, 1)


def rotate(image: Image, degrees: Magnitude) -> Image:
    """Rotates anticlockwise about the centre, with bilinear sampling. The corners become black."""
    height, width, _ = image.shape
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    y, x = jnp.arange(height)[:, None] - middle_y, jnp.arange(width)[None, :] - middle_x
    sin, cos = jnp.sin(jnp.deg2rad(degrees)), jnp.cos(jnp.deg2rad(degrees))
    return _sample_bilinear(image, sin * x + cos * y + middle_y, cos * x - sin * y + middle_x)


def translate(image: Image, right: Magnitude, down: Magnitude) -> Image:
    """Moves by shares of the width and height, rounded to whole pixels. Uncovered pixels become black."""
    height, width, channels = image.shape
    y = jnp.arange(height)[:, None] - jnp.round(down * height).astype(jnp.int32)
    x = jnp.arange(width)[None, :] - jnp.round(right * width).astype(jnp.int32)
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    index = jnp.where(inside, y * width + x, 0)
    return jnp.where(inside[..., None], take(image.reshape(-1, channels), index), 0)


def direction(key: PRNGKeyArray) -> Float[Array, "2"]:
    angle = jax.random.uniform(key, (), jnp.float32, maxval=2 * jnp.pi)
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)])


def _translate_in_any_direction(image: Image, distance: Magnitude, key: PRNGKeyArray) -> Image:
    return translate(image, *distance * direction(key))


def _blend(start: Array, end: Image, share: Magnitude) -> Image:
    return jnp.clip(start + share * (end - start), 0, 1)


def grey(image: Image) -> Float[Array, "h w 1"]:
    if image.shape[-1] == 1:
        return image
    return LUMA[0] * image[..., :1] + LUMA[1] * image[..., 1:2] + LUMA[2] * image[..., 2:]


def _sample_bilinear(image: Image, y: Float[Array, "h w"], x: Float[Array, "h w"]) -> Image:
    """Reads the image at (y, x). Its edge extends for half a pixel, and everything beyond is black."""
    height, width, channels = image.shape
    inside = (y >= -0.5) & (y < height - 0.5) & (x >= -0.5) & (x < width - 0.5)
    y, x = jnp.clip(y, 0, height - 1), jnp.clip(x, 0, width - 1)
    top, left = jnp.minimum(y.astype(jnp.int32), height - 2), jnp.minimum(x.astype(jnp.int32), width - 2)

    def read(pixels: Array, index: Array, down: Array, right: Array) -> Image:
        a, b, c, d = (take(pixels, index + offset) for offset in (0, 1, width, width + 1))
        down, right = down[..., None], right[..., None]
        upper, lower = a + right * (b - a), c + right * (d - c)
        return jnp.where(down >= 0, upper + down * (lower - upper), 0)

    return call_unfused(
        read, image.reshape(-1, channels), top * width + left, jnp.where(inside, y - top, -1), x - left
    )


def without_key(function: Callable[[Image, Magnitude], Image]) -> Callable[[Image, Array, Array], Image]:
    return lambda image, magnitude, key: function(image, magnitude)


OPS = {
    op.name: op
    for op in (
        Op("autocontrast", without_key(autocontrast)),
        Op("rotation", without_key(rotate), moves_pixels=True),
        Op("colour", without_key(colour)),
        Op("brightness", without_key(brightness)),
        Op("sharpness", without_key(sharpness)),
        Op("translation", _translate_in_any_direction, moves_pixels=True),
        Op("contrast", without_key(contrast)),
    )
}


DRAWS = 32


class Scene(NamedTuple):
    """An image with its foreground `mask` and a segmenter's `annotation`. Both are soft, and may be None."""

    image: Image
    mask: Float[Array, "h w 1"] | None
    annotation: Float[Array, "h w labels"] | None = None


class Context(NamedTuple):
    """The random numbers and other images that an op may use.

    The random numbers are drawn outside the ops, since every call of the generator adds to the compilation
    time.

    Attributes:
        image_draws: Uniform numbers in [0, 1) that differ from image to image.
        set_draws: Uniform numbers in [0, 1) that all images of the set share.
        key: A random key for this image.
        class_key: A random key that the set's images of one class share.
        photograph: Returns a crop of one of the set's photographs.
        seed_image: Returns another seed image, chosen by a number in [0, 1).
    """

    image_draws: Float[Array, " draws"]
    set_draws: Float[Array, " draws"]
    key: PRNGKeyArray
    class_key: PRNGKeyArray
    photograph: Callable[[], Image]
    seed_image: Callable[[Float[Array, ""]], Scene]


@dataclass(frozen=True)
class SceneOp:
    name: str
    apply: Callable[[Scene, Float[Array, ""], Context], Scene]


def scene_op(function: Callable[[Scene, Array, Context], Scene]) -> SceneOp:
    """Makes an op from a function on scenes. The op takes the function's name."""
    return SceneOp(function.__name__, function)


def image_op(function: Callable[[Image, Array, Context], Image]) -> SceneOp:
    """Makes an op from a function on images, which leaves masks as they are. It takes the function's name."""
    return SceneOp(function.__name__, lambda scene, *rest: scene._replace(image=function(scene.image, *rest)))


def coordinates(image: Image) -> tuple[Float[Array, "h 1"], Float[Array, "1 w"]]:
    """Returns the y and x of the pixel centres, from -0.5 to 0.5 across the image."""
    y, x = ((jnp.arange(side, dtype=jnp.float32) + 0.5) / side - 0.5 for side in image.shape[:2])
    return y[:, None], x[None, :]


def background_colour(image: Image) -> Float[Array, " c"]:
    return jnp.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]).mean(axis=0)


def smooth_field(image: Image, knots: Float[Array, "n n c"]) -> Float[Array, "h w c"]:
    """Interpolates a coarse grid of uniform draws to a smooth field of about -1 to 1 at the image's size."""
    return jax.image.resize(2 * knots - 1, (*image.shape[:2], knots.shape[2]), "cubic")


def mix(start: Array, end: Array, share: Array) -> Array:
    return start + share * (end - start)
