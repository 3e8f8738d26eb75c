"""Random textures for the corruptions: white noise, fractal clouds and frost."""

import math
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8
from PIL import Image, ImageDraw

from autoeval.data.preprocessing import LUMA
from autoeval.shifts.ops.arrays import call_unfused


def uniform_noise(
    key: PRNGKeyArray, shape: tuple[int, ...], stream: Int[Array, ""] | int = 0
) -> Float[Array, "*shape"]:
    """Draws numbers in (0, 1), as a hash of the key, the stream and the place.

    JAX's own generator takes ten times as long on a CPU, which would be most of a corruption's time.
    """
    words = jax.random.key_data(key)
    salt = _scrambled(
        words[0] + _scrambled(words[-1] + np.uint32(0x9E3779B9) * jnp.asarray(stream, jnp.uint32))
    )
    bits = _scrambled(_scrambled(jnp.arange(math.prod(shape), dtype=jnp.uint32) + salt) ^ words[-1])
    return (((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23).reshape(shape)


def _scrambled(words: Array) -> Array:
    """MurmurHash3's finaliser, after which each bit depends on every bit of the word."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        words = (words ^ words >> shift) * np.uint32(factor)
    return words ^ words >> 16


def normal_noise(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "*shape"]:
    """Returns the standard normal quantiles of `uniform_noise`."""
    uniform = uniform_noise(key, (math.prod(shape),))
    return call_unfused(lambda values: 2**0.5 * jax.lax.erf_inv(2 * values - 1), uniform).reshape(shape)


def plasma(key: PRNGKeyArray, shape: tuple[int, ...], decay: Float[Array, ""]) -> Float[Array, "h w"]:
    """Makes clouds from 0 to 1 by the diamond-square method. Each finer scale is weaker by `decay`."""

    def refined(corners: Float[Array, "n n"], noise: Float[Array, "3 n n"]) -> Float[Array, "2*n 2*n"]:
        right, below = jnp.roll(corners, -1, 1), jnp.roll(corners, -1, 0)
        centres = (corners + right + below + jnp.roll(right, -1, 0)) / 4 + noise[0]
        tops = (corners + right + centres + jnp.roll(centres, 1, 0)) / 4 + noise[1]
        lefts = (corners + below + centres + jnp.roll(centres, 1, 1)) / 4 + noise[2]
        rows = [jnp.stack(pair, axis=2) for pair in ((corners, tops), (lefts, centres))]
        return jnp.stack(rows, axis=1).reshape(2 * len(corners), -1)

    (height, width), heights = shape, jnp.zeros((1, 1), jnp.float32)
    for scale in range((max(height, width) - 1).bit_length()):
        noise = (2 * uniform_noise(key, (3, *heights.shape), scale) - 1) / decay**scale
        heights = call_unfused(refined, heights, noise)
    low, high = heights.min(axis=0).min(), heights.max(axis=0).max()
    return (heights[:height, :width] - low) / (high - low)


# Each pane's mean colour and its contrast, in grey levels. They span those of photographed frost.
_PANES = np.array(
    [
        (80, 150, 165, 18),
        (200, 205, 215, 22),
        (195, 200, 210, 22),
        (140, 150, 165, 29),
        (110, 125, 135, 42),
        (70, 90, 100, 40),
    ],
    np.float32,
)
_SIDE, _FERNS, _PATTERNS = 400, 260, 2


def frost_pane(key: PRNGKeyArray, shape: tuple[int, ...], shrinking: int) -> Float[Array, "h w c"]:
    """Crops a random part of a frosted pane. With `shrinking`, it takes every so many pixels."""
    height, width, channels = shape
    patterns = _frost_patterns()[:, ::shrinking, ::shrinking]
    side = patterns.shape[1]
    tiled = np.pad(patterns, ((0, 0), (0, height), (0, width)), "symmetric")
    pattern, top, left, pane = (
        uniform_noise(key, (4,)) * np.array([_PATTERNS, side, side, len(_PANES)], np.float32)
    ).astype(jnp.int32)
    crop = jax.lax.dynamic_slice(tiled, (pattern, top, left), (1, height, width))[0]
    colours = _PANES[:, :3] if channels == 3 else _PANES[:, :3] @ LUMA[:, None]
    ice = (crop.astype(jnp.float32) - 128) * (jnp.asarray(_PANES[:, 3])[pane] / _LEVELS_A_DEVIATION)
    return jnp.clip((ice[..., None] + jnp.asarray(colours)[pane]) / 255, 0, 1)


_LEVELS_A_DEVIATION = 40


@cache
def _frost_patterns() -> UInt8[np.ndarray, "patterns side side"]:
    """Grows ferns of ice over grains and patches of every size. The result is the same in every run."""
    rng, patterns = np.random.RandomState(0), []
    for _ in range(_PATTERNS):
        pen = ImageDraw.Draw(canvas := Image.new("L", (2 * _SIDE, 2 * _SIDE)))
        for place, turn, length, light in zip(*rng.random_sample((4, _FERNS, 2)), strict=True):
            stem = (30 + 150 * length[0]) * np.exp(2j * np.pi * turn[0])
            _draw_fern(pen, 2 * _SIDE * complex(*place), stem, 90 + 165 * light[0], rng)
        layers = [canvas.convert("F").reduce(2)] + [
            Image.fromarray(rng.standard_normal((cells, cells)).astype(np.float32)).resize(
                (_SIDE, _SIDE), Image.Resampling.BICUBIC
            )
            for cells in (240, 60, 16, 5)
        ]
        ice = sum(
            weight * _standardised(np.asarray(layer))
            for weight, layer in zip((0.8, 0.35, 0.35, 0.45, 0.8), layers, strict=True)
        )
        patterns.append(128 + _LEVELS_A_DEVIATION * _standardised(np.asarray(ice)))
    return np.clip(patterns, 0, 255).round().astype(np.uint8)


def _draw_fern(
    pen: ImageDraw.ImageDraw, root: complex, stem: complex, light: float, rng: np.random.RandomState
) -> None:
    """Draws a stem with needles at 60 degrees on both sides. Places are complex numbers."""
    lines = [(root, stem)]
    for along in np.arange(0, 1, 9 / abs(stem)):
        for side, length in zip((-1, 1), rng.uniform(0.1, 0.35, 2), strict=True):
            lines.append((root + along * stem, stem * length * (1 - along) * np.exp(side * 1j * np.pi / 3)))
    for start, step in lines:
        pen.line([start.real, start.imag, (start + step).real, (start + step).imag], int(light), 3)


def _standardised(values: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    return (values - values.mean()) / values.std()
