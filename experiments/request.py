"""The steps of `fit`, taken apart, for experiments that try many estimators on one meta-set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from autoeval import Estimator, Evaluator, Recipe, Representation
from autoeval.core.storage import PathLike
from autoeval.evaluator.config import GivenSettings, choose_methods
from autoeval.evaluator.fit import Generated, gather_models, generate_metaset, learn, read_sources
from autoeval.evaluator.opinions import choose_encoder
from autoeval.io.sources import Backgrounds
from autoeval.methods.builtin import PAPER_ESTIMATORS
from autoeval.methods.paper import PAPER_REPRESENTATIONS
from autoeval.models.inspection import GivenModel
from autoeval.tasks.classification import CLASSIFICATION
from autoeval.tasks.task import GivenData, Methods, Task

# Only the paper's methods. Validation picks one of them, and there is no interval.
PAPER_METHODS = Methods(PAPER_REPRESENTATIONS, PAPER_ESTIMATORS)
PAPER_TASK = replace(CLASSIFICATION, methods=PAPER_METHODS, method=None)


@dataclass(frozen=True, eq=False)
class Request:
    """Arguments of `fit`. `validation_sets` is how many of the sets are for validation, if not a quarter."""

    model: Any
    images: Any
    labels: Any
    sets: int | None = None
    set_size: int | None = None
    recipe: Recipe | str | None = None
    seed: int = 0
    train: Any = None
    backgrounds: Backgrounds = None
    masks: Any = None
    companion: bool = True
    encoder: Any = None
    second_model: Any = None
    extra_scores: Sequence[str] = ()
    representations: Sequence[Representation] = ()
    estimators: Sequence[Estimator] = ()
    balanced: bool = False
    groups: Any = None
    train_groups: Any = None
    task: Task = CLASSIFICATION
    validation_sets: int | None = None

    def generate(self, folder: PathLike) -> Generated:
        """Runs `fit` as far as the meta-set. `fit_on` does the rest."""
        task, model = self.task, GivenModel(self.model)
        choice = choose_methods(task, self.representations, self.estimators, self.extra_scores)
        labelled = GivenData(self.images, self.labels, self.masks, self.groups)
        sources = read_sources(task, model, labelled, self.train, self.train_groups)
        asked = GivenSettings(
            self.sets,
            self.set_size,
            self.recipe,
            self.seed,
            self.backgrounds,
            self.companion,
            None,
            self.balanced,
        )
        settings = asked.with_defaults(task, sources.seed_set.images, {})
        settings = replace(settings, validation_sets=self.validation_sets)
        encoder, notices = choose_encoder(self.encoder, task, sources.seed_set, settings, {})
        models = gather_models(choice, model, sources.seed_set, self.second_model, encoder)
        return generate_metaset(choice, sources, models, settings, folder, notices)


def fit_on(generated: Generated, pictures: bool | None = None) -> Evaluator:
    return Evaluator(learn(generated, pictures))
