"""`Methods`: a group of representations and estimators."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from autoeval.core.errors import InputError
from autoeval.estimators.base import Estimator
from autoeval.estimators.builtin import regression_on
from autoeval.representations.base import Representation


class Methods(NamedTuple):
    representations: tuple[Representation, ...] = ()
    estimators: tuple[Estimator, ...] = ()


def own_methods(representations: Sequence[Representation], estimators: Sequence[Estimator]) -> Methods:
    """Checks the user's methods. Each representation also gets a linear estimator, to appear in results."""
    for given, kind in ((representations, Representation), (estimators, Estimator)):
        if not isinstance(given, Sequence) or not all(isinstance(each, kind) for each in given):
            raise InputError(f"{kind.__name__.lower()}s must be a list of autoeval.{kind.__name__} values.")
    return Methods(
        tuple(representations), (*(regression_on(each.name) for each in representations), *estimators)
    )


def joined(groups: Iterable[Methods]) -> Methods:
    representations, estimators = zip(*groups, strict=True)
    return Methods(tuple(chain(*representations)), tuple(chain(*estimators)))


def check_names(methods: Methods) -> None:
    for names in ([e.name for e in methods.representations], [e.name for e in methods.estimators]):
        if taken := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"The name {taken[0]!r} is already taken. Choose another.")
