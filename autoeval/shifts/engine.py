"""Draws sample sets. An image is a pure function of the seed, its set's number and its position."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from autoeval.core.devices import piece_size
from autoeval.core.errors import InputError
from autoeval.data.images import to_float
from autoeval.shifts.backgrounds import crop_photograph
from autoeval.shifts.ops.arrays import Image, zeros_for
from autoeval.shifts.ops.geometry import LONGEST_PERIOD, times
from autoeval.shifts.ops.op import DRAWS, BuiltInOp, Context, Op, Scene
from autoeval.shifts.ops.packed import BYTES, FLOATS, PixelFormat
from autoeval.shifts.plan import FAR, Plan, Source, uniform
from autoeval.shifts.recipe import Recipe, ops_need_foreground

Rows = TypeVar("Rows")


class Batch(NamedTuple):
    images: Float[Array, "b h w c"]
    labels: Int[Array, " b *pixels"]
    masks: Float[Array, "b h w 1"] | None


class Choices(NamedTuple):
    """The random choices for each image of a batch.

    Attributes:
        keys: The image's random key.
        images: The index of the seed image that it is made from.
        photograph: Three random numbers, which choose its background photograph and the crop's corner.
        magnitudes: Its magnitude in each slot of the plan.
        parts: Which of a mixed set's two parts it belongs to.
    """

    keys: PRNGKeyArray
    images: Int[Array, " b"]
    photograph: Float[Array, "b 3"]
    magnitudes: Float[Array, "b slots"]
    parts: Int[Array, " b"]


class _Randomness(NamedTuple):
    """One image's random numbers and keys for one slot of the plan."""

    image_draws: Float[Array, " draws"]
    key: PRNGKeyArray
    class_key: PRNGKeyArray


class SlotDraws(NamedTuple):
    """All that is random in one slot of the plan, for a batch."""

    slot: Int[Array, ""]
    set_draws: Float[Array, " draws"]
    magnitudes: Float[Array, " b"]
    randomness: _Randomness


_SMALLEST_SIDE = 3


def check_sides(height: int, width: int) -> None:
    if min(height, width) < _SMALLEST_SIDE:
        raise InputError(f"Images must be at least {_SMALLEST_SIDE} pixels a side; got {height} x {width}.")


def choose_for_images(source: Source, plan: Plan, positions: Int[Array, " b"]) -> Choices:
    positions = positions % plan.distinct
    keys = jax.vmap(jax.random.fold_in, (None, 0))(plan.key, positions)
    draws = jax.vmap(lambda key: uniform(key, 5 + len(plan.steps)))(keys)
    for_photograph, for_steps, (for_image, for_part) = draws[:, :3], draws[:, 3:-2], draws[:, -2:].T
    return Choices(
        keys,
        _choose_images(source, plan, positions, for_image),
        for_photograph,
        plan.low + for_steps * (plan.high - plan.low),
        (for_part < plan.second_share).astype(jnp.int32),
    )


def draw_batch(
    recipe: Recipe,
    source: Source,
    plan: Plan,
    positions: Int[Array, " b"],
    with_masks: bool = False,
    seeds: Scene | None = None,
) -> Batch:
    """Draws a batch in one program, which suits a CPU. An accelerator runs the same parts one by one.

    `seeds` are the seed images at these positions, if the caller has them at hand.
    """
    scenes, choices = start_batch(recipe, source, plan, positions, with_masks, seeds)

    def apply_slot(slot: Array, scenes: Scene) -> Scene:
        draws = slot_draws(source, plan, choices, slot)
        # The switch is outside `vmap`, so only the chosen op runs.
        branches = [
            partial(apply_op, step.operation, recipe._pixels, source, plan, draws)
            if step.probability
            else _unchanged
            for step in recipe.steps
        ]
        changed = jax.lax.switch(plan.steps[slot], branches, scenes)
        if not recipe.mixed:
            return changed
        choose = partial(choose_by_part, plan, choices, slot)
        return jax.lax.cond(plan.applies[slot].all(), lambda new, old: new, choose, changed, scenes)

    if recipe.steps:
        scenes = jax.lax.fori_loop(0, jnp.sum(plan.steps >= 0, dtype=jnp.int32), apply_slot, scenes)
    return finish_batch(recipe, source, plan, choices, scenes, with_masks)


def in_pieces(
    piece: Callable[[Int[Array, ""]], Rows], size: int, length: int, filled: Int[Array, ""] | int
) -> Rows:
    """Joins `length` rows from `piece(start)`, which gives `size` of them. Rows from `filled` on may be 0."""
    if size == length:
        return piece(jnp.int32(0))
    traced = jax.jit(piece)  # so that it is traced once

    def fill(index: Int[Array, ""], rows: Rows) -> Rows:
        start = jnp.minimum(index * size, length - size).astype(jnp.int32)  # The last piece may overlap.
        return jax.tree.map(
            partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0), rows, traced(start)
        )

    shapes = traced.eval_shape(jnp.int32(0))
    empty = jax.tree.map(lambda rows: zeros_for(rows, (length, *rows.shape[1:])), shapes)
    return jax.lax.fori_loop(0, -(-filled // size), fill, empty)


def draw_images(
    recipe: Recipe,
    size: int,
    with_masks: bool,
    source: Source,
    plan: Plan,
    start: Int[Array, ""],
    wanted: Int[Array, ""],
) -> Batch:
    """Draws a batch of `size` from `start` on, in pieces that fit a CPU's cache. It stops after `wanted`."""
    positions = jnp.arange(piece_size(size, *source.images.shape[1:3]), dtype=jnp.int32)
    return in_pieces(
        lambda offset: draw_batch(recipe, source, plan, start + offset + positions, with_masks),
        len(positions),
        size,
        wanted,
    )


def start_batch(
    recipe: Recipe,
    source: Source,
    plan: Plan,
    positions: Int[Array, " b"],
    with_masks: bool,
    seeds: Scene | None = None,
) -> tuple[Scene, Choices]:
    """Chooses the seed images, and replaces their backgrounds. They are in the recipe's pixel format."""
    choices, pixels = choose_for_images(source, plan, positions), recipe._pixels
    scenes = seeds or _seed_scene(source, choices.images, pixels)
    if recipe.background is not None and scenes.mask is not None:
        crops = pixels.hold(jax.vmap(partial(_photograph, source, plan))(choices.photograph))
        foreground = scenes.image if recipe.background.style == "paste" else pixels.white - crops
        replaced = jnp.where(scenes.mask.reshape(scenes.mask.shape[: crops.ndim]) > 0.5, foreground, crops)
        scenes = scenes._replace(image=jnp.where(plan.has_background, replaced, scenes.image))
    if not with_masks and not ops_need_foreground(recipe):
        # XLA does not notice that nothing reads the masks after the loop, and would still transform them.
        scenes = scenes._replace(mask=None)
    return scenes, choices


def slot_draws(source: Source, plan: Plan, choices: Choices, slot: Int[Array, ""]) -> SlotDraws:
    set_key = jax.random.fold_in(plan.key, 4 * FAR + slot)
    randomness = jax.vmap(partial(_randomness, set_key, slot))(choices.keys, source.classes[choices.images])
    return SlotDraws(slot, uniform(set_key, DRAWS), choices.magnitudes[:, slot], randomness)


def apply_op(
    op: Op, pixels: PixelFormat, source: Source, plan: Plan, draws: SlotDraws, scenes: Scene
) -> Scene:
    apply = partial(_apply, op, pixels, source, plan, draws.set_draws)
    return jax.vmap(apply)(scenes, draws.magnitudes, draws.randomness)


def choose_by_part(plan: Plan, choices: Choices, slot: Int[Array, ""], changed: Scene, old: Scene) -> Scene:
    """Undoes a slot's op in the part of a mixed set that it does not act on."""
    return jax.tree.map(partial(jax.vmap(jnp.where), plan.applies[slot, choices.parts]), changed, old)


def finish_batch(
    recipe: Recipe, source: Source, plan: Plan, choices: Choices, scenes: Scene, with_masks: bool
) -> Batch:
    if scenes.annotation is None:
        labels = source.labels[choices.images]
    else:
        labels = _hard_labels(source, scenes.annotation)
    labels = _relabelled(source, plan, labels, choices.magnitudes, choices.parts)
    images = recipe._pixels.as_floats(scenes.image, source.images.shape[3])
    return Batch(images, labels, scenes.mask if with_masks else None)


def _hard_labels(source: Source, annotation: Float[Array, "b h w labels"]) -> Int[Array, "b h w"]:
    """Gives each pixel the label that covers most of it."""
    assert source.pixel_values is not None
    background = 1 - annotation.sum(axis=3, keepdims=True)
    return source.pixel_values[jnp.concatenate([background, annotation], axis=3).argmax(axis=3)]


def _relabelled(
    source: Source,
    plan: Plan,
    labels: Int[Array, " b *pixels"],
    magnitudes: Float[Array, "b slots"],
    parts: Int[Array, " b"],
) -> Int[Array, " b *pixels"]:
    if (maps := source.label_maps) is None:
        return labels

    def apply_slot(slot: Array, labels: Array) -> Array:
        mapped = maps[plan.steps[slot], times(magnitudes[:, slot]), labels].astype(labels.dtype)
        return jnp.where((plan.steps[slot] >= 0) & plan.applies[slot, parts], mapped, labels)

    # With the images' axis last, each image's choices broadcast over its pixels.
    return jax.lax.fori_loop(0, len(plan.steps), apply_slot, labels.T).T


def _unchanged(scenes: Scene) -> Scene:
    return scenes


def _choose_images(
    source: Source, plan: Plan, positions: Int[Array, " b"], draws: Float[Array, " b"]
) -> Int[Array, " b"]:
    """Picks the seed image for each position of a set.

    A set takes consecutive images of the shuffled pool. So no image repeats until the pool is used up, and no
    set needs a shuffle of its own. An imbalanced set samples by weight instead.
    """
    start, count = plan.pool
    places = start + (plan.offset + positions) % count
    if plan.cumulative is not None:
        weighted = jnp.searchsorted(plan.cumulative, draws, side="right").clip(start, start + count - 1)
        places = jnp.where(plan.is_imbalanced, weighted, places)
    return source.order[places]


def _seed_scene(source: Source, index: Int[Array, "*b"], pixels: PixelFormat = FLOATS) -> Scene:
    mask = None if source.masks is None else source.masks[index].astype(jnp.float32)
    annotation = None
    if source.pixel_values is not None:
        annotation = (source.labels[index][..., None] == source.pixel_values[1:]).astype(jnp.float32)
    return Scene(pixels.hold(source.images[index]), mask, annotation)


def _photograph(source: Source, plan: Plan, draws: Float[Array, "3"]) -> UInt8[Array, "h w c"]:
    assert source.photographs is not None
    return crop_photograph(
        source.photographs, photograph_index(plan, draws[0]), draws[1:], source.images.shape[1:]
    )


def photograph_index(plan: Plan, draw: Float[Array, "*b"]) -> Int[Array, "*b"]:
    return plan.photographs[(draw * len(plan.photographs)).astype(jnp.int32)]


def op_key(image_key: PRNGKeyArray, slot: Array | int) -> PRNGKeyArray:
    return jax.random.fold_in(image_key, FAR + slot)


def _randomness(set_key: PRNGKeyArray, slot: Array, image_key: PRNGKeyArray, label: Array) -> _Randomness:
    image_draws = uniform(jax.random.fold_in(image_key, 2 * FAR + slot), DRAWS)
    return _Randomness(image_draws, op_key(image_key, slot), jax.random.fold_in(set_key, FAR + label))


def _apply(
    op: Op,
    pixels: PixelFormat,
    source: Source,
    plan: Plan,
    set_draws: Float[Array, " draws"],
    scene: Scene,
    magnitude: Float[Array, ""],
    randomness: _Randomness,
) -> Scene:
    def seed_image(draw: Float[Array, ""]) -> Scene:
        return _seed_scene(source, source.order[plan.pool[0] + (draw * plan.pool[1]).astype(jnp.int32)])

    def photograph() -> Image:
        return to_float(_photograph(source, plan, randomness.image_draws[-3:]))

    if pixels is BYTES and isinstance(op, BuiltInOp) and op.on_bytes:
        image = op.on_bytes(scene.image, magnitude, randomness.key)
        return _clipped(op._on_masks(scene, magnitude, randomness.key))._replace(image=image)

    context = Context(
        randomness.image_draws, set_draws, randomness.key, randomness.class_key, photograph, seed_image
    )
    scene = scene._replace(image=pixels.as_floats(scene.image, source.images.shape[3]))
    result = _clipped(op._on_scene(scene, magnitude, context))
    return result._replace(image=pixels.hold(result.image))


def _clipped(scene: Scene) -> Scene:
    return jax.tree.map(lambda layer: jnp.clip(layer.astype(jnp.float32), 0, 1), scene)


# Draws a batch on an accelerator, with one small program for each op.
# The engine's loop and switch would make an accelerator wait for the host at every slot. Here the host knows
# a set's steps, and queues their programs without waiting. An op is compiled when a set first uses it.


def draw_in_steps(
    recipe: Recipe,
    source: Source,
    plan: Plan,
    steps: Sequence[int],
    positions: Int[np.ndarray, " b"],
    with_masks: bool = False,
) -> Batch:
    """Gives what `draw_batch` gives. `steps` are the plan's, read on the host."""
    scenes, choices = _start(recipe, source, plan, positions, with_masks)
    for slot, step in enumerate(steps):
        if step >= 0:
            draws = _slot_draws(source, plan, choices, np.int32(slot))
            scenes = _apply_alone(
                recipe.steps[step].operation, recipe._pixels, source, plan, choices, draws, scenes
            )
    return _finish(recipe, source, plan, choices, scenes, with_masks)


_start = jax.jit(start_batch, static_argnums=(0, 4))
_slot_draws = jax.jit(slot_draws)
_finish = jax.jit(finish_batch, static_argnums=(0, 5))


@partial(jax.jit, static_argnums=(0, 1))
def _apply_alone(
    op: Op,
    pixels: PixelFormat,
    source: Source,
    plan: Plan,
    choices: Choices,
    draws: SlotDraws,
    scenes: Scene,
) -> Scene:
    return choose_by_part(
        plan, choices, draws.slot, apply_op(op, pixels, source, plan, draws, scenes), scenes
    )


IndicesOf = Callable[[np.ndarray], Int[np.ndarray, " n"]]


def label_maps(
    recipe: Recipe, labels: Int[np.ndarray, " n"], indices_of: IndicesOf | None
) -> Int[np.ndarray, "steps times k"] | None:
    """Returns a table of new labels, indexed by step, by how often the op acts, and by old label.

    Returns None if every step keeps its labels.
    """
    moves = {}
    for index, step in enumerate(recipe.steps):
        if step.probability and isinstance(rule := recipe._rule_for(step), tuple):
            if indices_of is None:
                raise InputError(
                    f"The rule for {step.operation.name} maps labels, which this task cannot do."
                )
            try:
                moves[index] = indices_of(np.array(rule).ravel()).reshape(-1, 2).T
            except InputError as error:
                raise InputError(f"In the rule for {step.operation.name}: {error}") from error
    if not moves:
        return None
    count = 1 + max(labels.max(), *(move.max() for move in moves.values()))
    maps = np.tile(np.arange(count, dtype=np.int32), (len(recipe.steps), LONGEST_PERIOD, 1))
    for index, (old, new) in moves.items():
        if recipe.steps[index]._is_turn:
            maps[index, 1, old] = new
            for turns in range(2, LONGEST_PERIOD):
                maps[index, turns] = maps[index, 1, maps[index, turns - 1]]
        else:
            maps[index][:, old] = new
    return maps
