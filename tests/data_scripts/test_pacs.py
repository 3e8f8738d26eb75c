from dataclasses import replace

import numpy as np
from PIL import Image

from data_scripts import pacs
from data_scripts.repositories import digest_of
from tests.data_scripts.small_domains import github_archive, shade


def test_each_domain_is_a_reduced_subset_in_class_folders(build, server, tmp_path, monkeypatch):
    files = {f"PACS/photo/dog/{number}.jpg": shade(50, 227, 227, "RGB", "JPEG") for number in range(5)}
    files["PACS/sketch/house/n1-2.png"] = shade(200, 227, 227, "RGB", "PNG")
    monkeypatch.setattr(pacs, "PACS", replace(pacs.PACS, digest=digest_of(files)))
    monkeypatch.setattr(pacs, "_IMAGES_IN_A_DOMAIN", 3)
    server.files[f"{pacs.PACS.commit}.zip"] = github_archive(pacs.PACS, files | {"README.md": b"other"})
    assert not build("pacs")
    folder = tmp_path / "data" / "photos" / "pacs"
    assert len(list(folder.glob("photo/dog/*.jpg"))) == 3 and len(list(folder.rglob("*.*"))) == 4
    with Image.open(folder / "sketch" / "house" / "n1-2.jpg") as picture:
        np.testing.assert_array_equal(picture, np.full((160, 160, 3), 200))
