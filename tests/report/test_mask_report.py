import base64
import csv
import io
import json
import re
import sys

import numpy as np
import pytest
from PIL import Image, ImageColor
from pypdf import PdfReader

from autoeval.cli import main
from autoeval.data.thumbnails import COLOURS

NAMES = ["=1+1 <b>&", "Сетчатка 網膜 망막", "x" * 200]


@pytest.fixture
def written(tmp_path, monkeypatch, capsys):
    """The left half is predicted, and the top half annotated, except in the last image."""
    y, x = np.indices((40, 60))
    for folder, pixels in {"p": x < 30, "a": 255 * (y < 20), "i": 0 * x + 120}.items():
        (tmp_path / folder).mkdir()
        for name in NAMES:
            blank = folder == "a" and name == NAMES[2]
            Image.fromarray(np.uint8(pixels * (not blank))).save(tmp_path / folder / f"{name}.png")
    (tmp_path / "regions.json").write_text('{"corner": [0, 0, 10, 10]}')
    monkeypatch.chdir(tmp_path)
    line = "autoeval segmentation score p a --images i --labels vessel --regions regions.json --json"
    monkeypatch.setattr(
        sys, "argv", [*line.split(), *(f"--report=r.{kind}" for kind in ("html", "pdf", "csv"))]
    )
    with pytest.raises(SystemExit) as ended:
        main()
    assert not ended.value.code
    return json.loads(capsys.readouterr().out)


def test_json_csv_page_and_pdf(written, tmp_path):
    total, *rows = written
    assert (total["image"], total["roi"], total["label"], total["dice"]) == (None, None, "vessel", 0.4)
    assert [(row["roi"], row["dice"]) for row in rows if row["image"].startswith("x")] == [
        (None, None),
        ("corner", None),
    ]

    table = list(csv.DictReader(io.StringIO((tmp_path / "r.csv").read_text("utf-8-sig"))))
    assert [row["dice"] for row in table] == [
        "-" if row["dice"] is None else str(row["dice"]) for row in written
    ]
    assert table[1]["image"] == f"'{NAMES[0]}.png" and table[0]["false_positive_area"] == "2400"

    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;b&gt;&amp;.png, region corner" in page and "<b>&" not in page
    first, *others = re.findall(r"image/jpeg;base64,([^\"]+)", page)
    picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(first))))
    found = [picture[y, x] for y, x in [(60, 100), (200, 100), (60, 300), (200, 300)]]
    assert (
        np.allclose(found, [*map(ImageColor.getrgb, COLOURS.values()), [120] * 3], atol=3)
        and len(others) == 2
    )

    pages = PdfReader(tmp_path / "r.pdf").pages
    text = "".join(each.extract_text() for each in pages).replace("\n", "")
    assert all(part in text for part in (NAMES[0], *NAMES[1].split(), NAMES[2], "0.4000", "2,400"))


def test_a_foreign_page_is_not_replaced(written, tmp_path, monkeypatch):
    def report_to(name):
        monkeypatch.setattr(sys, "argv", ["autoeval", "segmentation", "score", "p", "a", f"--report={name}"])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code

    (tmp_path / "notes.html").write_text("<p>my notes</p>")
    assert "would be lost" in report_to("notes.html") and not report_to("r.html")
    assert (tmp_path / "notes.html").read_text() == "<p>my notes</p>"
