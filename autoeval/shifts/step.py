"""A step of a recipe, which is an op with its range of magnitudes, and the table of built-in ops.

To add a built-in op, write its function in the module of `wide/` that fits, and add it to that module's
`OPS`. The function's name becomes the op's name. Then give it everyday words in `phrases.py`, and list it in
`rules.KINDS` if it changes a property named there. If it needs photographs or a foreground mask, list it in
`annotations.py` too. The recipes in `built_in.py` use it only once they list it, which needs a new version of
the recipe.

Users need none of this: they pass their own `Op` to a `Step`.
"""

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
