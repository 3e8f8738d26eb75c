"""The `MetaSet` type, what goes into one, and the state that its rows share between processes and runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from autoeval.core.cluster import from_all, from_first
from autoeval.core.errors import InputError, Notice, logged
from autoeval.core.paths import as_path
from autoeval.core.storage import Content, PathLike
from autoeval.evaluator.config import Config, Options
from autoeval.evaluator.overlap import (
    SEED,
    TRAINING,
    OverlapKeys,
    check_overlap,
    overlap_keys_of,
    sample_hashes,
)
from autoeval.io.dataset import Dataset, hold
from autoeval.io.labelled import read_subjects
from autoeval.metaset.identity import differences, identify
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean
from autoeval.metaset.store import Store, open_store, read_store
from autoeval.metaset.summarise import RowMaker
from autoeval.metaset.table import Table, merged, select_rows
from autoeval.methods.builtin import check_names, own_methods
from autoeval.methods.estimator import Estimator, fit_states, overall_errors, tables_to_learn
from autoeval.models.inspection import GivenModel
from autoeval.models.model import Models
from autoeval.opinions.opinion import Opinion, users_models
from autoeval.shifts.plan import is_validation, parts_needed
from autoeval.shifts.sampler import Sampler
from autoeval.tasks.task import GivenData, SeedSet, Task


class Unshifted(NamedTuple):
    """The unshifted data, and the keys by which an estimate recognises it in a target."""

    seed_set: SeedSet
    train: Dataset | None
    overlap_keys: dict[str, OverlapKeys]
    notices: tuple[Notice, ...]


@dataclass(frozen=True, eq=False)
class Ingredients:
    """Everything that went into a meta-set.

    Attributes:
        asked: The configuration before its bank was made small, if it was.
        skipped: The opinions that were not worth training.
    """

    config: Config
    asked: Config
    unshifted: Unshifted
    clean: Clean
    row_maker: RowMaker
    notices: tuple[Notice, ...]
    skipped: Sequence[Opinion]

    def serves(self, config: Config) -> bool:
        """Whether the rows have all that a configuration with other estimators reads."""
        if self.config is not self.asked and config.asks_for_more:
            return False
        if any(config.reads(opinion) and not self.config.reads(opinion) for opinion in self.skipped):
            return False
        return all(
            representation.name in self.row_maker.reducer.states
            for representation in config.methods(self.row_maker.models).representations
        )


@dataclass(frozen=True, eq=False)
class MetaSet:
    """The sample sets' true accuracies and representations. Get one from `make_metaset` or `load_metaset`.

    Attributes:
        table: Every set, including the unshifted ones, with every column.
        settings: The `recipe`, `seed` and `set_size`, as in `Evaluator.settings`.
    """

    table: Table = field(repr=False)
    settings: dict[str, Any]
    _ingredients: Ingredients | None = field(default=None, repr=False)

    def validation_rmse(self, estimators: Sequence[Estimator | Any]) -> dict[str, float]:
        """Fits estimators on the training sets as `fit` would, and measures them on the validation sets.

        Args:
            estimators: The estimators to try, or scikit-learn regressors.

        Returns:
            Each estimator's RMSE on the validation sets, by name.
        """
        check_names(methods := own_methods((), estimators))
        if not np.any(is_validation(self.table.numbers)):
            raise InputError("The meta-set has no validation set yet. Run the fit again to finish it.")
        tables, key = tables_to_learn(self.table).values(), jax.random.key(self.settings["seed"])
        return overall_errors([fit_states(methods.estimators, table, key)[1] for table in tables])

    def to_pandas(self) -> Any:
        """Returns a `DataFrame` with a row for each set: its role, its accuracy and its summaries.

        Rows by image are averaged. Representations with over 64 numbers are left out, and are in `table`.
        """
        frame = self.table.to_pandas()
        frame.attrs["settings"] = self.settings
        return frame

    def to_latex(self) -> str:
        """Returns a table for LaTeX's booktabs: each summary's range, and how it follows accuracy."""
        return select_rows(self.table, self.table.numbers >= 0).to_latex()


def load_metaset(folder: PathLike) -> MetaSet:
    """Opens a stored meta-set, to try estimators on. It needs neither the model nor the images.

    Args:
        folder: The `metaset` folder of `fit`, or the `OUT.metaset` folder of `autoeval fit`.

    Returns:
        The stored sets and their settings.
    """
    shared, pieces = read_store(as_path(folder))
    if not pieces:
        raise InputError(f"The meta-set in {folder} has no sets yet. Run the fit again to finish it.")
    return MetaSet(merged(pieces), shared["settings"])


def ingredients_of(metaset: MetaSet) -> Ingredients:
    if not isinstance(metaset, MetaSet) or metaset._ingredients is None:
        raise InputError(
            "An evaluator needs the models too, so give the result of `make_metaset`. To reuse stored "
            "sets, give that their folder as `metaset`."
        )
    return metaset._ingredients


def read_unshifted(task: Task, model: GivenModel, data: GivenData, options: Options) -> Unshifted:
    seed_set = task.read_seed_set(model, data)
    labelled, convert = seed_set.as_read, seed_set.model.preprocessing
    notices, phashes = logged(*labelled.source.notices), sample_hashes(labelled.images, convert)
    overlap_keys = {SEED: overlap_keys_of(phashes, labelled.subjects)}
    if options.train is None:
        return Unshifted(seed_set, None, overlap_keys, notices)

    source = task.open_images(options.train, "training images")
    subjects, train = (
        read_subjects(options.train, source, options.train_groups),
        hold(Dataset.of(source), convert),
    )
    training = {TRAINING: overlap_keys_of(sample_hashes(train.images, convert), subjects)}
    notices += logged(
        *source.notices, *check_overlap(phashes, labelled.subjects, "labelled images", training)
    )
    return Unshifted(seed_set, train, overlap_keys | training, notices)


def identity_of(
    config: Config, unshifted: Unshifted, models: Models, sampler: Sampler, clean: Clean
) -> Content:
    """Describes everything that a run's rows depend on, for comparison with a stored meta-set."""
    images, opinions = unshifted.seed_set.images, config.task.opinions
    representations = config.methods(models).representations
    exact = {
        "seed": config.seed,
        "set_size": config.set_size,
        "metric": config.task.metric.name,
        "tuning": config.tuning.of_rows(),
        "representations": {
            representation.name: [representation.version, representation.reduce, representation.cap]
            for representation in representations
        },
        **{
            opinion.name: opinion.name in models and opinion.identity(models[opinion.name])
            for opinion in opinions
        },
    }
    data = {
        "labelled images": unshifted.seed_set.as_read.images,
        "labels": images.labels,
        "masks": images.masks,
        "subjects": images.subject_ids if parts_needed(config.recipe) > 1 else None,
        "training images": unshifted.train and unshifted.train.images,
        "backgrounds": sampler.source.photographs,
    }
    own = fit_reducer(config.own.representations, clean)
    return identify(exact, data, models, users_models(opinions, models), sampler.recipe, own)


def made_once(
    folder: PathLike | None, tolerance: float, identity: Callable[[], Content], make: Callable[[], Content]
) -> tuple[Store | None, Content]:
    """Makes or loads what all rows share: the trained opinions and the representations' states.

    It is made once for all processes and restarts. Training on a GPU does not repeat exactly, so two copies
    could differ by more than rounding.
    """
    if folder is None and jax.process_count() == 1:
        return None, make()
    first, *others = from_all(identity)
    for index, other in enumerate(others, 1):
        if changed := differences(first, other, tolerance):
            raise InputError(f"Process {index} differs from process 0 in: {', '.join(changed)}.")
    if folder is None:
        return None, from_first(make)
    return open_store(folder, first, tolerance, make)
