"""Ops that replace the background or add clutter. Without a mask, a central ellipse is the foreground."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt8

from autoeval.core.errors import InputError, check_int
from autoeval.io.sources import MAX_PHOTOGRAPHS
from autoeval.shifts.ops.base import (
    Context,
    Image,
    Scene,
    background_colour,
    coordinates,
    grey,
    image_op,
    mix,
    scene_op,
    smooth_field,
)
from autoeval.shifts.ops.geometry import resample
from autoeval.shifts.ops.packed import PixelFormat

# Crops take a larger share of a photograph if it would otherwise need more than this many pixels a side.
_LARGEST_SIDE = 256


@dataclass(frozen=True, kw_only=True)
class Background:
    """How a sample set's backgrounds are replaced with crops of photographs.

    Attributes:
        style: "paste" keeps the foreground's pixels. "invert" paints the foreground in the photograph's
            negative, as the code of the paper's authors does.
        photographs: How many photographs one set uses, from 1 to 2,000.
        crop: The side of a crop, as a share of the photograph's side.
        probability: The chance that a set has its backgrounds replaced.
    """

    style: Literal["paste", "invert"] = "paste"
    photographs: int = 1
    crop: float = 0.25
    probability: float = 1.0

    def __post_init__(self) -> None:
        if self.style not in ("paste", "invert"):
            raise InputError(f"A background's style must be paste or invert; got {self.style!r}.")
        count = check_int("A background's number of photographs", self.photographs, 1, MAX_PHOTOGRAPHS)
        if not 0 < self.crop <= 1 or not 0 <= self.probability <= 1:
            raise InputError("A background's crop must be in (0, 1] and its probability in [0, 1].")
        object.__setattr__(self, "photographs", count)
        for name in ("crop", "probability"):
            object.__setattr__(self, name, float(getattr(self, name)))

    def photograph_size(self, height: int, width: int) -> tuple[int, int]:
        """Returns the size to load photographs at, so that a crop needs no resampling.

        Args:
            height: The images' height.
            width: The images' width.

        Returns:
            The photographs' height and width.
        """
        zoom = min(1 / self.crop, max(2, _LARGEST_SIDE / max(height, width)))
        return round(height * zoom), round(width * zoom)


def crop_photograph(
    photographs: UInt8[Array, "photographs big_h big_w c"],
    index: Int[Array, ""],
    corner: Float[Array, "2"],
    shape: tuple[int, ...],
) -> UInt8[Array, "h w c"]:
    top, left = crop_corner(photographs, corner, shape).astype(index.dtype)
    return jax.lax.dynamic_slice(photographs, (index, top, left, jnp.zeros_like(index)), (1, *shape))[0]


def crop_corner(
    photographs: UInt8[Array, "photographs big_h big_w c"],
    draws: Float[Array, "*b 2"],
    shape: tuple[int, ...],
) -> Int[Array, "*b 2"]:
    """Turns random numbers in [0, 1) into a crop's top left corner, anywhere that the crop fits."""
    return (draws * (jnp.array(photographs.shape[1:3]) - jnp.array(shape[:2]) + 1)).astype(jnp.int32)


def replace_background(
    image: Array, mask: Float[Array, "h w 1"], crop: Array, style: str, pixels: PixelFormat
) -> Array:
    """`image` and `crop` are in the format `pixels`."""
    is_foreground = mask.reshape(mask.shape[: image.ndim]) > 0.5
    return jnp.where(is_foreground, image if style == "paste" else pixels.white - crop, crop)


def photograph(scene: Scene, opacity: Array, context: Context) -> Scene:
    return _behind(scene, context.photograph(), opacity)


def texture(scene: Scene, opacity: Array, context: Context) -> Scene:
    """Puts random blotches behind the foreground."""
    knots = jax.random.uniform(context.key, (9, 9, scene.image.shape[2]), jnp.float32)
    blotches = smooth_field(scene.image, mix(grey(knots), knots, context.set_draws[0]))
    return _behind(scene, 0.5 + 0.5 * blotches, opacity)


def overlay(image: Image, opacity: Array, context: Context) -> Image:
    """Blends a photograph over the whole image, like a reflection."""
    return mix(image, context.photograph(), opacity)


def difference(image: Image, strength: Array, context: Context) -> Image:
    return jnp.abs(image - strength * context.photograph())


def duotone(image: Image, gap: Array, context: Context) -> Image:
    """Maps black and white to two colours, `gap` apart in brightness. They may vary within a set."""
    channels = image.shape[2]
    draws = mix(
        context.set_draws[:8], context.image_draws[:8], jnp.clip(2 * context.set_draws[8] - 0.5, 0, 1)
    )
    tints = (
        0.6 * context.set_draws[9] * (draws[1 : 1 + 2 * channels].reshape(2, channels) - 0.5) * (channels > 1)
    )
    dark = draws[0] * (1 - gap)
    return mix(dark + tints[0], dark + gap + tints[1], grey(image))


def shading(image: Image, strength: Array, context: Context) -> Image:
    """Adds uneven light and shadow."""
    field = strength * smooth_field(image, context.image_draws[:9].reshape(3, 3, 1))
    return mix(image, (field > 0).astype(jnp.float32), jnp.abs(field))


def _behind(scene: Scene, background: Image, opacity: Array) -> Scene:
    y, x = coordinates(scene.image)
    ellipse = jnp.clip((0.5 - jnp.hypot(y, x)) * 8, 0, 1)[..., None]
    foreground = ellipse if scene.mask is None else scene.mask
    return scene._replace(image=mix(scene.image, background, opacity * (1 - foreground)))


BACKGROUND_OPS = (
    scene_op(photograph),
    scene_op(texture),
    *map(image_op, (overlay, difference, duotone, shading)),
)


def neighbours(scene: Scene, distance: Array, context: Context) -> Scene:
    """Adds other seed images behind the foreground, centred `distance` to the left and right."""
    y, x = coordinates(scene.image)
    zoom = 0.9 + 0.5 * context.set_draws[0]

    def add(side: Array, scene: Scene) -> Scene:
        direction, present = 2 * side - 1, context.image_draws[2 + side] < 0.7
        other = resample(
            context.seed_image(context.image_draws[side]), y / zoom, (x - direction * distance) * 1.2 / zoom
        )
        if scene.mask is None or other.mask is None:
            covered = present & (direction * x > 0.65 * distance)
            return jax.tree.map(partial(jnp.where, covered[..., None]), other, scene)
        share = present * other.mask * (1 - scene.mask)
        return jax.tree.map(partial(mix, share=share), scene, other)._replace(mask=scene.mask + share)

    return jax.lax.fori_loop(0, 2, add, scene)


def lines(scene: Scene, opacity: Array, context: Context) -> Scene:
    """Draws up to three lines in the foreground's colour: along the edges like a frame, or anywhere."""
    y, x = coordinates(scene.image)
    turn, place, chance = context.image_draws[:9].reshape(3, 3, 1, 1)
    framed = context.set_draws[0] < 0.6
    angle = 2 * jnp.pi * jnp.where(framed, jnp.round(4 * turn) / 4, turn)
    offset = jnp.where(framed, 0.36 + 0.14 * place, 0.45 * place)
    half_width = 0.015 + jnp.where(framed, 0.06, 0.02) * context.set_draws[1]
    away = jnp.abs(y * jnp.sin(angle) + x * jnp.cos(angle) - offset)
    covered = jnp.clip((half_width - away) * min(scene.image.shape[:2]) + 0.5, 0, 1) * (chance < 0.6)
    share = opacity * covered.max(axis=0)[..., None]
    bright = scene.image.mean() >= background_colour(scene.image).mean()
    ink = jnp.where(bright, scene.image.max(axis=(0, 1)), scene.image.min(axis=(0, 1)))
    mask = None if scene.mask is None else jnp.maximum(scene.mask, share)
    return scene._replace(image=mix(scene.image, ink, share), mask=mask)


def occlusion(image: Image, side: Array, context: Context) -> Image:
    """Hides a box with a mean side of `side`, in the background's colour or in one chosen for the set."""
    y, x = coordinates(image)
    centre, ratio = 0.7 * (context.image_draws[:2] - 0.5), 2 ** (2 * context.image_draws[2] - 1)
    covered = (jnp.abs(y - centre[0]) < side * ratio / 2) & (jnp.abs(x - centre[1]) < side / ratio / 2)
    colour = jnp.where(
        context.set_draws[0] < 0.5, background_colour(image), context.set_draws[1 : 1 + image.shape[2]]
    )
    return jnp.where(covered[..., None], colour, image)


CLUTTER_OPS = (scene_op(neighbours), scene_op(lines), image_op(occlusion))
