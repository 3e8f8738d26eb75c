"""A target is summarised on the host, so that its length needs no compilation."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest

import autoeval
from autoeval.core.devices import tuned_jit
from autoeval.metaset import targets
from autoeval.metaset.reducer import Reducer, fit_reducer
from autoeval.metaset.representation import Clean, Representation
from autoeval.methods.builtin import EXTRA_SCORES, joined
from autoeval.methods.tuning import Tuning
from autoeval.models.outputs import Outputs
from autoeval.tasks.classification import CLASSIFICATION


@pytest.fixture
def compiled():
    names = []

    def note(event, seconds, fun_name="", **_):
        if "/compile/" in event:
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


def test_a_target_of_a_new_length_compiles_nothing(default_evaluator, digits, compiled):
    jax.jit(lambda number: number + 1)(1)
    assert compiled
    default_evaluator.estimate(digits[0][:100])
    compiled.clear()
    for count, prior in ((2, None), (37, np.ones(10)), (301, "estimate"), (1000, None)):
        assert default_evaluator.estimate(digits[0][:count], class_prior=prior).images == count
    assert compiled == []


def test_saved_outputs_compile_nothing(compiled):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=123)
    logits = 2 * np.eye(3)[labels] + rng.standard_normal((123, 3))
    autoeval.estimate_from_outputs(logits, logits[:77], labels=labels)
    assert compiled == []


def outputs_for(labels, seed):
    rng = np.random.default_rng(seed)

    def answers():
        features = np.float32(np.eye(12)[labels] * 2 + rng.standard_normal((len(labels), 12)))
        return 2 * features[:, :4], features

    others = dict(
        zip(
            ("companion", "companion_features", "second_model", "second_model_features"),
            (*answers(), *answers()),
            strict=True,
        )
    )
    return Outputs(*answers(), others)


@pytest.mark.parametrize("count", [7, 450])
def test_numpy_gives_the_row_that_the_compiled_code_gives(count, monkeypatch):
    monkeypatch.setattr(targets, "IMAGES_IN_A_BLOCK", 100)
    labels = np.arange(450) % 4
    methods = joined(
        [CLASSIFICATION.methods(["companion", "second_model"], Tuning()), *EXTRA_SCORES.values()]
    )
    chosen = [method for method in methods.representations if method.takes_numpy]
    seed, target = outputs_for(labels, 0), outputs_for(labels[:count], 1)
    reducer = fit_reducer(chosen, Clean.of_classes(seed, labels, seed))

    @tuned_jit
    def reduced(outputs):
        rows = reducer.rows(reducer.streamed, outputs)
        totals = jax.tree.map(jax.numpy.asarray, reducer.start(outputs, rows, count))
        return reducer.close(reducer.add(totals, outputs, rows, jax.numpy.arange(count), count))

    expected = reducer.finish(jax.device_get(reduced(target)), count, "")
    batches = [
        (part, jax.tree.map(lambda rows, part=part: rows[part], target))
        for part in np.array_split(np.arange(count), 7)
    ]
    found = targets.Summariser(reducer).summarise(batches, count, "").row
    assert len(found) > 20
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-3, atol=1e-3, err_msg=name)


@dataclass
class MeanOfTheMaps:
    """A dataclass cannot be hashed."""

    def __call__(self, outputs, state):
        return outputs.pixels.mean(axis=(1, 2))


@pytest.mark.parametrize("takes_numpy", [False, True])
def test_a_targets_maps_reach_a_representation(takes_numpy):
    maps = np.random.default_rng(0).random((5, 4, 4, 2), np.float32)
    mine = Representation("mine", MeanOfTheMaps(), reduce="mean", takes_numpy=takes_numpy)
    top = Representation("top", lambda outputs, state: outputs.logits.max())
    summariser = targets.Summariser(Reducer([mine, top], {"mine": {}, "top": {}}))
    row = summariser.of_outputs(Outputs(maps[:, 0, 0], maps[:, 0, 0], pixels=maps), "").row
    np.testing.assert_allclose(row["mine"], maps.mean(axis=(0, 1, 2)), rtol=1e-5)
