"""A classifier's representations and estimators."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from autoeval.estimators.agreement import ENCODER_AGREEMENT
from autoeval.estimators.authors_network import authors_network
from autoeval.estimators.base import Estimator
from autoeval.estimators.builtin import (
    DEFAULT,
    ESTIMATORS,
    default_with_companion,
    default_with_encoder,
    direct,
    regression_on,
)
from autoeval.estimators.ensemble import ensemble
from autoeval.metrics.base import Metric
from autoeval.metrics.builtin import ACCURACY
from autoeval.models.named import COMPANION, ENCODER
from autoeval.representations.agreement import AGREEMENT, COMPANION_AGREEMENT, INVARIANCE
from autoeval.representations.base import Representation
from autoeval.representations.builtin import REPRESENTATIONS
from autoeval.representations.encoder_signals import ENCODER_SIGNALS
from autoeval.representations.features import UNSCALED, UNSCALED_STATISTICS
from autoeval.representations.neighbours import ATC_DIST
from autoeval.representations.semi_structured import SEMI_STRUCTURED
from autoeval.representations.signals import SIGNALS, signals_for
from autoeval.tasks.methods import Methods

DEFAULT_METHODS = Methods(REPRESENTATIONS, ESTIMATORS)

# These cost further forward passes or much time.
EXTRA_SCORES = {
    **{each.name: Methods((each,), (regression_on(each.name),)) for each in (INVARIANCE, SEMI_STRUCTURED)},
    ATC_DIST.name: Methods((ATC_DIST,), (direct(ATC_DIST.name, ATC_DIST.name),)),
    "authors_mlp": Methods(UNSCALED_STATISTICS, (authors_network("authors_mlp", UNSCALED),)),
}

# Evaluators for another metric than accuracy once had the estimators that are not fitted, too.
SUPERSEDED = Methods(
    estimators=(
        *(replace(DEFAULT, version=1), DEFAULT, ENCODER_AGREEMENT),
        *(each for each in ESTIMATORS if not each.fit),
        *(direct(each.name, each.name) for each in (COMPANION_AGREEMENT, AGREEMENT)),
    )
)


def with_other_models(
    methods: Methods, models: Collection[str], versions: Mapping[str, int], metric: Metric
) -> Methods:
    """Adds the signals of the other `models`, and their agreement with the main model as an estimator."""
    signals, default = signals_for(models, _signals_version(versions)), default_for(models, versions, metric)
    added = [each for each in (COMPANION_AGREEMENT, AGREEMENT) if set(each.requires) <= set(models)]
    agreements = [direct(each.name, each.name) for each in added]
    if ENCODER in models:
        added, agreements = [*added, ENCODER_SIGNALS], [*agreements, ENCODER_AGREEMENT]
    estimators = (*(default if each is DEFAULT else each for each in methods.estimators), *agreements)
    return Methods(
        (*(signals if each is SIGNALS else each for each in methods.representations), *added),
        # A score that is not fitted is an estimate of accuracy, whatever the metric.
        tuple(each for each in estimators if each.fit or metric is ACCURACY),
    )


def default_for(
    models: Collection[str], versions: Mapping[str, int], metric: Metric, joined: Representation | None = None
) -> Estimator:
    """Returns the default estimator for these models, perhaps with one more representation as an input."""
    if metric is not ACCURACY:  # The network and the agreement judge single predictions. Only trees learn it.
        columns = ["signals", *["encoder_signals"] * (ENCODER in models)]
        trees = ensemble(DEFAULT.name, tree_share=1, image_columns=columns, joined=joined)
        return replace(trees, by_image=None, version=default_for(models, versions, ACCURACY).version)
    if ENCODER in models:
        return default_with_encoder(joined)
    if COMPANION in models:
        other_signals = signals_for(set(models) - {COMPANION}, _signals_version(versions)).entries
        return default_with_companion(other_signals, joined)
    return ensemble(DEFAULT.name, joined=joined)


def _signals_version(versions: Mapping[str, int]) -> int:
    return min(versions.get(SIGNALS.name, SIGNALS.version), SIGNALS.version)
