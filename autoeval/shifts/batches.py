"""The engine as a library: shifts a user's batch in their own JAX code, by a recipe or by a corruption."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NoReturn, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int, PRNGKeyArray, Shaped

from autoeval.core.devices import on_cpu, piece_size, tuned_jit
from autoeval.core.errors import InputError, check_choice, check_int
from autoeval.data.images import checked_pixels, shape_with_channels, to_float, with_type
from autoeval.data.preprocessing import foreground_of, is_plain, plain_borders
from autoeval.shifts.backgrounds import photographs_for
from autoeval.shifts.engine import check_sides, draw_batch, in_pieces
from autoeval.shifts.ops.corruptions import BY_NAME, SEVERITIES, Strengths
from autoeval.shifts.ops.op import Scene
from autoeval.shifts.plan import Source, plan_set
from autoeval.shifts.recipe import Recipe, needs_foreground

Pixels = Shaped[Array, "n h w c"]

CORRUPTIONS: tuple[str, ...] = tuple(BY_NAME)
"""The names of the 15 common corruptions, in ImageNet-C's spelling and order."""


def corrupt(
    key: PRNGKeyArray,
    images: Shaped[ArrayLike, "..."],
    name: str,
    severity: Int[ArrayLike, ""] = 3,
    *,
    strengths: Strengths | None = None,
) -> Shaped[Array, "..."]:
    """Applies one of the common corruptions of Hendrycks and Dietterich (2019) to every image.

    It is a pure function, so it works under `jit`, `vmap` and sharding. No gradient passes through it.

    Args:
        key: A JAX random key.
        images: Bytes, or floats in [0, 1], in any shape that `Recipe.apply` takes.
        name: One of `CORRUPTIONS`.
        severity: From 1 to 5. If it is traced, values beyond those count as the nearest.
        strengths: "cifar" for those of CIFAR-10-C, or "imagenet" for those of ImageNet-C. By default, images
            get ImageNet-C's if both sides have 48 pixels or more.

    Returns:
        The corrupted images, in the same shape and type. Float64 becomes float32, as usual in JAX.
    """
    if name not in CORRUPTIONS:
        raise InputError(f"There is no corruption {name!r}; there are {', '.join(CORRUPTIONS)}.")
    check_choice("strengths", strengths, get_args(Strengths))
    if not isinstance(severity, jax.core.Tracer):
        severity = check_int("severity", np.asarray(severity).tolist(), 1, SEVERITIES)
    elif severity.ndim:
        raise InputError("severity must be one number. To give each image its own, use jax.vmap.")
    return _called(_corrupted, (name, strengths), _batch_shape(images), key, images, severity)


def _corrupted(
    name: str, strengths: Strengths | None, key: PRNGKeyArray, images: Pixels, severity: Array
) -> Pixels:
    def one(image: Array, image_key: PRNGKeyArray) -> Array:
        return with_type(
            jnp.clip(BY_NAME[name].apply(_as_float32(image), severity, image_key, strengths), 0, 1),
            images.dtype,
        )

    return _by_pieces(jax.vmap(one), images, jax.random.split(key, len(images)))


def apply_recipe(recipe: Recipe, key: PRNGKeyArray, images: Any, masks: Any, backgrounds: Any) -> Array:
    """Does the work of `Recipe.apply`."""
    for step in recipe.steps:
        if step.probability and isinstance(recipe._rule_for(step), tuple):
            raise InputError(
                f"The rule for {step.operation.name} maps labels, and `apply` returns images alone. Forbid "
                "that op here, or use `train` or `draw_set`, which map the labels too."
            )
    count, *shape = _batch_shape(images)
    if masks is not None:
        masks, wanted = jnp.asarray(masks), (count, *shape[:2])
        if tuple(side for side in masks.shape if side != 1) != wanted[count == 1 :]:
            raise InputError(f"The masks must have shape {wanted}, like the images; got {masks.shape}.")
    if not needs_foreground(recipe):
        masks = backgrounds = None
    elif not hasattr(backgrounds, "shape"):
        backgrounds = photographs_for(backgrounds, recipe.background, tuple(shape))
    elif backgrounds.shape[3:] != (shape[2],) or np.less(backgrounds.shape[:3], [1, *shape[:2]]).any():
        raise InputError(
            f"The backgrounds must be N x H x W x {shape[2]}, and at least {shape[0]} x {shape[1]} like the "
            f"images; got {backgrounds.shape}."
        )
    else:
        _batch_shape(backgrounds, "backgrounds")
    return _called(_shifted, (recipe,), (count, *shape), key, images, masks, backgrounds)


def _shifted(
    recipe: Recipe,
    key: PRNGKeyArray,
    images: Pixels,
    masks: Shaped[Array, "..."] | None,
    photographs: Shaped[Array, "photographs big_h big_w c"] | None,
) -> Pixels:
    """The batch is a seed set of one class, from which the first sample set is drawn in order."""
    recipe, count = replace(recipe, mixed=0, imbalanced=0, small=0), len(images)
    places, pools, classes = (
        jnp.arange(count, dtype=jnp.int32),
        jnp.array([[0, count]] * 2, jnp.int32),
        jnp.zeros(count, jnp.int32),
    )
    photographs = None if photographs is None else with_type(photographs, np.uint8)
    seeds = images if images.dtype == np.uint8 else _as_float32(images)

    def with_masks(masks: Bool[Array, "n h w 1"] | None) -> Pixels:
        source = Source(key, places, pools, seeds, classes, classes, masks, photographs)
        plan = plan_set(recipe, source, jnp.int32(0))._replace(offset=jnp.int32(0))

        def piece(own: Pixels, own_masks: Array | None, positions: Array) -> Pixels:
            mask = None if own_masks is None else own_masks.astype(jnp.float32)
            drawn = draw_batch(recipe, source, plan, positions, seeds=Scene(recipe._pixels.hold(own), mask))
            return with_type(drawn.images, images.dtype)

        return _by_pieces(piece, seeds, masks, places)

    if masks is not None:
        return with_masks(masks.reshape(*images.shape[:3], 1) > 0.5)
    if not needs_foreground(recipe):
        return with_masks(None)
    return jax.lax.cond(
        is_plain(plain_borders(seeds) / count),
        lambda: with_masks(foreground_of(seeds)),
        lambda: with_masks(None),
    )


def _as_float32(images: Array) -> Array:
    return to_float(images).astype(jnp.float32)


def _by_pieces(function: Callable[..., Pixels], images: Pixels, *by_image: Any) -> Pixels:
    """Applies a function of batches. A lone CPU, which has no shards, takes pieces that fit its cache."""
    count = len(images)
    size = piece_size(count, *images.shape[1:3]) if jax.device_count() == 1 else count

    def piece(start: Array) -> Pixels:
        return function(
            *jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, start, size), (images, *by_image))
        )

    return in_pieces(piece, size, count, count)


def _batch_shape(images: Any, what: str = "images") -> tuple[int, ...]:
    """Returns the images' N, H, W and C. Their values are checked where they are known."""
    if not isinstance(images, jax.Array | np.ndarray):
        raise InputError(f"The {what} must be a JAX or NumPy array; got a {type(images).__name__}.")
    if images.dtype != np.uint8 and not jnp.issubdtype(images.dtype, jnp.floating):
        raise InputError(f"The {what} must be uint8, or floats in 0..1; got {images.dtype}.")
    is_single = images.ndim == 2 or (images.ndim == 3 and images.shape[2] in (1, 3))
    shape = shape_with_channels((1,) * is_single + images.shape, what)
    check_sides(*shape[1:3])
    # Reading an accelerator's array would make the caller wait for it.
    is_at_hand = isinstance(images, np.ndarray) or (on_cpu() and not isinstance(images, jax.core.Tracer))
    if is_at_hand and images.dtype != np.uint8:
        checked_pixels(np.asarray(images, np.float32).reshape(shape), what, np.arange(shape[0]))
    return shape


def _is_one_key(key: Any) -> bool:
    if not isinstance(key, jax.Array | np.ndarray):
        return False
    return (
        key.ndim == 0
        if jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
        else (key.ndim, key.dtype) == (1, np.uint32)
    )


@jax.custom_jvp
def _without_gradient(images: Array) -> Array:
    return images


@_without_gradient.defjvp
def _refuse_gradient(primals: Any, tangents: Any) -> NoReturn:
    raise InputError(
        "No gradient passes through the shifts. Shift the images first, or give stop_gradient(images)."
    )


def _called(
    function: Callable[..., Pixels],
    settings: tuple[Any, ...],
    shape: tuple[int, ...],
    key: Any,
    images: Any,
    *rest: Any,
) -> Array:
    """Calls `function(*settings, key, batch, *rest)` as one program, inside the caller's or on its own."""
    if not _is_one_key(key):
        raise InputError("The first argument must be one JAX random key, such as jax.random.key(0).")
    program, layout = _program(function, settings, shape), jax.typeof(images).sharding
    if any(layout.spec):  # The ops' gathers do not say how to shard their results, so the compiler must.
        with jax.sharding.use_abstract_mesh(layout.mesh):
            program = jax.sharding.auto_axes(program, axes=layout.mesh.explicit_axes, out_sharding=layout)
            return jax.jit(program)(key, images, *rest)
    return program(key, images, *rest)


@lru_cache(maxsize=64)
def _program(
    function: Callable[..., Pixels], settings: tuple[Any, ...], shape: tuple[int, ...]
) -> Callable[..., Array]:
    def call(key: Any, images: Array, *rest: Any) -> Array:
        typed = jax.random.wrap_key_data(key) if key.dtype == np.uint32 else key
        return function(*settings, typed, _without_gradient(images).reshape(shape), *rest).reshape(
            images.shape
        )

    # Under `vmap` over keys, every key would run every op. A CPU is much faster if they take turns.
    return tuned_jit(jax.custom_batching.sequential_vmap(call) if on_cpu() else call, "pixels")
