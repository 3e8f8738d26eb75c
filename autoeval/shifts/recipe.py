"""Recipes: the data that says how sample sets are shifted. A released version of one must never change."""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int, PRNGKeyArray, Shaped

from autoeval.core.errors import InputError, check_int
from autoeval.core.paths import as_path
from autoeval.core.storage import PathLike
from autoeval.data.preprocessing import Annotations
from autoeval.shifts.backgrounds import Background
from autoeval.shifts.ops.corruptions import CORRUPTION_OPS
from autoeval.shifts.ops.op import Op
from autoeval.shifts.ops.packed import BYTES, FLOATS, PixelFormat
from autoeval.shifts.rules import BACKGROUND, FORBID, KEEP, Rule, described
from autoeval.shifts.steps import (
    Step,
    checked_rules,
    describe_step,
    rule_of,
    rules_by_op,
    step_from,
    steps_under_rules,
)

_FORMAT_VERSION = 1
_MOST_SHIFTS = 10_000

# How many photographs a set's ops use, if the recipe has no `Background` to say so.
_PHOTOGRAPHS_FOR_OPS = 4


@dataclass(frozen=True)
class Recipe:
    """Says how sample sets are shifted: an optional background replacement, followed by ops.

    Pass a recipe to `fit` as `recipe`. To change a built-in one, use
    `dataclasses.replace(Recipe.named("wide"), steps=...)`.

    Attributes:
        name: The recipe's name.
        steps: The ops, each with its range of magnitudes.
        background: How backgrounds are replaced. By default, they are not.
        choose: The most steps that one set takes, at random. By default, there is no limit.
        fewest: If given, each set draws its own limit on the steps, from `fewest` to `choose`.
        shuffle: Whether a set applies its steps in a random order, instead of the listed one.
        mixed: The chance that a set has two parts that are shifted differently.
        imbalanced: The chance that a set has an uneven class mix.
        small: The chance that a set has few distinct images: between 16 and 200.
        companion_images: The share of the seed images that train a second opinion, up to 0.9: the companion
            network, or the encoder's probe. No set uses those images. By default, there is none.
        validation_images: The share of the other seed images that only validation sets use, up to 0.9.
        balanced: Whether sets draw their images class by class, as with `fit(balanced=True)`. Estimates then
            assume classes of equal size.
        version: The recipe's version number, which is stored with its name.
        rules: Label rules by op name, as in a recipe's JSON. `with_rules` also takes kinds and families. An
            op without an entry follows its own rule, which is usually to keep labels.
        shifts: If given, only this many sets are shifted, and the models run on those alone. Each later set
            is remixed from one or two of them, and only remixes are `mixed`, `imbalanced` or `small`. It is a
            multiple of 4.
        eight_bit: Whether images are rounded to bytes after each op, as in Pillow. That makes the ops of the
            "paper" recipe faster, and any other op a little slower.
    """

    name: str
    steps: Sequence[Step]
    _: KW_ONLY
    background: Background | None = None
    choose: int | None = None
    fewest: int | None = None
    shuffle: bool = False
    mixed: float = 0.0
    imbalanced: float = 0.0
    small: float = 0.0
    companion_images: float = 0.0
    validation_images: float = 0.0
    balanced: bool = False
    version: int = 1
    rules: Any = ()
    shifts: int | None = None
    eight_bit: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(self.steps))
        if not all(isinstance(step, Step) for step in self.steps):
            raise InputError(f"Every step of the recipe {self.name} must be an autoeval.Step.")
        self._apply_rules()
        if not self.steps and self.background is None:
            raise InputError(f"The recipe {self.name} has neither steps nor a background.")
        if self.choose is not None:
            object.__setattr__(self, "choose", check_int("choose", self.choose, 1, len(self.steps)))
        if self.fewest is not None:
            most = self.choose or len(self.steps)
            object.__setattr__(self, "fewest", check_int("fewest", self.fewest, 0, most))
        if self.shifts is not None:
            object.__setattr__(self, "shifts", check_int("shifts", self.shifts, 4, _MOST_SHIFTS))
            if self.shifts % 4:
                raise InputError(f"shifts must be a multiple of 4, like the sets' roles; got {self.shifts}.")
        for name in ("balanced", "eight_bit"):
            object.__setattr__(self, name, bool(getattr(self, name)))
        limits = {"mixed": 1, "imbalanced": 1, "small": 1, "companion_images": 0.9, "validation_images": 0.9}
        for name, highest in limits.items():
            object.__setattr__(self, name, float(getattr(self, name)))
            if not 0 <= getattr(self, name) <= highest:
                raise InputError(f"A recipe's {name} must be from 0 to {highest}; got {getattr(self, name)}.")

    def apply(
        self,
        key: PRNGKeyArray,
        images: Shaped[ArrayLike, "..."],
        *,
        masks: Shaped[ArrayLike, "..."] | None = None,
        backgrounds: Any = None,
    ) -> Shaped[Array, "..."]:
        """Shifts a batch as `fit` shifts a sample set: one choice of ops, and a magnitude for each image.

        It is a pure function, so it works under `jit`, `vmap` and sharding. The images keep their order and
        their labels, so a recipe whose rules map labels is refused. No gradient passes through it.

        Args:
            key: A JAX random key.
            images: N x H x W x C with 1 or 3 channels, N x H x W, or one H x W x C image. They are bytes, or
                floats in [0, 1].
            masks: N x H x W foreground masks. By default, they are derived if the backgrounds are plain.
            backgrounds: A folder of photographs, or an array of them that is at least as large as the images
                and has their channels. By default, the two photographs that come with scikit-learn.

        Returns:
            The shifted images, in the same shape and type. Float64 becomes float32, as usual in JAX.
        """
        from autoeval.shifts.batches import apply_recipe  # It builds on this module.

        return apply_recipe(self, key, images, masks, backgrounds)

    def with_rules(self, rules: Mapping[str, Any]) -> "Recipe":
        """Returns a copy of this recipe with label rules, which say what each op does to a label.

        An op that the recipe already forbids cannot be allowed again.

        Args:
            rules: A dict whose keys name an op, a family of steps or a kind of op. The kinds are "colour",
                "brightness", "orientation", "position", "size" and "background". A kind wins over an op of
                the same name, and a later key over an earlier one. Each value is "keep", "forbid", or a dict
                from old labels to new ones. Only "mirror", "flip", "quarter_turn" and your own ops can map
                labels. Naming one of those three with a rule that allows it adds it to the recipe.

        Returns:
            The new recipe.
        """
        return replace(self, rules=rules_by_op(dict(self.rules), rules, self.steps))

    def rule_for(self, op: str) -> str | dict[str, str]:
        """Returns the label rule that holds for an op.

        Args:
            op: The op's name.

        Returns:
            "keep", "forbid", or a dict from old labels to new ones.
        """
        steps = [step for step in self.steps if step.operation.name == op] or [Step(op, 0, 0)]
        return described(self._rule_for(steps[0]) or FORBID)

    def _rule_for(self, step: Step) -> Rule | None:
        return rule_of(step, dict(self.rules))

    def _apply_rules(self) -> None:
        rules, background = checked_rules(self.rules, self.steps), self.background
        if background and rules.get(BACKGROUND) == FORBID:
            background = replace(background, probability=0)
        if background and rules.get("invert") == FORBID:
            background = replace(background, style="paste")
        object.__setattr__(self, "steps", steps_under_rules(self.steps, rules))
        object.__setattr__(self, "rules", tuple(rules.items()))
        object.__setattr__(self, "background", background)

    @property
    def _uses_surroundings(self) -> bool:
        """Whether sets need photographs, and foreground masks where those can be had."""
        return bool(self.background or self.companion_images) or any(
            step._built_in and step._built_in.in_set for step in self.steps
        )

    @property
    def _pixels(self) -> PixelFormat:
        return BYTES if self.eight_bit else FLOATS

    @property
    def _photographs_for_a_set(self) -> int:
        return self.background.photographs if self.background else _PHOTOGRAPHS_FOR_OPS

    def _restrict(self, other: "Recipe") -> "Recipe":
        """Returns `other` under this recipe's restrictions.

        It gets this recipe's rules, mirrors and turns. An op that is switched off in all steps here is
        switched off there too.
        """
        off = {step.op for step in self.steps} - {step.op for step in self.steps if step.probability}
        steps = [replace(step, probability=0) if step.op in off else step for step in other.steps]
        turns = [step for step in self.steps if step._is_turn]
        user_ops = {op.name for op in self._own_ops}
        rules = {name: rule for name, rule in self.rules if name not in user_ops}
        return replace(other, steps=[*turns, *steps], rules=rules)

    @staticmethod
    def named(name: PathLike, *, version: int | None = None) -> "Recipe":
        """Returns a built-in recipe, or reads one from a file.

        Args:
            name: "wide", "photo", "paper", "imaging", "randaugment", "corruptions", or the path of a JSON
                file made from `to_dict`.
            version: An earlier version of a built-in recipe. By default, the latest.

        Returns:
            The recipe.
        """

        if version is not None:
            versions = SUPERSEDED | {(method.name, method.version): method for method in BUILT_IN.values()}
            if (key := (str(name), version)) not in versions:
                known = ", ".join(f"{known} {number}" for known, number in sorted(versions))
                raise InputError(f"There is no recipe {name} of version {version}; there are {known}.")
            return versions[key]
        if isinstance(name, str) and name in BUILT_IN:
            return BUILT_IN[name]
        if not as_path(name).is_file():
            raise InputError(f"There is no recipe {str(name)!r}. Give {', '.join(BUILT_IN)} or a JSON file.")
        return Recipe.from_dict(read_description(name))

    @property
    def _own_ops(self) -> tuple[Op, ...]:
        """The user's ops among the steps."""
        return tuple(step.op for step in self.steps if isinstance(step.op, Op))

    def to_dict(self) -> dict[str, Any]:
        """Describes the recipe in plain JSON values. `--recipe` takes a file of them.

        Returns:
            A dict for `from_dict`. It holds no code, so ops appear only by name.
        """
        user_rules = {
            s.op.name: s.op.rule for s in self.steps if isinstance(s.op, Op) and s.op.rule not in (KEEP, None)
        }
        rules = {name: described(rule) for name, rule in (user_rules | dict(self.rules)).items()}
        return {
            "format_version": _FORMAT_VERSION,
            # These four keys are optional.
            **{
                name: value
                for name, value in vars(self).items()
                if name not in ("balanced", "rules", "shifts", "eight_bit") or value
            },
            **({"rules": rules} if rules else {}),
            "steps": [describe_step(step) for step in self.steps],
            "background": asdict(self.background) if self.background else None,
        }

    @staticmethod
    def from_dict(description: Mapping[str, Any], *, ops: Sequence[Op] = ()) -> "Recipe":
        """Rebuilds a recipe from its description.

        Args:
            description: The result of `to_dict`.
            ops: Your own ops, if the recipe names any.

        Returns:
            The recipe.
        """
        user_ops = {op.name: op for op in ops}
        try:
            fields = dict(description)
            if fields.pop("format_version", 1) > _FORMAT_VERSION:
                raise InputError("The recipe has a newer format than this release reads. Upgrade autoeval.")
            steps = [step_from(dict(step), user_ops) for step in fields.pop("steps")]
            background = fields.pop("background", None)
            return Recipe(
                steps=steps, background=None if background is None else Background(**background), **fields
            )
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The recipe has a missing, unknown or mistyped field: {error}.") from error


class DescriptionWithOps(dict[str, Any]):
    """The result of `Recipe.to_dict`. It also carries the user's ops, which JSON cannot hold."""

    ops: Sequence[Op] = ()


def settings_for_drawing(
    description: dict[str, Any], ops: Sequence[Op], seed: int, set_size: int
) -> dict[str, Any]:
    """Returns the JSON values that `draw_set` takes, from a recipe's description and the user's ops in it."""
    recipe = DescriptionWithOps(copy.deepcopy(description))
    recipe.ops = ops
    return {"recipe": recipe if ops else dict(recipe), "seed": seed, "set_size": set_size}


def read_description(path: PathLike) -> Any:
    try:
        return json.loads(as_path(path).read_bytes())
    except ValueError as error:
        raise InputError(f"The recipe file {path} is not valid JSON: {error}.") from error


def as_recipe(
    recipe: Recipe | Mapping[str, Any] | PathLike, rules: Mapping[str, Any] | None = None
) -> Recipe:
    if not isinstance(recipe, Recipe):
        ops = recipe.ops if isinstance(recipe, DescriptionWithOps) else ()
        recipe = Recipe.from_dict(recipe, ops=ops) if isinstance(recipe, Mapping) else Recipe.named(recipe)
    return recipe if rules is None else recipe.with_rules(rules)


_PAPER_1 = Recipe(
    "paper",
    [
        Step("autocontrast", 0, 1),
        Step("rotation", -30, 30),
        Step("colour", 0.1, 1.9),
        Step("brightness", 0.1, 1.9),
        Step("sharpness", 0.1, 1.9),
        Step("translation", 0, 0.1),
    ],
    background=Background(),
    choose=3,
    shuffle=True,
)
PAPER = replace(_PAPER_1, eight_bit=True, version=2)

# Steps are in the order in which a picture is formed: the object, its surroundings, the light, the camera.
# The columns are the op, its range, its probability and its family.
_WIDE_STEPS = [
    ("thickness", -0.9, 2.0, 1.0, "stroke"),
    ("restyle", 0.03, 0.2, 0.9, "style"),
    ("elastic", 0.02, 0.18, 0.5, "warp"),
    ("tilt", -50, 50, 0.4, "slant"),
    ("shear", -0.7, 0.7, 0.6, "slant"),
    ("crop", 0.4, 1.05, 1.0, "framing"),
    ("aspect", -0.8, 0.8, 0.6, "scale"),
    ("scale", -1.0, 0.6, 0.7, "scale"),
    ("shift", 0.0, 0.25, 0.7, "framing"),
    ("neighbours", 0.35, 0.65, 0.5, "clutter"),
    ("lines", 0.3, 1.0, 0.4, "clutter"),
    ("outline", 0.3, 1.0, 0.1, "stroke"),
    ("binarise", 0.25, 0.7, 0.3, "stroke"),
    ("photograph", 0.3, 1.0, 0.3, "background"),
    ("texture", 0.2, 1.0, 0.15, "background"),
    ("overlay", 0.1, 0.8, 0.25, "background"),
    ("difference", 0.3, 1.0, 0.2, "background"),
    ("shading", 0.1, 0.7, 0.25, "light"),
    ("invert", 0.0, 3.0, 0.5, "polarity"),
    ("duotone", 0.1, 0.9, 0.35, "colour"),
    ("recolour", 0.2, 1.0, 0.15, "colour"),
    ("colour", 0.0, 2.0, 0.1, "colour"),
    ("gamma", -1.5, 1.5, 0.2, "light"),
    ("brightness", 0.2, 2.0, 0.15, "light"),
    ("fade", 0.2, 0.95, 0.3, "contrast"),
    ("contrast", 0.2, 2.5, 0.15, "contrast"),
    ("occlusion", 0.15, 0.55, 0.25, "occlusion"),
    ("blur", 0.01, 0.09, 0.5, "blur"),
    ("resolution", 0.5, 2.4, 0.45, "resolution"),
    ("sharpness", 1.5, 6.0, 0.1, "blur"),
    ("noise", 0.02, 0.45, 0.3, "noise"),
    ("speckle", 0.01, 0.25, 0.1, "noise"),
    ("compression", 0.05, 1.0, 0.2, "compression"),
]


def _steps(rows: Sequence[tuple[str, float, float, float, str]]) -> list[Step]:
    return [
        Step(op, low, high, probability=probability, spread=0.3, family=family)
        for op, low, high, probability, family in rows
    ]


WIDE = Recipe(
    "wide",
    _steps(_WIDE_STEPS),
    choose=8,
    fewest=1,
    mixed=0.2,
    imbalanced=0.2,
    small=0.1,
    companion_images=0.5,
    validation_images=0.4,
)

# For segmenters, whose images are larger and whose objects can be a pixel wide. Contrast, blur and noise
# come in a mild and a harsh range, since a shift that erases a thin vessel barely affects an organ.
_IMAGING_STEPS = [
    ("elastic", 0.005, 0.05, 0.3, "warp"),
    ("tilt", -40, 40, 0.3, "slant"),
    ("aspect", -0.5, 0.5, 0.2, "scale"),
    ("scale", -0.8, 0.9, 0.6, "scale"),
    ("shift", 0.0, 0.2, 0.2, "framing"),
    ("shading", 0.05, 0.6, 0.5, "shading"),
    ("invert", 0.0, 2.0, 0.05, "polarity"),
    ("recolour", 0.05, 0.7, 0.6, "colour"),
    ("colour", 0.0, 2.0, 0.4, "colour"),
    ("gamma", -1.3, 1.3, 0.5, "light"),
    ("brightness", 0.3, 1.8, 0.5, "light"),
    ("fade", 0.05, 0.85, 0.5, "contrast"),
    ("contrast", 0.4, 2.0, 0.3, "contrast"),
    ("contrast", 2.0, 6.0, 0.3, "contrast"),
    ("autocontrast", 0.2, 1.0, 0.2, "contrast"),
    ("occlusion", 0.1, 0.45, 0.25, "occlusion"),
    ("blur", 0.001, 0.008, 0.4, "blur"),
    ("blur", 0.008, 0.05, 0.15, "blur"),
    ("resolution", 0.2, 2.5, 0.3, "resolution"),
    ("sharpness", 1.5, 8.0, 0.35, "sharpening"),
    ("noise", 0.003, 0.05, 0.4, "noise"),
    ("noise", 0.05, 0.35, 0.15, "noise"),
    ("speckle", 0.001, 0.06, 0.15, "noise"),
    ("compression", 0.01, 0.4, 0.3, "compression"),
]

IMAGING = Recipe(
    "imaging", _steps(_IMAGING_STEPS), choose=5, fewest=1, mixed=0.2, imbalanced=0.2, validation_images=0.25
)

# For classifiers of photographs, where changes of style matter most and the models are slow.
_PHOTO_STEPS = [
    ("elastic", 0.01, 0.08, 0.3, "warp"),
    ("tilt", -60, 60, 0.25, "slant"),
    ("aspect", -0.7, 0.7, 0.2, "scale"),
    ("scale", -1.0, 1.2, 0.5, "scale"),
    ("shift", 0.0, 0.25, 0.15, "framing"),
    ("paint", 0.005, 0.05, 0.5, "painting"),
    ("cartoon", 2.0, 6.0, 0.5, "cartoon"),
    ("sketch", 0.5, 1.0, 0.5, "drawing"),
    ("binarise", 0.3, 0.7, 0.15, "drawing"),
    ("spectrum", 0.3, 1.0, 0.5, "spectrum"),
    ("shading", 0.1, 0.7, 0.2, "light"),
    ("invert", 0.0, 3.0, 0.08, "colour"),
    ("duotone", 0.2, 0.9, 0.2, "colour"),
    ("recolour", 0.2, 1.0, 0.5, "colour"),
    ("colour", 0.0, 2.5, 0.35, "colour"),
    ("gamma", -1.5, 1.5, 0.25, "light"),
    ("brightness", 0.3, 1.8, 0.2, "light"),
    ("fade", 0.2, 0.85, 0.25, "contrast"),
    ("contrast", 0.4, 3.0, 0.25, "contrast"),
    ("occlusion", 0.15, 0.55, 0.2, "occlusion"),
    ("blur", 0.004, 0.03, 0.3, "blur"),
    ("resolution", 0.5, 2.4, 0.3, "resolution"),
    ("noise", 0.02, 0.2, 0.25, "noise"),
    ("compression", 0.05, 0.7, 0.2, "compression"),
]

PHOTO = Recipe(
    "photo",
    _steps(_PHOTO_STEPS),
    choose=3,
    fewest=1,
    mixed=0.3,
    imbalanced=0.5,
    small=0.1,
    companion_images=0.5,
    validation_images=0.4,
    shifts=40,
)

# RandAugment (Cubuk and others, 2020): two of AutoAugment's ops, at any magnitude up to the usual limit.
_RANDAUGMENT_STEPS = [
    ("autocontrast", 1, 1),
    ("equalise", 1, 1),
    ("rotation", -30, 30),
    ("solarise", 0, 1),
    ("posterise", 3.5, 8.5),
    *((op, 0.1, 1.9) for op in ("colour", "contrast", "brightness", "sharpness")),
    *((op, -0.3, 0.3) for op in ("shear_x", "shear_y")),
    *((op, -0.45, 0.45) for op in ("translate_x", "translate_y")),
]

RANDAUGMENT = Recipe(
    "randaugment",
    [Step(*row, spread=0.3) for row in _RANDAUGMENT_STEPS],
    choose=2,
    shuffle=True,
    companion_images=0.5,
    validation_images=0.4,
)

# A set has one corruption at one severity, as a set of ImageNet-C does.
_CORRUPTIONS = Recipe(
    "corruptions",
    [Step(op, 0.5, 5.5, spread=0, family=name) for name, op in CORRUPTION_OPS.items()],
    choose=1,
    companion_images=0.5,
    validation_images=0.4,
)

BUILT_IN = {recipe.name: recipe for recipe in (WIDE, PAPER, IMAGING, PHOTO, RANDAUGMENT, _CORRUPTIONS)}

# By name and version.
SUPERSEDED = {(recipe.name, recipe.version): recipe for recipe in (_PAPER_1,)}


def for_annotations(recipe: Recipe) -> Recipe:
    """Adapts a recipe to a segmenter.

    Ops that a mask cannot follow are switched off. No images are kept for the companion, since it is a
    classifier.
    """
    steps = [
        replace(step, probability=0) if step._built_in and not step._built_in.fits_annotations else step
        for step in recipe.steps
    ]
    return replace(recipe, steps=steps, companion_images=0)


def needs_foreground(recipe: Recipe) -> bool:
    """Whether the recipe needs photographs, or a mask of all annotated pixels."""
    return bool(recipe.background) or ops_need_foreground(recipe)


def ops_need_foreground(recipe: Recipe) -> bool:
    return any(
        step.probability and step._built_in and step._built_in.uses_surroundings for step in recipe.steps
    )


def pixel_values(annotations: Annotations, background: int) -> Int[np.ndarray, " values"]:
    """Returns the labels that a pixel may have, with the background first."""
    others = np.setdiff1d(np.arange(int(annotations.max()) + 1), [background])
    return np.array([background, *others], annotations.dtype)


def rarest_labels(annotations: Annotations, values: Int[np.ndarray, " values"]) -> Int[np.ndarray, " n"]:
    """Returns each image's rarest label. Splitting by it gives training and validation sets every label."""
    has = np.stack([(annotations == value).any(axis=(1, 2)) for value in values[1:]], axis=1)
    return np.where(has.any(axis=1), np.where(has, has.sum(axis=0), np.inf).argmin(axis=1), -1)
