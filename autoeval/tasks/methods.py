"""The representations and estimators of one evaluator: the built-in ones and the user's."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from autoeval.core.errors import InputError
from autoeval.estimators.base import Estimator
from autoeval.estimators.builtin import DEFAULT, ESTIMATORS, PAPER_ESTIMATORS, direct, regression_on
from autoeval.estimators.expected_counts import DICE_ESTIMATORS
from autoeval.representations.agreement import AGREEMENT, COMPANION_AGREEMENT, INVARIANCE
from autoeval.representations.base import Representation
from autoeval.representations.builtin import REPRESENTATIONS
from autoeval.representations.features import PAPER_REPRESENTATIONS
from autoeval.representations.masks import CALIBRATED_SOFT_DICE, MASK_SIGNALS, SOFT_DICE
from autoeval.representations.semi_structured import SEMI_STRUCTURED
from autoeval.representations.signals import FIRST_SIGNALS


class Methods(NamedTuple):
    representations: tuple[Representation, ...]
    estimators: tuple[Estimator, ...]


PAPER_METHODS = Methods(PAPER_REPRESENTATIONS, PAPER_ESTIMATORS)
DEFAULT_METHODS = Methods(REPRESENTATIONS, ESTIMATORS)
DICE_METHODS = Methods(
    (PAPER_REPRESENTATIONS[0], SOFT_DICE, CALIBRATED_SOFT_DICE, MASK_SIGNALS), DICE_ESTIMATORS
)

# Earlier versions, for the stored evaluators and meta-sets that name them.
SUPERSEDED = Methods((FIRST_SIGNALS,), (replace(DEFAULT, version=1),))

# Those that need further forward passes or much time, by the names of their representations.
OPTIONAL = {
    **{
        each.name: Methods((each,), (direct(each.name, each.name),))
        for each in (COMPANION_AGREEMENT, AGREEMENT)
    },
    **{each.name: Methods((each,), (regression_on(each.name),)) for each in (INVARIANCE, SEMI_STRUCTURED)},
}


def own_methods(representations: Sequence[Representation], estimators: Sequence[Estimator]) -> Methods:
    """Each added representation also gets a regression of its own, which puts it in every table."""
    for given, kind in ((representations, Representation), (estimators, Estimator)):
        if not isinstance(given, Sequence) or not all(isinstance(each, kind) for each in given):
            raise InputError(f"{kind.__name__.lower()}s must be a list of autoeval.{kind.__name__} values.")
    return Methods(
        tuple(representations), (*(regression_on(each.name) for each in representations), *estimators)
    )


def with_versions(methods: Methods, versions: Mapping[str, int]) -> Methods:
    """With the superseded representations that `versions` name in the place of today's."""
    earlier = {
        each.name: each for each in SUPERSEDED.representations if versions.get(each.name) == each.version
    }
    return methods._replace(
        representations=tuple(earlier.get(each.name, each) for each in methods.representations)
    )


def joined(groups: Iterable[Methods]) -> Methods:
    representations, estimators = zip(*groups, strict=True)
    return Methods(tuple(chain(*representations)), tuple(chain(*estimators)))


def check_names(methods: Methods) -> None:
    for names in ([e.name for e in methods.representations], [e.name for e in methods.estimators]):
        if taken := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"The name {taken[0]!r} is already taken. Choose another.")
