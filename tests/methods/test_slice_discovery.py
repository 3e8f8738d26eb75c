import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_sample_image

from autoeval.data.thumbnails import appearance_of, differences
from autoeval.methods.slice_discovery import new_cluster, novelty


def points(seed, count=400, shares=(), seed_share=0.0):
    """Noise with clusters. The seed set's mean is at 0, and it has `seed_share` of the first cluster."""
    rng = np.random.default_rng(seed)
    cluster = rng.choice(len(shares) + 1, count, p=[*shares, 1 - sum(shares)])
    centres = np.vstack([9 * np.eye(len(shares), 60), np.zeros(60)])
    return (rng.normal(size=(count, 60)) + centres[cluster] - seed_share * centres[0]).astype("f"), cluster


@pytest.mark.parametrize("shares", [(0.1,), (0.4,), (0.7,), (0.15, 0.25)])
@pytest.mark.parametrize("count", [200, 2500])
def test_planted_clusters_are_found(shares, count):
    rows, cluster = points(0, count, shares)
    for _ in shares:
        members = new_cluster(rows, 300)
        assert np.mean(cluster[members] < len(shares)) > 0.98
        rows, cluster = rows[~members], cluster[~members]
        if np.mean(cluster < len(shares)) < 0.02:
            break
    assert np.mean(cluster < len(shares)) < 0.02 and new_cluster(rows, 300) is None


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_a_cluster_that_the_seed_set_has_too_is_not_new(share):
    assert all(new_cluster(points(seed, 400, (share,), share)[0], 300) is None for seed in range(10))


def test_a_shift_of_all_images_is_no_slice():
    assert new_cluster(points(0, 400, (0.3,), 0.3)[0] + 2 * np.eye(60)[1], 300) is None


def test_a_shift_that_hits_some_images_harder_is_no_slice():
    rows, cluster = points(0, 1000, (0.3,))
    rows[:, 0] -= 5 * (cluster == 0)
    assert np.mean(cluster[new_cluster(rows, 300)] == 0) > 0.9
    assert new_cluster(rows + 6 * np.eye(60, dtype="f")[1], 300) is None


@pytest.mark.parametrize("share", [0.05, 0.3, 0.6])
def test_a_slice_is_novel_only_if_the_seed_set_lacked_it(share):
    for seed_share, (least, most) in {0: (0.95, 1), share: (0, 0.4)}.items():
        rows, cluster = points(0, 2000, (share,), seed_share)
        assert least <= novelty(rows, np.flatnonzero(cluster == 0), 1000) <= most
    assert novelty(rows + 5, np.flatnonzero(cluster == 0), 1000) == novelty(rows, np.arange(0), 1000) == 1


@pytest.mark.parametrize("rows", [np.zeros((100, 8)), np.ones((100, 8)), np.eye(3), np.ones((1, 4))])
def test_identical_or_few_images_have_no_clusters(rows):
    assert new_cluster(rows.astype("f"), 300) is None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda images: images[::-1], []),
        (lambda images: 0.15 * images, ["darker"]),
        (lambda images: 0 * images, ["darker"]),
        (lambda images: 0.3 * gaussian_filter(images, (0, 2, 2, 0)), ["darker", "blurred"]),
        (lambda images: images.mean(axis=3, keepdims=True).repeat(3, 3), ["less colourful"]),
    ],
)
def test_only_a_real_change_of_appearance_is_named(change, words):
    rng, photograph = np.random.default_rng(0), load_sample_image("china.jpg") / 255
    images = np.stack(
        [photograph[y : y + 200 : 4, x : x + 200 : 4] for y, x in rng.integers(0, 220, (64, 2))]
    )
    assert differences(appearance_of(change(images[:32])), appearance_of(images[32:])) == words


def test_light_is_that_of_the_whole_image(digits):
    images = np.pad(digits[0][:64] / 255, [(0, 0), (1, 1), (1, 1), (0, 0)])
    usual = appearance_of(images)
    assert differences(appearance_of(0.3 * images + 0.12), usual) == ["lower in contrast"]
    assert differences(appearance_of(0.7 * images + 0.3), usual) == ["brighter"]
