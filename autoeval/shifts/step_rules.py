"""Applies label rules to a recipe's steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from autoeval.core.errors import InputError
from autoeval.shifts.ops import Op
from autoeval.shifts.rules import BACKGROUND, FORBID, KEEP, KINDS, STYLES, Rule, checked_rule
from autoeval.shifts.step import BUILT_IN_OPS, Step
from autoeval.shifts.turns import PERIODS, TURNS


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
            each for each in _ops_named(key, steps) if each not in TURNS or each in (key, *present, *by_op)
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
    # Stored meta-sets are compared by their rules, and the older ones have none for the styles.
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
    from autoeval.shifts.built_in import WIDE  # the companion and the calibration use its families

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
