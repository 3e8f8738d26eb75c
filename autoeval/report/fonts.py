"""A PDF's fonts, with those of the system for missing letters, and text marked up with them."""

import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from html import escape
from itertools import groupby
from pathlib import Path

import matplotlib
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.cu2quPen import Cu2QuPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib import TTFont as FontFile
from matplotlib.font_manager import findSystemFonts
from matplotlib.ft2font import FT2Font
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import getFont, registerFont
from reportlab.pdfbase.ttfonts import TTFont, shapeStr

from autoeval.core.storage import digest
from autoeval.report.blocks import encodable


def register_system_fonts(letters: set[str]) -> dict[str, str]:
    """Registers fonts for as many of the letters as possible, and returns each letter's font name."""
    coverage, fonts = dict(_coverage(letters)) if letters else {}, dict[str, str]()
    while coverage:
        # Few fonts with many letters each keep a word in one font.
        path = max(coverage, key=lambda font: len(coverage[font] - fonts.keys()))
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
            if found := {letter for letter in letters if font.get_char_index(ord(letter))}:
                yield path, found


def _as_true_type(path: str, letters: set[str], name: str) -> str | io.BytesIO:
    """ReportLab embeds only TrueType outlines. So the letters of an OpenType font are redrawn as those."""
    with FontFile(path, fontNumber=0, lazy=True) as font:
        if "glyf" in font:
            return path
        shapes, names, em = font.getGlyphSet(), font.getBestCmap(), font["head"].unitsPerEm
        glyph_of = {ord(letter): names[ord(letter)] for letter in letters}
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


# PDF's standard fonts cover little beyond Western European letters, so matplotlib's fonts are embedded.
PLAIN, BOLD, MONO = "DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono"

# PDF viewers supply these, for a system without such fonts. Each has the letters of its national encoding.
_EAST_ASIAN = {"HeiseiKakuGo-W5": "shift_jis", "STSong-Light": "gbk", "HYGothic-Medium": "euc_kr"}


# Letters outside the report's own fonts, each with the system's font for it, or None.
_system_fonts: dict[str, str | None] = {}

# These match a text in which each letter is replaced by its direction: left, right, digit or neutral.
_RIGHT_TO_LEFT, _PIECE = re.compile(r"R([^L]*R)?"), re.compile(r"R+|D+|N")
_DIRECTIONS = {"L": "L", "R": "R", "AL": "R", "EN": "D", "AN": "D"}


def register_fonts(text: str) -> None:
    """Prepares fonts for all the letters in a text."""
    _register_own_fonts()
    letters = set(unicodedata.normalize("NFC", encodable(text))) - _system_fonts.keys()
    lacking = {letter for letter in letters if not _has(PLAIN, letter)}
    _system_fonts.update(dict.fromkeys(lacking) | register_system_fonts(lacking))


@cache
def _register_own_fonts() -> None:
    for name in (PLAIN, BOLD, MONO):
        registerFont(TTFont(name, Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf")))
    for name in _EAST_ASIAN:
        registerFont(UnicodeCIDFont(name))


def marked_up(text: str, font: str) -> str:
    """Returns ReportLab markup in which each letter is set in a font that has it.

    A letter that no font has is written as its code point, so that different names stay distinct.
    """
    parts = []
    for piece, is_right_to_left in _in_visual_order(unicodedata.normalize("NFC", encodable(text))):
        runs = [(name, "".join(run)) for name, run in groupby(piece, lambda letter: _font_for(letter, font))]
        for run_font, run in reversed(runs) if is_right_to_left else runs:
            if run_font is None:
                run = "".join(f"[U+{ord(character):04X}]" for character in run)
            elif is_right_to_left or run_font not in (font, PLAIN, *_EAST_ASIAN):
                # Letters join, and vowel signs move, in Arabic and in the scripts of India.
                run = "".join(shapeStr(run, run_font, 10))
            run = escape(run).replace("\n", "<br/>")
            parts.append(run if run_font in (font, None) else f'<font name="{run_font}">{run}</font>')
    return "".join(parts)


def _in_visual_order(text: str) -> Iterator[tuple[str, bool]]:
    """Yields pieces from left to right, and whether each is a word that is written from right to left."""
    if text.isascii():
        yield text, False
        return
    directions = ""
    for letter in text:
        kind = unicodedata.bidirectional(letter)
        directions += directions[-1:] or "N" if kind in ("NSM", "BN") else _DIRECTIONS.get(kind, "N")
    done = 0
    for stretch in _RIGHT_TO_LEFT.finditer(directions):
        yield text[done : stretch.start()], False
        for piece in reversed(list(_PIECE.finditer(directions, *stretch.span()))):
            yield text[slice(*piece.span())], piece[0].startswith("R")
        done = stretch.end()
    yield text[done:], False


def _font_for(letter: str, font: str) -> str | None:
    if _has(font, letter):
        return font
    own = PLAIN if _has(PLAIN, letter) else None
    of_viewers = (name for name, code in _EAST_ASIAN.items() if 0 < len(letter.encode(code, "ignore")) < 3)
    return own or _system_fonts.get(letter) or next(of_viewers, None)


@cache
def _has(font: str, letter: str) -> bool:
    return letter.isspace() or (ord(letter) < 2**16 and ord(letter) in getFont(font).face.charToGlyph)
