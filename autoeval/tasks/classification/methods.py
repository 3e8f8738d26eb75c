"""A classifier's representations and estimators."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from autoeval.estimators.builtin import (
    DEFAULT,
    ENCODER_AGREEMENT,
    ESTIMATORS,
    WITH_ENCODER,
    direct,
    regression_on,
)
from autoeval.models.named import ENCODER
from autoeval.representations.agreement import AGREEMENT, COMPANION_AGREEMENT, INVARIANCE
from autoeval.representations.builtin import REPRESENTATIONS
from autoeval.representations.neighbours import ATC_DIST
from autoeval.representations.probe import ENCODER_SIGNALS
from autoeval.representations.semi_structured import SEMI_STRUCTURED
from autoeval.representations.signals import SIGNALS, signals_for
from autoeval.tasks.methods import Methods

DEFAULT_METHODS = Methods(REPRESENTATIONS, ESTIMATORS)

# These cost further forward passes or much time.
EXTRA_SCORES = {
    **{each.name: Methods((each,), (regression_on(each.name),)) for each in (INVARIANCE, SEMI_STRUCTURED)},
    ATC_DIST.name: Methods((ATC_DIST,), (direct(ATC_DIST.name, ATC_DIST.name),)),
}

SUPERSEDED = Methods(estimators=(replace(DEFAULT, version=1),))


def with_other_models(methods: Methods, models: Collection[str], versions: Mapping[str, int]) -> Methods:
    """Adds the signals of the other `models`, and their agreement with the main model as an estimator."""
    signals = signals_for(models, min(versions.get(SIGNALS.name, SIGNALS.version), SIGNALS.version))
    agreements = [each for each in (COMPANION_AGREEMENT, AGREEMENT) if set(each.requires) <= set(models)]
    representations = [signals if each is SIGNALS else each for each in methods.representations]
    estimators = [*methods.estimators, *(direct(each.name, each.name) for each in agreements)]
    if ENCODER in models:
        estimators = [WITH_ENCODER if each is DEFAULT else each for each in (*estimators, ENCODER_AGREEMENT)]
        agreements.append(ENCODER_SIGNALS)
    return Methods((*representations, *agreements), tuple(estimators))
