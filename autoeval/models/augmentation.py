"""Uses a recipe as training augmentation. Half of the images are shifted, and labels follow the rules."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from autoeval.core.errors import logged
from autoeval.data.labels import class_indices
from autoeval.data.masks import derive_masks
from autoeval.io.photographs import Backgrounds
from autoeval.models.optimisation import Example
from autoeval.shifts.engine import draw_batch
from autoeval.shifts.plan import Source, plan_set
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.sampler import SeedImages, make_sampler

# All images of a set share their ops, so a batch is cut into small sets for variety.
_SET_SIZE = 8


@dataclass(frozen=True, eq=False)
class Augmentation:
    """Shifts training batches by a recipe. Each batch replaces the images and labels in `source`."""

    recipe: Recipe
    source: Source

    def shifted(self, example: Example, number: int) -> Example:
        """Returns a shifted copy of each image, with its label. Each `number` gives different shifts."""
        images, labels = example
        masks = None if self.source.masks is None else derive_masks(images, plain=True)
        batch = {"images": images, "labels": labels, "classes": labels, "masks": masks}
        source = self.source._replace(order=np.arange(len(labels), dtype=np.int32), **batch)  # type: ignore[arg-type]
        return jax.device_get(_shift(self.recipe, source, np.int32(number)))

    def half_shifted(self, example: Example, number: int) -> Example:
        half = len(example[1]) // 2
        images, labels = self.shifted((example[0][half:], example[1][half:]), number)
        return np.concatenate([example[0][:half], images]), np.concatenate([example[1][:half], labels])


def augmentation_for(
    recipe: Recipe,
    sample: Float[np.ndarray, "n h w c"],
    classes: tuple[str, ...],
    backgrounds: Backgrounds,
    seed: int,
) -> Augmentation:
    """Prepares a recipe for training. `sample` shows whether the images have a plain background."""
    recipe = replace(recipe, imbalanced=0, small=0, companion_images=0, validation_images=0, balanced=False)
    indices_of = partial(class_indices, classes=len(classes), names=classes)
    # These labels only tell the sampler how many classes there are.
    labels = np.full(len(sample), len(classes) - 1)
    sampler = make_sampler(recipe, SeedImages(sample, labels, indices_of=indices_of), backgrounds, seed)
    logged(*sampler.notices)
    return Augmentation(recipe, sampler.source)


def record_of(recipe: Recipe) -> dict[str, Any]:
    """Describes the augmentation, for the model file."""
    steps = [
        {
            "op": step.operation.name,
            "family": step.family or step.operation.name,
            "probability": step.probability,
            "range": [step.low, step.high],
            "rule": recipe.rule_for(step.operation.name),
        }
        for step in recipe.steps
        if step.probability
    ]
    order = "shuffled" if recipe.shuffle else "as listed"
    return {"share": 0.5, "order": order, "steps": steps, "recipe": recipe.to_dict()}


@partial(jax.jit, static_argnums=0)
def _shift(recipe: Recipe, source: Source, number: Int[Array, ""]) -> tuple[Array, Array]:
    count = len(source.order)
    sets, whole = -(-count // _SET_SIZE), jnp.array([0, count], jnp.int32)

    def draw_set(index: Int[Array, ""]) -> tuple[Array, Array]:
        plan = plan_set(recipe, source, number * sets + index)._replace(pool=whole, offset=index * _SET_SIZE)
        return draw_batch(recipe, source, plan, jnp.arange(_SET_SIZE, dtype=jnp.int32))[:2]

    drawn = jax.lax.map(draw_set, jnp.arange(sets, dtype=jnp.int32))
    return jax.tree.map(lambda each: each.reshape(-1, *each.shape[2:])[:count], drawn)
