"""A step of a recipe: an op with its range of magnitudes."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

from autoeval.core.errors import InputError
from autoeval.shifts.ops import OPS, Op
from autoeval.shifts.scene import SceneOp
from autoeval.shifts.turns import TURNS
from autoeval.shifts.wide import WIDE_OPS

BUILT_IN_OPS: dict[str, Op | SceneOp] = {**OPS, **WIDE_OPS, **TURNS}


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
        return self.op if isinstance(self.op, Op) else BUILT_IN_OPS[self.op]

    @property
    def _is_turn(self) -> bool:
        return isinstance(self.op, str) and self.op in TURNS


def describe_step(step: Step) -> dict[str, Any]:
    """A user's op is marked, so that a built-in op of the same name never takes its place."""
    return {**vars(step), "op": step.operation.name, **({"own": True} if isinstance(step.op, Op) else {})}


def step_from(fields: dict[str, Any], own: dict[str, Op]) -> Step:
    name = fields.pop("op")
    if fields.pop("own", False) and name not in own:
        raise InputError(f"The recipe needs your own op {name!r}. Pass it to Recipe.from_dict in ops.")
    return Step(own.get(name, name), **fields)
