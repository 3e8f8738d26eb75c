import jax
import numpy as np
import pytest
from flax import nnx

import autoeval
from autoeval.data.preprocessing import Preprocessing
from autoeval.models.networks.lenet import LeNet5
from tests.helpers import read_images


def accuracy(model, images, labels):
    logits, _ = model(model.preprocessing(images) / np.float32(255))
    return np.mean(np.array(model.classes)[logits.argmax(axis=1)] == labels.astype(str))


@pytest.mark.parametrize("shape", [(28, 28, 3), (12, 16, 1)])
def test_the_fused_layers_equal_plain_convolution_and_pooling(shape):
    model = LeNet5(Preprocessing(*shape), tuple("abc"), nnx.Rngs(0))
    model.conv1.bias[...] = np.linspace(-0.2, 0.2, 6, dtype=np.float32)
    images = maps = np.random.default_rng(0).random((5, *shape), np.float32)
    with jax.default_matmul_precision("highest"):
        for layer in (model.conv1, model.conv2):
            maps = nnx.max_pool(nnx.relu(layer(maps)), (2, 2), (2, 2))
        expected = nnx.relu(model.dense2(nnx.relu(model.dense1(maps.reshape(5, -1)))))
        logits, features = model(images)
        np.testing.assert_allclose(features, expected, atol=1e-5)
        np.testing.assert_allclose(logits, model.head(expected), atol=1e-5)


def test_training_learns_the_bundled_digits(lenet, held_out):
    assert accuracy(lenet, *held_out) > 0.93


@pytest.mark.slow
def test_training_reaches_the_goal_on_mnist(real_data):
    train, test = (
        read_images(
            real_data / f"digits/mnist/{part}-images-idx3-ubyte.gz", Preprocessing(28, 28, 3), labelled=True
        )
        for part in ("train", "t10k")
    )
    assert accuracy(autoeval.train(train.images, train.labels, epochs=2), test.images, test.labels) >= 0.985


def test_labels_from_one_or_by_name_train_the_same_network(digits):
    images, labels = digits[0][:200], digits[1][:200] % 3
    plain, shifted, named = (
        autoeval.train(images, each, size=12, epochs=2)
        for each in (labels, labels + 1, np.array(["ant", "bee", "cat"])[labels])
    )
    assert (shifted.classes, named.classes) == (("1", "2", "3"), ("ant", "bee", "cat"))
    for model in (shifted, named):
        np.testing.assert_allclose(model.head.kernel[...], plain.head.kernel[...], atol=1e-5)


def test_a_saved_model_gives_the_same_outputs(lenet, held_out, tmp_path):
    autoeval.save_model(lenet, tmp_path / "model")
    loaded, images = autoeval.load_model(tmp_path / "model"), held_out[0] / np.float32(255)
    assert (loaded.classes, loaded.preprocessing) == (lenet.classes, lenet.preprocessing)
    np.testing.assert_array_equal(loaded(images)[0], lenet(images)[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": np.zeros(20)}, "at least two classes"),
        ({"size": 30}, "multiple of 4"),
        ({"channels": 2}, "1 or 3"),
        ({"epochs": 0}, "epochs must be"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_training_settings_name_the_cause(digits, changes, message):
    with pytest.raises(autoeval.InputError, match=message):
        autoeval.train(**{"images": digits[0][:20], "labels": digits[1][:20], **changes})
