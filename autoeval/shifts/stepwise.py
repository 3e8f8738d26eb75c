"""Draws a batch on an accelerator, with one small program for each op.

The engine's loop and switch would make an accelerator wait for the host at every slot. Here the host knows a
set's steps, and queues their programs without waiting. An op is compiled when a set first uses it.
"""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Int

from autoeval.shifts.engine import (
    Batch,
    Choices,
    SlotDraws,
    apply_op,
    choose_by_part,
    finish_batch,
    slot_draws,
    start_batch,
)
from autoeval.shifts.ops import Op
from autoeval.shifts.pixel_formats import PixelFormat
from autoeval.shifts.plan import Plan, Source
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.scene import Scene, SceneOp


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
            scenes = _apply(
                recipe.steps[step].operation, recipe._pixels, source, plan, choices, draws, scenes
            )
    return _finish(recipe, source, plan, choices, scenes, with_masks)


_start = jax.jit(start_batch, static_argnums=(0, 4))
_slot_draws = jax.jit(slot_draws)
_finish = jax.jit(finish_batch, static_argnums=(0, 5))


@partial(jax.jit, static_argnums=(0, 1))
def _apply(
    op: Op | SceneOp,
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
