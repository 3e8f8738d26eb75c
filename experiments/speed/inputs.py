"""What all sides work on, kept in one folder: the seed set, a trained model and the peers' scripts."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

import autoeval
from autoeval import Recipe
from autoeval.data.images import to_float
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.files import find_images
from autoeval.shifts.engine import choose_for_images, op_key, photograph_index
from autoeval.shifts.ops.base import direction
from autoeval.shifts.ops.scene import crop_corner
from autoeval.shifts.plan import Source, plan_set
from autoeval.shifts.sampler import Sampler, SeedImages, make_sampler
from experiments.digit_data import INPUT, read_source

PAPER = Recipe.named("paper")

# Large images come from this many seed images and photographs, to keep their memory in proportion.
_FOR_LARGE_IMAGES = 100


def write_inputs(data: Path, folder: Path) -> None:
    source = read_source(data)
    model = autoeval.train(source.train.images, source.train.labels, epochs=1, channels=INPUT.channels)
    autoeval.save_model(model, folder / "model")
    backgrounds = [str(path) for path in find_images(source.backgrounds)] if source.backgrounds else []
    np.savez(
        folder / "seed.npz",
        images=source.seed.images,
        labels=np.asarray(source.seed.labels),
        backgrounds=backgrounds,
    )


def read_sampler(folder: Path, recipe: Recipe = PAPER, side: int = INPUT.height) -> Sampler:
    with np.load(folder / "seed.npz") as stored:
        count = None if side <= INPUT.height else _FOR_LARGE_IMAGES
        images, labels, backgrounds = (stored[name][:count] for name in ("images", "labels", "backgrounds"))
    images = np.rint(255 * to_float(Preprocessing(side, side, 3)(images))).astype(np.uint8)
    return make_sampler(recipe, SeedImages(images, labels), backgrounds.tolist() or None, seed=0)


def write_script(folder: Path, side: int, sets: int, set_size: int) -> Path:
    def script_of(source: Source, number: Int[Array, ""]) -> dict[str, Array]:
        plan = plan_set(PAPER, source, number)
        choices = choose_for_images(source, plan, jnp.arange(set_size, dtype=jnp.int32))
        assert source.photographs is not None
        corners = crop_corner(source.photographs, choices.photograph[:, 1:], source.images.shape[1:])
        headings = [
            jax.vmap(direction)(jax.vmap(op_key, (0, None))(choices.keys, s)) for s in range(len(plan.steps))
        ]
        return {
            "steps": plan.steps,
            "chosen": choices.images,
            "crops": jnp.column_stack([photograph_index(plan, choices.photograph[:, 0]), corners]),
            "magnitudes": choices.magnitudes,
            "moves": jnp.round(choices.magnitudes[..., None] * jnp.stack(headings, axis=1) * side).astype(
                jnp.int32
            ),
        }

    source, path = read_sampler(folder, side=side).source, folder / f"script {side} {sets} {set_size}.npz"
    choices = jax.jit(jax.vmap(script_of, (None, 0)))(source, jnp.arange(sets))
    arrays = {name: getattr(source, name) for name in ("images", "labels", "masks", "photographs")}
    np.savez(path, names=[step.operation.name for step in PAPER.steps], **arrays, **choices)
    return path
