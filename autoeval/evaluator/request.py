"""The checked arguments of `fit`, and its steps as far as the meta-set."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from autoeval.core.storage import PathLike, local_path
from autoeval.evaluator.encoder_choice import choose_encoder
from autoeval.evaluator.generating import Generated, generate_metaset
from autoeval.evaluator.method_choice import MethodChoice, choose_methods
from autoeval.evaluator.reading import Sources, gather_models, read_sources
from autoeval.evaluator.settings import GivenSettings
from autoeval.evaluator.shared_work import SharedWork
from autoeval.metaset.store import stored_identity
from autoeval.models.inspection import GivenModel
from autoeval.tasks.choice import choose_task
from autoeval.tasks.inputs import GivenData

Group = TypeVar("Group", GivenModel, GivenData, GivenSettings)


@dataclass(frozen=True, eq=False)
class FitRequest:
    """The last five fields are the arguments of `fit` as they were given."""

    model: GivenModel
    labelled: GivenData
    asked: GivenSettings
    choice: MethodChoice
    train: Any
    train_groups: Any
    second_model: Any
    encoder: Any
    metaset: PathLike | None

    def read(self) -> Sources:
        return read_sources(self.choice.task, self.model, self.labelled, self.train, self.train_groups)

    def generate(self, sources: Sources, shared: SharedWork | None = None) -> Generated:
        """With `shared`, work that does not depend on the model is done once for several requests."""
        task, stored = self.choice.task, stored_identity(self.metaset)
        settings = self.asked.with_defaults(task, sources.seed_set.images, stored)
        encoder, notices = choose_encoder(self.encoder, task, sources.seed_set, settings, stored)
        encoder = shared.encoder(encoder) if shared and encoder else encoder
        models = gather_models(self.choice, self.model, sources.seed_set, self.second_model, encoder)
        train = (shared or SharedWork()).companion_training(sources.seed_set)
        return generate_metaset(
            self.choice.for_models(models), sources, models, settings, self.metaset, notices, train
        )


def checked_request(arguments: Mapping[str, Any]) -> FitRequest:
    """Groups and checks all the arguments of `fit`, which are given by name."""

    def group(kind: type[Group]) -> Group:
        return kind(**{each.name: arguments[each.name] for each in fields(kind)})

    if arguments["metaset"] is not None:
        local_path(arguments["metaset"])
    model, labelled = group(GivenModel), group(GivenData)
    task = choose_task(arguments["task"], model, labelled)
    asked = group(GivenSettings)
    choice = choose_methods(task, *map(arguments.__getitem__, _OF_THE_METHODS))
    return FitRequest(model, labelled, asked, choice, *map(arguments.__getitem__, _AS_GIVEN))


_OF_THE_METHODS = ("representations", "estimators", "extra_scores", "method")
_AS_GIVEN = ("train", "train_groups", "second_model", "encoder", "metaset")
