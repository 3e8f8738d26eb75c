"""Recipes: the data that says how sample sets are shifted."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from pathlib import Path
from typing import Any

from autoeval.core.errors import InputError, whole_number
from autoeval.core.storage import PathLike
from autoeval.shifts.background import Background
from autoeval.shifts.ops import Op
from autoeval.shifts.pixel_formats import BYTES, FLOATS, PixelFormat
from autoeval.shifts.rules import BACKGROUND, FORBID, KEEP, Rule, described
from autoeval.shifts.scene import SceneOp
from autoeval.shifts.step import Step, describe_step, step_from
from autoeval.shifts.step_rules import checked_rules, rule_of, rules_by_op, steps_under_rules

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
            object.__setattr__(self, "choose", whole_number("choose", self.choose, 1, len(self.steps)))
        if self.fewest is not None:
            most = self.choose or len(self.steps)
            object.__setattr__(self, "fewest", whole_number("fewest", self.fewest, 0, most))
        if self.shifts is not None:
            object.__setattr__(self, "shifts", whole_number("shifts", self.shifts, 4, _MOST_SHIFTS))
            if self.shifts % 4:
                raise InputError(f"shifts must be a multiple of 4, like the sets' roles; got {self.shifts}.")
        for name in ("balanced", "eight_bit"):
            object.__setattr__(self, name, bool(getattr(self, name)))
        limits = {"mixed": 1, "imbalanced": 1, "small": 1, "companion_images": 0.9, "validation_images": 0.9}
        for name, highest in limits.items():
            object.__setattr__(self, name, float(getattr(self, name)))
            if not 0 <= getattr(self, name) <= highest:
                raise InputError(f"A recipe's {name} must be from 0 to {highest}; got {getattr(self, name)}.")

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
            isinstance(s.operation, SceneOp) for s in self.steps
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
        off = {each.op for each in self.steps} - {each.op for each in self.steps if each.probability}
        steps = [replace(each, probability=0) if each.op in off else each for each in other.steps]
        turns = [each for each in self.steps if each._is_turn]
        user_ops = {each.op.name for each in self.steps if isinstance(each.op, Op)}
        rules = {name: rule for name, rule in self.rules if name not in user_ops}
        return replace(other, steps=[*turns, *steps], rules=rules)

    @staticmethod
    def named(name: PathLike, *, version: int | None = None) -> "Recipe":
        """Returns a built-in recipe, or reads one from a file.

        Args:
            name: "wide", "photo", "paper", "imaging", or the path of a JSON file made from `to_dict`.
            version: An earlier version of a built-in recipe. By default, the latest.

        Returns:
            The recipe.
        """
        from autoeval.shifts.built_in import BUILT_IN, SUPERSEDED  # avoids a circular import

        if version is not None:
            versions = SUPERSEDED | {(each.name, each.version): each for each in BUILT_IN.values()}
            if (key := (str(name), version)) not in versions:
                known = ", ".join(f"{each} {number}" for each, number in sorted(versions))
                raise InputError(f"There is no recipe {name} of version {version}; there are {known}.")
            return versions[key]
        if isinstance(name, str) and name in BUILT_IN:
            return BUILT_IN[name]
        if not Path(name).is_file():
            raise InputError(f"There is no recipe {str(name)!r}. Give {', '.join(BUILT_IN)} or a JSON file.")
        return Recipe.from_dict(read_description(name))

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
            # Stored meta-sets are compared by this dict. Older ones lack these four keys.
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


def read_description(path: PathLike) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise InputError(f"The recipe file {path} is not valid JSON: {error}.") from error


def as_recipe(
    recipe: Recipe | Mapping[str, Any] | PathLike, rules: Mapping[str, Any] | None = None
) -> Recipe:
    if not isinstance(recipe, Recipe):
        ops = recipe.ops if isinstance(recipe, DescriptionWithOps) else ()
        recipe = Recipe.from_dict(recipe, ops=ops) if isinstance(recipe, Mapping) else Recipe.named(recipe)
    return recipe if rules is None else recipe.with_rules(rules)
