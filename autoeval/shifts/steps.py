"""A recipe's steps: each is an op with its range of magnitudes and its label rule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from autoeval.core.errors import InputError
from autoeval.shifts.ops.catalogue import OPS, TURNS
from autoeval.shifts.ops.op import BuiltInOp, Op
from autoeval.shifts.rules import BACKGROUND, FORBID, KEEP, KINDS, Rule, checked_rule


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
        if isinstance(self.op, Op) and OPS.get(self.op.name) is self.op:
            object.__setattr__(self, "op", self.op.name)
        if not isinstance(self.op, Op) and self.op not in OPS:
            raise InputError(
                f"There is no built-in op {self.op!r}; there are {', '.join(OPS)}. Pass your own as an Op."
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
    def operation(self) -> Op:
        """The op itself, looked up by name if it is built in."""
        return self.op if isinstance(self.op, Op) else OPS[self.op]

    @property
    def _is_turn(self) -> bool:
        return isinstance(self.op, str) and self.op in TURNS

    @property
    def _built_in(self) -> BuiltInOp | None:
        return None if isinstance(self.op, Op) else OPS[self.op]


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
    return {op: KEEP for name in by_op for op in _of_kind(name, steps)} | by_op


def checked_rules(rules: Any, steps: Sequence[Step]) -> dict[str, Rule]:
    """Checks rules by op name.

    A rule for `colour`, `brightness` or `background` also holds for each op of that kind without a rule.
    """
    user_ops, given = {step.op.name for step in steps if isinstance(step.op, Op)}, as_rules(rules)
    for name in given.keys() - {*OPS, *user_ops, BACKGROUND}:
        raise InputError(
            f"The recipe has a rule for {name!r}, which is no op. `with_rules` takes families too."
        )
    implied = {
        op: rule for name, rule in given.items() if name not in user_ops for op in _of_kind(name, steps)
    }
    checked = {}
    for name, rule in sorted((implied | given).items()):
        checked[name] = checked_rule(
            name, rule, TURNS[name].period if name in TURNS.keys() - user_ops else None
        )
        if isinstance(checked[name], tuple) and name not in (*TURNS, *user_ops):
            raise InputError(
                f"{name} acts by degrees, so its rule must be keep or forbid. Only {', '.join(TURNS)} and "
                "your own ops can map labels."
            )
    return checked


def steps_under_rules(steps: Sequence[Step], rules: Mapping[str, Rule]) -> tuple[Step, ...]:
    """Adds the mirrors and turns that the rules allow, and switches off the steps that they forbid."""
    names = {step.operation.name for step in steps}
    added = [
        Step(name, -0.5, op.period - 0.5, probability=0.5, spread=0.3)
        for name, op in TURNS.items()
        if op.period and name not in names and rules.get(name, FORBID) != FORBID
    ]
    for name in (step.operation.name for step in steps if step.probability and not rule_of(step, rules)):
        raise InputError(
            f"{name} may change labels, so the recipe needs a rule for it: rules={{{name!r}: 'keep'}}, or a "
            "dict from old labels to new ones in place of 'keep'."
        )
    # Turns come first, since the object is turned before anything else happens to its picture.
    return tuple(replace(s, probability=0) if rule_of(s, rules) == FORBID else s for s in (*added, *steps))


def rule_of(step: Step, rules: Mapping[str, Rule]) -> Rule | None:
    return rules.get(step.operation.name, step.operation.rule)


def _ops_named(key: str, steps: Sequence[Step]) -> list[str]:
    from autoeval.shifts.recipe import WIDE  # the companion and the calibration use its families

    names = [
        step.operation.name for step in (*steps, *WIDE.steps) if key in (step.family, step.operation.name)
    ]
    names += [*_of_kind(key, steps), *([key] if key in OPS else [])]
    if not names:
        raise InputError(
            f"A rule names {key!r}, which is no op or family. The kinds are {', '.join(KINDS)}, and the ops "
            f"{', '.join(sorted({*OPS, *(step.operation.name for step in steps)}))}."
        )
    return names


def _of_kind(kind: str, steps: Sequence[Step]) -> list[str]:
    """Names the built-in ops of a kind, among the steps and in the recipes that a fit may add to them.

    So a new built-in op changes neither a stored recipe's rules, nor those of a user's op of its name.
    """
    if kind not in KINDS:
        return []
    from autoeval.shifts.recipe import PAPER, WIDE

    in_use = {step.op for step in (*steps, *WIDE.steps, *PAPER.steps)} | TURNS.keys()
    return [
        *[BACKGROUND] * (kind == BACKGROUND),
        *(name for name, op in OPS.items() if kind in op.kinds and name in in_use),
    ]
