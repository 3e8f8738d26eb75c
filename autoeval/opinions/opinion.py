"""The `Opinion` type: a further network whose answers show where the model is probably wrong."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays, Content, PathLike
from autoeval.data.images import Indices
from autoeval.data.sampling import sample_order
from autoeval.metaset.representation import Clean, numpy_representation
from autoeval.methods.builtin import Methods, direct
from autoeval.methods.estimator import Estimator
from autoeval.methods.evidence import Answers, answers_of, calibrate_network
from autoeval.methods.signals import SignalGroup
from autoeval.methods.tuning import Tuning
from autoeval.models.model import MAIN, Model, Models, outputs_of
from autoeval.models.outputs import Outputs
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.sampler import Sampler, SeedImages


class FitContext(NamedTuple):
    """What an opinion may know of the fit that it joins.

    Attributes:
        are_photographs: Whether the images are large, or show more than a small network learns.
        required: The models that the fit's representations require.
        cache: Where work that does not depend on the model is kept for other fits, if anywhere.
    """

    model: Model
    images: SeedImages
    recipe: Recipe
    set_size: int
    shifted_images: int
    are_photographs: bool
    required: Collection[str]
    tuning: Tuning
    cache: dict[Any, Any] | None


class Opinion(ABC):
    """A kind of second opinion. Its network runs beside the model, under its `name` in `Outputs.others`.

    A task lists its opinions, and a fit treats them all alike, so any of them can serve together.

    Attributes:
        name: Also the argument of `fit` and `load` that gives it.
        title: What reports call it.
        learns: Whether it learns from seed images, which are then reserved and are in no sample set.
        is_trained: Whether `train` gives its weights. The meta-set then shows how far to trust it.
        signals: What it adds to the representation "signals".
        image_columns: Its own representations that a network on the signals reads too.
    """

    name: str
    title: str
    learns = False
    is_trained = False
    signals: SignalGroup | None = None
    image_columns: tuple[str, ...] = ()

    # Fitting

    @abstractmethod
    def open(self, given: Any, context: FitContext) -> Model | Notice | None:
        """Opens the network that the user's argument asks for. If it cannot serve, a warning says why."""

    def trial(self, model: Model, images: SeedImages, tuning: Tuning) -> float | Notice | None:
        """Briefly tries to learn the seed set's classes. Returns its accuracy, or why it cannot try."""
        return None

    def observe(self, model: Model, sampler: Sampler, clean: Clean, tuning: Tuning) -> Clean:
        """Adds its outputs on seed images that it has not learned from."""
        chosen = np.sort(unreserved(sampler)[: tuning.probe_images])
        outputs = outputs_of({MAIN: model}, sampler.images, "the labelled images", chosen)
        return replace(
            clean, others={**clean.others, self.name: (outputs, np.asarray(sampler.source.labels)[chosen])}
        )

    def for_targets(self, clean: Clean) -> Clean:
        """Lets it learn from the sample sets' own seed images too, once their rows are made."""
        return clean

    def calibrate(self, clean: Clean, tuning: Tuning) -> Arrays:
        """Returns its state for the joint table, which is empty if it takes no part in that."""
        if self.name not in clean.others:
            return {}
        outputs, labels = clean.others[self.name]
        return calibrate_network(answers_of(outputs.logits, outputs.features), labels, tuning)

    def suffices(self, clean: Clean, tuning: Tuning) -> bool:
        """Whether it is so good on the seed set that no other opinion need be trained."""
        return False

    def train(self, sampler: Sampler, clean: Clean, context: FitContext) -> Arrays | Notice:
        """Returns its weights, or the warning that says why it is left out."""
        raise NotImplementedError

    # Estimating

    def methods(self, tuning: Tuning) -> Methods:
        """Returns the representations and estimators that it adds to every fit."""
        return Methods()

    def answers(self, state: Arrays, sample: Outputs) -> Answers:
        """Returns its answers for the joint table. `state` is from `calibrate`."""
        return Answers(*(np.asarray(sample.others[name]) for name in (self.name, f"{self.name}_features")))

    def reach(self, tuning: Tuning) -> float:
        """The change of style up to which it can read a set's class mix."""
        return tuning.readable_style_alone

    def overrule(self, default: Estimator) -> Estimator:
        """Returns the default estimator with any predictions counted as wrong that it knows to be so."""
        return default

    # Storing

    def pack(self, model: Model) -> Content:
        """Returns what an evaluator's file keeps of it."""
        return Content({}, {})

    @abstractmethod
    def unpack(self, content: Content, main: Model, given: Any, path: PathLike) -> Model:
        """Opens it again. `given` is the argument of `load`, and `path` the file, for messages."""

    def response(self, model: Model) -> str | None:
        """The name of its outputs in a fingerprint, if it is code that the user must pass again."""
        return None

    def identity(self, model: Model) -> Any:
        """A JSON value that tells it from others of its kind, if that is possible without running it."""
        return True

    def described(self, model: Model) -> str:
        return "yes"


def among(opinions: Iterable[Opinion], models: Collection[str]) -> list[Opinion]:
    return [opinion for opinion in opinions if opinion.name in models]


def unreserved(sampler: Sampler) -> Indices:
    """Returns the seed images that no opinion learns from before the rows are made, in random order."""
    order = sample_order(len(sampler.images))
    return order[~np.isin(order, sampler.reserved)]


def users_models(opinions: Iterable[Opinion], models: Models) -> Models:
    """Returns the opinions that are the user's code, by the names of their outputs in a fingerprint."""
    named = ((opinion.response(models[opinion.name]), opinion.name) for opinion in among(opinions, models))
    return {response: models[name] for response, name in named if response}


def agreement_with(model: str, name: str) -> Methods:
    """Makes the share of predictions that another model confirms, as a representation and an estimator."""

    def agrees(outputs: Outputs, state: Any) -> Float[Array, " n"]:
        return outputs.logits.argmax(axis=1) == outputs.others[model].argmax(axis=1)

    return Methods(
        (numpy_representation(name, agrees, reduce="mean", requires=[model]),), (direct(name, name),)
    )


def has_lead(accuracy: float, clean: Clean, tuning: Tuning) -> bool:
    """Whether an opinion with this accuracy on the seed set is far enough ahead of guessing."""
    guessing = clean.class_mix.max()
    needed = tuning.smallest_lead * max(clean.accuracy - guessing, 0)
    return not tuning.smallest_lead or bool(accuracy - guessing >= needed)
