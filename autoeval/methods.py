"""The representations and estimators of one evaluator: the built-in ones and the user's."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from autoeval.errors import InputError
from autoeval.estimators.base import Estimator
from autoeval.estimators.builtin import ESTIMATORS
from autoeval.estimators.linear import linear
from autoeval.representations.base import Representation
from autoeval.representations.builtin import REPRESENTATIONS


class Methods(NamedTuple):
    representations: tuple[Representation, ...]
    estimators: tuple[Estimator, ...]


def with_built_ins(representations: Sequence[Representation], estimators: Sequence[Estimator]) -> Methods:
    """Each added representation also gets a regression of its own, which puts it in every table."""
    for given, kind in ((representations, Representation), (estimators, Estimator)):
        if not isinstance(given, Sequence) or not all(isinstance(each, kind) for each in given):
            raise InputError(f"{kind.__name__.lower()}s must be a list of autoeval.{kind.__name__} values.")
    regressions = [linear(f"linear_{each.name}", each.name) for each in representations]
    methods = Methods((*REPRESENTATIONS, *representations), (*ESTIMATORS, *regressions, *estimators))
    for group in methods:
        name, count = Counter(each.name for each in group).most_common(1)[0]
        if count > 1:
            raise InputError(f"The name {name!r} is already taken. Choose another.")
    return methods
