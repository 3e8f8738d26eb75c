"""A PDF's fonts, and text marked up with the font that has each letter."""

import unicodedata
from functools import cache
from html import escape
from itertools import groupby
from pathlib import Path

import matplotlib
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import getFont, registerFont
from reportlab.pdfbase.ttfonts import TTFont

from autoeval.report.blocks import encodable

# PDF's standard fonts cover little beyond Western European letters, so matplotlib's fonts are embedded.
PLAIN, BOLD, MONO = "DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono"

# PDF viewers supply these. Each has the letters of its national encoding.
_EAST_ASIAN = {"HeiseiKakuGo-W5": "shift_jis", "STSong-Light": "gbk", "HYGothic-Medium": "euc_kr"}


@cache
def register_fonts() -> None:
    for name in (PLAIN, BOLD, MONO):
        registerFont(TTFont(name, Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf")))
    for name in _EAST_ASIAN:
        registerFont(UnicodeCIDFont(name))


def marked_up(text: str, font: str) -> str:
    """Returns ReportLab markup in which each letter is set in a font that has it.

    A letter that no font has is written as its code point, so that different names stay distinct.
    """
    parts = []
    for run_font, run in groupby(
        unicodedata.normalize("NFC", encodable(text)), lambda letter: _font_for(letter, font)
    ):
        written = (each if run_font else f"[U+{ord(each):04X}]" for each in run)
        letters = escape("".join(written)).replace("\n", "<br/>")
        parts.append(letters if run_font in (font, None) else f'<font name="{run_font}">{letters}</font>')
    return "".join(parts)


@cache
def _font_for(letter: str, font: str) -> str | None:
    for name in (font, PLAIN):
        if letter.isspace() or (ord(letter) < 2**16 and ord(letter) in getFont(name).face.charToGlyph):
            return name
    return next(
        (name for name, encoding in _EAST_ASIAN.items() if 0 < len(letter.encode(encoding, "ignore")) < 3),
        None,
    )
