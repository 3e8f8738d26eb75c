"""Transformations of real test sets, which no sample set may have."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, PRNGKeyArray

import autoeval
from autoeval import Op, Recipe, Step
from experiments.datasets import Labelled

Image = Float[Array, "h w c"]
_LEVELS, _TAPS = 256, 7


def cutout(image: Image, side: Float[Array, ""], key: PRNGKeyArray) -> Image:
    """A grey square, with this share of the image's side, anywhere inside it."""
    y, x = ((jnp.arange(length) + 0.5) / length - 0.5 for length in image.shape[:2])
    centre = (jax.random.uniform(key, (2,)) - 0.5) * (1 - side)
    covered = (jnp.abs(y[:, None] - centre[0]) < side / 2) & (jnp.abs(x - centre[1]) < side / 2)
    return jnp.where(covered[..., None], 0.5, image)


def shear(image: Image, slope: Float[Array, ""], key: PRNGKeyArray) -> Image:
    """Along the rows and about the centre. What is uncovered becomes black."""
    y, x, channel = jnp.indices(image.shape, jnp.float32)
    return map_coordinates(image, [y, x + slope * (y - (len(image) - 1) / 2), channel], order=1)


def equalise(image: Image, unused: Float[Array, ""], key: PRNGKeyArray) -> Image:
    """Flattens each channel's histogram, as Pillow does."""

    def flattened(levels: Array) -> Array:
        counts = jnp.bincount(levels.ravel(), length=_LEVELS)
        step = (levels.size - counts[levels.max()]) // (_LEVELS - 1)
        table = (counts.cumsum() - counts + step // 2) // jnp.maximum(step, 1)
        return jnp.where(step > 0, table.clip(max=_LEVELS - 1)[levels], levels)

    return jax.vmap(flattened, 2, 2)(jnp.rint(image * (_LEVELS - 1)).astype(jnp.int32)) / (_LEVELS - 1)


def colour_temperature(image: Image, kelvin: Float[Array, ""], key: PRNGKeyArray) -> Image:
    """Tints the image with a black body's light, by Tanner Helland's fit for 1,000 to 6,600 K."""
    green = 99.4708 * jnp.log(kelvin / 100) - 161.1196
    blue = 138.5177 * jnp.log(jnp.maximum(kelvin / 100 - 10, 1)) - 305.0448
    return image * jnp.array([255, green, blue]).clip(0, 255) / 255


def posterise(image: Image, levels: Float[Array, ""], key: PRNGKeyArray) -> Image:
    return jnp.round(image * levels) / levels


def shake(image: Image, length: Float[Array, ""], key: PRNGKeyArray) -> Image:
    """The camera moves along a line, by this share of the image's height."""
    y, x, channel = jnp.indices(image.shape, jnp.float32)
    angle = jax.random.uniform(key, maxval=2 * jnp.pi)
    offsets = (
        jnp.linspace(-0.5, 0.5, _TAPS)[:, None]
        * length
        * len(image)
        * jnp.stack([jnp.cos(angle), jnp.sin(angle)])
    )
    moved = jax.vmap(lambda by: map_coordinates(image, [y + by[0], x + by[1], channel], 1, "nearest"))
    return moved(offsets).mean(axis=0)


# The ranges of the shear and of the temperature are AutoAugment's and CAME's. The paper's are not known.
GROUPS = (
    Recipe("A", [Step(Op("cutout", cutout), 0.1, 0.4), Step(Op("shear", shear), -0.3, 0.3)]),
    Recipe(
        "B",
        [
            Step(Op("equalise", equalise), 0, 0),
            Step(Op("colour_temperature", colour_temperature), 1100, 5000),
        ],
    ),
)

# The groups' ops, and the built-in ones that cover a box or give a colour cast.
HELD_OUT = frozenset(
    {*(step.operation.name for group in GROUPS for step in group.steps), "occlusion", "recolour", "duotone"}
)


def with_transformed(targets: dict[str, Labelled]) -> dict[str, Labelled]:
    """Each target, and after it its versions NAME-A and NAME-B. They are the same for every seed."""
    versions = {}
    for name, target in targets.items():
        versions[name] = target
        for group in GROUPS:
            drawn = autoeval.draw_set(
                target.images, target.labels, 0, set_size=len(target.images), recipe=group
            )
            versions[f"{name}-{group.name}"] = Labelled(drawn.images, drawn.labels)
    return versions


def without_held_out(recipe: Recipe) -> Recipe:
    """Switches the held-out ops off, in the sample sets and in the companion's training."""
    steps = list(recipe.steps)
    # The companion has a shear of its own, and leaves it out only if the recipe lists it as switched off.
    if recipe.companion_images and all(step.op != "shear" for step in steps):
        steps.append(Step("shear", -0.45, 0.45))
    steps = [replace(step, probability=0) if step.operation.name in HELD_OUT else step for step in steps]
    return (
        recipe
        if tuple(steps) == recipe.steps
        else replace(recipe, name=f"{recipe.name} held out", steps=steps)
    )
