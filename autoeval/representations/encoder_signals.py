"""The encoder's second opinion on each prediction, as signals for the default estimator."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from autoeval.core.storage import Arrays
from autoeval.models.named import ENCODER
from autoeval.models.outputs import Outputs
from autoeval.representations.base import Clean, Representation
from autoeval.representations.features import unit_length
from autoeval.representations.probe import adapted_opinion, fit_probe, probe_logits
from autoeval.representations.signals import at_classes
from autoeval.representations.unknown_classes import fit_references, seem_unknown

_OPINIONS = ("plain", "centred", "adapted")


def _fit(clean: Clean) -> Arrays:
    assert clean.encoded is not None
    return {
        **fit_probe(clean.encoded, len(clean.class_mix)),
        **fit_references(clean.encoded, len(clean.class_mix)),
        "class_prior": clean.class_mix,
    }


def _signals(outputs: Outputs, state: Any) -> Float[Array, "n signals"]:
    rows, predicted = unit_length(outputs.others[ENCODER]), outputs.logits.argmax(axis=1)
    standardised = rows - rows.mean(axis=0)
    standardised /= jnp.sqrt(standardised.var(axis=0).sum() + 1e-6)
    # Much of a shift moves all features alike. This undoes that, if the set has the assumed class mix.
    centred = standardised * state["spread"] + state["class_prior"] @ state["class_means"]
    plain, adapted = jax.nn.softmax(probe_logits(state, rows)), adapted_opinion(state, rows)
    signals = []
    for opinion in (plain, jax.nn.softmax(probe_logits(state, centred)), adapted):
        signals += [at_classes(opinion, predicted), opinion.max(axis=1), opinion.argmax(axis=1) == predicted]
    unknown = seem_unknown(state, rows, adapted.argmax(axis=1), predicted)
    return jnp.stack([*signals, unknown], axis=1)


ENCODER_SIGNALS = Representation(
    "encoder_signals",
    _signals,
    fit=_fit,
    cap=10_000,
    requires=[ENCODER],
    entries=[
        *(f"{opinion}{kind}" for opinion in _OPINIONS for kind in ("", " top", " agrees")),
        "unknown",
    ],
    by_image=True,
)


def unknown_share(row: Arrays) -> float | None:
    """The share of a set's images that seem to belong to no class, or None without an encoder."""
    if ENCODER_SIGNALS.name not in row:
        return None
    return float(row[ENCODER_SIGNALS.name][:, ENCODER_SIGNALS.entries.index("unknown")].mean())
