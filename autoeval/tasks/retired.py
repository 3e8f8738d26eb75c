"""Classification as evaluators without a joint table were fitted for it, so that they keep their estimates.

Their default blends a network with trees. A second such blend takes over where the companion is unsure, and
with an encoder, agreement with its probe leads. No fit makes one, and the constants here never change.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from autoeval.core.arrays import at_classes, softmax, unit_length
from autoeval.core.defaults import with_default
from autoeval.core.storage import Arrays, under
from autoeval.metaset.representation import Representation
from autoeval.metaset.table import Table
from autoeval.metaset.targets import RealSet
from autoeval.methods.class_mix import Probabilities, Shares, em_label_shift, normalised
from autoeval.methods.ensemble import ENSEMBLE, JOINT, SET_COLUMNS, correctness_network, forest
from autoeval.methods.estimator import Estimator, ImageEstimates, fit_state
from autoeval.methods.joint import PRESENT, JointTable, classes_to_keep, with_chances, with_mean
from autoeval.methods.signals import SIGNALS
from autoeval.methods.transport import TRANSPORT
from autoeval.methods.tuning import Tuning
from autoeval.metrics.metric import ACCURACY
from autoeval.models.outputs import Outputs
from autoeval.opinions.companion import COMPANION
from autoeval.opinions.probe import (
    ENCODER,
    ENCODER_SIGNALS,
    adapted_opinion,
    encoder_agreement,
    without_unknown,
)
from autoeval.tasks.classification import Classification
from autoeval.tasks.task import Task

_OF_THE_MODEL, _OF_THE_COMPANION = "transport/cot", "signals/balanced companion top"
_FLOOR = 1e-4


def as_fitted(task: Task, columns: Collection[str]) -> Task:
    """Returns the task for a stored evaluator or bank with these representations."""
    return Blended(**vars(task)) if type(task) is Classification and JOINT not in columns else task


@dataclass(frozen=True, eq=False, kw_only=True)
class Blended(Classification):
    def default_with(self, joined: Representation, models: Collection[str], tuning: Tuning) -> Estimator:
        if self.metric is not ACCURACY:
            return super().default_with(joined, models, tuning)
        return replace(self._blend(models, tuning, joined), name=f"{ENSEMBLE}+{joined.name}")

    def _default(self, models: Collection[str], tuning: Tuning) -> Estimator:
        return (
            self._blend(models, tuning, None) if self.metric is ACCURACY else super()._default(models, tuning)
        )

    def _blend(self, models: Collection[str], tuning: Tuning, joined: Representation | None) -> Estimator:
        blend = _network_and_trees(self._image_columns(models), joined, tuning)
        if ENCODER in models:
            return _led_by_agreement(blend, encoder_agreement(tuning))
        if COMPANION not in models:
            return blend
        others = self._for_the_default([name for name in models if name != COMPANION], tuning)[0].entries
        return _with_fallback(
            blend, _network_and_trees([f"{SIGNALS}/{name}" for name in others], joined, tuning)
        )

    def joint_table(
        self, states: dict[str, Arrays], tuning: Tuning, real: RealSet, p_correct: Float[np.ndarray, " n"]
    ) -> None:
        return None

    def spread(
        self,
        states: dict[str, Arrays],
        tuning: Tuning,
        real: RealSet,
        by_image: ImageEstimates | None,
        value: float,
    ) -> JointTable | None:
        if self.metric is not ACCURACY or real.sample is None:
            return None
        opinion, is_adapted = _best_probabilities(states, tuning, real.sample)
        count = len(by_image.values if by_image else opinion)
        prior = with_default(real.class_prior, states[TRANSPORT.name]["class_prior"])
        classes = classes_to_keep(prior, real.predicted[:count], opinion)
        predicted, prior = (
            np.searchsorted(classes, real.predicted[:count]),
            (prior * (prior > PRESENT))[classes],
        )
        p_correct = by_image.values if by_image else at_classes(opinion, real.predicted[:count])
        possible = np.where(prior > 0, 1, 1e-9)
        start = normalised((opinion[:count, classes] + _FLOOR / len(prior)) * possible)
        averaged = (
            np.clip((p_correct + at_classes(start, predicted)) / 2, _FLOOR, 1 - _FLOOR) * possible[predicted]
        )
        start = table = with_chances(start, predicted, with_mean(averaged, value))
        weights = np.ones(len(prior))
        for _ in range(0 if is_adapted else 8):
            weights = (weights * (prior + 1e-9) / (table.mean(axis=0) + 1e-9)) ** 0.8
            weighted = normalised(start * weights)
            table = with_chances(weighted, predicted, with_mean(at_classes(weighted, predicted), value))
        logits = np.asarray(real.sample.logits[:count])
        return JointTable(
            real.indices[:count], classes, predicted, table, prior, real.prior_source, logits=logits
        )

    def estimate_mix(self, states: dict[str, Arrays], tuning: Tuning, sample: Outputs) -> Shares:
        probabilities, is_adapted = _best_probabilities(states, tuning, sample)
        learned = states[TRANSPORT.name]["class_prior"]
        if is_adapted:
            return probabilities.mean(axis=0)
        return em_label_shift((probabilities + 1e-12) / np.maximum(learned, 1e-12), learned, 30)


def _best_probabilities(
    states: dict[str, Arrays], tuning: Tuning, sample: Outputs
) -> tuple[Probabilities, bool]:
    """Also says whether they are adapted to the set's own mix."""
    if COMPANION in sample.others:
        return softmax(np.asarray(sample.others[COMPANION])), False
    if ENCODER in sample.others:
        return adapted_opinion(
            states[ENCODER_SIGNALS], unit_length(np.asarray(sample.others[ENCODER])), tuning
        ), True
    return softmax(np.asarray(sample.logits) / states[TRANSPORT.name]["temperature"]), False


def _network_and_trees(by_image: Sequence[str], joined: Representation | None, tuning: Tuning) -> Estimator:
    """It can be fitted, for a representation that joins the default of an earlier bank."""
    by_set: Sequence[str] = SET_COLUMNS
    if joined:
        by_image, by_set = (
            ([*by_image, joined.name], by_set) if joined.by_image else (by_image, [*by_set, joined.name])
        )
    network, trees = correctness_network(by_image, tuning), forest(by_image, by_set, tuning)

    def fit(training: Table, validation: Table, key: PRNGKeyArray) -> Arrays:
        states = fit_state(network, training, validation, key) | fit_state(trees, training, validation, key)
        return states | {"ceiling": np.asarray(np.quantile(training.accuracy, 0.98))}

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        value = network.predict(columns, state)
        share = 0.5 * np.clip(1 - (value - state["ceiling"]) / 0.05, 0, 1)
        return value + share * (trees.predict(columns, state) - value)

    return replace(trees, predict=predict, fit=fit, by_image=network.by_image)


def _with_fallback(blend: Estimator, fallback: Estimator) -> Estimator:
    def mixed(step: str, columns: Arrays, state: Arrays) -> Float[np.ndarray, "sets *n"]:
        usual = getattr(blend, step)(columns, state)
        if not (own := under("fallback", state)):
            return usual
        shortfall = columns[_OF_THE_MODEL][:, 0] - columns[_OF_THE_COMPANION].mean(axis=(1, 2))
        return (
            usual
            + (
                np.interp(shortfall, (0.05, 0.25), (0, 1)) * (getattr(fallback, step)(columns, own) - usual).T
            ).T
        )

    requires = [*blend.requires, *fallback.requires, _OF_THE_MODEL, _OF_THE_COMPANION]
    return replace(
        blend, predict=partial(mixed, "predict"), by_image=partial(mixed, "by_image"), requires=requires
    )


def _led_by_agreement(blend: Estimator, agreement: Estimator) -> Estimator:
    known, p_correct = without_unknown(blend), blend.by_image
    assert p_correct is not None

    def predict(columns: Arrays, state: Arrays) -> Float[np.ndarray, " sets"]:
        unknown_taken_for_right = p_correct(columns, state).mean(axis=1) - known.predict(columns, state)
        learned = blend.predict(columns, state) - unknown_taken_for_right
        if "trust" not in state:
            return learned
        agreed = agreement.predict(columns, {})
        kept = np.maximum(agreed / state["usual_agreement"], learned / state["usual_accuracy"])
        weight = state["trust"] * (1 - np.minimum(kept, 1) ** 8)
        return weight * agreed + (1 - weight) * (
            learned + state["trust"] * np.clip(agreed - learned, 0, 0.05)
        )

    return replace(
        known,
        predict=predict,
        error_scale=agreement.error_scale,
        requires=[*blend.requires, *agreement.requires],
    )
