"""A fitted evaluator and its estimates."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from autoeval.core.errors import InputError, Notice
from autoeval.core.storage import Arrays, PathLike, digest
from autoeval.data.images import Indices
from autoeval.data.priors import checked_prior
from autoeval.data.sampling import sample_order
from autoeval.data.subjects import Subjects, effective_count
from autoeval.estimators.base import Estimator, predict_accuracy
from autoeval.estimators.builtin import DEFAULT
from autoeval.estimators.ensemble import chances_by_image
from autoeval.estimators.intervals import interval
from autoeval.evaluator.details import Verdicts, gather_evidence
from autoeval.evaluator.dice_estimating import estimate_dice
from autoeval.evaluator.known_labels import read_known, with_labels
from autoeval.evaluator.overlap import Trace, doubt_overlap, hashed
from autoeval.evaluator.result import Estimate
from autoeval.evaluator.state import Fitted, read_fitted, write_fitted
from autoeval.evaluator.warnings import doubt_target
from autoeval.io.masks.annotated import images_in
from autoeval.io.readers import open_images
from autoeval.io.subject_files import read_subjects, subjects_beside
from autoeval.metaset.real import Reading, RealRows
from autoeval.metaset.table import Table
from autoeval.representations.base import Representation
from autoeval.representations.streaming import Reducer
from autoeval.tasks.methods import DEFAULT_METHODS, DICE_METHODS, OPTIONAL, SUPERSEDED, joined, own_methods

_CHECKED_FOR_OVERLAP = 10_000


class Evaluator:
    """Estimates one model's accuracy or Dice on unlabelled images. Made by `fit` or `load`, not directly."""

    def __init__(self, fitted: Fitted, row_of: RealRows | None = None) -> None:
        self._fitted = fitted
        reducer = Reducer(fitted.methods.representations, fitted.representation_states)
        self._row_of = row_of or RealRows(fitted.classifier, reducer)

    def estimate(
        self, images: Any, *, class_prior: Any = None, labels: Any = None, groups: Any = None
    ) -> Estimate:
        """`images` is an array of any image size, or the path of a folder, a CSV table or an array file.

        class_prior: the target's class mix, as a weight for each class or a dict from classes to weights.
            By default it is that of the labelled images.
        labels: those of a few images picked at random, as a dict from file names or image numbers to labels,
            or a CSV table. The interval then holds even if the sample sets are unlike the target.
        groups: each image's subject, as in `fit`. The interval then counts subjects, not images.
        """
        fitted, prior = self._fitted, np.array(self._fitted.facts.seed_class_mix, np.float32)
        if self.metric == "dice":
            if class_prior is not None or labels is not None:
                raise InputError(
                    "A class prior and a few labels are for classifiers, and the model is a segmenter. "
                    "With masks, `autoeval segmentation score` measures its Dice."
                )
            images = images_in(images)
        if class_prior is not None:
            prior = checked_prior(class_prior, len(prior), fitted.classifier.class_names)
        source = open_images(images)
        known = None if labels is None else read_known(source, labels, fitted.classifier)
        subjects = groups if isinstance(groups, Subjects) else read_subjects(images, source, groups)
        signed = _CHECKED_FOR_OVERLAP if any(len(each.signatures) for each in fitted.traces.values()) else 0
        reading = self._row_of.in_order(source, sample_order(len(source)), "the target", prior, signed)
        overlaps = doubt_overlap(
            Trace(reading.signatures, *hashed(subjects)), "target's images", fitted.traces
        )
        units, notices = subjects[reading.indices].units if subjects else None, [*source.notices, *overlaps]
        if self.metric == "dice":
            return estimate_dice(fitted, self._origin, source, reading, units, notices)
        result = self._from_row(reading.row, len(reading.indices), units, prior, notices)
        if self.method != DEFAULT.name:
            return result
        verdicts = self._verdicts(reading)
        if known is not None:

            def judge(order: Indices) -> Verdicts:
                return self._verdicts(self._row_of.in_order(source, order, "the target", prior))

            of_labels = subjects or subjects_beside(labels, source)
            result = with_labels(result, known, verdicts, judge, of_labels.units if of_labels else None)
        evidence = gather_evidence(self._origin, source, verdicts, fitted.classifier.preprocessing, prior)
        return replace(result, _evidence=evidence)

    def _verdicts(self, reading: Reading) -> Verdicts:
        chances = chances_by_image(self._fitted.estimator_states[DEFAULT.name], reading.row)
        return Verdicts(reading.indices[: len(chances)], reading.predicted[: len(chances)], chances)

    @property
    def _origin(self) -> str:
        return digest("", {"accuracy": self.metaset.accuracy, **self._fitted.fingerprint})

    def _from_row(
        self,
        row: Arrays,
        count: int,
        units: Indices | None,
        prior: Float[np.ndarray, " k"],
        notices: Sequence[Notice],
    ) -> Estimate:
        fitted = self._fitted
        columns = {name: value[None] for name, value in row.items()}
        by_method = {
            each.name: predict_accuracy(each, columns, fitted.estimator_states[each.name]).item()
            for each in fitted.methods.estimators
        }
        value, reach = by_method[self.method], fitted.facts.interval_reach
        independent = count if units is None else effective_count(units)
        return Estimate(
            value=value,
            metric="accuracy",
            method=self.method,
            interval=None if reach is None else interval(value, reach, independent),
            warnings=[*notices, *doubt_target(fitted, row, count, prior)],
            by_method=by_method,
            images=count,
            subjects=None if units is None else len(np.unique(units)),
            representations=row,
        )

    def save(self, path: PathLike) -> None:
        """A model made by `train` is stored too. Any other is passed to `load` again."""
        write_fitted(self._fitted, path)

    @property
    def metric(self) -> str:
        """What is estimated: "accuracy" or "dice"."""
        return self._fitted.classifier.metric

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
        """The model's accuracy on the clean labelled images, or the mean of its labels' Dice."""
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
    model: Any = None,
    second_model: Any = None,
    representations: Sequence[Representation] = (),
    estimators: Sequence[Estimator] = (),
) -> Evaluator:
    """Open a saved evaluator. A file holds no code, so pass your own model and methods again.

    model: as in `fit`, or the path of an ONNX file, which is opened with the options that it had there.
    """
    # The user's come last, and so keep their names even if a later release has a built-in one of the same.
    own = own_methods(representations, estimators)
    available = joined([DEFAULT_METHODS, DICE_METHODS, *OPTIONAL.values(), SUPERSEDED, own])
    return Evaluator(read_fitted(path, model, second_model, available))
