"""The retinal vessel domains: their layout and processing, and how their folders are replaced."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from data_scripts import retinal_vessels
from data_scripts.repositories import digest_of
from tests.data_scripts.small_domains import github_archive, shade

# For each written name: the photograph, the mask, and a file beside them that should not be read.
PATHS = {
    ("chase_db1", "Image_01L"): (
        "CHASEDB1/images/Image_01L.jpg",
        "CHASEDB1/labels1/Image_01L_1stHO.png",
        "CHASEDB1/labels2/Image_01L_2ndHO.png",
    ),
    ("drive", "01_test"): (
        "DRIVE/test/images/01_test.tif",
        "DRIVE/test/1st_manual/01_manual1.gif",
        "DRIVE/test/2nd_manual/01_manual2.gif",
    ),
    ("drive", "21_training"): (
        "DRIVE/training/images/21_training.tif",
        "DRIVE/training/1st_manual/21_manual1.gif",
        "DRIVE/training/mask/21_training_mask.gif",
    ),
    ("stare", "im0001"): (
        "STARE/stare-images/im0001.ppm",
        "STARE/labels-ah/im0001.ah.ppm",
        "STARE/stare-images/.DS_Store",
    ),
}
FORMATS = {"jpg": "JPEG", "png": "PNG", "tif": "TIFF", "gif": "GIF", "ppm": "PPM"}


@pytest.fixture(autouse=True)
def serve_archive(server, monkeypatch):
    """The pictures are reduced to a third, so one vessel covers 2/3 of a column and the other 1/3."""
    files = {}
    for index, (photograph, mask, other) in enumerate(PATHS.values()):
        vessels = np.zeros((12, 768), np.uint8)
        vessels[:, [3 * index, 3 * index + 2, 301]] = 255
        Image.fromarray(vessels).save(file := io.BytesIO(), FORMATS[mask[-3:]])
        content = shade(10 * index, 768, 12, "RGB", FORMATS[photograph[-3:]])
        files |= {photograph: content, mask: file.getvalue(), other: b"other"}
    read = {path: content for path, content in files.items() if content != b"other"}
    repository = replace(retinal_vessels.VESSELS, digest=digest_of(read))
    monkeypatch.setattr(retinal_vessels, "VESSELS", repository)
    server.files[f"{repository.commit}.zip"] = github_archive(repository, files)


def pixels(path):
    return np.asarray(Image.open(io.BytesIO(path.read_bytes())))


def test_each_photograph_is_reduced_with_its_first_observers_mask(build, tmp_path):
    assert not build("segmentation")
    folder = tmp_path / "data" / "segmentation"
    assert len([path for path in folder.rglob("*") if path.is_file()]) == 2 * len(PATHS)
    for index, (domain, name) in enumerate(PATHS):
        image, mask = np.full((4, 256, 3), 10 * index, np.uint8), np.zeros((4, 256), np.uint8)
        mask[:, index] = 255
        for kind, expected in {"images": image, "masks": mask}.items():
            np.testing.assert_array_equal(
                pixels(folder / domain / kind / f"{name}.png"), expected, strict=True
            )


def test_a_domain_is_replaced_only_once_it_is_complete(build, tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError(28, "No space left on device")

    folder = tmp_path / "data" / "segmentation"
    (folder / "drive").mkdir(parents=True)
    (earlier := folder / "drive" / "earlier.png").touch()
    with monkeypatch.context() as patch:
        patch.setattr(Image.Image, "save", fail)
        assert "No space left" in build("segmentation")
    assert sorted(folder.rglob("*")) == [earlier.parent, earlier]
    assert not build("segmentation")
    assert sorted(path.name for path in earlier.parent.iterdir()) == ["images", "masks"]
