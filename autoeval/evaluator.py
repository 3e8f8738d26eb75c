"""A fitted evaluator and its estimates."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from autoeval.data.readers import as_images
from autoeval.doubts import doubt_target
from autoeval.errors import Notice
from autoeval.estimators.base import Estimator, predict_accuracy
from autoeval.fitted import Fitted, read_fitted, write_fitted
from autoeval.metaset.real import RealRows
from autoeval.metaset.table import Table
from autoeval.methods import with_built_ins
from autoeval.models.classifier import Model
from autoeval.representations.base import Representation
from autoeval.representations.streaming import Reducer
from autoeval.storage import Arrays, PathLike


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """`value` is `by_method[method]`. Accuracies run from 0 to 1."""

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

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        reducer = Reducer(fitted.methods.representations, fitted.representation_states)
        self._row_of = RealRows(fitted.classifier, reducer)

    def estimate(self, images: Any) -> Estimate:
        """`images` is an array of any image size, or the path of an .npz file, an idx file or a folder."""
        fitted = self._fitted
        images = as_images(images, fitted.classifier.preprocessing)
        row = self._row_of(images, "the target")
        columns = {name: value[None] for name, value in row.items()}
        by_method = {
            each.name: predict_accuracy(each, columns, fitted.estimator_states[each.name]).item()
            for each in fitted.methods.estimators
        }
        return Estimate(
            value=by_method[self.method],
            metric="accuracy",
            method=self.method,
            interval=None,
            warnings=list(doubt_target(fitted, row, len(images))),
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
        """The sample sets' numbers, accuracies and representations, without the bulky covariances."""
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
    representations: Sequence[Representation] = (),
    estimators: Sequence[Estimator] = (),
) -> Evaluator:
    """Open a saved evaluator. A file holds no code, so pass your own model and methods again."""
    return Evaluator(read_fitted(path, model, with_built_ins(representations, estimators)))
