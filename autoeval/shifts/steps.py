"""A recipe's steps: each is an op with its range of magnitudes and its label rule.

To add a built-in op, write its function in the module of `ops/` that fits, and add it to that module's list.
The function's name becomes the op's name. Then give it everyday words below, and list it in `rules.KINDS` if
it changes a property named there. If it needs photographs or a foreground mask, `recipe.py` must know that
for segmenters. A built-in recipe uses it only once it lists it, which needs a new version of the recipe.

Users need none of this: they pass their own `Op` to a `Step`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from autoeval.core.errors import InputError
from autoeval.shifts.ops import geometry
from autoeval.shifts.ops import geometry as strokes
from autoeval.shifts.ops import scene as backgrounds
from autoeval.shifts.ops import scene as clutter
from autoeval.shifts.ops import style as styles
from autoeval.shifts.ops import tone as damage
from autoeval.shifts.ops import tone as tones
from autoeval.shifts.ops.base import OPS, Op, SceneOp
from autoeval.shifts.ops.geometry import PERIODS, TURNS
from autoeval.shifts.rules import BACKGROUND, FORBID, KEEP, KINDS, STYLES, Rule, checked_rule

# The ops of the recipes `wide`, `photo` and `imaging`. Their sizes are shares of the image's side.
WIDE_OPS = {
    op.name: op
    for op in (
        *geometry.GEOMETRY_OPS,
        *strokes.STROKE_OPS,
        *clutter.CLUTTER_OPS,
        *backgrounds.BACKGROUND_OPS,
        *tones.TONE_OPS,
        *damage.DAMAGE_OPS,
        *styles.STYLE_OPS,
    )
}
BUILT_IN_OPS: dict[str, Op | SceneOp] = {**OPS, **WIDE_OPS, **TURNS}


@dataclass(frozen=True)
class Step:
    """One step of a recipe: an op with its range of magnitudes.

    Attributes:
        op: An `Op`, or the name of a built-in op.
        low: The lowest magnitude.
        high: The highest magnitude.
        probability: The chance that a set may use this step. If it is 0 in all of an op's steps, the
            companion's training and the interval's calibration also go without that op.
        spread: How much magnitudes vary within one set. At 0.2, a set uses a random fifth of the range, and
            each of its images draws a magnitude from that fifth.
        family: A name for similar steps. Steps of one family are held out together when the interval is
            calibrated. By default, it is the op's name.
    """

    op: Op | str
    low: float
    high: float
    _: KW_ONLY
    probability: float = 1.0
    spread: float = 1.0
    family: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.op, Op) and self.op not in BUILT_IN_OPS:
            raise InputError(
                f"There is no built-in op {self.op!r}; there are {', '.join(BUILT_IN_OPS)}. "
                "Pass your own as an Op."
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
        """The op itself, looked up by name if it is built in."""
        return self.op if isinstance(self.op, Op) else BUILT_IN_OPS[self.op]

    @property
    def _is_turn(self) -> bool:
        return isinstance(self.op, str) and self.op in TURNS


def describe_step(step: Step) -> dict[str, Any]:
    """Returns a step as JSON values. A user's op is marked, so a built-in of its name never replaces it."""
    return {**vars(step), "op": step.operation.name, **({"own": True} if isinstance(step.op, Op) else {})}


def step_from(fields: dict[str, Any], user_ops: dict[str, Op]) -> Step:
    name = fields.pop("op")
    if fields.pop("own", False) and name not in user_ops:
        raise InputError(
            f"The recipe needs your own op {name!r}. Pass it in `ops` to Recipe.from_dict or load, or give "
            "its file as --parts."
        )
    return Step(user_ops.get(name, name), **fields)


def as_rules(rules: Any) -> dict[str, Any]:
    if not isinstance(rules, Mapping | tuple | None):
        raise InputError(f"rules must be a dict from ops to rules, as {{'mirror': 'keep'}}; got {rules!r}.")
    return dict(rules or ())


def rules_by_op(earlier: Mapping[str, Rule], rules: Any, steps: Sequence[Step]) -> dict[str, Any]:
    """Returns a rule for each op: the `earlier` rules, updated with `rules`.

    The keys of `rules` may also be families and kinds, which are expanded to their ops.
    """
    by_op, present = dict(earlier), {step.op for step in steps if step._is_turn}
    for key, rule in as_rules(rules).items():
        # A mirror or turn is added only if it is named itself, and not through its kind.
        names = [
            op_name
            for op_name in _ops_named(key, steps)
            if op_name not in TURNS or op_name in (key, *present, *by_op)
        ]
        by_op |= dict.fromkeys(names, rule)
    for name in (name for name, rule in earlier.items() if rule == FORBID != by_op[name]):
        raise InputError(f"The recipe forbids {name} already. Start from the recipe without that rule.")
    # `brightness` names both an op and a kind. A rule that reached only the op must not spread to the kind.
    return {op: KEEP for name in by_op for op in KINDS.get(name, ())} | by_op


def checked_rules(rules: Any, steps: Sequence[Step]) -> dict[str, Rule]:
    """Checks rules by op name.

    A rule for `colour`, `brightness` or `background` also holds for each op of that kind without a rule.
    """
    user_ops, given = {step.op.name for step in steps if isinstance(step.op, Op)}, as_rules(rules)
    for name in given.keys() - {*BUILT_IN_OPS, *user_ops, BACKGROUND}:
        raise InputError(
            f"The recipe has a rule for {name!r}, which is no op. `with_rules` takes families too."
        )
    implied = {op: rule for name, rule in given.items() if name not in user_ops for op in KINDS.get(name, ())}
    checked = {}
    for name, rule in sorted((implied | given).items()):
        checked[name] = checked_rule(name, rule, None if name in user_ops else PERIODS.get(name))
        if isinstance(checked[name], tuple) and name not in (*TURNS, *user_ops):
            raise InputError(
                f"{name} acts by degrees, so its rule must be keep or forbid. Only {', '.join(TURNS)} and "
                "your own ops can map labels."
            )
    # Only recipes with a style op record rules for those.
    unused = set(STYLES) - {step.operation.name for step in steps}
    return {name: rule for name, rule in checked.items() if name not in unused}


def steps_under_rules(steps: Sequence[Step], rules: Mapping[str, Rule]) -> tuple[Step, ...]:
    """Adds the mirrors and turns that the rules allow, and switches off the steps that they forbid."""
    names = {step.operation.name for step in steps}
    added = [
        Step(name, -0.5, period - 0.5, probability=0.5, spread=0.3)
        for name, period in PERIODS.items()
        if name not in names and rules.get(name, FORBID) != FORBID
    ]
    for name in (step.operation.name for step in steps if step.probability and not rule_of(step, rules)):
        raise InputError(
            f"{name} may change labels, so the recipe needs a rule for it: rules={{{name!r}: 'keep'}}, or a "
            "dict from old labels to new ones in place of 'keep'."
        )
    # Turns come first, since the object is turned before anything else happens to its picture.
    return tuple(replace(s, probability=0) if rule_of(s, rules) == FORBID else s for s in (*added, *steps))


def rule_of(step: Step, rules: Mapping[str, Rule]) -> Rule | None:
    op = step.operation
    return rules.get(op.name, op.rule if isinstance(op, Op) else KEEP)


def _ops_named(key: str, steps: Sequence[Step]) -> list[str]:
    from autoeval.shifts.recipe import WIDE  # the companion and the calibration use its families

    names = [
        step.operation.name for step in (*steps, *WIDE.steps) if key in (step.family, step.operation.name)
    ]
    names += [*KINDS.get(key, ()), *([key] if key in BUILT_IN_OPS else [])]
    if not names:
        raise InputError(
            f"A rule names {key!r}, which is no op or family. The kinds are {', '.join(KINDS)}, and the ops "
            f"{', '.join(sorted({*BUILT_IN_OPS, *(step.operation.name for step in steps)}))}."
        )
    return names


_PHRASES = {
    "aspect": "stretching",
    "autocontrast": "high contrast",
    "binarise": "hard edges",
    "cartoon": "flat colours",
    "compression": "compression damage",
    "crop": "another framing",
    "difference": "a photograph mixed in",
    "duotone": "other colours",
    "elastic": "warping",
    "flip": "upside-down images",
    "mirror": "mirror images",
    "quarter_turn": "quarter turns",
    "fade": "low contrast",
    "invert": "inverted tones",
    "lines": "stray lines",
    "neighbours": "neighbours in the frame",
    "outline": "outlines",
    "overlay": "a photograph mixed in",
    "paint": "brush strokes",
    "photograph": "a busy background",
    "recolour": "other colours",
    "resolution": "low resolution",
    "restyle": "another style",
    "shading": "uneven light",
    "shear": "slant",
    "shift": "an off-centre subject",
    "sketch": "line drawings",
    "spectrum": "another texture",
    "speckle": "noise",
    "texture": "a busy background",
    "tilt": "rotation",
    "translation": "an off-centre subject",
}

# The magnitude that changes nothing, and the words for magnitudes below and above it.
_TWO_SIDED = {
    "brightness": (1, "dim light", "bright light"),
    "colour": (1, "pale colours", "strong colours"),
    "contrast": (1, "low contrast", "high contrast"),
    "gamma": (0, "bright light", "dim light"),
    "scale": (0, "a smaller subject", "a larger subject"),
    "sharpness": (1, "blur", "sharpening"),
    "thickness": (0, "thin strokes", "thick strokes"),
}

REPLACED_BACKGROUND = _PHRASES["photograph"]


def phrase_for(step: Step, low: float, high: float) -> str:
    """Describes a step in everyday words, for a set whose magnitudes lie between `low` and `high`."""
    name = step.operation.name
    if isinstance(step.op, Op):
        return name
    if name not in _TWO_SIDED:
        return _PHRASES.get(name, name)
    neutral, below, above = _TWO_SIDED[name]
    place = (neutral - low) / max(high - low, 1e-9)
    return below if place > 0.7 else above if place < 0.3 else f"varied {name}"
