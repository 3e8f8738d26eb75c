"""The labels of shifted images, under a recipe's rules."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Int

from autoeval.core.errors import InputError
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.turns import LONGEST_PERIOD

IndicesOf = Callable[[np.ndarray], Int[np.ndarray, " n"]]


def label_maps(
    recipe: Recipe, labels: Int[np.ndarray, " n"], indices_of: IndicesOf | None
) -> Int[np.ndarray, "steps times k"] | None:
    """Returns a table of new labels, indexed by step, by how often the op acts, and by old label.

    Returns None if every step keeps its labels.
    """
    moves = {}
    for index, step in enumerate(recipe.steps):
        if step.probability and isinstance(rule := recipe._rule_for(step), tuple):
            if indices_of is None:
                raise InputError(
                    f"The rule for {step.operation.name} maps labels, which this task cannot do."
                )
            try:
                moves[index] = indices_of(np.array(rule).ravel()).reshape(-1, 2).T
            except InputError as error:
                raise InputError(f"In the rule for {step.operation.name}: {error}") from error
    if not moves:
        return None
    count = 1 + max(labels.max(), *(each.max() for each in moves.values()))
    maps = np.tile(np.arange(count, dtype=np.int32), (len(recipe.steps), LONGEST_PERIOD, 1))
    for index, (old, new) in moves.items():
        if recipe.steps[index]._is_turn:
            maps[index, 1, old] = new
            for times in range(2, LONGEST_PERIOD):
                maps[index, times] = maps[index, 1, maps[index, times - 1]]
        else:
            maps[index][:, old] = new
    return maps
