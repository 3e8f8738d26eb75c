"""The panel: the model and the second opinions whose evidence makes a set's joint table."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

import jax
import numpy as np
from jaxtyping import Float

from autoeval.core.arrays import at_classes
from autoeval.core.storage import Arrays, pack_states, under
from autoeval.metaset.representation import Clean, Representation
from autoeval.metaset.targets import RealSet
from autoeval.methods.class_mix import FLOOR, Shares
from autoeval.methods.ensemble import JOINT
from autoeval.methods.evidence import Answers, Network, Reading, answers_of, calibrate_network, read_classes
from autoeval.methods.joint import JointTable, table_of
from autoeval.methods.signals import MOST_JUDGED
from autoeval.methods.tuning import Tuning
from autoeval.models.model import MAIN
from autoeval.models.outputs import Outputs
from autoeval.opinions.opinion import Opinion


def fit_panel(opinions: Sequence[Opinion], tuning: Tuning, clean: Clean) -> Arrays:
    """Calibrates the networks. Of the opinions that learn from the seed set, only one takes part.

    That is one which is good enough without training, or else a trained one.
    """
    good = [opinion for opinion in opinions if opinion.suffices(clean, tuning)]
    learner = (good or [opinion for opinion in opinions if opinion.is_trained])[:1]
    model = answers_of(clean.seed.logits, clean.seed.features)
    states = {MAIN: calibrate_network(model, clean.labels, tuning)} | {
        opinion.name: opinion.calibrate(clean, tuning)
        for opinion in opinions
        if opinion in learner or not opinion.learns
    }
    return pack_states("network", states) | {
        # The reducer puts a target's given mix here.
        "class_prior": np.zeros_like(clean.class_mix),
        "outside": np.mean(clean.class_mix[model.logits.argmax(axis=1)] == 0),
    }


def members(opinions: Sequence[Opinion], state: Arrays) -> list[Opinion]:
    return [opinion for opinion in opinions if under(f"network/{opinion.name}", state)]


def seed_counts(state: Arrays) -> Shares:
    return state[f"network/{MAIN}/counts"]


def for_a_part(state: Arrays, new: float, missing: float) -> Arrays:
    """Returns the state for a part of a target, of whose style only the `new` share counts.

    A part may gather the target's images of classes that the seed set lacks. `missing` is their share of it,
    and their looks are no change of style.
    """
    new *= max(1 - missing, FLOOR)
    discounted = {name: state[name] / np.float32(new**2) for name in state if name.endswith("/between")}
    return state | discounted | {f"network/{MAIN}/missing_in_part": np.asarray(missing)}


def networks_of(opinions: Sequence[Opinion], state: Arrays, sample: Outputs) -> list[Network]:
    """Returns the model's and the members' answers, with their states."""
    model = Answers(np.asarray(sample.logits), np.asarray(sample.features))
    networks = [Network(model, under(f"network/{MAIN}", state))]
    for opinion in members(opinions, state):
        own = under(f"network/{opinion.name}", state)
        networks.append(Network(opinion.answers(own, sample), own))
    return networks


def read_panel(
    opinions: Sequence[Opinion],
    tuning: Tuning,
    state: Arrays,
    sample: Outputs,
    given: Shares | None,
    believed: bool = False,
) -> Reading:
    """Reads a set's true classes. With `believed`, its own mix is taken whatever its style."""
    reaches = [opinion.reach(tuning) for opinion in members(opinions, state)]
    reach = None if believed else max(reaches, default=tuning.readable_style_alone)
    counts = seed_counts(state)
    return read_classes(networks_of(opinions, state, sample), counts / counts.sum(), given, reach, tuning)


def believed_mix(opinions: Sequence[Opinion], tuning: Tuning, state: Arrays, sample: Outputs) -> Shares:
    return read_panel(opinions, tuning, state, sample, None, believed=True).probabilities.mean(axis=0)


def table_for(
    opinions: Sequence[Opinion], tuning: Tuning, state: Arrays, real: RealSet, given: Shares | None
) -> JointTable:
    """Returns a target's joint table, under the `given` class mix if there is one."""
    sample = jax.tree.map(itemgetter(slice(MOST_JUDGED)), jax.device_get(real.sample))
    count, reading = len(sample.logits), read_panel(opinions, tuning, state, sample, given)
    table = table_of(reading, real.indices[:count], real.predicted[:count], seed_counts(state), given)
    return replace(table, logits=sample.logits)


def table_with_doubt(opinions: Sequence[Opinion], tuning: Tuning, state: Arrays, real: RealSet) -> JointTable:
    """Returns it under the target's own prior."""
    table = table_for(opinions, tuning, state, real, real.class_prior)
    if not real.is_prior_estimated:
        return table
    # The user asks for the target's own mix to be believed, which makes it no surer.
    free = table_for(opinions, tuning, state, real, None)
    assert free.doubt is not None
    by_mix = tuple(np.add(free.doubt.by_mix, free.accuracy - table.accuracy).tolist())
    return replace(table, mix_source="estimated", doubt=free.doubt._replace(by_mix=by_mix))


def _by_image(
    opinions: Sequence[Opinion], tuning: Tuning, sample: Outputs, state: Arrays
) -> Float[np.ndarray, "n 2"]:
    given = state["class_prior"] if state["class_prior"].any() else None
    reading = read_panel(opinions, tuning, state, sample, given)
    p_correct = at_classes(reading.probabilities, np.asarray(sample.logits).argmax(axis=1))
    learns = any(opinion.is_trained for opinion in members(opinions, state))
    return np.stack(
        [p_correct, np.full_like(p_correct, learns * (1 - reading.model_weight**tuning.handover))], 1
    )


def joint_representation(opinions: Sequence[Opinion], tuning: Tuning) -> Representation:
    """Makes each prediction's chance in the joint table, and the meta-set's weight against that."""
    return Representation(
        JOINT,
        partial(_by_image, opinions, tuning),
        reduce="host",
        fit=partial(fit_panel, opinions, tuning),
        cap=MOST_JUDGED,
        requires=[opinion.name for opinion in opinions],
        entries=("correct", "learned share"),
        by_image=True,
    )
