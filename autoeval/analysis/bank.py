"""Banks: the models' stored outputs, on which `try_methods` measures new methods without a forward pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from autoeval.analysis.compare import (
    Comparison,
    Run,
    chosen_methods,
    comparison_of,
    labelled_targets,
    provenance_of,
)
from autoeval.core.errors import InputError
from autoeval.core.storage import (
    Arrays,
    Content,
    PathLike,
    check_container,
    prefixed,
    read_container,
    under,
    write_container,
)
from autoeval.data.sampling import sample_order
from autoeval.data.subjects import effective_count
from autoeval.evaluator.checks import blaming
from autoeval.evaluator.config import check_models
from autoeval.evaluator.estimating import estimate_from_row
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.fit import families_to_hold_out, fit_with_intervals, learn, request_for
from autoeval.evaluator.results import Estimate
from autoeval.evaluator.state import Learned
from autoeval.io.datasets import read_subjects
from autoeval.io.readers import is_path
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean, Encoded, Representation
from autoeval.metaset.summarise import RealRows
from autoeval.metaset.table import Table, described_by, one_row, pack_table, select_rows, unpack_table
from autoeval.methods.estimator import Estimator
from autoeval.metrics.metric import LabelledImages, summed_counts
from autoeval.models.model import batching_model, run_all, weights_on
from autoeval.models.outputs import Outputs, is_finite, pack_outputs, require_finite, unpack_outputs
from autoeval.shifts.sampler import SetContents
from autoeval.tasks.choice import TASKS
from autoeval.tasks.task import Methods, check_names, joined, own_methods

_FORMAT_VERSION = 1


class StoredTarget(NamedTuple):
    """`outputs` are in random order.

    `results` has its `truth`, its effective number of `subjects`, `by_method` and `interval_by_method`.
    """

    outputs: Outputs
    row: Arrays
    results: dict[str, Any]


@dataclass(frozen=True, eq=False)
class OutputBank:
    """All that a new representation or estimator needs of a fit.

    Attributes:
        facts: The fit's `method`, `validation_rmse`, `provenance`, the names of its `models`, and its
            representations' `versions`.
        outputs: The outputs on the images of the sample sets.
        places: Where each set's images are in `outputs`.
        contents: The sets' families of shifts. It is None for a narrow recipe.
    """

    facts: dict[str, Any]
    clean: Clean
    table: Table
    outputs: Outputs
    places: Int[np.ndarray, "sets n"]
    contents: SetContents | None
    targets: dict[str, StoredTarget]


def write_bank(bank: OutputBank, path: PathLike) -> None:
    table, contents = pack_table(bank.table), bank.contents
    description = {
        "facts": bank.facts,
        "table": table.description,
        "families": contents and list(contents.families),
        "targets": {name: each.results for name, each in bank.targets.items()},
    }
    arrays = prefixed("clean", _pack_clean(bank.clean)) | prefixed("table", table.arrays)
    arrays |= prefixed("sets", pack_outputs(bank.outputs)) | {"places": bank.places}
    if contents:
        arrays |= {"families": np.stack(list(contents.families.values())), "small": contents.small}
        arrays |= {} if contents.bank_images is None else {"bank_images": contents.bank_images}
    for index, target in enumerate(bank.targets.values()):
        arrays |= prefixed(f"target/{index}", pack_outputs(target.outputs)) | prefixed(
            f"row/{index}", target.row
        )
    write_container(path, "bank", _FORMAT_VERSION, description, arrays)


def read_bank(path: PathLike) -> OutputBank:
    description, arrays = read_container(path, "bank", _FORMAT_VERSION)
    contents = None
    if description["families"]:
        families = dict(zip(description["families"], arrays["families"], strict=True))
        contents = SetContents(families, arrays["small"], arrays.get("bank_images"))
    targets = {
        name: StoredTarget(
            unpack_outputs(under(f"target/{index}", arrays)), under(f"row/{index}", arrays), results
        )
        for index, (name, results) in enumerate(description["targets"].items())
    }
    return OutputBank(
        description["facts"],
        _unpack_clean(under("clean", arrays)),
        unpack_table(Content(description["table"], under("table", arrays))),
        unpack_outputs(under("sets", arrays)),
        arrays["places"],
        contents,
        targets,
    )


def _pack_clean(clean: Clean) -> Arrays:
    arrays = {name: np.asarray(getattr(clean, name)) for name in ("labels", "value", "class_mix", "copies")}
    arrays |= prefixed("seed", pack_outputs(clean.seed)) | prefixed("train", pack_outputs(clean.train))
    return arrays | (prefixed("encoded", clean.encoded._asdict()) if clean.encoded else {})


def _unpack_clean(arrays: Arrays) -> Clean:
    seed, train = (unpack_outputs(under(name, arrays)) for name in ("seed", "train"))
    encoded = Encoded(**parts) if (parts := under("encoded", arrays)) else None
    return Clean(
        seed, arrays["labels"], train, arrays["value"], arrays["class_mix"], arrays["copies"], encoded
    )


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


_TASK = TASKS["classification"]


def try_methods(
    bank: PathLike | Sequence[PathLike],
    *,
    representations: Sequence[Representation] = (),
    estimators: Sequence[Estimator | Any] = (),
    methods: Sequence[str] | None = None,
) -> Comparison:
    """Puts your own methods beside those of a stored bank. It needs neither the model nor the images.

    The results are those that `fit` and `compare` would give. With a narrow recipe such as "paper", your
    methods get no interval here.

    Args:
        bank: A file from `make_bank`, or a list with one for each seed. They must have the same targets.
        representations: Your own representations, as in `fit`.
        estimators: Your own estimators or scikit-learn regressors, as in `fit`.
        methods: The names of the estimators to show, in order. By default, all.

    Returns:
        The comparison on the bank's targets.
    """
    own = own_methods(representations, estimators)
    paths: Any = [bank] if is_path(bank) else bank
    if not isinstance(paths, list | tuple) or not paths or not all(map(is_path, paths)):
        raise InputError("try_methods takes the path of a file from make_bank, or a list of them.")
    runs = [_run(read_bank(path), own) for path in paths]
    if any(run.truth.keys() != runs[0].truth.keys() for run in runs):
        raise InputError("The banks must have the same targets.")
    return comparison_of(runs, chosen_methods(methods, [list(run.validation_rmse) for run in runs]), None)


def _run(bank: OutputBank, own: Methods) -> Run:
    facts = bank.facts
    added = joined([own, _TASK.defaults_joined_by(own.representations, facts["models"], facts["versions"])])
    check_names(added, bank.table.columns, facts["validation_rmse"])
    check_models(own.representations, facts["models"])

    table, rows = bank.table, {name: dict(each.row) for name, each in bank.targets.items()}
    for representation in own.representations:
        with blaming(f"The representation {representation.name}"):
            table = _with_column(table, representation, bank, rows)
    own_names = [each.name for each in own.estimators]
    learned, errors = Learned({}, {}, bank.clean.accuracy, {}), dict(facts["validation_rmse"])
    for estimator in added.estimators:
        with blaming(f"The estimator {estimator.name}"):
            fitted = fit_with_intervals(
                [estimator], own_names, None, table, bank.contents, facts["provenance"]["seed"]
            )
        learned.states.update(fitted.states)
        learned.error_quantiles.update(fitted.error_quantiles)
        errors |= fitted.errors

    estimates = {name: _estimate(bank, name, table, rows[name], added.estimators, learned) for name in rows}
    truth = {name: each.results["truth"] for name, each in bank.targets.items()}
    versions = facts["provenance"]["estimators"] | {each.name: each.version for each in added.estimators}
    shifted = select_rows(table, table.numbers >= 0)
    provenance = facts["provenance"] | {"estimators": versions}
    return Run(_TASK.metric, facts["method"], truth, estimates, errors, shifted, provenance)


def _with_column(
    table: Table, representation: Representation, bank: OutputBank, rows: dict[str, Arrays]
) -> Table:
    """Computes a representation for every set, and adds its values for the targets to their `rows`."""
    reduce, name = RealRows({}, fit_reducer([representation], bank.clean)).of_outputs, representation.name
    for target, stored in bank.targets.items():
        rows[target] |= reduce(stored.outputs, target, bank.clean.class_mix).row
    assert table.hits is not None
    kept = slice(table.hits.shape[1] if representation.by_image else None)
    column = [
        reduce(jax.tree.map(itemgetter(places), bank.outputs), f"sample set {number}", None).row[name][kept]
        for number, places in zip(table.numbers, bank.places, strict=True)
    ]
    described = described_by(table, [representation])
    return replace(
        table,
        columns=table.columns | {name: np.stack(column)},
        entries={**table.entries, **described.entries},
        by_image=[*table.by_image, *described.by_image],
    )


def _estimate(
    bank: OutputBank, target: str, table: Table, row: Arrays, added: Sequence[Estimator], learned: Learned
) -> Estimate:
    """Adds the new estimators' values to the stored ones."""
    stored, method = bank.targets[target], bank.facts["method"]
    values, count = dict(stored.results["by_method"]), len(stored.outputs.logits)
    intervals = {name: each and tuple(each) for name, each in stored.results["interval_by_method"].items()}
    as_table = replace(one_row(row, ()), entries=table.entries, by_image=table.by_image)
    for each in added:
        with blaming(f"The estimator {each.name}"):
            values[each.name], intervals[each.name] = learned.estimate(
                each, as_table, stored.results["subjects"]
            )
    return Estimate(
        value=values[method],
        metric=_TASK.metric.name,
        method=method,
        interval=intervals[method],
        warnings=[],
        by_method=values,
        interval_by_method=intervals,
        images=count,
        representations=row,
    )
