"""One classifier's estimates on the domains. Their labels are used only to compute `truth`."""

from collections.abc import Sequence
from typing import Any

import jax

from autoeval import Estimator, Evaluator
from autoeval.core.defaults import ESTIMATE
from autoeval.evaluator.fit import Generated
from autoeval.metaset.table import Table, one_row
from autoeval.methods.intervals import calibrate, hold_out_families, interval, spread_at
from autoeval.metrics.errors import rmse
from experiments import common
from experiments.benchmark.domains import Domain
from experiments.estimates import estimates_from, rows_of, truth_of

# By method: `estimates` by domain, and perhaps `intervals` by domain and `unseen_family_rmse`.
Scores = dict[str, dict[str, Any]]


def score_defaults(
    generated: Generated, evaluator: Evaluator, domains: dict[str, Domain], designs: Sequence[Estimator]
) -> dict[str, Any]:
    """Scores the default fit. With `designs`, it adds those, and the errors on unseen families."""
    results = {name: evaluator.estimate(domain.images) for name, domain in domains.items()}
    scores: Scores = {
        method: {
            "estimates": {name: result.by_method[method] for name, result in results.items()},
            "intervals": {name: result.interval_by_method[method] for name, result in results.items()},
        }
        for method in evaluator.validation_rmse
    }
    scores[f"{evaluator.method}, mix estimated"] = {
        "estimates": {
            name: evaluator.estimate(domain.images, class_prior=ESTIMATE).value
            for name, domain in domains.items()
        }
    }
    if designs:
        scores |= _estimates(
            generated,
            designs,
            {
                name: one_row(each.representations, generated.methods.representations)
                for name, each in results.items()
            },
        )
        built_in = [
            each for each in generated.methods.estimators if each not in generated.choice.own.estimators
        ]
        _add_intervals(scores, generated, [*built_in, *designs], domains)
    scores[evaluator.method]["intervals"] = {name: result.interval for name, result in results.items()}
    return {
        "seed_accuracy": evaluator.seed_accuracy,
        "metaset_accuracy": common.accuracy_spread(evaluator.metaset.accuracy),
        "recipe": evaluator.settings["recipe"],
        "truth": truth_of(generated, domains),
        "warnings": {name: [each.code for each in result.warnings] for name, result in results.items()},
        "methods": scores,
    }


def score_methods(generated: Generated, domains: dict[str, Domain], intervals: bool) -> Scores:
    estimators = generated.methods.estimators
    scores = _estimates(
        generated, estimators, rows_of(generated, {name: d.images for name, d in domains.items()})
    )
    if intervals:
        _add_intervals(scores, generated, estimators, domains)
    return scores


def _estimates(generated: Generated, estimators: Sequence[Estimator], rows: dict[str, Table]) -> Scores:
    estimates = estimates_from(generated.table, estimators, rows, generated.settings.seed)
    return {method: {"estimates": by_domain} for method, by_domain in estimates.items()}


def _add_intervals(
    scores: Scores, generated: Generated, estimators: Sequence[Estimator], domains: dict[str, Domain]
) -> None:
    """Adds an interval for each method, calibrated in the same way as the default's."""
    contents = generated.sampler.contents(generated.table.numbers, generated.settings.set_size)
    key = jax.random.key(generated.settings.seed)
    for method, trials in hold_out_families(estimators, generated.table, contents, key).items():
        error_quantile, score = calibrate(trials), scores[method]
        score["unseen_family_rmse"] = rmse(trials.estimates, trials.accuracy)
        score["intervals"] = {
            name: interval(value, error_quantile * spread_at(value), len(domains[name].images))
            for name, value in score["estimates"].items()
        }
