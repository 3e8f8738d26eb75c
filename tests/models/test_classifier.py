import jax
import jax.numpy as jnp
import numpy as np
import pytest

from autoeval import InputError
from tests.helpers import checked_model, outputs_on


def outputs(model, images):
    return outputs_on(checked_model(model, images), images)


def test_without_features_the_logits_serve(own_model, held_out):
    result = outputs(own_model, held_out[0])
    np.testing.assert_allclose(result.logits, own_model(held_out[0] / 255), atol=0.05)
    np.testing.assert_array_equal(result.features, result.logits)


def test_probabilities_are_not_put_through_softmax_twice(own_model, held_out):
    logits = outputs(own_model, held_out[0]).logits
    recovered = outputs(lambda images: jax.nn.softmax(own_model(images)), held_out[0]).logits
    np.testing.assert_allclose(jax.nn.softmax(recovered), jax.nn.softmax(logits), atol=1e-5)


def test_one_hot_probabilities_give_finite_logits(own_model, held_out):
    result = outputs(lambda images: jax.nn.one_hot(own_model(images).argmax(axis=1), 10), held_out[0])
    np.testing.assert_allclose(jax.nn.softmax(result.logits).max(axis=1), 1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (3, "must be callable"),
        (lambda x: x[:, 0, :3, 0] * jnp.nan, "NaN or infinite logits"),
        (lambda x: (x[:, 0, :3, 0], 1 / x[:, 0, :3, 0]), "NaN or infinite logits or features"),
        (lambda x: x[..., 0], "N x K logits"),
        (lambda x: x[:1, 0, :3, 0], "logits of shape"),
        (lambda x: {"logits": x}, "got dict"),
        (lambda x: x.reshape(len(x), 784), "fails on images of shape"),
    ],
)
def test_faulty_models_name_the_cause(model, message, held_out):
    with pytest.raises(InputError, match=message):
        outputs(model, held_out[0])
