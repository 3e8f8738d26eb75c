"""The `Opinion` type: a further network whose answers show where the model is probably wrong."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays, Content, PathLike
from autoeval.metaset.representation import Clean, Representation
from autoeval.methods.builtin import Methods, direct
from autoeval.methods.confusion import ClassProbabilities
from autoeval.methods.estimator import Estimator
from autoeval.methods.signals import SignalGroup
from autoeval.methods.transport import TRANSPORT
from autoeval.methods.tuning import Tuning
from autoeval.models.model import Model, Models
from autoeval.models.outputs import Outputs
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.sampler import Sampler, SeedImages

# Makes the ensemble that reads these image columns.
MakeEnsemble = Callable[[Sequence[str]], Estimator]


class FitContext(NamedTuple):
    """What an opinion may know of the fit that it joins.

    Attributes:
        required: The models that the fit's representations require.
        cache: Where work that does not depend on the model is kept for other fits, if anywhere.
    """

    model: Model
    images: SeedImages
    recipe: Recipe
    set_size: int
    shifted_images: int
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
        is_trained: Whether `train` gives its weights.
        withstands_shifts: Whether a shift is likely to hurt it less than the model. Its `probabilities` then
            give a target's class mix, and say what a wrong image is instead.
        signals: What it adds to the representation "signals".
        image_columns: Its own representations that the ensemble reads too.
    """

    name: str
    title: str
    learns = False
    is_trained = False
    withstands_shifts = False
    signals: SignalGroup | None = None
    image_columns: tuple[str, ...] = ()

    # Fitting

    @abstractmethod
    def open(self, given: Any, context: FitContext) -> Model | Notice | None:
        """Opens the network that the user's argument asks for. If it cannot serve, a warning says why."""

    def observe(self, model: Model, sampler: Sampler, clean: Clean, tuning: Tuning) -> Clean:
        """Adds what its representations need of the reserved images."""
        return clean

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

    def weigh(
        self, ensemble: Estimator, make: MakeEnsemble, signals: Sequence[str], tuning: Tuning
    ) -> Estimator | None:
        """Returns the default estimator, if it has its own way to be weighed against the `ensemble`.

        `signals` are the entries of that representation.
        """
        return None

    def probabilities(self, states: dict[str, Arrays], sample: Outputs, tuning: Tuning) -> ClassProbabilities:
        """Returns its class probabilities for a set. `states` are the reducer's."""
        return ClassProbabilities(_softmax(sample.others[self.name]), False)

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


def users_models(opinions: Iterable[Opinion], models: Models) -> Models:
    """Returns the opinions that are the user's code, by the names of their outputs in a fingerprint."""
    named = ((opinion.response(models[opinion.name]), opinion.name) for opinion in among(opinions, models))
    return {response: models[name] for response, name in named if response}


def agreement_with(model: str, name: str) -> Methods:
    """Makes the share of predictions that another model confirms, as a representation and an estimator."""

    def agrees(outputs: Outputs, state: Any) -> Float[Array, " n"]:
        return outputs.logits.argmax(axis=1) == outputs.others[model].argmax(axis=1)

    return Methods((Representation(name, agrees, reduce="mean", requires=[model]),), (direct(name, name),))


def has_lead(accuracy: float, clean: Clean, tuning: Tuning) -> bool:
    """Whether an opinion with this accuracy on the seed set is far enough ahead of guessing."""
    guessing = clean.class_mix.max()
    return bool(accuracy - guessing >= tuning.smallest_lead * max(clean.accuracy - guessing, 0))


def best_probabilities(
    opinions: Iterable[Opinion], states: dict[str, Arrays], sample: Outputs, tuning: Tuning
) -> ClassProbabilities:
    """Returns the probabilities of the first opinion that withstands shifts, or else the model's."""

    for opinion in among(opinions, sample.others):
        if opinion.withstands_shifts:
            return opinion.probabilities(states, sample, tuning)
    temperature = states[TRANSPORT.name]["temperature"]
    return ClassProbabilities(_softmax(np.asarray(sample.logits) / temperature), False)


def _softmax(logits: Any) -> Float[np.ndarray, "n k"]:
    from scipy.special import softmax  # JAX would compile for each size of target.

    return softmax(np.asarray(logits), axis=1)


def estimate_class_prior(
    opinions: Iterable[Opinion], states: dict[str, Arrays], tuning: Tuning, sample: Outputs
) -> Float[np.ndarray, " k"]:
    """Estimates a set's class mix without labels, from the best probabilities.

    The model alone is right only while the classes keep their looks: it takes its own mistakes for the mix.
    """
    probabilities, is_adapted = best_probabilities(opinions, states, sample, tuning)
    if is_adapted:
        return probabilities.mean(axis=0)
    learned_mix = states[TRANSPORT.name]["class_prior"]
    return np.asarray(em_label_shift(probabilities, learned_mix, tuning.label_shift_steps))


@partial(jax.jit, static_argnums=2)
def em_label_shift(
    probabilities: Float[Array, "n k"], learned_mix: Float[Array, " k"], steps: int
) -> Float[Array, " k"]:
    """The EM steps of Saerens and others (2002), for probabilities that are calibrated to `learned_mix`."""
    likelihoods = (probabilities + 1e-12) / jnp.maximum(learned_mix, 1e-12)

    def improve(index: Array, mix: Float[Array, " k"]) -> Float[Array, " k"]:
        joint = likelihoods * mix
        return jnp.mean(joint / joint.sum(axis=1, keepdims=True), axis=0)

    return jax.lax.fori_loop(0, steps, improve, learned_mix)
