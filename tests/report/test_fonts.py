import re

import pypdf
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.t2CharStringPen import T2CharStringPen

from autoeval.report import fonts
from autoeval.report import fonts as system_fonts
from autoeval.report.blocks import Heading, Text
from autoeval.report.documents import write_document

CHEROKEE, YI = "\N{CHEROKEE LETTER TSA}", "\N{YI SYLLABLE IT}"


@pytest.fixture
def only_cherokee(tmp_path, monkeypatch):
    """The system has a damaged font, and an OpenType font with one letter."""
    pen = T2CharStringPen(600, None)
    pen.moveTo((0, 0))
    pen.curveTo((0, 700), (500, 700), (500, 0))
    pen.closePath()
    builder, names = FontBuilder(1000, isTTF=False), [".notdef", "tsa"]
    builder.setupGlyphOrder(names)
    builder.setupCharacterMap({ord(CHEROKEE): "tsa"})
    builder.setupCFF("One", {}, dict.fromkeys(names, pen.getCharString()), {})
    builder.setupHorizontalMetrics(dict.fromkeys(names, (600, 0)))
    builder.setupHorizontalHeader()
    builder.save(tmp_path / "one.otf")
    (tmp_path / "cut.ttf").write_bytes(b"no font")
    monkeypatch.setattr(system_fonts, "findSystemFonts", lambda: list(map(str, tmp_path.glob("*.?tf"))))
    monkeypatch.setattr(fonts, "_system_fonts", {})


def test_a_letter_is_set_in_a_system_font_or_else_spelled_out(only_cherokee, tmp_path):
    write_document(tmp_path / "r.pdf", [Heading("Names", 1), Text(f"a{CHEROKEE} {YI} 猫")])
    assert f"a{CHEROKEE} [U+A000] 猫" in pypdf.PdfReader(tmp_path / "r.pdf").pages[0].extract_text()


def test_right_to_left_names_are_turned_and_joined():
    fonts.register_fonts("")
    assert fonts.marked_up("a אב 12 גד.png", fonts.PLAIN) == "a דג 12 בא.png"
    assert re.fullmatch("[\ufe70-\ufeff]{3}", fonts.marked_up("قطة", fonts.PLAIN))
