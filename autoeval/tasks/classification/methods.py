"""A classifier's representations and estimators."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from autoeval.estimators.builtin import DEFAULT, ESTIMATORS, direct, regression_on
from autoeval.representations.agreement import AGREEMENT, COMPANION_AGREEMENT, INVARIANCE
from autoeval.representations.builtin import REPRESENTATIONS
from autoeval.representations.semi_structured import SEMI_STRUCTURED
from autoeval.representations.signals import SIGNALS, signals_for
from autoeval.tasks.methods import Methods

DEFAULT_METHODS = Methods(REPRESENTATIONS, ESTIMATORS)

# These cost further forward passes or much time.
EXTRA_SCORES = {
    each.name: Methods((each,), (regression_on(each.name),)) for each in (INVARIANCE, SEMI_STRUCTURED)
}

SUPERSEDED = Methods(estimators=(replace(DEFAULT, version=1),))


def with_other_models(methods: Methods, models: Collection[str], versions: Mapping[str, int]) -> Methods:
    """Adds the signals of the other `models`, and their agreement with the main model as an estimator."""
    signals = signals_for(models, min(versions.get(SIGNALS.name, SIGNALS.version), SIGNALS.version))
    agreements = [each for each in (COMPANION_AGREEMENT, AGREEMENT) if set(each.requires) <= set(models)]
    return Methods(
        (*(signals if each is SIGNALS else each for each in methods.representations), *agreements),
        (*methods.estimators, *(direct(each.name, each.name) for each in agreements)),
    )
