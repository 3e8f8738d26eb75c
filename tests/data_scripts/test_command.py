"""The scripts against a loopback server that holds small files in the publishers' formats."""

import bz2
import gzip
import hashlib
import io
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from autoeval.data.preprocessing import Preprocessing
from data_scripts import digits
from data_scripts.builders import BUILDERS, DEFAULT
from tests.data_scripts.small_domains import EXPECTED
from tests.data_scripts.small_files import FILES, LABELS, MNIST, PHOTOGRAPHS, SVHN, USPS
from tests.helpers import read_images


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def assert_complete(data):
    for name, images in {
        "mnist/train-images-idx3-ubyte.gz": MNIST[..., None],
        "mnist/t10k-images-idx3-ubyte.gz": MNIST[..., None],
        "usps_test.npz": USPS,
        "usps_train.npz": USPS,
        "svhn_test.npz": SVHN,
    }.items():
        read = read_images(data / "digits" / name, Preprocessing(28, 28, 3), labelled=True)
        np.testing.assert_array_equal(read.images, images)
        np.testing.assert_array_equal(read.labels, LABELS)
    for name in [*EXPECTED, "optdigits_8x8", "sudoku_wicht"]:
        assert (
            len(read_images(data / "digits" / f"{name}.npz", Preprocessing(28, 28, 3), labelled=True).labels)
            > 1
        )
    assert [Image.open(io.BytesIO(p.read_bytes())).size for p in files_in(data / "backgrounds")] == [
        (256, 192)
    ] * 4


def test_builds_the_digits_and_backgrounds_and_names_the_rest(build, tmp_path, capsys):
    assert not build()
    assert_complete(tmp_path / "data")
    last = capsys.readouterr().out.splitlines()[-1]
    assert "--all" in last and BUILDERS.keys() & re.findall(r"\w+", last) == BUILDERS.keys() - DEFAULT.keys()


def test_all_tries_every_data_set_and_leaves_out_the_one_that_needs_a_login(build, tmp_path, capsys):
    # The server has the files of the default data sets alone.
    failed = re.findall(r"(\w+): The download", build("--all"))
    assert failed == [name for name in BUILDERS if name not in (*DEFAULT, "imagenet")]
    assert "imagenet is left out" in capsys.readouterr().out
    assert_complete(tmp_path / "data")


def test_an_unknown_name_is_refused_before_any_download(build, server):
    error = build("mnist", "cifar")
    assert "no data set cifar." in error and "cifar10" in error
    assert server.sent == 0


def test_the_manual_names_every_data_set():
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "data.md").read_text("utf-8")
    assert [name for name in BUILDERS if f"`{name}`" not in manual] == []


def test_backgrounds_need_a_small_part_of_the_archive(build, server):
    assert not build("backgrounds")
    assert 0 < server.sent < len(FILES["train2017.zip"]) / 4


@pytest.mark.parametrize("unpacked", [False, True])
def test_files_that_the_user_has_need_no_download(build, server, tmp_path, unpacked):
    own = tmp_path / "own" / "raw"
    own.mkdir(parents=True)
    for name, content in FILES.items():
        if unpacked and name.endswith(".gz"):
            (own / name.removesuffix(".gz")).write_bytes(gzip.decompress(content))
        elif unpacked and name.endswith(".zip") and name != "digits.zip":
            zipfile.ZipFile(io.BytesIO(content)).extractall(own)
        else:
            (own / name).write_bytes(content)
    assert not build("--from", own.parent)
    assert server.sent == 0
    assert_complete(tmp_path / "data")


def test_a_cut_off_download_leaves_nothing_and_a_second_run_completes(build, server, tmp_path):
    server.cut_after = 0
    assert build().count("cut off") == len(DEFAULT) - 1
    # This one needs no download.
    assert [path.name for path in files_in(tmp_path / "data")] == ["optdigits_8x8.npz"]
    server.cut_after = np.inf
    assert not build()
    assert_complete(tmp_path / "data")


def test_backgrounds_cut_off_midway_keep_the_whole_photographs(build, server, tmp_path):
    server.cut_after = 150_000
    assert "cut off" in build("backgrounds")
    assert 0 < len(files_in(tmp_path / "data")) < 4
    server.cut_after = np.inf
    assert not build()
    assert_complete(tmp_path / "data")


def test_a_wrong_checksum_is_refused_and_the_other_data_sets_are_built(build, server, tmp_path):
    server.files["usps.t.bz2"] = bz2.compress(b"1 1:0.5")
    assert re.fullmatch(r"Error: usps: \S+usps.t.bz2 does not have the published checksum.*", build())
    assert not list(tmp_path.rglob("usps*"))
    assert (tmp_path / "data" / "digits" / "svhn_test.npz").exists()


def test_a_users_file_with_a_wrong_checksum_is_refused_and_kept(build, tmp_path):
    (tmp_path / "test_32x32.mat").write_text("other")
    assert "published checksum" in build("svhn", "--from", tmp_path / "test_32x32.mat")
    assert (tmp_path / "test_32x32.mat").read_text() == "other"


def test_svhn_is_grouped_by_photograph(build, tmp_path):
    assert not build("svhn")
    with np.load(tmp_path / "data" / "digits" / "svhn_test.npz") as stored:
        np.testing.assert_array_equal(stored["groups"], np.array(PHOTOGRAPHS, np.int32), strict=True)


def test_svhn_annotations_of_other_digits_are_refused(build, server, tmp_path, monkeypatch):
    other = server.files["digitStruct.csv"] = FILES["digitStruct.csv"].replace(b".png;3;", b".png;4;")
    checksum = f"sha256:{hashlib.sha256(other).hexdigest()}"
    monkeypatch.setattr(digits, "SVHN_ANNOTATIONS", replace(digits.SVHN_ANNOTATIONS, checksum=checksum))
    assert "does not list the digits" in build("svhn")
    assert not list(tmp_path.rglob("*.npz"))


def test_a_damaged_archive_member_is_refused(build, server):
    server.files["train2017.zip"] = FILES["train2017.zip"].replace(b"JFIF", b"JFIG")
    assert "Bad CRC" in build("backgrounds")


def test_a_missing_file_and_a_server_without_ranges_name_the_cause(build, server):
    server.ranges = False
    del server.files["test_32x32.mat"]
    error = build("svhn", "backgrounds")
    assert "404" in error and "not served in parts" in error


def test_the_mnist_checksums_are_those_of_the_real_files(real_data):
    for name, (_, unpacked) in digits.MNIST.items():
        content = gzip.decompress((real_data / "digits" / "mnist" / f"{name}.gz").read_bytes())
        assert hashlib.sha256(content).hexdigest() == unpacked
