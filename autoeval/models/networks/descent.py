"""Gradient descent. Every network in the library is trained by the one step here."""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, NamedTuple

import jax
import optax
from jaxtyping import Array, Float

from autoeval.core.devices import tuned_jit

# Takes the weights and a batch.
Loss = Callable[[Any, Any], Float[Array, ""]]


class Progress(NamedTuple):
    """The weights and the optimiser's state."""

    weights: Any
    state: Any


class Trainer(NamedTuple):
    """Minimises a loss. Equal trainers share their compiled step."""

    loss: Loss
    optimiser: optax.GradientTransformation

    def start(self, weights: Any) -> Progress:
        return Progress(weights, self.optimiser.init(weights))

    def step(self, progress: Progress, batch: Any, rate: Float[Array, ""] | None = None) -> Progress:
        """`rate` scales the update, for a schedule whose length should not be compiled in."""
        weights, state = progress
        updates, state = self.optimiser.update(jax.grad(self.loss)(weights, batch), state, weights)
        if rate is not None:
            updates = optax.tree.scale(rate, updates)
        return Progress(optax.apply_updates(weights, updates), state)

    def scan(self, progress: Progress, batches: Any) -> Progress:
        """Takes a step for each row of `batches`, in a compiled loop. This suits small dense networks."""
        return jax.lax.scan(lambda so_far, batch: (self.step(so_far, batch), None), progress, batches)[0]

    def stream(self, weights: Any, batches: Iterable[Any], rates: Iterable[Any] | None = None) -> Any:
        """Takes a step for each batch as it comes, and returns the weights.

        This suits convolutions, whose gradients XLA's CPU backend runs ten times slower in a compiled loop.
        """
        progress = _compiled_start(self, weights)
        for batch, rate in zip(batches, rates or repeat(None), strict=False):
            progress = _compiled_step(self, progress, batch, rate)
        return progress.weights


_compiled_step = tuned_jit(Trainer.step, "convolutions", static_argnums=0)
_compiled_start = tuned_jit(Trainer.start, static_argnums=0)
