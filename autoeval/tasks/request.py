"""What `fit` is asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autoeval.core.defaults import Aspect
from autoeval.core.storage import PathLike
from autoeval.estimators.base import Estimator
from autoeval.io.photographs import Backgrounds
from autoeval.models.inspection import Size
from autoeval.representations.base import Representation
from autoeval.shifts.recipe import Recipe
from autoeval.tasks.methods import Methods


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `fit`. Experiments also choose the `built_in` methods.

    validation_sets: how many of the sets are for validation, if not a quarter.
    replace_metaset: for a folder that the user did not name, whose meta-set is replaced if it differs.
    """

    model: Any
    images: Any
    labels: Any = None
    sets: int | None = None
    set_size: int | None = None
    recipe: Recipe | Mapping[str, Any] | PathLike | None = None
    seed: int = 0
    train: Any = None
    backgrounds: Backgrounds = None
    masks: Any = None
    aspect: Aspect | None = None
    companion: bool = True
    second_model: Any = None
    extra_scores: Sequence[str] = ()
    representations: Sequence[Representation] = ()
    estimators: Sequence[Estimator] = ()
    metaset: PathLike | None = None
    bfloat16: bool = False
    classes: Any = None
    size: Size = None
    channels: int | None = None
    pictures: bool = True
    balanced: bool = False
    groups: Any = None
    train_groups: Any = None
    rules: Mapping[str, Any] | None = None
    ignore: Any = None
    built_in: Methods | None = None
    replace_metaset: bool = False
    validation_sets: int | None = None
