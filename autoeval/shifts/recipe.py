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
from autoeval.shifts.rules import BACKGROUND, FORBID, KEEP, Rule, described
from autoeval.shifts.scene import SceneOp
from autoeval.shifts.step import Step, describe_step, step_from
from autoeval.shifts.step_rules import checked_rules, rule_of, rules_by_op, steps_under_rules

_FORMAT_VERSION = 1

# How many photographs a set's ops draw on, where no `Background` says so.
_PHOTOGRAPHS_FOR_OPS = 4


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
    rules: for the ops of these names; see `with_rules`. The others have their own, which is to keep labels.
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
        object.__setattr__(self, "balanced", bool(self.balanced))
        limits = {"mixed": 1, "imbalanced": 1, "small": 1, "companion_images": 0.9, "validation_images": 0.9}
        for name, highest in limits.items():
            object.__setattr__(self, name, float(getattr(self, name)))
            if not 0 <= getattr(self, name) <= highest:
                raise InputError(f"A recipe's {name} must be from 0 to {highest}; got {getattr(self, name)}.")

    def with_rules(self, rules: Mapping[str, Any]) -> "Recipe":
        """This recipe for one task. A rule is "keep", "forbid", or a dict from old labels to new ones.

        A key names an op, a family or a kind: colour, brightness, orientation, position, size or background.
        Later keys win. Naming mirror, flip or quarter_turn with a rule that allows it adds that op.
        """
        return replace(self, rules=rules_by_op(dict(self.rules), rules, self.steps))

    def rule_for(self, op: str) -> str | dict[str, str]:
        """The rule that holds for the op of this name."""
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
        """Whether sets need photographs, and masks if there can be any."""
        return bool(self.background or self.companion_images) or any(
            isinstance(s.operation, SceneOp) for s in self.steps
        )

    @property
    def _photographs_for_a_set(self) -> int:
        return self.background.photographs if self.background else _PHOTOGRAPHS_FOR_OPS

    def _restrict(self, other: "Recipe") -> "Recipe":
        """`other`, with this recipe's rules and turns, and without the ops that are off in all its steps."""
        off = {each.op for each in self.steps} - {each.op for each in self.steps if each.probability}
        steps = [replace(each, probability=0) if each.op in off else each for each in other.steps]
        turns = [each for each in self.steps if each._is_turn]
        own = {each.op.name for each in self.steps if isinstance(each.op, Op)}
        rules = {name: rule for name, rule in self.rules if name not in own}
        return replace(other, steps=[*turns, *steps], rules=rules)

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
        own = {
            s.op.name: s.op.rule for s in self.steps if isinstance(s.op, Op) and s.op.rule not in (KEEP, None)
        }
        rules = {name: described(rule) for name, rule in (own | dict(self.rules)).items()}
        return {
            "format_version": _FORMAT_VERSION,
            # Stored meta-sets are compared by this, and those without `balanced` or `rules` must still match.
            **{
                name: value
                for name, value in vars(self).items()
                if name not in ("balanced", "rules") or value
            },
            **({"rules": rules} if rules else {}),
            "steps": [describe_step(step) for step in self.steps],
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
            steps = [step_from(dict(step), own) for step in fields.pop("steps")]
            background = fields.pop("background", None)
            return Recipe(
                steps=steps, background=None if background is None else Background(**background), **fields
            )
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The recipe has a missing, unknown or mistyped field: {error}.") from error


def as_recipe(
    recipe: Recipe | Mapping[str, Any] | PathLike, rules: Mapping[str, Any] | None = None
) -> Recipe:
    if not isinstance(recipe, Recipe):
        recipe = Recipe.from_dict(recipe) if isinstance(recipe, Mapping) else Recipe.named(recipe)
    return recipe if rules is None else recipe.with_rules(rules)
