"""Puts a seed set on the device, and draws whole sets from it: shifted anew, or remixed from earlier ones.

Running the models on an image is slow, and reusing its outputs is almost free. So a later set, a remix, takes
the images of one or two earlier sets, in another class mix and perhaps with fewer distinct images.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from autoeval.core.devices import on_cpu, tuned_jit
from autoeval.core.errors import Notice
from autoeval.data.images import Images, Indices
from autoeval.data.preprocessing import Masks, derive_masks
from autoeval.data.subjects import effective_count
from autoeval.io.sources import Backgrounds
from autoeval.shifts.backgrounds import photographs_for
from autoeval.shifts.engine import (
    Batch,
    IndicesOf,
    check_sides,
    choose_for_images,
    draw_images,
    draw_in_steps,
    label_maps,
)
from autoeval.shifts.ops.scene import BUSY_BACKGROUND
from autoeval.shifts.plan import (
    FAR,
    UNLIMITED,
    VALIDATION_EVERY,
    HostArray,
    Plan,
    Source,
    class_weights,
    parts_needed,
    placed,
    plan_set,
    renumbered,
    split_pools,
    uniform,
)
from autoeval.shifts.recipe import Recipe, for_annotations, needs_foreground, pixel_values, rarest_labels

# The one unshifted set whose images are drawn. The other unshifted sets are remixed from it.
UNSHIFTED = -1

# A small remix has between these shares of a set's images.
_SMALL_SHARES = (0.2, 0.7)


class Remix(NamedTuple):
    """A set as a choice among the images of two drawn sets.

    Attributes:
        parents: The numbers of the two sets. They are equal unless the remix is a mixture.
        places: Each image's place in the two sets, counted through the first and then the second.
    """

    parents: Int[Array, "2"]
    places: Int[Array, " n"]
    is_small: Bool[Array, ""]


def drawn_numbers(recipe: Recipe) -> list[int]:
    """The sets whose images are drawn, in order."""
    return [UNSHIFTED, *range(recipe.shifts or 0)]


def plan_remix(recipe: Recipe, source: Source, set_size: int, number: Int[Array, ""]) -> Remix:
    """Chooses a set's images. A set that is drawn itself gets just its own, in order."""
    assert recipe.shifts
    keys = jax.random.split(jax.random.fold_in(jax.random.fold_in(source.key, number), FAR), 4)
    is_remix = (number < UNSHIFTED) | (number >= recipe.shifts)
    p_correct, (partner, share, size, offset) = jnp.split(uniform(keys[0], 7), [3])
    is_small, is_imbalanced, is_mixed = is_remix & (
        p_correct < jnp.array([recipe.small, recipe.imbalanced, recipe.mixed])
    )
    # Parents are a multiple of `VALIDATION_EVERY` away, so no image crosses from training to validation.
    step = VALIDATION_EVERY * (partner * (recipe.shifts // VALIDATION_EVERY)).astype(jnp.int32)
    parents = jnp.where(number < 0, UNSHIFTED, (number + jnp.array([0, 1]) * is_mixed * step) % recipe.shifts)

    second_share = jnp.where(parents[0] != parents[1], 0.2 + 0.6 * share, 0)
    weights = jnp.repeat(jnp.stack([1 - second_share, second_share]), set_size)
    classes = _classes_in(recipe, source, parents, set_size).ravel()
    weights *= jnp.where(is_imbalanced, class_weights(source, classes, keys[1]), 1)
    # Each parent's images are in random order already, so its first ones are a random part.
    kept = jnp.where(is_small, jnp.interp(size, jnp.arange(2), jnp.array(_SMALL_SHARES)), 1) * set_size
    weights *= jnp.arange(2 * set_size) % set_size < kept
    places = jax.random.permutation(keys[2], _resampled(weights, set_size, offset))
    return Remix(parents, jnp.where(is_remix, places, jnp.arange(set_size)), is_small)


def _classes_in(
    recipe: Recipe, source: Source, numbers: Int[Array, " sets"], set_size: int
) -> Int[Array, "sets n"]:
    def classes_of(number: Int[Array, ""]) -> Int[Array, " n"]:
        plan, positions = plan_set(recipe, source, number), jnp.arange(set_size, dtype=jnp.int32)
        return source.classes[choose_for_images(source, plan, positions).images]

    return jax.vmap(classes_of)(numbers.astype(jnp.int32))


def _resampled(weights: Float[Array, " m"], count: int, offset: Float[Array, ""]) -> Int[Array, " count"]:
    """Systematic resampling, which repeats fewer images than independent draws would."""
    cumulative = jnp.cumsum(weights)
    points = (jnp.arange(count) + 0.01 + 0.98 * offset) / count * cumulative[-1]
    return jnp.searchsorted(cumulative, points).clip(0, len(weights) - 1)


# How many images of a set it takes to tell its appearance.
SMALL_DRAW = 24

_SETS_READ_AT_ONCE = 1024


class SeedImages(NamedTuple):
    """The labelled images that sets are drawn from, at the model's size.

    Attributes:
        labels: One or more whole numbers for each image. A shifted image keeps those of its seed image.
        masks: Foreground masks. By default, they are derived if the backgrounds are plain.
        subject_ids: Each image's subject, so that subjects are held out whole.
        indices_of: Converts the class names in label rules to labels.
        background: The label for pixels that an op uncovers. It is given only if the labels are masks, which
            must move with the pixels.
    """

    images: Images
    labels: Int[np.ndarray, " n ..."]
    masks: Masks | None = None
    subject_ids: Indices | None = None
    indices_of: IndicesOf | None = None
    background: int | None = None


class HostBatch(NamedTuple):
    images: Float[np.ndarray, "n h w c"]
    labels: Int[np.ndarray, " n *pixels"]
    masks: Float[np.ndarray, "n h w 1"] | None


@dataclass(frozen=True)
class SampleSet:
    """One sample set, as `draw_set` returns it.

    Attributes:
        images: The shifted images, as N x H x W x C floats in [0, 1].
        labels: A label for each image or, for a segmenter, N x H x W masks of the model's classes.
        masks: The N x H x W foreground masks after the shifts, or None if there are none.
        ops: The names of the set's ops, in the order applied.
    """

    images: Float[np.ndarray, "n h w c"]
    labels: np.ndarray
    masks: Bool[np.ndarray, "n h w"] | None
    ops: tuple[str, ...]


@dataclass(frozen=True)
class SetContents:
    """For some sets: whether each has a family of shifts, and whether it has few distinct images.

    Attributes:
        bank_images: Each set's effective number of distinct images, if the sets come from a bank.
    """

    families: dict[str, Bool[np.ndarray, " sets"]]
    small: Bool[np.ndarray, " sets"]
    bank_images: Float[np.ndarray, " sets"] | None = None

    def of(self, chosen: Bool[np.ndarray, " sets"]) -> "SetContents":
        families = {name: has[chosen] for name, has in self.families.items()}
        bank_images = None if self.bank_images is None else self.bank_images[chosen]
        return SetContents(families, self.small[chosen], bank_images)


@dataclass(frozen=True)
class Sampler:
    """Draws sample sets from one seed set.

    Attributes:
        images: The seed images on the host. `source` reads them from here if they exceed the device.
        masks: Their foreground masks, likewise.
        reserved: The companion's images, which no set uses.
        batch_size: The size of its batches, unless another is asked for. Each size is compiled anew.
    """

    recipe: Recipe
    source: Source
    images: Images
    masks: Masks | None
    reserved: Int[np.ndarray, " reserved"]
    notices: tuple[Notice, ...]
    batch_size: int = SMALL_DRAW

    @property
    def feeds_from_host(self) -> bool:
        return isinstance(self.source.images, HostArray)

    def on(self, device: Any) -> "Sampler":
        return replace(self, source=jax.device_put(self.source, device))

    def batches(self, number: int, count: int, size: int, with_masks: bool = False) -> Iterator[Batch]:
        """Draws the first `count` images of a set that is no remix. The last batch may go past them."""
        return self._batches(self._plan(number), partial(self._steps_of, number), count, size, with_masks)

    def _plan(self, number: int) -> Plan:
        return _plan(self.recipe, self.source, np.int32(number))

    def _plans(self, numbers: Int[np.ndarray, " sets"]) -> Plan:
        """Returns the sets' plans on the host, without their keys and their images' chances."""
        plans = [self._plan(number)._replace(key=None, cumulative=None) for number in numbers.tolist()]  # type: ignore[arg-type]
        return jax.tree.map(lambda *values: np.stack(values), *jax.device_get(plans))

    def _batches(
        self, plan: Plan, steps: Callable[[], list[int]], count: int, size: int, with_masks: bool
    ) -> Iterator[Batch]:
        for start in range(0, count, size):
            if on_cpu():
                wanted = np.int32(min(size, count - start))
                yield _draw(self.recipe, size, with_masks, self.source, plan, np.int32(start), wanted)
            else:
                positions = np.arange(start, start + size, dtype=np.int32)
                yield draw_in_steps(self.recipe, self.source, plan, steps(), positions, with_masks)

    def _steps_of(self, number: int) -> list[int]:
        """Reads many sets' steps at once, since each read waits for all that the device has queued."""
        block, place = divmod(int(number), _SETS_READ_AT_ONCE)
        if block not in self._known_steps:
            numbers = (block * _SETS_READ_AT_ONCE + np.arange(_SETS_READ_AT_ONCE)).astype(np.int32)
            self._known_steps[block] = jax.device_get(_steps(self.recipe, self.source, numbers))
        return self._known_steps[block][place].tolist()

    @cached_property
    def _known_steps(self) -> dict[int, Int[np.ndarray, "sets slots"]]:
        return {}

    def draw(self, number: int, count: int, with_masks: bool = True) -> SampleSet:
        """Draws the first `count` images of a set. For a remix, `count` is the fit's set size."""
        if self.recipe.shifts is None or number in drawn_numbers(self.recipe):
            parents, batch = [number], self.own_images(number, count, with_masks)
        else:
            remix = self.remixes(np.array([number]), count)
            parents = list(dict.fromkeys(remix.parents[0].tolist()))
            drawn = (self.own_images(parent, count, with_masks) for parent in parents)
            batch = jax.tree.map(lambda *arrays: np.concatenate(arrays)[remix.places[0]], *drawn)
        steps = self._plans(np.array(parents)).steps.ravel()
        ops = tuple(self.recipe.steps[index].operation.name for index in steps if index >= 0)
        masks = None if batch.masks is None else batch.masks[..., 0] > 0.5
        return SampleSet(batch.images, batch.labels, masks, ops)

    def remixes(self, numbers: Int[np.ndarray, " sets"], set_size: int) -> Remix:
        remixes = [_remix(self.recipe, self.source, set_size, number) for number in numbers.astype(np.int32)]
        return jax.tree.map(lambda *values: np.stack(values), *jax.device_get(remixes))

    def own_images(self, number: int, count: int, with_masks: bool = False) -> HostBatch:
        """Draws a set that is no remix, and returns it on the host."""
        return _joined(self.batches(number, count, self.batch_size, with_masks), count)

    def try_step(self, step: int, magnitude: float, count: int) -> HostBatch:
        """Applies one step alone to the first images in `source.order`. Step -1 applies none.

        The plan is an unshifted set's, which is never small, imbalanced or mixed. Every step gets the same
        random choices.
        """
        plan = self._plan(UNSHIFTED)
        first = np.arange(len(plan.steps)) == 0
        whole, steps = (
            np.array([0, len(self.source.order)], np.int32),
            np.where(first, step, -1).astype(np.int32),
        )
        pool, offset, steps, low = jax.device_put(
            (whole, np.int32(0), steps, np.full(len(first), magnitude, np.float32))
        )
        plan = plan._replace(pool=pool, offset=offset, steps=steps, low=low, high=low)
        return _joined(self._batches(plan, lambda: [step], count, self.batch_size, False), count)

    def contents(self, numbers: Int[np.ndarray, " sets"], set_size: int) -> SetContents:
        if self.recipe.shifts is None:
            return self._own_contents(numbers)
        remixes = self.remixes(numbers, set_size)
        drawn = self._own_contents(np.array(drawn_numbers(self.recipe)))
        families = {
            name: has[remixes.parents - UNSHIFTED].any(axis=1) for name, has in drawn.families.items()
        }
        return SetContents(
            families,
            np.asarray(remixes.is_small),
            np.array([*map(effective_count, np.asarray(remixes.places))]),
        )

    def _own_contents(self, numbers: Int[np.ndarray, " sets"]) -> SetContents:
        plans = self._plans(numbers)
        families = {"background": np.array(plans.has_background), "class mix": np.array(plans.is_imbalanced)}
        for index, step in enumerate(self.recipe.steps):
            name = step.family or step.operation.name
            families[name] = families.get(name, False) | (np.asarray(plans.steps) == index).any(axis=1)
        return SetContents(
            {name: has for name, has in families.items() if has.any()}, np.asarray(plans.distinct) < UNLIMITED
        )

    def phrases(self, numbers: Int[np.ndarray, " sets"]) -> list[list[str]]:
        """Describes each set's shifts in everyday words."""
        plans = self._plans(numbers)
        parts = plans.has_background, plans.steps, plans.low, plans.high
        phrases = []
        for has_background, *slots in zip(*parts, strict=True):
            words = [
                self.recipe.steps[step].operation._phrase(low, high)
                for step, low, high in zip(*slots, strict=True)
                if step >= 0
            ]
            phrases.append(list(dict.fromkeys([BUSY_BACKGROUND] * int(has_background) + words)))
        return phrases


def make_sampler(recipe: Recipe, seed_images: SeedImages, backgrounds: Backgrounds, seed: int) -> Sampler:
    images, labels, masks, subject_ids, indices_of, background = seed_images
    count, height, width, _ = images.shape
    check_sides(height, width)
    photographs, notices, surroundings, values = None, [], recipe._uses_surroundings, None
    if background is not None:
        recipe, values = for_annotations(recipe), pixel_values(labels, background)
        surroundings = needs_foreground(recipe)
        masks = (labels != background)[..., None] if surroundings else None
    if surroundings:
        photographs = photographs_for(backgrounds, recipe.background, images.shape[1:])
        masks = derive_masks(images) if masks is None else masks
        if masks is None and recipe.background is not None:
            notices.append(_NO_MASKS)
        elif backgrounds is None and needs_foreground(recipe):
            notices.append(_BUNDLED_BACKGROUNDS)
    order_key, key = jax.random.split(jax.random.key(seed, impl="threefry2x32"))
    classes = renumbered(labels if values is None else rarest_labels(labels, values))
    if subject_ids is not None and len(np.unique(subject_ids)) < parts_needed(recipe):
        subject_ids, notices = None, [*notices, _FEW_SUBJECTS]
    shuffled, maps = (
        np.asarray(jax.random.permutation(order_key, count)),
        label_maps(recipe, labels if values is None else values, indices_of),
    )
    order, pools, reserved = split_pools(recipe, shuffled, classes, subject_ids)
    on_device, masks_on_device = placed(images, masks)
    arrays: Any = order, pools, on_device, labels, classes, masks_on_device, photographs, maps, values
    return Sampler(recipe, jax.device_put(Source(key, *arrays)), images, masks, reserved, tuple(notices))


def _joined(batches: Iterable[Batch], count: int) -> HostBatch:
    return jax.tree.map(
        lambda *arrays: np.concatenate([np.asarray(array)[:count] for array in arrays])[:count],
        *(HostBatch(*batch) for batch in batches),  # type: ignore[arg-type]
    )


_draw = tuned_jit(draw_images, "pixels", static_argnums=(0, 1, 2))
_plan = tuned_jit(plan_set, static_argnums=0)
_remix = tuned_jit(plan_remix, static_argnums=(0, 2))


@partial(jax.jit, static_argnums=0)
def _steps(recipe: Recipe, source: Source, numbers: Int[Array, " sets"]) -> Int[Array, "sets slots"]:
    return jax.vmap(lambda number: plan_set(recipe, source, number).steps)(numbers)


_NO_MASKS = Notice(
    "no_masks",
    "The labelled images have no plain ground and no masks were given, so backgrounds are not replaced.",
)
_FEW_SUBJECTS = Notice(
    "few_subjects",
    "The labelled images have too few subjects to hold some out, so single images are held out instead. "
    "The interval may be too narrow for new subjects.",
)
_BUNDLED_BACKGROUNDS = Notice(
    "bundled_backgrounds",
    "No backgrounds were given, so the two photographs that scikit-learn ships serve. "
    "A folder of varied photographs gives more varied sample sets.",
)
