"""An evaluator's file holds no picture of the user's images, unless they ask."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from scipy.stats import binom

import autoeval
from autoeval.data.duplicates import find_copies, hashes_of, signatures_of
from autoeval.data.preprocessing import Preprocessing
from autoeval.metaset.identity import probe_images
from tests.data.test_duplicates import clouds
from tests.fixtures import cases

JPEG = b"\xff\xd8\xff\xe0"
RELEASED = Path(cases.__file__).parent / "0b495f1"


def assert_has_no_picture(path):
    """The probe images are those that any other seed set gives."""
    arrays = safetensors.numpy.load_file(path)
    assert JPEG not in path.read_bytes() and not [name for name in arrays if "signatures" in name]
    np.testing.assert_array_equal(arrays["fingerprint/probes"], probe_images(32, Preprocessing(12, 12, 1)))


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


def test_pictures_are_saved_if_asked_for(own_model, seed_set, tmp_path, few_ops):
    autoeval.fit(own_model, *seed_set, sets=60, set_size=50, pictures=True).save(tmp_path / "e")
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
        [hashes_of(signatures_of(each[None])).values for each in (image, 0.8 * image + 0.2 * other)]
        for image, other in zip(images, others, strict=True)
    ]
    # The hashes are sorted, which makes their highest bits alike.
    differing = np.bitwise_count(np.bitwise_xor(*np.stack(pairs, axis=1)) % 2**40).sum()
    assert binom.cdf(differing, 60 * 2 * 40, 0.5) == pytest.approx(0.5, abs=0.499)


def test_images_on_one_template_are_no_copies():
    images = (0.97 * clouds(1) + 0.03 * clouds(400, 1)).clip(0, 1)
    signatures = signatures_of(np.concatenate([images, images[:1]]))
    found = find_copies(signatures[200:], hashes_of(signatures[:200]))
    assert np.flatnonzero(found[:, 1]).tolist() == [200]
