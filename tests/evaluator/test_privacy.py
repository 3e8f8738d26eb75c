"""An evaluator's file holds no picture of the user's images, unless they ask."""

from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from scipy.ndimage import gaussian_filter
from scipy.stats import binom
from sklearn.preprocessing import normalize

import autoeval
from autoeval.data.duplicates import find_copies, hashes_of, perceptual_hashes
from autoeval.data.preprocessing import Preprocessing
from autoeval.metaset.identity import pattern_images
from tests.data.test_duplicates import clouds
from tests.fixtures import cases
from tests.helpers import BRIEF_TUNING, LIGHT_WIDE

JPEG = b"\xff\xd8\xff\xe0"
RELEASED = Path(cases.__file__).parent / "0b495f1"


def assert_has_no_picture(path):
    """The probe images are those that any other seed set gives."""
    arrays = safetensors.numpy.load_file(path)
    assert JPEG not in path.read_bytes() and not [name for name in arrays if "signatures" in name]
    np.testing.assert_array_equal(arrays["fingerprint/probes"], pattern_images(32, Preprocessing(12, 12, 1)))


def test_a_file_has_no_pictures_but_still_finds_duplicates(evaluator, seed_set, held_out, tmp_path):
    evaluator.save(tmp_path / "e")
    assert_has_no_picture(tmp_path / "e")
    loaded = autoeval.load(tmp_path / "e")
    result = loaded.estimate(np.concatenate([held_out[0][1:], seed_set[0][:1]]))
    assert (
        "1 of the 297 checked" in {each.code: each.message for each in result.warnings}["overlaps_seed_set"]
    )
    autoeval.write_report(tmp_path / "r.html", loaded, {"target": result})
    assert 'alt="The target"' in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.slow
def test_pictures_are_saved_if_asked_for(own_model, seed_set, tmp_path):
    settings = {"recipe": LIGHT_WIDE, "sets": 60, "set_size": 50, "intervals": False}
    settings["tuning"] = BRIEF_TUNING | {"network_steps": 1, "trees": 1}
    autoeval.fit(own_model, *seed_set, pictures=True, **settings).save(tmp_path / "e")
    autoeval.load(tmp_path / "e", model=own_model).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes().count(JPEG) == 61


def test_an_older_evaluator_loses_its_pictures_when_it_is_saved_again(tmp_path):
    assert JPEG in (RELEASED / "paper.autoeval").read_bytes()
    autoeval.load(RELEASED / "paper.autoeval").save(tmp_path / "e")
    assert_has_no_picture(tmp_path / "e")
    result = autoeval.load(tmp_path / "e").estimate(cases.SEED_SET[0][:297])
    assert "overlaps_seed_set" in [each.code for each in result.warnings]


def test_a_hashs_bits_say_nothing_of_how_alike_two_images_are():
    images, others = clouds(60), clouds(60, 1)
    pairs = [
        [hashes_of(perceptual_hashes(each[None])).values for each in (image, 0.8 * image + 0.2 * other)]
        for image, other in zip(images, others, strict=True)
    ]
    # The hashes are sorted, which makes their highest bits alike.
    differing = np.bitwise_count(np.bitwise_xor(*np.stack(pairs, axis=1)) % 2**40).sum()
    assert binom.cdf(differing, 60 * 2 * 40, 0.5) == pytest.approx(0.5, abs=0.499)


def test_images_on_one_template_are_no_copies():
    images = (0.97 * clouds(1) + 0.03 * clouds(400, 1)).clip(0, 1)
    signatures = perceptual_hashes(np.concatenate([images, images[:1]]))
    found = find_copies(signatures[200:], hashes_of(signatures[:200]))
    assert np.flatnonzero(found[:, 1]).tolist() == [200]


def likeness(path, pictures):
    """The largest correlation of any stored row with any one picture, beyond what all pictures share."""
    pictures = np.float64(pictures).reshape(len(pictures), -1)
    usual, width = pictures.mean(axis=0), pictures.shape[1]
    arrays = [array for array in safetensors.numpy.load_file(path).values() if array.size >= width]
    stored = [
        np.zeros((1, width)),
        *(array.reshape(-1, width) for array in arrays if array.size % width == 0),
    ]
    stored += [array.T for array in arrays if array.ndim == 2 and len(array) == width]
    plain = np.linalg.qr(np.stack([np.ones(width), usual], axis=1)).Q
    rows, pictures = (
        normalize(each - each @ plain @ plain.T) for each in (np.concatenate(stored, dtype=float), pictures)
    )
    return np.abs(rows @ pictures.T).max()


@pytest.fixture(scope="module")
def blots():
    """No two are alike, so a row that resembles one gives it away. They are fewer than their pixels."""
    fields = gaussian_filter(
        np.random.default_rng(0).normal(size=(200, 24, 24, 1)), (0, 1, 1, 0), mode="wrap"
    )
    return np.float32((0.5 + 0.6 * fields).clip(0, 1)), np.arange(200) % 2


def small_cnn(images):
    kernel = np.float32(np.random.default_rng(0).random((3, 3, 1, 2)))
    maps = jax.lax.conv_general_dilated(
        images, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    features = jax.nn.relu(maps - 1).reshape(len(images), -1)
    return features[:, 300:500:100], features


def test_flattened_feature_maps_are_not_stored_and_the_distance_stays_exact(quick_fit, blots, tmp_path):
    evaluator = quick_fit(
        small_cnn, *blots, sets=4, only=["linear", "linear_mmd", "linear_sliced_wasserstein"]
    )
    evaluator.save(tmp_path / "e")
    features = normalize(small_cnn(blots[0])[1])
    safetensors.numpy.save_file({"one": features[7]}, tmp_path / "leak")
    assert likeness(tmp_path / "e", features) < 0.7 < likeness(tmp_path / "leak", features)

    target = blots[0][:100, ::-1] ** 2
    expected = autoeval.frechet_distance(features, normalize(small_cnn(target)[1]))
    found = autoeval.load(tmp_path / "e", model=small_cnn).estimate(target).representations["fd"][0]
    assert found == pytest.approx(expected, abs=1e-4) and expected > 0.01


def test_a_metaset_knows_a_users_op_without_a_picture(blots, tmp_path):
    dim = autoeval.Op("dim", lambda image, share, key: image * share)
    settings = {"recipe": autoeval.Recipe("mine", [autoeval.Step(dim, 0.5, 1)]), "sets": 4, "set_size": 100}
    autoeval.make_metaset(lambda x: x[:, 0, :2, 0], *blots, metaset=tmp_path, only=["linear"], **settings)
    assert 0 < max(likeness(path, blots[0]) for path in tmp_path.iterdir()) < 0.7
