"""A classifier's representations and estimators."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from autoeval.estimators.agreement import ENCODER_AGREEMENT
from autoeval.estimators.builtin import (
    DEFAULT,
    ESTIMATORS,
    WITH_ENCODER,
    default_with_companion,
    direct,
    regression_on,
)
from autoeval.models.named import COMPANION, ENCODER
from autoeval.representations.agreement import AGREEMENT, COMPANION_AGREEMENT, INVARIANCE
from autoeval.representations.builtin import REPRESENTATIONS
from autoeval.representations.encoder_signals import ENCODER_SIGNALS
from autoeval.representations.neighbours import ATC_DIST
from autoeval.representations.semi_structured import SEMI_STRUCTURED
from autoeval.representations.signals import SIGNALS, signals_for
from autoeval.tasks.methods import Methods

DEFAULT_METHODS = Methods(REPRESENTATIONS, ESTIMATORS)

# These cost further forward passes or much time.
EXTRA_SCORES = {
    **{each.name: Methods((each,), (regression_on(each.name),)) for each in (INVARIANCE, SEMI_STRUCTURED)},
    ATC_DIST.name: Methods((ATC_DIST,), (direct(ATC_DIST.name, ATC_DIST.name),)),
}

SUPERSEDED = Methods(estimators=(replace(DEFAULT, version=1), DEFAULT))


def with_other_models(methods: Methods, models: Collection[str], versions: Mapping[str, int]) -> Methods:
    """Adds the signals of the other `models`, and their agreement with the main model as an estimator."""
    version = min(versions.get(SIGNALS.name, SIGNALS.version), SIGNALS.version)
    signals, default = signals_for(models, version), DEFAULT
    added = [each for each in (COMPANION_AGREEMENT, AGREEMENT) if set(each.requires) <= set(models)]
    agreements = [direct(each.name, each.name) for each in added]
    if ENCODER in models:
        default, added, agreements = WITH_ENCODER, [*added, ENCODER_SIGNALS], [*agreements, ENCODER_AGREEMENT]
    elif COMPANION in models:
        default = default_with_companion(signals_for(set(models) - {COMPANION}, version).entries)
    return Methods(
        (*(signals if each is SIGNALS else each for each in methods.representations), *added),
        (*(default if each is DEFAULT else each for each in methods.estimators), *agreements),
    )
