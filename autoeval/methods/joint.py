"""The joint table: each image's prediction, and its probabilities of truly being in each class.

Accuracy, the confusion matrix and every class's scores are sums over this table, so all agree.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from autoeval.core.arrays import at_classes
from autoeval.data.images import Indices
from autoeval.methods.class_mix import (
    FLOOR,
    MixSource,
    Probabilities,
    Shares,
    beyond_chance,
    class_weights,
    normalised,
    with_mix,
)
from autoeval.methods.confusion import Scores, ranking_scores_of
from autoeval.methods.estimator import ImageEstimates
from autoeval.methods.evidence import Reading
from autoeval.methods.few_labels import ValueWithInterval, possible_accuracies
from autoeval.methods.intervals import COVERAGE, NORMAL_QUANTILE, spread_at
from autoeval.methods.tuning import Tuning
from autoeval.metrics.ranking import TOP_FIVE

# An estimated mix gives every class something. A class counts as present from this share up.
PRESENT = 1e-6
# The rounds in which a table is held to a mix and to an accuracy in turn.
_ROUNDS = 10
# A collapse costs at most this many times what it seems to.
_MOST_HIDDEN = 4
# The slope of correctness on the chances is drawn towards 1, by this sum of squares.
_SLOPE_PRIOR = 0.5
_CANDIDATES = np.linspace(0, 1, 2001)

Margins = dict[str, tuple[float, float]]


class Doubt(NamedTuple):
    """What a table's interval depends on, beside the table itself.

    Attributes:
        moved: The share of the images by which the table's mix differs from the seed set's.
        surely_shifted: The same as `shifted` if features show that, and otherwise 0.
        by_mix: How far accuracy would move if the mix were the seed set's, and if it were the predicted one.
        unknown: The share of the images that seem to belong to no class.
        learned: The weight that the meta-set's network has in the table's chances.
        corrected: How far that network has moved the accuracy.
    """

    readable: float
    shifted: float
    moved: float
    surely_shifted: float
    by_mix: tuple[float, float]
    seed_images: float
    unknown: float = 0
    learned: float = 0
    corrected: float = 0

    @property
    def is_unshifted(self) -> bool:
        """Whether the images look like the seed set's, whatever their class mix."""
        return self.shifted < 0.1 and self.readable > 0.9


@dataclass(frozen=True, eq=False)
class JointTable:
    """For a random part of a target, each image's probabilities of truly being in each of some `classes`.

    Attributes:
        classes: The classes that the target is taken to have, and any others that are predicted.
        predicted: Each image's prediction, as a place in `classes`.
        mix: The class mix that is reported: the given one, or else the table's own.
        doubt: None if the table only spreads another method's estimate over the images.
        logits: The model's own, for all of its classes. They give the ranking that some scores are about.
    """

    indices: Indices
    classes: Indices
    predicted: Indices
    probabilities: Probabilities
    mix: Shares
    mix_source: MixSource
    doubt: Doubt | None = None
    logits: Float[np.ndarray, "n all"] | None = None

    @property
    def p_correct(self) -> Float[np.ndarray, " n"]:
        return at_classes(self.probabilities, self.predicted)

    @property
    def accuracy(self) -> float:
        return float(self.p_correct.mean())

    @property
    def images(self) -> ImageEstimates:
        return ImageEstimates(self.indices, self.classes[self.predicted], self.p_correct)

    def mix_over(self, classes: int) -> Shares:
        """Returns the share of each of the model's classes."""
        return np.bincount(self.classes, self.mix, classes)

    def ranking_scores(self) -> dict[str, Scores]:
        """Returns the expected scores of the model's ranking, with the share of the images behind each."""
        if self.logits is None:
            return {}
        scores = ranking_scores_of(self.logits, self.classes, self.probabilities)
        if TOP_FIVE in scores:
            # An image of no known class is in the table under the classes that it resembles.
            known = 1 - (self.doubt.unknown if self.doubt else 0)
            value = np.maximum(known * scores[TOP_FIVE].values, self.accuracy)
            scores[TOP_FIVE] = scores[TOP_FIVE]._replace(values=value)
        return scores

    def with_p_correct(self, p_correct: Float[np.ndarray, " n"]) -> "JointTable":
        """Gives the predictions these chances, as far as a given mix allows."""
        probabilities = with_chances(self.probabilities, self.predicted, p_correct)
        if self.mix_source != "given":
            return replace(self, probabilities=probabilities, mix=probabilities.mean(axis=0))
        if (
            self.doubt and not self.doubt.learned
        ):  # Only images of unknown classes moved, and no mix has those.
            return replace(self, probabilities=probabilities)
        possible = normalised((probabilities + FLOOR) * (self.mix > 0))
        return replace(self, probabilities=with_mix(possible, beyond_chance(self.mix, possible, self.mix)))

    def with_accuracy(
        self, accuracy: float, known: Indices | None = None, labels: Indices | None = None
    ) -> "JointTable":
        """Moves the table to this accuracy, and keeps its mix as far as that allows.

        The rows in `known` are certain to be in the classes at the places `labels`.
        """
        probabilities, rest = self.probabilities.copy(), np.ones(len(self.indices), bool)
        if known is not None:
            probabilities[known], rest[known] = 0, False
            probabilities[known, labels] = 1
        if rest.any():
            right = np.sum(at_classes(probabilities, self.predicted)[~rest])
            wanted, predicted = (accuracy * len(rest) - right) / rest.sum(), self.predicted[rest]
            mix = (self.probabilities.sum(axis=0) - probabilities[~rest].sum(axis=0)).clip(0) + 1e-12
            moved = probabilities[rest]
            for turn in range(_ROUNDS if self.mix_source == "given" else 1):
                moved = with_mix(moved, mix / mix.sum(), _ROUNDS) if turn else moved
                moved = with_chances(moved, predicted, with_mean(at_classes(moved, predicted), wanted))
            probabilities[rest] = moved
        return replace(self, probabilities=probabilities)

    def with_classes(self, labels: Indices) -> "JointTable":
        """Makes room for the classes of some labels."""
        classes = np.union1d(self.classes, labels)
        places = np.searchsorted(classes, self.classes)
        mix, probabilities = np.zeros(len(classes)), np.zeros((len(self.indices), len(classes)))
        mix[places], probabilities[:, places] = self.mix, self.probabilities
        return replace(
            self, classes=classes, predicted=places[self.predicted], probabilities=probabilities, mix=mix
        )

    def margins(self, independent: float, held_out_error: float, tuning: Tuning) -> Margins:
        """Returns how far accuracy may lie below and above the table's, for each cause.

        The target is worth `independent` images. `held_out_error` is the margin that the meta-set's network
        needs on shifts that it has not seen. The causes add up as independent errors do.
        """
        assert self.doubt is not None
        readable, shifted, moved, surely_shifted, by_mix, seed_images, unknown, learned, corrected = (
            self.doubt
        )
        variance = float(np.mean(self.p_correct * (1 - self.p_correct)))
        # The target is a finite sample, and so is the seed set that the networks are calibrated on.
        sampling = math.sqrt(spread_at(self.accuracy) ** 2 / independent + variance / seed_images)
        by_shift = max(tuning.shift_error * math.sqrt(shifted * variance), learned * held_out_error)
        by_reading = tuning.mix_error * (moved * shifted + (1 - readable) / 2) * variance
        # Where the seed set's mix counts most, the interval spans a collapse and a change of mix alike.
        span = min(1, (2 * (1 - readable)) ** 2)
        below, above = -span * min(0, *by_mix), span * max(0, *by_mix)
        above *= 1 - surely_shifted * max(0, 1 - tuning.few_classes / len(self.classes))
        below *= float(np.clip(learned * below / tuning.shared_collapse, 1, _MOST_HIDDEN))
        return {
            "sampling": (NORMAL_QUANTILE * sampling,) * 2,
            # The network may be wrong in all of its correction, as where a shift hurts only the companion.
            "shift": (math.hypot(by_shift, max(corrected, 0)), math.hypot(by_shift, min(corrected, 0))),
            "mix": (by_reading, by_reading),
            "collapse": (below, above),
            # About as many images of unknown classes go unnoticed as are found.
            "unknown": (unknown * self.accuracy, 0.0),
        }


def interval_from(value: float, margins: Margins) -> tuple[float, float]:
    below, above = np.linalg.norm(list(margins.values()), axis=0).tolist()
    return max(0.0, value - below), min(1.0, value + above)


def table_of(
    reading: Reading,
    indices: Indices,
    predicted: Indices,
    seed: Shares,
    given: Shares | None,
) -> JointTable:
    """Keeps the classes that matter. `seed` has the seed set's number of images of each class."""
    mix = reading.probabilities.mean(axis=0, dtype=float) if given is None else given.astype(float)
    classes = classes_to_keep(mix, predicted, reading.probabilities)
    accuracy, *ends = (float(at_classes(table, predicted).mean()) for table in reading[:3])
    moved = float(np.abs(mix - seed / seed.sum()).sum() / 2) if given is None else 0
    return JointTable(
        indices,
        classes,
        np.searchsorted(classes, predicted),
        normalised(reading.probabilities[:, classes].astype(float) + 1e-100),
        mix[classes] * (mix[classes] > PRESENT),
        "given" if given is not None else "estimated" if reading.readable > 0.5 else "assumed",
        Doubt(
            reading.readable,
            reading.shifted,
            moved,
            reading.shifted * reading.has_style,
            (ends[0] - accuracy, ends[1] - accuracy),
            float(seed.sum()),
        ),
    )


def classes_to_keep(mix: Shares, predicted: Indices, probabilities: Probabilities) -> Indices:
    classes = np.union1d(np.flatnonzero(mix > PRESENT), predicted)
    # A wrong image needs another class to be in.
    return classes if len(classes) > 1 else np.union1d(classes, np.argsort(-probabilities.mean(axis=0))[:2])


def learn_from_labels(
    table: JointTable,
    label_free: ValueWithInterval,
    known: Indices,
    labels: Indices,
    weights: Float[np.ndarray, " labels"],
    target: tuple[int, float],
    tuning: Tuning,
) -> tuple[JointTable, ValueWithInterval]:
    """Returns the table and the accuracy, given the `labels` of the rows in `known`, as places of classes.

    The labels reweight the classes first. What that leaves unexplained moves the accuracy, by Bayes's rule.
    `weights` have a mean of 1, and say how many images each label stands for. `target` has the number of
    its images, and the number of independent labels.
    """
    (images, independent), count = target, len(known)
    worth, predicted = weights * independent / count, table.predicted[known]
    table = table.with_accuracy(label_free.value)
    probabilities, left_out = table.probabilities, table.probabilities[known]
    if table.mix_source != "given":
        # A class that was ruled out is as likely as not where the model predicts it.
        new = np.intersect1d(labels, np.flatnonzero(probabilities.sum(axis=0) < 0.5))
        probabilities = probabilities.copy()
        probabilities[:, new] += np.where(table.predicted[:, None] == new, 1, 1 / len(probabilities))
        probabilities = normalised(probabilities)
        left_out = probabilities[known]
        left_out, is_label = normalised(left_out + FLOOR), labels[:, None] == np.arange(len(table.classes))
        counts, strength = worth @ is_label, tuning.label_prior
        by_class = class_weights(left_out, counts, strength, tuning.mix_steps, worth)
        probabilities = normalised(probabilities * by_class)
        # Each label is judged by the weights that the others give, or it would seem to be explained.
        expected = worth[:, None] * left_out / (left_out @ by_class)[:, None]
        others = (counts - worth[:, None] * is_label + strength) / (
            expected.sum(axis=0) - expected + strength
        )
        left_out = normalised(left_out * others)
    p_correct, correct = at_classes(probabilities, table.predicted), predicted == labels
    # The chances take noise out of the labels only as far as the labels bear them out, as in PPI++.
    gaps = at_classes(left_out, predicted) - p_correct.mean()
    centred = weights * (gaps - np.average(gaps, weights=weights))
    slope = np.clip((centred @ correct + _SLOPE_PRIOR) / (centred @ gaps + _SLOPE_PRIOR), 0, 1)
    residuals = weights * (correct - p_correct.mean() - slope * gaps)
    # A few labels say little about their own scatter, so a low one is averaged with the table's.
    scatter = max(residuals.var(), (residuals.var() + np.mean(p_correct * (1 - p_correct))) / 2) + 1 / (
        8 * count
    )
    scatter *= 1 if table.mix_source == "given" else tuning.label_reuse
    variance = scatter * ((1 - count / images) / independent + 1 / len(p_correct) - 1 / images) + 1e-8
    scale = max(tuning.label_trust * np.ptp(label_free.interval) / 2, 1e-3)
    errors = _CANDIDATES - p_correct.mean()
    log_density = -np.log1p((errors / scale) ** 2) - (errors - residuals.mean()) ** 2 / (2 * variance)
    density = np.exp(log_density - log_density.max())
    ends = np.interp([(1 - COVERAGE) / 2, (1 + COVERAGE) / 2], density.cumsum() / density.sum(), _CANDIDATES)
    # Labels that contradict the estimate keep their own interval too, however sure the estimate was.
    if abs(residuals.mean()) > (margin := NORMAL_QUANTILE * math.sqrt(variance)):
        alone = p_correct.mean() + residuals.mean()
        ends = np.array([min(ends[0], alone - margin), max(ends[1], alone + margin)])
    value, low, high = np.clip(
        [np.average(_CANDIDATES, weights=density), *ends], *possible_accuracies(correct, images)
    ).tolist()
    source: MixSource = "given" if table.mix_source == "given" else "labels"
    table = replace(table, probabilities=probabilities, mix_source=source).with_accuracy(value, known, labels)
    return table if source == "given" else replace(
        table, mix=table.probabilities.mean(axis=0)
    ), ValueWithInterval(value, (low, high))


def with_mean(p_correct: Float[np.ndarray, " n"], mean: float) -> Float[np.ndarray, " n"]:
    """Multiplies all odds by the one factor that gives this mean."""
    from scipy.optimize import brentq  # slow to import
    from scipy.special import expit, logit

    log_odds, wanted = logit(np.clip(p_correct, 1e-15, 1 - 1e-12)), np.clip(mean, 1e-12, 1 - 1e-12)
    return expit(log_odds + brentq(lambda shift: expit(log_odds + shift).mean() - wanted, -80, 80))


def with_chances(
    probabilities: Probabilities, predicted: Indices, p_correct: Float[np.ndarray, " n"]
) -> Probabilities:
    """Gives the predicted classes these chances, and the other classes the rest in their old proportions."""
    images, others = np.arange(len(predicted)), probabilities + 1e-100
    others[images, predicted] = 0
    changed = normalised(others) * (1 - p_correct)[:, None]
    changed[images, predicted] = p_correct
    return changed
