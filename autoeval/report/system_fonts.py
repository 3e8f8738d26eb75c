"""Finds fonts on this system for letters that the report's own fonts lack."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fontTools.fontBuilder import FontBuilder
from fontTools.pens.cu2quPen import Cu2QuPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib import TTFont as FontFile
from matplotlib.font_manager import findSystemFonts
from matplotlib.ft2font import FT2Font
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont

from autoeval.core.storage import digest


def register_system_fonts(letters: set[str]) -> dict[str, str]:
    """Registers fonts for as many of the letters as possible, and returns each letter's font name."""
    coverage, fonts = dict(_coverage(letters)) if letters else {}, dict[str, str]()
    while coverage:
        # Few fonts with many letters each keep a word in one font.
        path = max(coverage, key=lambda each: len(coverage[each] - fonts.keys()))
        if found := coverage.pop(path) - fonts.keys():
            name = f"system-{digest(path + ''.join(sorted(found)), {})[:12]}"
            with suppress(Exception):  # A font may be damaged, or forbid embedding. The next one is tried.
                font = TTFont(name, _as_true_type(path, found, name))
                font.face.name = name.encode()  # ReportLab takes fonts of one face name for the same.
                registerFont(font)
                fonts |= dict.fromkeys(found, name)
    return fonts


def _coverage(letters: set[str]) -> Iterator[tuple[str, set[str]]]:
    """Yields the fonts that have any of the letters, with plain ones first."""

    def plainness(path: str) -> tuple[bool, bool, int, str]:
        name = Path(path).stem.lower()
        return "bold" in name or "italic" in name or "oblique" in name, "sans" not in name, len(name), name

    for path in sorted(findSystemFonts(), key=plainness):
        with suppress(OSError, RuntimeError):
            font = FT2Font(path)
            if found := {each for each in letters if font.get_char_index(ord(each))}:
                yield path, found


def _as_true_type(path: str, letters: set[str], name: str) -> str | io.BytesIO:
    """ReportLab embeds only TrueType outlines. So the letters of an OpenType font are redrawn as those."""
    with FontFile(path, fontNumber=0, lazy=True) as font:
        if "glyf" in font:
            return path
        shapes, names, em = font.getGlyphSet(), font.getBestCmap(), font["head"].unitsPerEm
        glyph_of = {ord(each): names[ord(each)] for each in letters}
        glyphs, metrics = {}, {}
        for glyph in dict.fromkeys([".notdef", *glyph_of.values()]):
            pen = TTGlyphPen(None)
            shapes[glyph].draw(Cu2QuPen(pen, max_err=em / 1000, reverse_direction=True))
            glyphs[glyph], metrics[glyph] = pen.glyph(), font["hmtx"][glyph]
    builder = FontBuilder(em, isTTF=True)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(glyph_of)
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(metrics)
    builder.setupHorizontalHeader(ascent=em, descent=0)
    builder.setupNameTable({"familyName": name, "styleName": "Regular", "psName": name})
    builder.setupOS2(fsType=0)
    builder.setupPost()
    builder.save(file := io.BytesIO())
    file.seek(0)
    return file
