"""What is inferred about a model is stated, can be overridden, and never harms the model."""

import logging
from types import ModuleType

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import softmax

import autoeval
from autoeval import InputError
from autoeval.models.inspection import GivenModel
from autoeval.models.outputs import ClassMaps
from autoeval.tasks.choice import choose_task
from autoeval.tasks.task import GivenData
from tests.helpers import checked_model, outputs_on

IMAGES = np.random.default_rng(0).random((20, 6, 6, 1), np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal((36, 4), np.float32)
LOGITS = IMAGES.reshape(20, -1) @ WEIGHTS


def linear_layer(images, weights=WEIGHTS):
    return images.reshape(len(images), -1) @ weights


def assert_right_logits(model):
    np.testing.assert_allclose(outputs_on(model, IMAGES).logits, LOGITS, atol=1e-5)


class LendsItsWeights:
    """As Keras's `predict` does, it gives its weights away for the call. A failed call loses them."""

    def __init__(self, convert):
        self.weights, self.convert = jnp.asarray(WEIGHTS), convert

    def predict(self, images):
        weights, self.weights = self.weights, None
        logits = linear_layer(np.asarray(images), np.asarray(weights))
        self.weights = jnp.array(weights)
        return self.convert(logits)


class KeepsItsInput:
    def __call__(self, images):
        self.last = 1 * images
        return linear_layer(images)


class NeedsJaxAndKeepsItsInput:
    def __call__(self, images):
        self.last = images.at[0].add(0)
        return linear_layer(images)


def overwrites(images):
    images[0, 0, 0] += 0
    return linear_layer(images)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: linear_layer(np.asarray(x)), "does not return JAX arrays"),
        (overwrites, "does not take JAX arrays (TypeError"),
        (lambda x: linear_layer(x / 255 if x.max() > 1 else x), "cannot trace it (TracerBoolConversionError"),
        (LendsItsWeights(np.asarray).predict, "does not return JAX arrays"),
        (LendsItsWeights(jnp.asarray).predict, "changes its own state"),
        (KeepsItsInput(), "changes its own state"),
        (NeedsJaxAndKeepsItsInput(), "changes its own state"),
    ],
)
def test_a_model_runs_on_the_host_for_a_stated_reason(model, reason, capsys):
    checked = checked_model(model, IMAGES)
    assert checked.on_host and reason in capsys.readouterr().err
    assert_right_logits(checked)


STATEFUL = KeepsItsInput()
MODULE = ModuleType("mine")
MODULE.inner = ModuleType("mine.inner")
MODULE.inner.net = STATEFUL


class CallsAGlobal:
    def __call__(self, images):
        return self.run(images)

    def run(self, images):
        return STATEFUL(images)


class InheritsTheCall(CallsAGlobal):
    pass


@pytest.mark.parametrize(
    "model",
    [lambda x: sum(STATEFUL(each) for each in [x]), lambda x: MODULE.inner.net(x), InheritsTheCall()],
    ids=["in a generator", "in a module", "in a method"],
)
def test_state_is_found_however_the_model_reaches_it(model):
    assert checked_model(model, IMAGES).on_host
    with pytest.raises(InputError, match="changes its own state"):
        checked_model(model, IMAGES, bfloat16=True)
    assert not isinstance(STATEFUL.last, jax.core.Tracer)


def test_a_jax_function_that_holds_a_pytorch_model_still_runs():
    source = pytest.importorskip("torch").nn.Linear(36, 4)
    assert_right_logits(checked_model(lambda x, source=source: linear_layer(x.at[0].add(0)), IMAGES))


def test_keras_keeps_its_weights(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    keras = pytest.importorskip("keras")
    net = keras.Sequential(
        [keras.Input((6, 6, 1)), keras.layers.Flatten(), keras.layers.Dense(4, use_bias=False)]
    )
    net.set_weights([WEIGHTS])
    for model in (net.predict, lambda x: jnp.asarray(net.predict(x, verbose=0)), net):
        assert_right_logits(checked_model(model, IMAGES))
        assert "since it is a Keras model" in capsys.readouterr().err
    compiled = checked_model(lambda x: net(x, training=False), IMAGES, on_host=False)
    assert not compiled.on_host
    assert_right_logits(compiled)
    with pytest.raises(InputError, match="JAX models only"):
        checked_model(net.predict, IMAGES, bfloat16=True)
    np.testing.assert_array_equal(net.get_weights()[0], WEIGHTS)


def test_on_host_gives_numpy_arrays_alone_and_is_stored(quick_fit, own_model, seed_set, tmp_path):
    kinds = set()

    def model(images):
        kinds.add(type(images))
        return own_model(images)

    quick_fit(model, *seed_set, on_host=True, sets=4).save(tmp_path / "evaluator")
    autoeval.load(tmp_path / "evaluator", model=model).estimate(seed_set[0])
    assert kinds == {np.ndarray}


def test_a_model_that_was_compiled_on_request_is_compiled_after_loading(
    quick_fit, own_model, seed_set, tmp_path, capsys
):
    def model(images, kept=[]):  # noqa: B006
        kept.append(jnp.zeros(1))
        return own_model(images)

    quick_fit(model, *seed_set, on_host=False, sets=4).save(tmp_path / "evaluator")
    autoeval.load(tmp_path / "evaluator", model=model)
    assert "on the host" not in capsys.readouterr().err


def test_a_network_on_the_host_keeps_its_class_names(lenet, held_out):
    named = nnx.clone(lenet)
    named.classes = tuple("jihgfedcba")
    labels = np.array(named.classes)[held_out[1]]
    assert autoeval.score(held_out[0], labels, model=named, on_host=True).accuracy > 0.9


def with_a_bug(images):
    images = images.at[:, 0].set(0)
    return linear_layer(images, WEIGHTS[:30])


def with_a_bug_on_the_host(images):
    images[:, 0] = 0
    return {"logits": linear_layer(images)}["scores"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (with_a_bug, r"\(test_guesses.py, line \d+\): TypeError: dot_general requires"),
        (lambda x: x.reshape(4, -1) @ WEIGHTS, r"on images of shape \(\d\d+, 6, 6, 1\).*dot_general"),
        (with_a_bug_on_the_host, "KeyError: 'scores'"),
        (
            lambda x: linear_layer(x.at[0].set(0)) if x.max() > 0 else 0,
            "under jax.jit.*TracerBoolConversionError",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:__array_wrap__")  # The faulty model mixes tensors with arrays.
def test_a_bug_is_reported_as_that_bug(model, message, capsys):
    with pytest.raises(InputError, match=message) as raised:
        checked_model(model, IMAGES)
    assert raised.value.__cause__ is not None and "host" not in capsys.readouterr().err


def test_a_level_on_the_logger_silences_guesses(capsys, caplog):
    with caplog.at_level(logging.WARNING, "autoeval"):
        checked_model(overwrites, IMAGES)
    assert not capsys.readouterr().err and not caplog.text


def test_probabilities_are_stated_and_can_be_overridden(capsys):
    def model(images):
        return jax.nn.softmax(linear_layer(images))

    as_probabilities = outputs_on(checked_model(model, IMAGES), IMAGES).logits
    assert "read as probabilities" in capsys.readouterr().err
    np.testing.assert_allclose(np.exp(as_probabilities), softmax(LOGITS, axis=1), atol=1e-5)
    as_logits = outputs_on(checked_model(model, IMAGES, returns="logits"), IMAGES).logits
    np.testing.assert_allclose(as_logits, softmax(LOGITS, axis=1), atol=1e-5)
    assert not capsys.readouterr().err


def test_a_layout_is_stated_and_can_be_overridden(capsys):
    def as_many_classes_as_rows(images):
        return images[:, None, :, :, 0] * np.arange(-3, 3, dtype=np.float32)[:, None, None]

    checked_model(as_many_classes_as_rows, IMAGES, ClassMaps())
    assert "read as nhwc" in capsys.readouterr().err
    found = outputs_on(
        checked_model(as_many_classes_as_rows, IMAGES, ClassMaps(layout="nchw")), IMAGES
    ).pixels
    np.testing.assert_allclose(np.exp(found), softmax(IMAGES * np.arange(-3, 3), axis=3), atol=1e-5)


def test_the_task_is_stated_and_can_be_overridden(capsys):
    def maps(images):
        return images[..., 0] - 0.5

    def chosen(model, labels, task=None):
        return choose_task(task, GivenModel(model), GivenData(IMAGES, labels)).name, capsys.readouterr().err

    masks = IMAGES[..., 0] > 0.5
    for model, labels, task in [
        (linear_layer, np.arange(20), "classification"),
        (maps, masks, "segmentation"),
    ]:
        name, said = chosen(model, labels)
        assert name == task and f"The task is {task}, since" in said
    assert chosen(maps, masks, "classification") == ("classification", "")
    with pytest.raises(InputError, match="task must be classification or multilabel or segmentation"):
        autoeval.fit(maps, IMAGES, masks, task="detection")


WIDE = np.random.default_rng(2).standard_normal((36, 3000), np.float32)


class Layers(nnx.Module):
    def __init__(self):
        self.weights = nnx.Param(jnp.asarray(WIDE))

    def __call__(self, images):
        return linear_layer(images, self.weights[...])


def in_a_loop(images):
    return jax.lax.map(lambda image: image.ravel() @ WIDE, images)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: linear_layer(x, WIDE),
        lambda x: linear_layer(x, np.float64(WIDE.T).T),
        jax.jit(lambda x: linear_layer(x, WIDE)),
        in_a_loop,
        lambda x: linear_layer(x, WIDE) + (np.full(3000, len(x), np.float32) - jnp.float32(len(x))),
        Layers(),
        (
            linen.Sequential([lambda x: x.reshape(len(x), -1), linen.Dense(3000, use_bias=False)]),
            {"layers_1": {"kernel": WIDE}},
        ),
    ],
    ids=["closure", "float64", "jit", "loop", "with an array that depends on the batch size", "NNX", "Linen"],
)
def test_weights_are_arguments_of_compiled_code(model):
    checked = checked_model(model, IMAGES)
    program = jax.jit(checked.forward).lower(checked.params, IMAGES)
    assert len(program.as_text()) < WIDE.nbytes / 10
    np.testing.assert_allclose(
        program.compile()(checked.params, IMAGES).logits, linear_layer(IMAGES, WIDE), atol=1e-4
    )
