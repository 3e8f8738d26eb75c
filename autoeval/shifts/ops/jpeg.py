"""The lossy steps of JPEG, with the settings that Pillow uses by default."""

import io
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import PIL.Image
from jaxtyping import Array, Float, Int

from autoeval.data.preprocessing import LUMA
from autoeval.shifts.ops import packed
from autoeval.shifts.ops.arrays import Image, call_unfused
from autoeval.shifts.ops.filters import weighted_sum
from autoeval.shifts.ops.tone import BLOCK, block_cosines

_TO_YCBCR = np.array([LUMA, (np.eye(3)[2] - LUMA) / 1.772, (np.eye(3)[0] - LUMA) / 1.402], np.float32)


@lru_cache
def quantisation_steps(quality: int) -> Float[np.ndarray, "2 64"]:
    """Returns the standard steps for light and for colour, as Pillow writes them at this quality."""
    PIL.Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.array([*PIL.Image.open(file).quantization.values()])  # type: ignore[attr-defined]


def compressed(image: Image, steps: Float[Array, "2 64"]) -> Image:
    """Returns the image as it would be decoded. `steps` are from `quantisation_steps`."""
    height, width, channels = image.shape
    for_light, for_colour = steps
    whole = jnp.pad(packed.pack(image), ((0, -height % (2 * BLOCK)), (0, -width % (2 * BLOCK))), "edge")

    def component(index: int, words: Int[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        return weighted_sum(_TO_YCBCR[index], packed.levels_of(words))

    def halved(plane: Float[Array, "rows columns"]) -> Array:
        rows = plane[::2] + plane[1::2]
        return jnp.round((rows[:, ::2] + rows[:, 1::2]) / 4)

    light = _quantised(jnp.round(component(0, whole)) - 128, for_light) + 128
    blue, red = (_doubled(_quantised(halved(component(index, whole)), for_colour)) for index in (1, 2))

    def as_words(*planes: Float[Array, "rows columns"]) -> Int[Array, "rows columns"]:
        weights = np.linalg.inv(_TO_YCBCR)
        return packed.rounded(weighted_sum(row, planes) for row in weights)

    words = call_unfused(as_words, light, blue * (channels > 1), red * (channels > 1))
    return packed.unpack(words[:height, :width], channels)


def _quantised(plane: Float[Array, "h w"], steps: Float[Array, "64"]) -> Float[Array, "h w"]:
    """Rounds each block's cosine transform. The values run from -128 to 127."""
    cosines = block_cosines(BLOCK)[0]
    transform = np.kron(cosines, cosines)
    blocks = plane.reshape(-1, BLOCK, plane.shape[1] // BLOCK, BLOCK).swapaxes(1, 2)
    rounded = jnp.round(jnp.matmul(blocks.reshape(-1, BLOCK**2), transform.T, precision="highest") / steps)
    restored = jnp.matmul(rounded * steps, transform, precision="highest")
    return jnp.clip(restored, -128, 127).reshape(blocks.shape).swapaxes(1, 2).reshape(plane.shape)


def _doubled(plane: Float[Array, "h w"]) -> Float[Array, "2*h 2*w"]:
    """Enlarges bilinearly, as JPEG's decoders do."""

    def along(axis: int, padded: Array) -> Array:
        before, own, after = (
            jax.lax.slice_in_dim(padded, start, start - 2 or None, axis=axis) for start in range(3)
        )
        return 0.75 * jnp.expand_dims(own, axis + 1) + 0.25 * jnp.stack([before, after], axis + 1)

    wide = call_unfused(partial(along, 1), jnp.pad(plane, 1, "edge")).reshape(len(plane) + 2, -1)
    return call_unfused(partial(along, 0), wide).reshape(2 * len(plane), -1)
