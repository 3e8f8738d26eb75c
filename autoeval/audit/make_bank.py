"""`make_bank`: fits an evaluator, and stores the models' outputs for `try_methods`."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from autoeval.audit.bank_file import OutputBank, StoredTarget, write_bank
from autoeval.audit.compare import labelled_targets, provenance_of
from autoeval.core.errors import InputError
from autoeval.core.storage import PathLike, check_container
from autoeval.data.sampling import sample_order
from autoeval.data.subjects import effective_count
from autoeval.evaluator.calibration import families_to_hold_out
from autoeval.evaluator.estimating import estimate_from_row
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.fitting import request_for
from autoeval.evaluator.learning import learn
from autoeval.io.subject_files import read_subjects
from autoeval.metrics.counting import LabelledImages, summed_counts
from autoeval.models.named import batching_model, run_all, weights_on
from autoeval.models.outputs import Outputs, is_finite, require_finite


def make_bank(
    path: PathLike, model: Any, images: Any, labels: Any = None, *, targets: Mapping[str, Any], **options: Any
) -> Evaluator:
    """Fits an evaluator for a classifier, and stores a bank of outputs, on which `try_methods` takes seconds.

    The bank has every model's logits and features for the seed set, the sample sets and the targets. That is
    some tens of MB for photographs. Where no set is a remix, it is 4 bytes for each number of each shifted
    image, and the models run on those images twice.

    Args:
        path: The bank file to write.
        model: The classifier, as in `fit`.
        images: The seed set, as in `fit`.
        labels: Its labels, as in `fit`.
        targets: The labelled targets, as in `compare`. Of their labels, only the true accuracy is kept.
        **options: Any other arguments of `fit`.

    Returns:
        The evaluator that `fit` would return.
    """
    given = labelled_targets(targets)
    check_container(path, "bank")
    request = request_for(model, images, labels, **options)
    task = request.choice.task
    if task.metric.by_class:
        raise InputError(f"A bank is for classifiers, since a {task.noun}'s outputs are too large to keep.")
    sources = request.read()
    labelled = {name: task.open_labelled(sources.seed_set.model, each) for name, each in given.items()}

    generated = request.generate(sources)
    evaluator = Evaluator(state := learn(generated, options.get("pictures")))
    facts = {
        "method": state.record.method,
        "validation_rmse": state.record.validation_rmse,
        "provenance": provenance_of(state),
        "models": list(state.models),
        "versions": {each.name: each.version for each in state.methods.representations},
    }
    sets = generated.row_maker.outputs_of_sets(generated.table.numbers.tolist())
    stored = {
        str(name): _stored_target(evaluator, name, given[name].images, each)
        for name, each in labelled.items()
    }
    write_bank(
        OutputBank(facts, generated.clean, generated.table, *sets, families_to_hold_out(generated), stored),
        path,
    )
    return evaluator


def _stored_target(evaluator: Evaluator, name: str, images: Any, target: LabelledImages) -> StoredTarget:
    state = evaluator._state
    read, outputs = _outputs_on(evaluator, target)
    failed = read[~is_finite(outputs)].tolist()
    require_finite(len(failed), f"the images of {name}", list(map(target.source.name, failed)))
    real = evaluator._rows.of_outputs(outputs, name, np.array(state.record.seed_class_mix, np.float32))
    subjects = read_subjects(images, target.source, None)
    subject_ids = subjects[read].subject_ids if subjects else None
    estimate, scorer = estimate_from_row(state, real, subject_ids), state.task.scorer(state.model)
    truth = float(scorer.metric.of_counts(summed_counts(scorer, outputs, target.labels_of(read))))
    results = {
        "truth": truth,
        "subjects": len(read) if subject_ids is None else float(effective_count(subject_ids)),
        "by_method": estimate.by_method,
        "interval_by_method": estimate.interval_by_method,
    }
    return StoredTarget(outputs, real.row, results)


def _outputs_on(evaluator: Evaluator, target: LabelledImages) -> tuple[np.ndarray, Outputs]:
    """Returns the readable images' indices and their outputs, in the order in which `estimate` takes them."""
    models, order = evaluator._state.models, target.indices[sample_order(len(target.indices))]
    weights = weights_on(None, models)
    parts = [
        (read, jax.tree.map(itemgetter(slice(len(read))), jax.device_get(run_all(models, weights, batch))))
        for read, batch in batching_model(models).batches(target.source, order)
    ]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
