"""How well estimates follow the true values, for one method or for several over seeds."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from autoeval.core.tables import points


def rmse(estimates: ArrayLike, truths: ArrayLike) -> float:
    """The root mean squared error, or NaN if there are no values."""
    errors = np.subtract(estimates, truths)
    return float(np.sqrt(np.mean(errors**2))) if errors.size else math.nan


def spearman(scores: np.ndarray, truths: np.ndarray) -> float:
    """Spearman's rank correlation, or NaN if either side is constant."""
    from scipy.stats import spearmanr  # slow to import, and only reports need it

    return (
        float(spearmanr(scores, truths).statistic) if np.ptp(scores) > 0 and np.ptp(truths) > 0 else math.nan
    )


def r_squared(scores: np.ndarray, truths: np.ndarray) -> float:
    """The square of Pearson's correlation, or NaN if either side is constant."""
    return (
        float(np.corrcoef(scores, truths)[0, 1] ** 2)
        if np.ptp(scores) > 0 and np.ptp(truths) > 0
        else math.nan
    )


Values = Float[np.ndarray, "seeds targets"]
Bounds = Sequence[float] | None

_LEVEL = 0.9


class Difference(NamedTuple):
    """One method's RMSE minus another's, with its 90% interval. The bounds are NaN for a single target."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class MethodErrors:
    """Estimates beside the truth. An interval that a method does not have is NaN."""

    truth: Values
    estimates: dict[str, Values]
    intervals: dict[str, Float[np.ndarray, "seeds targets 2"]]

    @staticmethod
    def of(
        truth: Sequence[Sequence[float]],
        estimates: Sequence[Sequence[Mapping[str, float]]],
        intervals: Sequence[Sequence[Mapping[str, Bounds]]],
        methods: Sequence[str] = (),
    ) -> "MethodErrors":
        """Takes values by seed, by target and then by method. By default, it keeps the shared methods."""
        cases = [case for of_seed in estimates for case in of_seed]
        names = methods or [name for name in cases[0] if all(name in case for case in cases)]
        if not cases:  # One undefined target makes every figure undefined.
            undefined = [[dict.fromkeys(names, math.nan)]] * len(truth)
            return MethodErrors.of([[math.nan]] * len(truth), undefined, [[{}]] * len(truth), names)
        return MethodErrors(
            np.array(truth, float),
            {
                name: np.array([[case[name] for case in estimate] for estimate in estimates], float)
                for name in names
            },
            {
                name: np.array(
                    [[case.get(name) or [math.nan] * 2 for case in interval] for interval in intervals], float
                )
                for name in names
            },
        )

    def on(self, targets: Sequence[int]) -> "MethodErrors":
        """Keeps the targets at these places."""
        estimates, intervals = (
            {name: values[:, targets] for name, values in part.items()}
            for part in (self.estimates, self.intervals)
        )
        return MethodErrors(self.truth[:, targets], estimates, intervals)

    def by_seed(self, method: str) -> dict[str, Float[np.ndarray, " seeds"]]:
        """Returns each figure over the targets. `mean_error` is of the absolute errors."""
        errors, (low, high) = self.estimates[method] - self.truth, np.moveaxis(self.intervals[method], 2, 0)
        is_covered = np.where(np.isnan(low), np.nan, (low <= self.truth) & (self.truth <= high))
        return {
            "rmse": np.sqrt(np.mean(errors**2, axis=1)),
            "mean_error": np.abs(errors).mean(axis=1),
            "rank_correlation": np.array([*map(spearman, self.estimates[method], self.truth)]),
            "r_squared": np.array([*map(r_squared, self.estimates[method], self.truth)]),
            "coverage": is_covered.mean(axis=1),
            "width": (high - low).mean(axis=1),
        }

    def figures(self, method: str, reference: str) -> dict[str, float]:
        """Returns each figure's mean and standard deviation over the seeds, and the difference in RMSE."""
        figures: dict[str, float] = {}
        for name, values in self.by_seed(method).items():
            figures |= {name: float(values.mean()), f"{name}_std": _spread(values)}
        value, low, high = self.difference(method, reference)
        return figures | {"difference": value, "difference_low": low, "difference_high": high}

    def difference(self, method: str, other: str) -> Difference:
        """Pairs the two methods' errors on each target, so a target that is hard for both adds little doubt.

        A difference of RMSEs is that of the mean squares, divided by the sum of the RMSEs. The interval is
        Student's for that mean, and counts the targets and the seeds as two independent samples.
        """
        from scipy.stats import t  # slow to import

        squares = [(self.estimates[name] - self.truth) ** 2 for name in (method, other)]
        total = sum(np.sqrt(square.mean(axis=1, keepdims=True)) for square in squares)
        terms = (squares[0] - squares[1]) / np.maximum(total, 1e-12)
        samples = [
            axis_means for axis_means in (terms.mean(axis=0), terms.mean(axis=1)) if len(axis_means) > 1
        ]
        value, variances = (
            float(terms.mean()),
            np.array([sample.var(ddof=1) / len(sample) for sample in samples]),
        )
        if terms.shape[1] < 2:
            return Difference(value, math.nan, math.nan)
        if not variances.any():
            return Difference(value, value, value)
        # Welch and Satterthwaite's degrees of freedom.
        freedom = variances.sum() ** 2 / np.sum(variances**2 / [len(sample) - 1 for sample in samples])
        half = float(t.ppf((1 + _LEVEL) / 2, freedom) * np.sqrt(variances.sum()))
        return Difference(value, value - half, value + half)


def with_spread(values: Sequence[float] | np.ndarray, shown: Callable[[float], str] = points) -> str:
    """Formats the mean and, for several seeds, the sample standard deviation."""
    mean, spread = float(np.mean(values)), _spread(np.asarray(values))
    if math.isnan(mean):
        return "-"
    return shown(mean) if math.isnan(spread) else f"{shown(mean)} ± {shown(spread)}"


def _spread(values: Float[np.ndarray, " seeds"]) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else math.nan
