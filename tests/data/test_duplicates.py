import io

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_sample_images

import autoeval
from autoeval.data import duplicates
from autoeval.data.duplicates import duplicate_sets, find_copies, hashes_of, perceptual_hashes
from autoeval.data.preprocessing import Preprocessing
from tests.helpers import read_images

# The scale, and the JPEG quality if any.
COPIES = [(2, None), (0.75, None), (0.5, None), (1, 75), (1, 30), (0.75, 75)]


def copy_of(picture, scale, quality):
    size, file = (round(picture.width * scale), round(picture.height * scale)), io.BytesIO()
    picture.resize(size, Image.Resampling.BICUBIC).save(file, "JPEG" if quality else "BMP", quality=quality)
    return Image.open(file)


def signed(pictures):
    return np.concatenate([perceptual_hashes(np.atleast_3d(np.asarray(each))[None]) for each in pictures])


def clouds(count, seed=0):
    fields = gaussian_filter(np.random.default_rng(seed).normal(size=(count, 24, 24, 1)), (0, 2, 2, 0))
    return (0.5 + fields).clip(0, 1).astype(np.float32)


@pytest.fixture(scope="module")
def crops():
    """Of the bundled photographs' busy parts."""
    china, flower = load_sample_images().images
    corners = [(y, x) for y in (100, 200, 300) for x in (100, 180, 260)]
    return [Image.fromarray(each[y : y + 96, x : x + 128]) for each in (china, flower) for y, x in corners]


@pytest.mark.parametrize("how", COPIES, ids=str)
def test_resized_and_recompressed_copies_join_their_originals_alone(crops, how):
    sets = duplicate_sets(signed([*crops, *(copy_of(each, *how) for each in crops)])).reshape(2, -1)
    assert np.array_equal(*sets) and len(set(sets[0])) == len(crops)
    found = find_copies(signed([copy_of(each, *how) for each in crops]), hashes_of(signed(crops[:9])))[:, 1]
    assert found[:9].mean() > 0.5 and not found[9:].any()


def test_another_colour_or_brightness_is_no_duplicate():
    shape = clouds(1)
    variants = np.concatenate([shape * tint for tint in ([1, 0, 0], [0, 1, 0], [1, 1, 1], [0.7] * 3)])
    flat = np.ones((3, 24, 24, 3), np.float32) * np.float32([0.2, 0.2, 0.8])[:, None, None, None]
    assert duplicate_sets(perceptual_hashes(variants.astype(np.float32))).max() == 3
    a, b, c = duplicate_sets(perceptual_hashes(flat))
    assert a == b != c


def test_many_noisy_copies_form_one_set():
    rng, originals = np.random.default_rng(0), clouds(100)
    versions = originals[0] + rng.normal(0, 0.006, (8, 1, 24, 24, 1))
    copies = (versions + rng.normal(0, 0.001, (8, 20, 24, 24, 1))).reshape(-1, 24, 24, 1).clip(0, 1)
    sets = duplicate_sets(perceptual_hashes(np.concatenate([originals, copies.astype(np.float32)])))
    assert set(sets[100:]) == {sets[0]} and len(set(sets)) == 100


def test_images_on_one_template_stay_apart():
    images = (0.97 * clouds(1) + 0.03 * clouds(200, 1)).clip(0, 1)
    sets = duplicate_sets(perceptual_hashes(np.concatenate([images, images[:1]])))
    assert sets[0] == sets[-1] and len(set(sets)) == 200


def test_few_pairs_are_compared(monkeypatch):
    compared, distances = [], duplicates._distances
    monkeypatch.setattr(duplicates, "_distances", lambda a, b: compared.append(len(a)) or distances(a, b))
    assert duplicate_sets(perceptual_hashes(clouds(3000))).max() == 2999
    assert sum(compared) < 10 * 3000


@pytest.mark.parametrize("name", ["plates_easypr", "chars74k_font"])
def test_real_duplicates_and_subjects_keep_one_role(real_data, name):
    path = real_data / "digits" / f"{name}.npz"
    if not path.exists():
        pytest.skip(f"The data folder has no {name}")
    stored, result = np.load(path), autoeval.split(path)
    same = np.unique(stored["images"].reshape(3000, -1), axis=0, return_inverse=True)[1]
    assert result.duplicates >= 3000 - len(set(same)) > 200
    for keys in [same, *([stored["groups"]] if "groups" in stored else [])]:
        assert sum(len(set(keys[each])) for each in (result.training, result.validation, result.test)) == len(
            set(keys)
        )
    assert len(result.test) == pytest.approx(600, abs=60)


def test_mnist_has_hardly_a_false_match(real_data):
    (path,) = (real_data / "digits" / "mnist").glob("t10k-images*")
    signatures = perceptual_hashes(read_images(path, Preprocessing(28, 28, 1)).images)
    assert find_copies(signatures[:5000], hashes_of(signatures[5000:])).sum() <= 5
