"""`Methods`: a group of representations and estimators."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from autoeval.core.errors import InputError
from autoeval.estimators.base import Estimator
from autoeval.estimators.builtin import regression_on
from autoeval.estimators.regressors import as_estimator
from autoeval.representations.base import Representation


class Methods(NamedTuple):
    representations: tuple[Representation, ...] = ()
    estimators: tuple[Estimator, ...] = ()


def own_methods(representations: Sequence[Representation], estimators: Sequence[Any]) -> Methods:
    """Checks the user's methods. Each representation also gets a linear estimator, to appear in results."""
    estimators = list(map(as_estimator, estimators)) if isinstance(estimators, list | tuple) else estimators
    for given, kind in ((representations, Representation), (estimators, Estimator)):
        if not isinstance(given, Sequence) or not all(isinstance(each, kind) for each in given):
            raise InputError(f"{kind.__name__.lower()}s must be a list of autoeval.{kind.__name__} values.")
    regressions = (regression_on(each.name, each.by_image) for each in representations)
    return Methods(tuple(representations), (*regressions, *estimators))


def needed_for(
    estimators: Sequence[Estimator], representations: Sequence[Representation]
) -> list[Representation]:
    """Picks the representations that the estimators read. One that names none may read any."""
    names = {name.partition("/")[0] for each in estimators for name in each.requires}
    reads_any = any(not each.requires for each in estimators)
    return [each for each in representations if reads_any or each.name in names]


def joined(groups: Iterable[Methods]) -> Methods:
    representations, estimators = zip(*groups, strict=True)
    return Methods(tuple(chain(*representations)), tuple(chain(*estimators)))


def check_names(methods: Methods, columns: Iterable[str] = (), estimators: Iterable[str] = ()) -> None:
    """`columns` and `estimators` are further names in use."""
    for used, parts in ((columns, methods.representations), (estimators, methods.estimators)):
        counts = Counter([*used, *(each.name for each in parts)])
        if taken := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"The name {taken[0]!r} is already taken. Choose another.")
