"""The further digit domains: what each holds, and the checks on their sources."""

import hashlib

import numpy as np
import pytest

from data_scripts import conversion, picture_digits, uci_digits
from tests.data_scripts.small_domains import EXPECTED, FILES, MFEAT, REPOSITORIES, github_archive, shade

CAPTCHA = picture_digits.CAPTCHA
CAPTCHA_ARCHIVE = f"{CAPTCHA.commit}.zip"
CAPTCHA_FILES, _ = REPOSITORIES[picture_digits, "CAPTCHA"]


@pytest.fixture
def built(build, tmp_path):
    def arrays(name, *arguments):
        assert not build(name, *arguments)
        return load(tmp_path / "data", name)

    return arrays


def load(data, name):
    with np.load(data / "digits" / f"{name}.npz") as stored:
        return dict(stored)


def real(real_data, name):
    if not (real_data / "digits" / f"{name}.npz").exists():
        pytest.skip(f"The data folder has no {name}")
    return load(real_data, name)


def assert_expected(arrays, name):
    assert arrays.keys() == EXPECTED[name].keys()
    for key, expected in EXPECTED[name].items():
        dtype = np.int32 if key == "groups" else np.uint8
        np.testing.assert_array_equal(arrays[key], np.asarray(expected, dtype), strict=True)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_domain_holds_its_images_labels_and_groups(built, name):
    assert_expected(built(name), name)


def test_sudoku_cells_come_from_the_rectified_grid_without_the_misfitting_photographs(built):
    arrays = built("sudoku_wicht")
    assert arrays["images"].shape == (6, 32, 32, 3)
    assert arrays["labels"].tolist() == [5, 9, 2] * 2
    assert arrays["groups"].tolist() == [32] * 3 + [7] * 3
    inside = arrays["images"][:, 6:-6, 6:-6].astype(int)
    # JPEG blurs a little, and the next cell is 3 away.
    assert np.abs(inside - np.array([21, 120, 219] * 2)[:, None, None, None]).max() < 3


def test_a_subset_is_fixed_keeps_the_order_and_keeps_labels_with_their_images(built, monkeypatch):
    monkeypatch.setattr(conversion, "SUBSET_SIZE", 4)
    arrays = built("mnist_m")
    # NumPy does not promise to keep this draw, and another one would change the data sets unnoticed.
    assert arrays["images"][:, 0, 0, 0].tolist() == [2, 4, 5, 7]
    assert arrays["labels"].tolist() == [7, 5, 4, 2]


def test_a_meter_folder_gives_at_most_120_images(built, publish):
    files = {f"images/collected/gasmeter/many/1.0_{i}.jpg": shade(i, 8, 8, "RGB") for i in range(125)}
    files["images/collected/gasmeter/many/few/2.0_0.jpg"] = shade(255, 8, 8, "RGB")
    publish(picture_digits.METER, files)
    assert np.bincount(built("meter_haverland")["labels"]).tolist() == [0, 120, 1]


def test_an_archive_with_other_bytes_and_the_same_files_is_accepted(built, server):
    server.files[CAPTCHA_ARCHIVE] = github_archive(CAPTCHA, dict(reversed(CAPTCHA_FILES.items())))
    assert_expected(built("captcha"), "captcha")


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        pytest.param(
            "captcha",
            CAPTCHA_ARCHIVE,
            github_archive(CAPTCHA, CAPTCHA_FILES | {"Classify_Dataset/2.jpg": shade(21, 15, 30, "RGB")}),
            "another version",
            id="changed picture",
        ),
        pytest.param(
            "captcha",
            CAPTCHA_ARCHIVE,
            github_archive(CAPTCHA, {path.replace("2.", "3."): data for path, data in CAPTCHA_FILES.items()}),
            "another version",
            id="renamed picture",
        ),
        pytest.param("captcha", CAPTCHA_ARCHIVE, b"<html>", "damaged", id="no archive"),
        pytest.param("mfeat_pix", "mfeat-pix", b"<html>", "another file", id="no numbers"),
        pytest.param(
            "mfeat_pix",
            "mfeat-pix",
            FILES["mfeat-pix"].replace(b"6", b"5", 1),
            "another file",
            id="changed value",
        ),
    ],
)
def test_wrong_content_is_not_kept_and_a_second_run_completes(
    build, built, server, tmp_path, name, file, content, message
):
    server.files[file] = content
    error = build(name, "sudoku_antognini")
    assert error.startswith(f"Error: {name}: ") and message in error and "not kept" in error
    assert [path.name for path in (tmp_path / "data" / "digits").iterdir()] == ["sudoku_antognini.npz"]
    server.files[file] = FILES[file]
    assert_expected(built(name), name)


def test_a_second_run_downloads_nothing(build, server):
    assert not build("captcha", "mfeat_pix")
    server.files.clear()
    assert not build("captcha", "mfeat_pix")


def test_a_clone_is_read_and_a_changed_one_is_refused_and_kept(build, built, server, tmp_path):
    clone = tmp_path / "CaptchaDataset"
    (clone / "Classify_Dataset").mkdir(parents=True)
    for path, content in CAPTCHA_FILES.items():
        (clone / path).write_bytes(content)
    assert_expected(built("captcha", "--from", clone), "captcha")
    (clone / "Classify_Dataset" / "10.jpg").unlink()
    assert f"at commit {CAPTCHA.commit}" in build("captcha", "--from", clone)
    assert (clone / "Classify_Dataset" / "2.jpg").exists()
    assert server.sent == 0


def test_an_archive_saved_by_a_browser_and_mvlearns_csv_are_read(built, server, tmp_path):
    (tmp_path / f"CaptchaDataset-{CAPTCHA_ARCHIVE}").write_bytes(FILES[CAPTCHA_ARCHIVE])
    table = np.column_stack([MFEAT, np.arange(20) // 2])
    np.savetxt(tmp_path / "mfeat-pix.csv", np.vstack([[*range(240), 0], table]), "%d", ",")
    for name in ("captcha", "mfeat_pix"):
        assert_expected(built(name, "--from", tmp_path), name)
    assert server.sent == 0


def test_optdigits_8x8_spans_the_whole_range(built):
    arrays = built("optdigits_8x8")
    assert arrays["images"].shape == (1797, 8, 8, 1) and arrays["images"].max() == 255
    # The published first row of the first digit is 0 0 5 13 9 1 0 0, out of 16.
    assert arrays["images"][0, 0, :, 0].tolist() == [0, 0, 80, 207, 143, 16, 0, 0]
    assert arrays["labels"][:10].tolist() == list(range(10))


def test_the_mfeat_digest_is_that_of_the_real_values(real_data):
    values = np.rint(real(real_data, "mfeat_pix")["images"] / 255 * 6).astype(np.uint8)
    assert hashlib.sha256(values.tobytes()).hexdigest() == uci_digits.MFEAT_DIGEST
