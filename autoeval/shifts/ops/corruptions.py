"""The 15 common corruptions (Hendrycks and Dietterich, 2019), at five severities.

Each has two tables of strengths: CIFAR-10-C's for small images, and ImageNet-C's for large ones. A function
gets a table and a level from 0 to 4, which may be traced, so that one program serves all severities.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import PIL.Image
from jaxtyping import Array, Float, Int, PRNGKeyArray

from autoeval.core.defaults import is_photograph
from autoeval.shifts.ops.arrays import (
    Image,
    call_unfused,
    channel_range,
    grey,
    mix,
    sample_bilinear,
    take,
)
from autoeval.shifts.ops.filters import correlated, gaussian_taps, running_sums, shifted_sum, with_border
from autoeval.shifts.ops.jpeg import compressed, quantisation_steps
from autoeval.shifts.ops.op import BuiltInOp, built_in, named_after
from autoeval.shifts.ops.textures import frost_pane, normal_noise, plasma, uniform_noise

SEVERITIES = 5
Strengths = Literal["cifar", "imagenet"]
Strength = Float[np.ndarray, "severities *settings"]
Level = Int[Array, ""]


class Corruption(NamedTuple):
    function: Callable[[Image, Strength, Level, PRNGKeyArray], Image]
    tables: dict[Strengths, Strength]

    def apply(
        self, image: Image, severity: Array, key: PRNGKeyArray, strengths: Strengths | None = None
    ) -> Image:
        """The severity is rounded, and held within 1 to 5."""
        table = self.tables[strengths or ("imagenet" if is_photograph(*image.shape[:2]) else "cifar")]
        level = jnp.clip(jnp.round(severity).astype(jnp.int32), 1, SEVERITIES) - 1
        return self.function(image, table, level, key)


# By their names in ImageNet-C, and in its order.
BY_NAME: dict[str, Corruption] = {}
CORRUPTION_OPS: dict[str, BuiltInOp] = {}


def _corruption(
    phrase: str, cifar: Sequence[Any], imagenet: Sequence[Any], **traits: Any
) -> Callable[[Callable[[Image, Strength, Level, PRNGKeyArray], Image]], BuiltInOp]:
    """Declares a corruption, and its op. The suffix _c sets an op apart from AutoAugment's of that name."""

    def declare(function: Callable[[Image, Strength, Level, PRNGKeyArray], Image]) -> BuiltInOp:
        name = function.__name__.removesuffix("_c")
        BY_NAME[name] = Corruption(
            function, {"cifar": np.array(cifar, float), "imagenet": np.array(imagenet, float)}
        )
        CORRUPTION_OPS[name] = built_in(phrase, 1, SEVERITIES, **named_after(function), **traits)(
            BY_NAME[name].apply
        )
        return CORRUPTION_OPS[name]

    return declare


def _at(level: Level, by_severity: Any) -> Float[Array, "*settings"]:
    return jnp.asarray(np.array(by_severity, np.float32))[level]


# Noise.


@_corruption("noise", [0.04, 0.06, 0.08, 0.09, 0.1], [0.08, 0.12, 0.18, 0.26, 0.38])
def gaussian_noise(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Adds Gaussian noise to every value, as in low light."""
    return image + _at(level, table) * normal_noise(key, image.shape)


# Below this mean, Poisson counts are exact. This many terms of the distribution then leave out 2 in 100,000.
_FEW_PHOTONS, _POISSON_TERMS = 4, 14


@_corruption("noise", [500, 250, 100, 75, 50], [60, 25, 12, 5, 3])
def shot_noise(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Replaces every value with a Poisson count of photons."""

    def counted(mean: Array, chance: Array, normal: Array) -> Array:
        term = below = jnp.exp(-mean)
        few = jnp.zeros_like(mean)
        for count in range(1, _POISSON_TERMS + 1):
            few += chance > below
            term *= mean * (1 / count)
            below += term
        # The normal expansion of the Poisson quantile (Giles, 2016).
        root = jnp.sqrt(jnp.maximum(mean, _FEW_PHOTONS))
        many = mean + root * normal + (2 + normal**2) / 6 - (2 * normal + normal**3) / (72 * root)
        return jnp.where(mean < _FEW_PHOTONS, few, jnp.floor(many))

    photons, shape = _at(level, table), (image.size,)
    counts = call_unfused(
        counted, image.ravel() * photons, uniform_noise(key, shape), normal_noise(key, shape)
    )
    return counts.reshape(image.shape) / photons


@_corruption("noise", [0.01, 0.02, 0.03, 0.05, 0.07], [0.03, 0.06, 0.09, 0.17, 0.27])
def impulse_noise(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Sets a share of the values to 0 or 1, as bit errors do."""
    draws, share = uniform_noise(key, image.shape), _at(level, table)
    return jnp.where(draws < share, draws < share / 2, image)


# Blur.


@_corruption(
    "blur",
    [(0.3, 0.4, 1), (0.4, 0.5, 1), (0.5, 0.6, 1), (1, 0.2, 1), (1.5, 0.1, 1)],
    [(3, 0.1, 1), (4, 0.5, 1), (6, 0.5, 1), (8, 0.5, 1.013), (10, 0.5, 1.011)],
)
def defocus_blur(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Spreads every point into a disk, as a lens out of focus does.

    Each column of the disk is the difference of two running sums down the image. The table has the radius,
    the softness of the edge and the disk's sum, which in ImageNet-C's two largest disks is above 1.
    """
    height, width, channels = image.shape
    reach, terms = math.ceil(table[:, 0].max()), []
    for radius in table[:, 0]:
        across = np.arange(-int(radius), int(radius) + 1)
        half = np.sqrt(radius**2 - across**2).astype(int)
        corners = (reach + np.concatenate([half + 1, -half]), reach + np.tile(across, 2))
        terms.append(np.stack([np.repeat([1, -1], len(half)) / np.sum(2 * half + 1), *corners]))
    soft = _at(level, [gaussian_taps(sigma, 1) for sigma in table[:, 1]])
    # The sums are about the middle grey, which keeps them small and so exact.
    padded = jnp.pad(
        correlated(image - 0.5, soft, soft, "reflect"),
        ((reach + 1, reach), (reach, reach), (0, 0)),
        "reflect",
    )
    sums = running_sums(padded.reshape(len(padded), -1))
    longest = max(weights.shape[1] for weights in terms)
    weights, down, right = _at(
        level, [np.pad(rows, ((0, 0), (0, longest - rows.shape[1]))) for rows in terms]
    )
    count = _at(level, [rows.shape[1] for rows in terms])
    blurred = shifted_sum(sums, weights, down, right * channels, count, (height, width * channels))
    return (0.5 + blurred.reshape(image.shape)) * _at(level, list(table[:, 2]))


# Each doubling follows chains twice as long. Under 1 in 1,000 pixels has a chain of over eight.
_DOUBLINGS = 3


@_corruption(
    "blur",
    [(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
    [(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
)
def glass_blur(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Replaces each pixel with a random neighbour between two blurs, as frosted glass does.

    The definition visits the pixels one by one from the last, so a neighbour may have been replaced already.
    Here all follow those chains at once.
    """
    height, width, channels = image.shape
    reach, passes = _at(level, table[:, 1:]).astype(jnp.int32)
    places = jnp.arange(height * width, dtype=jnp.int32)
    y, x = np.indices((height, width), np.int32).reshape(2, -1)
    is_visited = (y > reach) & (y <= height - reach) & (x > reach) & (x <= width - reach)

    def read(values: Array, index: Array) -> Array:
        return call_unfused(lambda values, index: take(values[:, None], index)[:, 0], values, index)

    def shuffle(done: Array, origins: Int[Array, " pixels"]) -> Int[Array, " pixels"]:
        draws = uniform_noise(key, (2, height * width), done)
        down, right = (2 * reach * draws).astype(jnp.int32) - reach
        neighbours = places + is_visited * (down * width + right)
        ends = jnp.maximum(neighbours, places)
        for _ in range(_DOUBLINGS * bool(table[:, 1].max() > 1)):  # A reach of 1 looks only ahead.
            ends = read(ends, ends)
        return read(origins, read(neighbours, ends))

    taps = _at(level, [gaussian_taps(sigma, int(4 * table[:, 0].max() + 0.5)) for sigma in table[:, 0]])
    smooth = correlated(image, taps, taps, "edge").reshape(-1, channels)
    shuffled = call_unfused(take, smooth, jax.lax.fori_loop(0, passes, shuffle, places))
    return correlated(shuffled.reshape(image.shape), taps, taps, "edge")


@_corruption(
    "blur", [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)], [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)]
)
def motion_blur(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Smears the image along a line within 45 degrees of the horizontal, as a moving camera does."""
    return _smeared(image, table, level, 90 * uniform_noise(key, ()) - 45)


def _smeared(image: Image, table: Strength, level: Level, degrees: Float[Array, ""]) -> Image:
    """Blurs to one side by half a Gaussian. A row of `table` has its radius and its standard deviation."""
    height, width, channels = image.shape
    lengths = np.minimum(2 * table[:, 0], 4 * table[:, 1]).astype(int) + 1
    steps = np.arange(most := lengths.max(), dtype=np.float32)
    weights = np.exp(-0.5 * (steps / table[:, 1:]) ** 2) * (steps < lengths[:, None])
    taps, angle = _at(level, weights / weights.sum(axis=1, keepdims=True)), jnp.deg2rad(degrees)
    down, right = (most + jnp.round(steps * along(angle)) for along in (jnp.sin, jnp.cos))
    padded = with_border(image, most, most, "edge").reshape(height + 2 * most, -1)
    shape = height, width * channels
    return shifted_sum(padded, taps, down, right * channels, _at(level, lengths), shape).reshape(image.shape)


@_corruption(
    "blur",
    [(1.06, 0.01), (1.11, 0.01), (1.16, 0.01), (1.21, 0.01), (1.26, 0.01)],
    [(1.11, 0.01), (1.16, 0.01), (1.21, 0.02), (1.26, 0.02), (1.31, 0.03)],
)
def zoom_blur(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Averages ever larger copies of the image, as a camera that moves towards its subject does."""
    zooms = [np.arange(1, *limit_and_step)[1:] for limit_and_step in table]
    count, longest = _at(level, [*map(len, zooms)]).astype(jnp.int32), max(map(len, zooms))
    factors = np.array([np.resize(of_severity, longest) for of_severity in zooms])
    down, across = (_at(level, _zoom_lines(side, factors)) for side in image.shape[:2])
    planes = image.transpose(0, 2, 1)

    def add(index: Array, total: Float[Array, "h c w"]) -> Float[Array, "h c w"]:
        return total + _zoomed(planes, down[index], across[index])

    # The image counts twice: as it is, and at a zoom of 1.
    return (jax.lax.fori_loop(0, count, add, 2 * planes) / (count + 2)).transpose(0, 2, 1)


def _zoom_lines(side: int, factors: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape 2"]:
    """Returns where a zoom about the centre reads its first pixel, and the step to the next."""
    kept = np.ceil(side / factors)
    return np.stack([(side - kept) // 2, (kept - 1) / (np.round(kept * factors) - 1)], axis=-1)


def _zoomed(planes: Float[Array, "h c w"], down: Float[Array, "2"], across: Float[Array, "2"]) -> Array:
    def interpolation(side: int, line: Float[Array, "2"]) -> Float[Array, "side side"]:
        places = jnp.arange(side, dtype=jnp.float32)
        return jnp.maximum(1 - jnp.abs(line[0] + line[1] * places[:, None] - places), 0)

    rows, columns = interpolation(planes.shape[0], down), interpolation(planes.shape[2], across)
    return jnp.matmul(jnp.tensordot(rows, planes, 1, precision="highest"), columns.T, precision="highest")


# Weather.


@_corruption(
    "snow",
    [
        (0.1, 0.2, 1, 0.6, 0.95, 8, 3),
        (0.1, 0.2, 1, 0.5, 0.9, 10, 4),
        (0.15, 0.3, 1.75, 0.55, 0.9, 10, 4),
        (0.25, 0.3, 2.25, 0.6, 0.85, 12, 6),
        (0.3, 0.3, 1.25, 0.65, 0.8, 14, 12),
    ],
    [
        (0.1, 0.3, 3, 0.5, 0.8, 10, 4),
        (0.2, 0.3, 2, 0.5, 0.7, 12, 4),
        (0.55, 0.3, 4, 0.9, 0.7, 12, 8),
        (0.55, 0.3, 4.5, 0.85, 0.65, 12, 8),
        (0.55, 0.3, 2.5, 0.85, 0.55, 12, 12),
    ],
    kinds=("colour", "brightness"),
)
def snow(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Whitens the image, and adds the streaks of falling flakes."""
    height, width, _ = image.shape
    mean, deviation, _, least, kept = _at(level, table[:, :5])
    down, across = (_at(level, _zoom_lines(side, table[:, 2])) for side in (height, width))
    flakes = _zoomed(mean + deviation * normal_noise(key, (height, 1, width)), down, across).reshape(
        height, width, 1
    )
    degrees = 90 * uniform_noise(key, (), stream=1) - 135
    streaks = _smeared(jnp.where(flakes < least, 0, jnp.minimum(flakes, 1)), table[:, 5:], level, degrees)

    def snowed(image: Image, light: Array, streaks: Array) -> Image:
        return mix(jnp.maximum(image, 1.5 * light + 0.5), image, kept) + streaks

    return call_unfused(snowed, image, grey(image), streaks + streaks[::-1, ::-1])


@_corruption(
    "frost",
    [(1, 0.2, 5), (1, 0.3, 5), (0.9, 0.4, 5), (0.85, 0.4, 5), (0.75, 0.45, 5)],
    [(1, 0.4, 1), (0.8, 0.6, 1), (0.7, 0.7, 1), (0.65, 0.7, 1), (0.6, 0.75, 1)],
    kinds=("colour", "brightness"),
)
def frost(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Lays a pane of ice crystals over the image."""
    kept, added = _at(level, table[:, :2])
    return kept * image + added * frost_pane(key, image.shape, shrinking=int(table[0, 2]))


@_corruption(
    "fog",
    [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
    [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
    kinds=("colour", "brightness"),
)
def fog(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Adds fractal clouds, and scales the sum back to the image's brightest value."""
    (density, decay), brightest = _at(level, table), channel_range(image)[1].max()

    def fogged(image: Image, clouds: Float[Array, "h w"], scale: Array) -> Image:
        return (image + clouds[..., None]) * scale

    clouds = density * plasma(key, image.shape[:2], decay**2)
    return call_unfused(fogged, image, clouds, brightest / (brightest + density))


@_corruption("bright light", [0.05, 0.1, 0.15, 0.2, 0.3], [0.1, 0.2, 0.3, 0.4, 0.5], kinds=("brightness",))
def brightness_c(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Raises the value of HSV, which keeps the hue and the saturation."""

    def brightened(image: Image, gain: Array, is_black: Array, added: Array) -> Image:
        return jnp.where(is_black, added, image * gain)

    value, added = reduce(jnp.maximum, jnp.split(image, image.shape[2], axis=2)), _at(level, table)
    return call_unfused(
        brightened, image, jnp.minimum(value + added, 1) / jnp.maximum(value, 1e-9), value < 1e-9, added
    )


# Digital.


@_corruption("low contrast", [0.75, 0.5, 0.4, 0.3, 0.15], [0.4, 0.3, 0.2, 0.1, 0.05], kinds=("brightness",))
def contrast_c(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Draws each channel towards its mean."""
    height, width, channels = image.shape
    rows = image.reshape(height, -1)
    by_column = jnp.matmul(jnp.full(height, 1 / height, jnp.float32), rows, precision="highest")
    means = jnp.tile(by_column.reshape(width, channels).mean(axis=0), width)
    return call_unfused(mix, means, rows, _at(level, table)).reshape(image.shape)


@_corruption(
    "warping",
    [(0, 0, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)],
    # The form of Michaelis and others (2019), which suits any size and has no affine part.
    [(0.0625, 0.01, 0), (0.08125, 0.01, 0), (0.10625, 0.01, 0), (0.125, 0.01, 0), (0.15, 0.01, 0)],
    moves_pixels=True,
)
def elastic_transform(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Stretches and squeezes small regions. Small images get a random affine map first.

    The table has shares of the side: the noise's size, its smoothing, and how far the affine map moves.
    """
    height, width, _ = image.shape
    grid, (size, _, jitter) = np.indices((height, width), np.float32), _at(level, table)
    if table[:, 2].any():
        side = min(height, width)
        corners = np.array([height, width]) // 2 + side // 3 * np.array([[1, 1], [-1, 1], [-1, -1]])
        corners = corners.astype(np.float32)
        moved = corners + jitter * side * (2 * uniform_noise(key, (3, 2), stream=1) - 1)
        # Each pixel is a mixture of the three moved corners, and reads that mixture of the original ones.
        (a, b), (c, d) = moved[:2] - moved[2]
        y, x = grid - moved[2][:, None, None]
        shares = jnp.stack([d * y - c * x, a * x - b * y]) / (a * d - b * c)
        places = jnp.sum((corners[:2] - corners[2])[..., None, None] * shares[:, None], axis=0)
        image = _read_mirrored(image, places + corners[2][:, None, None], 0)
    down, across = (
        _at(
            level,
            [
                gaussian_taps(sigma, int(3 * table[:, 1].max() * side + 0.5), 3)
                for sigma in table[:, 1] * side
            ],
        )
        for side in (height, width)
    )
    noise = 2 * uniform_noise(key, (2, height, width, 1)) - 1
    field = jax.vmap(lambda layer: correlated(layer, down, across, "symmetric")[..., 0])(noise)
    return _read_mirrored(image, grid + size * height * field, 0.5)


def _read_mirrored(image: Image, places: Float[Array, "2 h w"], margin: float) -> Image:
    """Samples bilinearly, with mirrors that stand `margin` beyond the outermost pixels' centres."""
    last = np.array(image.shape[:2], np.float32)[:, None, None] - 1
    mirrored = jnp.minimum(jnp.maximum(places, -2 * margin - places), 2 * (last + margin) - places)
    return sample_bilinear(image, *jnp.clip(mirrored, 0, last))


@_corruption("low resolution", [0.95, 0.9, 0.85, 0.75, 0.65], [0.6, 0.5, 0.4, 0.3, 0.25])
def pixelate(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Averages the pixels into larger blocks."""
    # Smaller blocks have fewer taps, so each severity gets a branch.
    branches = [
        partial(correlated, down=down, across=across, mode="constant")
        for share in table
        for down, across in [(jnp.asarray(_block_taps(side, share)) for side in image.shape[:2])]
    ]
    return jax.lax.switch(level, branches, image)


def _block_taps(side: int, share: float) -> Float[np.ndarray, "taps side"]:
    """Finds each pixel's weights for its neighbours, by letting Pillow shrink and enlarge impulses."""
    impulses = PIL.Image.fromarray(np.eye(side, dtype=np.float32))
    shrunk = impulses.resize((side, max(1, int(side * share))), PIL.Image.Resampling.BOX)
    matrix = np.asarray(shrunk.resize((side, side), PIL.Image.Resampling.NEAREST))
    reach, places = np.abs(np.subtract(*np.nonzero(matrix))).max(), np.arange(side)
    return np.pad(matrix, ((0, 0), (reach, reach)))[places, places + np.arange(2 * reach + 1)[:, None]]


@_corruption("compression damage", [80, 65, 58, 50, 40], [25, 18, 15, 10, 7])
def jpeg_compression(image: Image, table: Strength, level: Level, key: PRNGKeyArray) -> Image:
    """Compresses as JPEG does: it halves the colours' resolution, and rounds the cosines of 8 x 8 blocks."""
    return compressed(image, _at(level, [quantisation_steps(int(quality)) for quality in table]))
