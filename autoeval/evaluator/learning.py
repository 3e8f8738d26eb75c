"""The last step of `fit`: from a meta-set to fitted estimators and their interval."""

from dataclasses import replace

import numpy as np

from autoeval.core.environment import environment
from autoeval.core.progress import track
from autoeval.data.subjects import effective_count
from autoeval.estimators.base import predict
from autoeval.estimators.novelty import fit_novelty
from autoeval.estimators.selection import overall_errors, sets_with_label, tables_to_learn
from autoeval.evaluator.calibration import make_fitter
from autoeval.evaluator.generating import Generated
from autoeval.evaluator.state import EvaluatorState, FitRecord, Learned
from autoeval.metaset.gallery import draw_gallery
from autoeval.metaset.table import Table, select_rows
from autoeval.metrics.counting import recall_by_class
from autoeval.models.fingerprint import take_fingerprint
from autoeval.representations.builtin import BULKY
from autoeval.shifts.ops import Op
from autoeval.shifts.sampler import SeedImages


def learn(generated: Generated, pictures: bool | None = None) -> EvaluatorState:
    """Fits the estimators, calibrates their intervals and collects the evaluator's state.

    With `pictures` False, the state has no pictures of the sample sets. Its file has them only with True.
    """
    task, settings, clean, table = generated.task, generated.settings, generated.clean, generated.table
    images, overlap_keys = generated.sources.seed_set.images, generated.sources.overlap_keys
    learned, errors = _learn_each_label(generated)
    gallery = None
    if generated.choice.is_thorough:
        gallery = draw_gallery(
            generated.sampler, int(table.numbers.max()) + 1, settings.set_size, pictures is not False
        )
    method = generated.choice.method or min(errors, key=errors.__getitem__)
    bias, deviation = _on_unshifted_sets(generated, learned, method)
    scorer = task.scorer(generated.model)
    seed_recall = None if task.metric.by_class else recall_by_class(scorer, clean.seed, clean.labels)
    record = FitRecord(
        recipe=generated.sampler.recipe.to_dict(),
        seed=settings.seed,
        set_size=settings.set_size,
        seed_accuracy=clean.accuracy,
        seed_class_mix=clean.class_mix.tolist(),
        validation_rmse=errors,
        method=method,
        seed_images=len(images.labels),
        environment=environment(),
        seed_recall=seed_recall,
        unshifted_bias=bias,
        unshifted_deviation=deviation,
        saves_pictures=bool(pictures),
    )
    return EvaluatorState(
        task=task,
        models=generated.models,
        fingerprint=take_fingerprint(generated.models, task.probes),
        methods=generated.methods,
        representation_states=generated.reducer.states,
        learned=learned,
        metaset=_table_to_keep(generated),
        record=record,
        notices=generated.notices,
        gallery=gallery,
        overlap_keys=overlap_keys,
        own_ops=tuple(step.op for step in generated.sampler.recipe.steps if isinstance(step.op, Op)),
    )


def _learn_each_label(generated: Generated) -> tuple[dict[int | None, Learned], dict[str, float]]:
    """Fits the estimators for each label. Also returns each estimator's validation RMSE."""
    task, fit = generated.task, make_fitter(generated)
    learned, errors = {}, []
    for label, table in track(list(tables_to_learn(generated.table).items()), "Fitting the estimators"):
        fitted, scores = fit(label, table), task.novelty_scores(table.columns)
        errors.append(fitted.errors)
        novelty = {} if scores is None else fit_novelty(scores)
        of_label = Learned(fitted.states, novelty, generated.clean.accuracy, fitted.error_quantiles)
        if label is not None:
            of_label = of_label._replace(
                seed_value=float(generated.clean.value[label]),
                scatter=task.image_scatter(table, fitted.states),
                seed_subjects=_seed_subjects(generated.sources.seed_set.images),
            )
        learned[label] = of_label
    return learned, overall_errors(errors)


def _on_unshifted_sets(
    generated: Generated, learned: dict[int | None, Learned], method: str
) -> tuple[float, float]:
    """Returns an estimator's mean error and its standard deviation there, averaged over the labels."""
    estimator = next(each for each in generated.methods.estimators if each.name == method)
    unshifted, found = select_rows(generated.table, generated.table.numbers < 0), []
    for label, of_label in learned.items():
        if len(table := sets_with_label(unshifted, label)):
            estimates = predict(estimator, table, of_label.states[method])
            found.append((np.mean(estimates - table.accuracy), estimates.std()))
    bias, deviation = np.mean(found or [(0, 0)], axis=0).tolist()
    return bias, deviation


def _seed_subjects(images: SeedImages) -> float:
    return len(images.labels) if images.subject_ids is None else effective_count(images.subject_ids)


def _table_to_keep(generated: Generated) -> Table:
    """Returns the table that the evaluator stores: the shifted sets, without the large arrays."""
    table = generated.table
    large = {*BULKY, *(each.name for each in generated.methods.representations if each.by_image)}
    columns = {name: column for name, column in table.columns.items() if name not in large}
    return select_rows(replace(table, columns=columns, hits=None, counts=None), table.numbers >= 0)
