"""The `Op` type, and the decorators that declare a built-in op with all that is known of it."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt8

from autoeval.core.errors import InputError
from autoeval.data.images import to_float
from autoeval.shifts.backgrounds import Background, crop_photograph, photographs_for
from autoeval.shifts.ops.arrays import Image
from autoeval.shifts.rules import KEEP, checked_rule

DRAWS = 32


class Scene(NamedTuple):
    """An image with its foreground `mask` and a segmenter's `annotation`. Both are soft, and may be None."""

    image: Image
    mask: Float[Array, "h w 1"] | None
    annotation: Float[Array, "h w labels"] | None = None


class Context(NamedTuple):
    """The random numbers and other images that an op may use.

    The random numbers are drawn outside the ops, since every call of the generator adds to the compilation
    time.

    Attributes:
        image_draws: Uniform numbers in [0, 1) that differ from image to image.
        set_draws: Uniform numbers in [0, 1) that all images of the set share.
        key: A random key for this image.
        class_key: A random key that the set's images of one class share.
        photograph: Returns a crop of one of the set's photographs.
        seed_image: Returns another seed image, chosen by a number in [0, 1).
    """

    image_draws: Float[Array, " draws"]
    set_draws: Float[Array, " draws"]
    key: PRNGKeyArray
    class_key: PRNGKeyArray
    photograph: Callable[[], Image]
    seed_image: Callable[[Float[Array, ""]], Scene]


@dataclass(frozen=True)
class Op:
    """An image transformation that a recipe can use. The built-in ones are in `OPS`.

    No file holds code, so a stored recipe has only the op's name. Pass the op to `Recipe.from_dict` again.

    Attributes:
        name: The op's name in recipes, label rules and reports.
        apply: `apply(image, magnitude, key)` is a JAX function. It takes one H x W x C image in [0, 1], a
            magnitude and a random key, and returns an image of the same shape.
        moves_pixels: Whether masks must follow the image. If so, the op is also applied to them, with the
            same magnitude and key.
        rule: What the op does to labels: "keep", "forbid", or a dict from old labels to new ones, as in
            `Recipe.with_rules`. With None, each recipe must give the rule.
        description: What the op does, and what its magnitude means.
    """

    name: str
    apply: Callable[[Image, Float[Array, ""], PRNGKeyArray], Image]
    _: KW_ONLY
    moves_pixels: bool = False
    rule: Any = KEEP
    description: str = ""

    def __post_init__(self) -> None:
        if self.rule is not None:
            object.__setattr__(self, "rule", checked_rule(self.name, self.rule))

    def _on_scene(self, scene: Scene, magnitude: Float[Array, ""], context: Context) -> Scene:
        """Applies the op within a set, which is what the engine does."""
        image = self.apply(scene.image, magnitude, context.key)
        if image.shape != scene.image.shape:
            raise InputError(f"The op {self.name} turned the shape {scene.image.shape} into {image.shape}.")
        return self._on_masks(scene, magnitude, context.key)._replace(image=image)

    def _on_masks(self, scene: Scene, magnitude: Float[Array, ""], key: PRNGKeyArray) -> Scene:
        """If the op moves pixels, applies it to each channel of the masks as a grey image."""
        if not self.moves_pixels:
            return scene
        move = jax.vmap(lambda layer: self.apply(layer[..., None], magnitude, key)[..., 0], 2, 2)
        return Scene(scene.image, *jax.tree.map(move, scene[1:]))

    def _phrase(self, low: float, high: float) -> str:
        """Describes a set whose magnitudes lie between `low` and `high`, in everyday words."""
        return self.name


class TwoSided(NamedTuple):
    """The magnitude that changes nothing, and the everyday words for magnitudes below and above it."""

    neutral: float
    below: str
    above: str


@dataclass(frozen=True, kw_only=True, repr=False)
class BuiltInOp(Op):
    """An op of the library's.

    Attributes:
        phrase: The everyday words by which reports name it.
        magnitudes: Its usual range, which the gallery shows.
        kinds: The properties of the pictured object that it changes, as label rules name them.
        in_set: Its form within a set, if it shares random choices with the set or reads other images.
        on_bytes: Its form for the packed pixels of an `eight_bit` recipe, if it has one.
        uses_surroundings: Whether it needs photographs, or the mask of the foreground.
        fits_annotations: False if it moves edges in a way that a segmenter's masks cannot follow.
        may_swap: Whether it could turn two classes into each other, where most ops only distort an image.
        period: For a mirror or a turn, how many applications give back the image.
    """

    phrase: str | TwoSided
    magnitudes: tuple[float, float]
    kinds: tuple[str, ...] = ()
    in_set: Callable[[Scene, Float[Array, ""], Context], Scene] | None = None
    on_bytes: Callable[[Int[Array, "h w"], Float[Array, ""], PRNGKeyArray], Int[Array, "h w"]] | None = None
    uses_surroundings: bool = False
    fits_annotations: bool = True
    may_swap: bool = False
    period: int | None = None

    def __repr__(self) -> str:
        return f"<Op {self.name}: {self.description}>"

    def _on_scene(self, scene: Scene, magnitude: Float[Array, ""], context: Context) -> Scene:
        return (self.in_set or super()._on_scene)(scene, magnitude, context)

    def _phrase(self, low: float, high: float) -> str:
        if isinstance(self.phrase, str):
            return self.phrase
        neutral, below, above = self.phrase
        place = (neutral - low) / max(high - low, 1e-9)
        return below if place > 0.7 else above if place < 0.3 else f"varied {self.name}"


Declaration = Callable[[Callable[..., Any]], BuiltInOp]


def built_in(phrase: str | TwoSided, low: float, high: float, **traits: Any) -> Declaration:
    """Declares `function(image, magnitude, key)` as an op, with the function's name and description."""

    def declare(function: Callable[[Image, Array, PRNGKeyArray], Image]) -> BuiltInOp:
        def apply(image: Image, magnitude: Float[Array, ""], key: PRNGKeyArray) -> Image:
            floats = to_float(jnp.asarray(image))
            if (
                floats.ndim != 3
                or floats.shape[2] not in (1, 3)
                or not jnp.issubdtype(floats.dtype, jnp.floating)
            ):
                raise InputError(
                    "An op takes one H x W x C image of bytes or floats, with 1 or 3 channels; got "
                    f"{floats.dtype} of shape {floats.shape}."
                )
            return jnp.clip(
                function(floats.astype(jnp.float32), jnp.asarray(magnitude, jnp.float32), key), 0, 1
            )

        named = named_after(function) | traits
        return BuiltInOp(apply=apply, phrase=phrase, magnitudes=(low, high), **named)

    return declare


def scene_op(phrase: str | TwoSided, low: float, high: float, **traits: Any) -> Declaration:
    """Declares `function(scene, magnitude, context)` as an op. On its own, an image is a set of one."""

    def declare(function: Callable[[Scene, Array, Context], Scene]) -> BuiltInOp:
        def alone(image: Image, magnitude: Array, key: PRNGKeyArray) -> Image:
            return function(Scene(image, None), magnitude, _context_of(key, image.shape)).image

        named = named_after(function) | traits
        return built_in(phrase, low, high, in_set=function, **named)(alone)

    return declare


def image_op(phrase: str | TwoSided, low: float, high: float, **traits: Any) -> Declaration:
    """Declares `function(image, magnitude, context)` as an op, which leaves masks as they are."""

    def declare(function: Callable[[Image, Array, Context], Image]) -> BuiltInOp:
        def on_scene(scene: Scene, magnitude: Array, context: Context) -> Scene:
            return scene._replace(image=function(scene.image, magnitude, context))

        named = named_after(function)
        return scene_op(phrase, low, high, **named, **traits)(on_scene)

    return declare


def named_after(function: Callable[..., Any]) -> dict[str, Any]:
    """Returns an op's name and description: the function's name, and its docstring's first paragraph."""
    summary = (inspect.getdoc(function) or "").partition("\n\n")[0]
    return {"name": function.__name__, "description": " ".join(summary.split())}


def _context_of(key: PRNGKeyArray, shape: tuple[int, ...]) -> Context:
    """Draws a context from a key alone. Crops of the bundled photographs stand in for other images."""
    for_draws, for_image, for_class = jax.random.split(key, 3)
    image_draws, set_draws = jax.random.uniform(for_draws, (2, DRAWS), jnp.float32)

    def crop(draw: Float[Array, ""]) -> Image:
        bundled: UInt8[Array, "n big_h big_w c"] = jnp.asarray(photographs_for(None, Background(), shape))
        index = (draw * len(bundled)).astype(jnp.int32)
        return to_float(crop_photograph(bundled, index, image_draws[-2:], shape))

    return Context(
        image_draws,
        set_draws,
        for_image,
        for_class,
        lambda: crop(image_draws[-3]),
        lambda draw: Scene(crop(draw), None),
    )
