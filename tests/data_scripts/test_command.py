"""The scripts against a loopback server that holds small files in the publishers' formats."""

import bz2
import gzip
import hashlib
import io
import re
import struct
import sys
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from autoeval.cli.running import run
from autoeval.data.readers import read_images
from data_scripts import digits
from data_scripts.command import app

RNG = np.random.default_rng(0)
LABELS = np.arange(10, dtype=np.uint8)
MNIST, USPS, SVHN = (RNG.integers(0, 256, (10, *s), np.uint8) for s in [(28, 28), (16, 16, 1), (32, 32, 3)])


def published_files():
    files = {}
    for name in digits.MNIST:
        array = MNIST if "images" in name else LABELS
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        files[f"{name}.gz"] = gzip.compress(header + array.tobytes())
    lines = (
        " ".join([str(label + 1), *(f"{i}:{v / 127.5 - 1:.6f}" for i, v in enumerate(image.ravel(), 1))])
        for label, image in zip(LABELS, USPS, strict=True)
    )
    files["usps.bz2"] = files["usps.t.bz2"] = bz2.compress(" \n".join(lines).encode())
    savemat(
        mat := io.BytesIO(), {"X": SVHN.transpose(1, 2, 3, 0), "y": np.where(LABELS, LABELS, 10)[:, None]}
    )
    with zipfile.ZipFile(coco := io.BytesIO(), "w") as archive:
        archive.mkdir("train2017")
        for index in range(30):
            with archive.open(f"train2017/{index:012}.jpg", "w") as member:
                Image.fromarray(RNG.integers(0, 256, (240, 320, 3), np.uint8)).save(member, "JPEG")
    return {**files, "test_32x32.mat": mat.getvalue(), "train2017.zip": coco.getvalue()}


FILES = published_files()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._send_headers()

    def do_GET(self):
        body = self._send_headers()
        if self.server.sent >= self.server.cut_after:
            body = body[: len(body) // 2]
        self.server.sent += len(body)
        self.wfile.write(body)

    def _send_headers(self):
        body = self.server.files.get(self.path[1:], b"")
        asked = self.server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.send_response(404 if not body else 206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(body)}")
            body = body[int(asked[1]) : int(asked[2]) + 1]
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.sent, server.cut_after, server.ranges = dict(FILES), 0, np.inf, True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def build(server, tmp_path, monkeypatch):
    """Runs the command with the checksums of our small files, and returns its error, if any."""

    def digest(content):
        return hashlib.sha256(content).hexdigest()

    def pinned(file):
        return replace(file, checksum=f"sha256:{digest(FILES[file.name])}")

    mnist = {n: (digest(FILES[f"{n}.gz"]), digest(gzip.decompress(FILES[f"{n}.gz"]))) for n in digits.MNIST}
    monkeypatch.setattr(digits, "MNIST", mnist)
    monkeypatch.setattr(digits, "USPS", {name: pinned(file) for name, file in digits.USPS.items()})
    monkeypatch.setattr(digits, "SVHN", pinned(digits.SVHN))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def command(*arguments):
        fixed = ["--out", tmp_path / "data", "--mirror", f"http://127.0.0.1:{server.server_port}"]
        monkeypatch.setattr(
            sys, "argv", ["data_scripts", *map(str, [*fixed, "--photographs", 4, *arguments])]
        )
        with pytest.raises(SystemExit) as ended:
            run(app, "data_scripts")
        return ended.value.code

    return command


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
        read = read_images(data / "digits" / name, None, labelled=True)
        np.testing.assert_array_equal(read.images, images)
        np.testing.assert_array_equal(read.labels, LABELS)
    assert [Image.open(io.BytesIO(p.read_bytes())).size for p in files_in(data / "backgrounds")] == [
        (256, 192)
    ] * 4


def test_builds_the_whole_folder(build, tmp_path):
    assert not build()
    assert_complete(tmp_path / "data")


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
        elif unpacked and name.endswith(".zip"):
            zipfile.ZipFile(io.BytesIO(content)).extractall(own)
        else:
            (own / name).write_bytes(content)
    assert not build("--from", own.parent)
    assert server.sent == 0
    assert_complete(tmp_path / "data")


def test_a_cut_off_download_leaves_nothing_and_a_second_run_completes(build, server, tmp_path):
    server.cut_after = 0
    assert build().count("cut off") == 4
    assert files_in(tmp_path / "data") == []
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
