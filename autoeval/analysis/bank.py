"""Banks: the models' stored outputs, on which `try_methods` measures new methods without a forward pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from autoeval import migrations
from autoeval.analysis.compare import (
    Comparison,
    Run,
    chosen_methods,
    comparison_of,
    labelled_targets,
    provenance_of,
)
from autoeval.core.errors import InputError
from autoeval.core.options import ModelOptions, with_keywords
from autoeval.core.paths import is_path
from autoeval.core.storage import (
    Arrays,
    Content,
    PathLike,
    check_container,
    prefixed,
    under,
)
from autoeval.data.duplicates import distinct_images, perceptual_hashes
from autoeval.data.sampling import sample_order
from autoeval.data.subjects import effective_count
from autoeval.evaluator.calibration import Calibration
from autoeval.evaluator.checks import blaming
from autoeval.evaluator.config import Options, check_models, with_joined_defaults
from autoeval.evaluator.estimating import judge
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.fit import fit_estimators, make_metaset, open_arguments
from autoeval.evaluator.metaset import ingredients_of
from autoeval.evaluator.results import Estimate
from autoeval.evaluator.state import Learned
from autoeval.io.class_names import parse_classes
from autoeval.io.label_tables import NO_SUBJECTS
from autoeval.io.labelled import open_dataset, read_subjects
from autoeval.io.readers import collected, with_images_collected
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean, Encoded, Representation
from autoeval.metaset.summarise import Bank
from autoeval.metaset.table import Table, described_by, one_row, pack_table, select_rows, unpack_table
from autoeval.metaset.targets import Summariser
from autoeval.methods.builtin import Methods, check_names, own_methods
from autoeval.methods.ensemble import JOINT, SET_COLUMNS
from autoeval.methods.estimator import Estimator
from autoeval.methods.intervals import has_many_families
from autoeval.methods.signals import SIGNALS
from autoeval.methods.tuning import Tuning
from autoeval.metrics.metric import summed_counts
from autoeval.models.model import run
from autoeval.models.outputs import Outputs, pack_outputs, unpack_outputs
from autoeval.shifts.sampler import SetContents
from autoeval.tasks.classification import CLASSIFICATION
from autoeval.tasks.retired import as_fitted
from autoeval.tasks.task import GivenData


class StoredTarget(NamedTuple):
    """`outputs` are in random order.

    `results` has its `truth`, its effective number of `subjects`, `by_method` and `interval_by_method`.
    """

    outputs: Outputs
    row: Arrays
    results: dict[str, Any]


@dataclass(frozen=True, eq=False)
class BankFile:
    """All that a new representation or estimator needs of a fit.

    Attributes:
        facts: The fit's `method`, `validation_rmse`, `provenance`, the names of its `models`, and its
            `tuning`.
        sets: The outputs on the images of the sample sets.
        contents: The sets' families of shifts. It is None for a narrow recipe.
    """

    facts: dict[str, Any]
    clean: Clean
    table: Table
    sets: Bank
    contents: SetContents | None
    targets: dict[str, StoredTarget]


def write_bank(bank: BankFile, path: PathLike) -> None:
    table, contents = pack_table(bank.table), bank.contents
    description = {
        "facts": bank.facts,
        "table": table.description,
        "families": contents and list(contents.families),
        "targets": {name: target.results for name, target in bank.targets.items()},
    }
    arrays = prefixed("clean", _pack_clean(bank.clean)) | prefixed("table", table.arrays)
    arrays |= prefixed("sets", pack_outputs(bank.sets.outputs)) | {"places": bank.sets.places}
    if contents:
        arrays |= {"families": np.stack(list(contents.families.values())), "small": contents.small}
        arrays |= {} if contents.bank_images is None else {"bank_images": contents.bank_images}
    for index, target in enumerate(bank.targets.values()):
        arrays |= prefixed(f"target/{index}", pack_outputs(target.outputs)) | prefixed(
            f"row/{index}", target.row
        )
    migrations.write(path, "bank", Content(description, arrays))


def read_bank(path: PathLike) -> BankFile:
    description, arrays = migrations.read(path, "bank")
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
    return BankFile(
        description["facts"],
        _unpack_clean(under("clean", arrays)),
        unpack_table(Content(description["table"], under("table", arrays))),
        Bank(unpack_outputs(under("sets", arrays)), arrays["places"]),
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


@with_keywords(Options, GivenData, ModelOptions)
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
        **options: Any other keywords of `fit`.

    Returns:
        The evaluator that `fit` would return.
    """
    given = labelled_targets(targets)
    check_container(path, "bank")
    images, options = collected(images), with_images_collected(options)
    task, opened, data, _ = open_arguments(model, images, labels, options)
    task.require("make_bank")
    for target in given.values():  # Labels that cannot be read fail before the long work.
        open_dataset(
            target.images, target.labels, NO_SUBJECTS, opened.known_classes(parse_classes(data.classes))
        )

    # A representation that joins the default later needs these, whatever `only` says, and all shifts.
    task = replace(
        task, small_bank=False, essential_columns=(*task.essential_columns, JOINT, SIGNALS, *SET_COLUMNS)
    )
    metaset = make_metaset(opened, images, labels, **{"intervals": True} | options | {"task": task})
    evaluator, made = fit_estimators(metaset), ingredients_of(metaset)
    state, sampler, numbers = evaluator._state, made.row_maker.sampler, metaset.table.numbers
    facts = {
        "method": state.record.method,
        "validation_rmse": state.record.validation_rmse,
        "provenance": provenance_of(state),
        "models": list(state.models),
        "tuning": evaluator.tuning,
    }
    contents = sampler.contents(numbers, made.config.set_size) if has_many_families(sampler.recipe) else None
    stored = {str(name): _stored_target(evaluator, name, target) for name, target in given.items()}
    write_bank(
        BankFile(facts, made.clean, metaset.table, made.row_maker.bank(numbers.tolist()), contents, stored),
        path,
    )
    return evaluator


def _stored_target(evaluator: Evaluator, name: str, given: GivenData) -> StoredTarget:
    state = evaluator._state
    target = state.task.open_labelled(state.model, given)
    order = target.indices[sample_order(len(target.indices))]
    batches = [
        (batch.indices, batch.on_host(), perceptual_hashes(batch.images[: len(batch.indices)]))
        for batch in run(state.models, target.source, order, f"the images of {name}")
    ]
    read, outputs, phashes = jax.tree.map(lambda *arrays: np.concatenate(arrays), *batches)
    real = evaluator._summariser.of_outputs(outputs, name)
    distinct = distinct_images(phashes, len(read))
    subjects = read_subjects(given.images, target.source, None)
    subject_ids = subjects[read].subject_ids if subjects else None
    estimate, scorer = judge(state, real, subject_ids, distinct).result, state.task.scorer(state.model)
    truth = float(scorer.metric.of_counts(summed_counts(scorer, outputs, target.labels_of(read))))
    results = {
        "truth": truth,
        "subjects": len(read) if subject_ids is None else float(effective_count(subject_ids)),
        "by_method": estimate.by_method,
        "interval_by_method": estimate.interval_by_method,
    }
    return StoredTarget(outputs, real.row, results)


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


def _run(bank: BankFile, own: Methods) -> Run:
    facts = bank.facts
    tuning = Tuning().changed(facts["tuning"])
    added = with_joined_defaults(own, as_fitted(CLASSIFICATION, bank.table.columns), facts["models"], tuning)
    check_names(added, bank.table.columns, facts["validation_rmse"])
    check_models(own.representations, facts["models"])

    table, rows = bank.table, {name: dict(target.row) for name, target in bank.targets.items()}
    for representation in own.representations:
        with blaming(f"The representation {representation.name}"):
            table = _with_column(table, representation, bank, rows)
    own_names, seed = [estimator.name for estimator in own.estimators], facts["provenance"]["seed"]
    calibration = Calibration(own_names, None, seed, tuning, bank.contents)
    learned, errors = Learned({}, {}, bank.clean.accuracy, {}), dict(facts["validation_rmse"])
    for estimator in added.estimators:
        with blaming(f"The estimator {estimator.name}"):
            fitted = calibration.fit([estimator], table, table)
        learned.states.update(fitted.states)
        learned.error_quantiles.update(fitted.error_quantiles)
        errors |= fitted.errors

    estimates = {name: _estimate(bank, name, table, rows[name], added.estimators, learned) for name in rows}
    truth = {name: target.results["truth"] for name, target in bank.targets.items()}
    versions = facts["provenance"]["estimators"] | {
        estimator.name: estimator.version for estimator in added.estimators
    }
    shifted = select_rows(table, table.numbers >= 0)
    provenance = facts["provenance"] | {"estimators": versions}
    return Run(CLASSIFICATION.metric, facts["method"], truth, estimates, errors, shifted, provenance)


def _with_column(
    table: Table, representation: Representation, bank: BankFile, rows: dict[str, Arrays]
) -> Table:
    """Computes a representation for every set, and adds its values for the targets to their `rows`."""
    reduce, name = Summariser(fit_reducer([representation], bank.clean)).of_outputs, representation.name
    for target, stored in bank.targets.items():
        rows[target] |= reduce(stored.outputs, target).row
    assert table.hits is not None
    kept = slice(table.hits.shape[1] if representation.by_image else None)
    column = [
        reduce(jax.tree.map(itemgetter(places), bank.sets.outputs), f"sample set {number}").row[name][kept]
        for number, places in zip(table.numbers, bank.sets.places, strict=True)
    ]
    described = described_by(table, [representation])
    return replace(
        table,
        columns=table.columns | {name: np.stack(column)},
        entries={**table.entries, **described.entries},
        by_image=[*table.by_image, *described.by_image],
    )


def _estimate(
    bank: BankFile, target: str, table: Table, row: Arrays, added: Sequence[Estimator], learned: Learned
) -> Estimate:
    """Adds the new estimators' values to the stored ones."""
    stored, method = bank.targets[target], bank.facts["method"]
    values, count = dict(stored.results["by_method"]), len(stored.outputs.logits)
    intervals = {
        name: bounds and tuple(bounds) for name, bounds in stored.results["interval_by_method"].items()
    }
    as_table = replace(one_row(row, ()), entries=table.entries, by_image=table.by_image)
    for estimator in added:
        with blaming(f"The estimator {estimator.name}"):
            values[estimator.name], intervals[estimator.name] = learned.estimate(
                estimator, as_table, stored.results["subjects"]
            )
    return Estimate(
        value=values[method],
        metric=CLASSIFICATION.metric.name,
        method=method,
        interval=intervals[method],
        warnings=[],
        by_method=values,
        interval_by_method=intervals,
        images=count,
        representations=row,
    )
