"""Recipes: the data that says how sample sets are shifted."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from pathlib import Path
from typing import Any

from autoeval.errors import InputError, whole_number
from autoeval.shifts.background import Background
from autoeval.shifts.ops import OPS, Op
from autoeval.shifts.scene import SceneOp
from autoeval.shifts.wide import WIDE_OPS
from autoeval.storage import PathLike

_FORMAT_VERSION = 1

_OPS: dict[str, Op | SceneOp] = {**OPS, **WIDE_OPS}

# How many photographs a set's ops draw on, where no `Background` says so.
_PHOTOGRAPHS_FOR_OPS = 4


@dataclass(frozen=True)
class Step:
    """An op, or a built-in op's name, with its range of magnitudes.

    probability: the chance that a set may use this step. At 0, the companion and calibration lose it too.
    spread: a set draws a window of this share of the range, and each image a magnitude inside the window.
    family: steps of one family are held out together when the interval is calibrated. By default, the op.
    """

    op: Op | str
    low: float
    high: float
    _: KW_ONLY
    probability: float = 1.0
    spread: float = 1.0
    family: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.op, Op) and self.op not in _OPS:
            raise InputError(
                f"There is no built-in op {self.op!r}; there are {', '.join(_OPS)}. Pass your own as an Op."
            )
        for name in ("low", "high", "probability", "spread"):
            object.__setattr__(self, name, float(getattr(self, name)))
        if not -math.inf < self.low <= self.high < math.inf:
            raise InputError(
                f"The step {self.operation.name} needs finite low <= high; got {self.low} and {self.high}."
            )
        if not (0 <= self.probability <= 1 and 0 <= self.spread <= 1):
            raise InputError(f"The step {self.operation.name} needs a probability and a spread in [0, 1].")

    @property
    def operation(self) -> Op | SceneOp:
        return self.op if isinstance(self.op, Op) else _OPS[self.op]


@dataclass(frozen=True)
class Recipe:
    """Background replacement, if any, and then ops.

    choose: a set takes at most this many of the steps, at random. None takes all.
    fewest: a set draws its own limit, from this number to `choose`.
    shuffle: a set applies its steps in a random order, not in the listed one.
    mixed, imbalanced, small: the chances that a set has two parts with different steps, that its class mix
        is uneven, and that it has few distinct images.
    companion_images: the share of the seed images that train the companion, and that no set draws on.
    validation_images: the share of the others that only validation sets draw on.
    balanced: sets draw their images class by class, and estimates assume classes of equal size.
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

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(self.steps))
        if not all(isinstance(step, Step) for step in self.steps):
            raise InputError(f"Every step of the recipe {self.name} must be an autoeval.Step.")
        if not self.steps and self.background is None:
            raise InputError(f"The recipe {self.name} has neither steps nor a background.")
        if self.choose is not None:
            object.__setattr__(self, "choose", whole_number("choose", self.choose, 1, len(self.steps)))
        if self.fewest is not None:
            most = self.choose or len(self.steps)
            object.__setattr__(self, "fewest", whole_number("fewest", self.fewest, 0, most))
        object.__setattr__(self, "balanced", bool(self.balanced))
        limits = {"mixed": 1, "imbalanced": 1, "small": 1, "companion_images": 0.9, "validation_images": 0.9}
        for name, highest in limits.items():
            object.__setattr__(self, name, float(getattr(self, name)))
            if not 0 <= getattr(self, name) <= highest:
                raise InputError(f"A recipe's {name} must be from 0 to {highest}; got {getattr(self, name)}.")

    @property
    def _uses_surroundings(self) -> bool:
        """Whether sets need photographs, and masks if there can be any."""
        return bool(self.background or self.companion_images) or any(
            isinstance(s.operation, SceneOp) for s in self.steps
        )

    @property
    def _photographs_for_a_set(self) -> int:
        return self.background.photographs if self.background else _PHOTOGRAPHS_FOR_OPS

    def _restrict(self, other: "Recipe") -> "Recipe":
        """`other`, with those ops switched off that are switched off in all of this recipe's steps."""
        off = {each.op for each in self.steps} - {each.op for each in self.steps if each.probability}
        return replace(
            other, steps=[replace(each, probability=0) if each.op in off else each for each in other.steps]
        )

    @staticmethod
    def named(name: PathLike) -> "Recipe":
        """A built-in recipe, or the one in a JSON file that holds the result of `to_dict`."""
        from autoeval.shifts.built_in import BUILT_IN  # those recipes are made of this module's classes

        if isinstance(name, str) and name in BUILT_IN:
            return BUILT_IN[name]
        if not Path(name).is_file():
            raise InputError(f"There is no recipe {str(name)!r}. Give {', '.join(BUILT_IN)} or a JSON file.")
        try:
            description = json.loads(Path(name).read_bytes())
        except ValueError as error:
            raise InputError(f"The recipe file {name} is not valid JSON: {error}.") from error
        return Recipe.from_dict(description)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values. Ops appear by name alone."""
        return {
            "format_version": _FORMAT_VERSION,
            # Stored meta-sets are compared by this, and those without `balanced` must still match.
            **{name: value for name, value in vars(self).items() if name != "balanced" or value},
            "steps": [_described(step) for step in self.steps],
            "background": asdict(self.background) if self.background else None,
        }

    @staticmethod
    def from_dict(description: Mapping[str, Any], *, ops: Sequence[Op] = ()) -> "Recipe":
        """The inverse of `to_dict`. `ops` are those of your own that the recipe names."""
        own = {op.name: op for op in ops}
        try:
            fields = dict(description)
            if fields.pop("format_version", 1) > _FORMAT_VERSION:
                raise InputError("The recipe has a newer format than this release reads. Upgrade autoeval.")
            steps = [_step_from(dict(step), own) for step in fields.pop("steps")]
            background = fields.pop("background", None)
            return Recipe(
                steps=steps, background=None if background is None else Background(**background), **fields
            )
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The recipe has a missing, unknown or mistyped field: {error}.") from error


def _described(step: Step) -> dict[str, Any]:
    """A user's op is marked, so that a built-in op of the same name never takes its place."""
    return {**vars(step), "op": step.operation.name, **({"own": True} if isinstance(step.op, Op) else {})}


def _step_from(fields: dict[str, Any], own: dict[str, Op]) -> Step:
    name = fields.pop("op")
    if fields.pop("own", False) and name not in own:
        raise InputError(f"The recipe needs your own op {name!r}. Pass it to Recipe.from_dict in ops.")
    return Step(own.get(name, name), **fields)


def as_recipe(recipe: Recipe | Mapping[str, Any] | PathLike) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    return Recipe.from_dict(recipe) if isinstance(recipe, Mapping) else Recipe.named(recipe)
