"""A fitted evaluator and its estimates."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autoeval.data.priors import checked_prior
from autoeval.data.readers import as_images
from autoeval.doubts import doubt_target
from autoeval.errors import Notice
from autoeval.estimators.base import Estimator, predict_accuracy
from autoeval.estimators.intervals import interval
from autoeval.fitted import Fitted, read_fitted, write_fitted
from autoeval.metaset.real import RealRows
from autoeval.metaset.table import Table
from autoeval.methods import DEFAULT_METHODS, OPTIONAL, joined, own_methods
from autoeval.models.classifier import Model
from autoeval.representations.base import Representation
from autoeval.representations.streaming import Reducer
from autoeval.storage import Arrays, PathLike


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """`value` is `by_method[method]`, and `interval` its 90% interval. Accuracies run from 0 to 1."""

    value: float
    metric: str
    method: str
    interval: tuple[float, float] | None
    warnings: list[Notice]
    by_method: dict[str, float]
    images: int
    representations: Arrays = field(repr=False, compare=False)

    @property
    def accuracy(self) -> float:
        return self.value


class Evaluator:
    """Estimates one model's accuracy on unlabelled images. Made by `fit` or `load`, not directly."""

    def __init__(self, fitted: Fitted, row_of: RealRows | None = None) -> None:
        self._fitted = fitted
        reducer = Reducer(fitted.methods.representations, fitted.representation_states)
        self._row_of = row_of or RealRows(fitted.classifier, reducer)

    def estimate(self, images: Any, *, class_prior: Any = None) -> Estimate:
        """`images` is an array of any image size, or the path of an .npz file, an idx file or a folder.

        class_prior: the target's class mix, as a weight for each class or a dict from classes to weights.
            By default it is that of the labelled images.
        """
        fitted, prior = self._fitted, np.array(self._fitted.facts.seed_class_mix, np.float32)
        if class_prior is not None:
            prior = checked_prior(class_prior, len(prior), fitted.classifier.class_names)
        images = as_images(images, fitted.classifier.preprocessing)
        row = self._row_of(images, "the target", prior)
        columns = {name: value[None] for name, value in row.items()}
        by_method = {
            each.name: predict_accuracy(each, columns, fitted.estimator_states[each.name]).item()
            for each in fitted.methods.estimators
        }
        value, reach = by_method[self.method], fitted.facts.interval_reach
        return Estimate(
            value=value,
            metric="accuracy",
            method=self.method,
            interval=None if reach is None else interval(value, reach, len(images)),
            warnings=list(doubt_target(fitted, row, len(images), prior)),
            by_method=by_method,
            images=len(images),
            representations=row,
        )

    def save(self, path: PathLike) -> None:
        """A model made by `train` is stored too. Any other is passed to `load` again."""
        write_fitted(self._fitted, path)

    @property
    def method(self) -> str:
        """The estimator behind `Estimate.value`."""
        return self._fitted.facts.method

    @property
    def validation_rmse(self) -> dict[str, float]:
        """Each estimator's error on the validation sets. Error on real shifts is usually larger."""
        return dict(self._fitted.facts.validation_rmse)

    @property
    def seed_accuracy(self) -> float:
        """The model's accuracy on the clean labelled images."""
        return self._fitted.facts.seed_accuracy

    @property
    def settings(self) -> dict[str, Any]:
        """The `recipe`, `seed` and `set_size`, as JSON values and as `draw_set` takes them."""
        facts = self._fitted.facts
        return {"recipe": copy.deepcopy(facts.recipe), "seed": facts.seed, "set_size": facts.set_size}

    @property
    def metaset(self) -> Table:
        """The sample sets' numbers, accuracies and representations, without the bulky ones."""
        return self._fitted.metaset

    @property
    def warnings(self) -> list[Notice]:
        """What `fit` warned about."""
        return list(self._fitted.notices)

    def __repr__(self) -> str:
        return f"<Evaluator: {len(self.metaset):,} sets, method {self.method}>"


def load(
    path: PathLike,
    *,
    model: Model | None = None,
    second_model: Model | None = None,
    representations: Sequence[Representation] = (),
    estimators: Sequence[Estimator] = (),
) -> Evaluator:
    """Open a saved evaluator. A file holds no code, so pass your own model and methods again."""
    # The user's come last, and so keep their names even if a later release has a built-in one of the same.
    available = joined([DEFAULT_METHODS, *OPTIONAL.values(), own_methods(representations, estimators)])
    return Evaluator(read_fitted(path, model, second_model, available))
