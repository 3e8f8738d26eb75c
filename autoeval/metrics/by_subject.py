"""Scores measured with labels, and their uncertainty when subjects, not images, are independent."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from autoeval.data.images import Indices
from autoeval.metrics.metric import accuracy, precision, recall

LEVEL = 0.95

_RESAMPLES, _FEWEST_RESAMPLES = 2000, 200
_MOST_DRAWS = 10**8
_DRAWS_IN_A_BLOCK = 2**21


class Outcomes(NamedTuple):
    """Each image's true class, predicted class and subject, numbered from 0, and its cross-entropy.

    `ranks` has the second class's log-odds if there are two, and with over ten whether the true class is in
    the top five.
    """

    labelled: Indices
    predicted: Indices
    subject_ids: Indices
    losses: Float[np.ndarray, " n"] | None
    ranks: Float[np.ndarray, " n"] | None = None


class Rates(NamedTuple):
    """Scores with the same leading axes as their counts. An undefined score is NaN."""

    accuracy: Float[np.ndarray, "*b"]
    precision: Float[np.ndarray, "*b k"]
    recall: Float[np.ndarray, "*b k"]
    cross_entropy: Float[np.ndarray, "*b"]


def error_upper_bound(with_errors: int, subjects: int) -> float:
    """Clopper and Pearson's one-sided bound on the chance that a subject has any error."""
    from scipy.special import betaincinv  # slow to import

    return (
        1.0 if with_errors == subjects else float(betaincinv(with_errors + 1, subjects - with_errors, LEVEL))
    )


def rates_of(counts: Any) -> Rates:
    return _rates(counts.sum(axis=0))


def resampled_rates(counts: Any, seed: int) -> Iterator[Rates]:
    """Bootstraps over whole subjects, and yields the resamples' scores a block at a time."""
    return (
        _rates(draws @ counts) for draws in _draws(counts.shape[0], counts.shape[0], max(counts.shape), seed)
    )


def resampled_weights(subject_ids: Indices, columns: int, seed: int) -> Iterator[Int[np.ndarray, "b n"]]:
    """Likewise yields how often each resample has each image. Each is to be scored on so many `columns`."""
    subjects, images = int(subject_ids.max()) + 1, len(subject_ids)
    return (draws[:, subject_ids] for draws in _draws(subjects, images * columns, images, seed))


def _draws(subjects: int, cost: int, width: int, seed: int) -> Iterator[Int[np.ndarray, "b subjects"]]:
    """Counts each subject's draws. One resample takes `cost` steps, and holds `width` numbers in memory."""
    rng, resamples = (
        np.random.default_rng(seed),
        int(np.clip(_MOST_DRAWS // cost, _FEWEST_RESAMPLES, _RESAMPLES)),
    )
    step = max(1, _DRAWS_IN_A_BLOCK // width)
    for start in range(0, resamples, step):
        rows = min(step, resamples - start)
        drawn = rng.integers(subjects, size=(rows, subjects)) + subjects * np.arange(rows)[:, None]
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(rows, -1)


def counts_by_subject(outcomes: Outcomes, classes: int) -> Any:
    """Returns a sparse matrix with a row for each subject.

    A row holds the counts of labels, of predictions and of correct predictions by class, and the summed loss.
    """
    from scipy.sparse import csr_array  # slow to import

    labelled, predicted, subject_ids, losses, _ = outcomes
    ones = np.ones(len(subject_ids))
    values = [ones, ones, labelled == predicted, np.nan * ones if losses is None else losses]
    columns = [labelled, classes + predicted, 2 * classes + labelled, np.full(len(subject_ids), 3 * classes)]
    return csr_array((np.concatenate(values), (np.tile(subject_ids, 4), np.concatenate(columns))))


def _rates(sums: Float[np.ndarray, "*b columns"]) -> Rates:
    labelled, predicted, right = np.split(sums[..., :-1], 3, axis=-1)
    counts = np.stack([right, predicted - right, labelled - right], axis=-1)
    return Rates(accuracy(counts), precision(counts), recall(counts), sums[..., -1] / labelled.sum(axis=-1))
