"""Our set-up, and the set-ups that differ from it in one respect."""

from dataclasses import dataclass, replace

from autoeval import Background, Recipe
from experiments.common import PAPER_RECIPE

OURS = "Ours"
_LARGER = 3


@dataclass(frozen=True)
class Setup:
    """With `their_classifier`, digits get the authors' wider network, and natural images a fine-tuned one."""

    recipe: Recipe
    sets: int
    set_size: int
    their_classifier: bool = False


def digit_setups(sets: int, set_size: int) -> dict[str, Setup]:
    ours, inverted = Setup(PAPER_RECIPE, sets, set_size), Background(style="invert")
    without_ops = replace(PAPER_RECIPE, steps=[], choose=None)
    return {
        OURS: ours,
        "Classifier: 32, 64 and 128 wide": replace(ours, their_classifier=True),
        "Backgrounds: inverted foreground": replace(ours, recipe=replace(PAPER_RECIPE, background=inverted)),
        "Ops: none": replace(ours, recipe=without_ops),
        f"Sizes: {_LARGER} times the sets": replace(ours, sets=_LARGER * sets),
        f"Sizes: {_LARGER} times the images in a set": replace(ours, set_size=_LARGER * set_size),
        "Theirs: their classifier, inverted foreground, no ops": replace(
            ours, their_classifier=True, recipe=replace(without_ops, background=inverted)
        ),
    }


def natural_setups(recipe: Recipe, sets: int, set_size: int) -> dict[str, Setup]:
    ours = Setup(recipe, sets, set_size)
    farther = [replace(step, high=0.2) if step.op == "translation" else step for step in recipe.steps]
    alike_in_a_set = [replace(step, spread=0) for step in recipe.steps]
    return {
        OURS: ours,
        "Classifier: fine-tuned": replace(ours, their_classifier=True),
        "Backgrounds: one photograph a set": replace(ours, recipe=replace(recipe, background=Background())),
        "Backgrounds: not replaced": replace(ours, recipe=replace(recipe, background=None)),
        "Ops: translation to 20%": replace(ours, recipe=replace(recipe, steps=farther)),
        "Ops: one magnitude for a whole set": replace(ours, recipe=replace(recipe, steps=alike_in_a_set)),
        f"Sizes: {_LARGER} times the images in a set": replace(ours, set_size=_LARGER * set_size),
    }
