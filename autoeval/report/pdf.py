"""A report as a PDF."""

import io
from collections.abc import Iterator, Sequence
from functools import cache
from html import escape
from typing import Any

from reportlab.graphics.shapes import Circle, Drawing, Rect
from reportlab.lib.colors import HexColor
from reportlab.lib.enums import TA_RIGHT
from reportlab.lib.pagesizes import A4, landscape
from reportlab.lib.styles import ParagraphStyle
from reportlab.platypus import CondPageBreak, Image, LongTable, Paragraph, SimpleDocTemplate, Table

from autoeval.report import blocks as parts
from autoeval.report.blocks import Block
from autoeval.report.fonts import BOLD, MONO, PLAIN, marked_up, register_fonts

_MARGIN = 48

_ROOM_FOR_A_SECTION = 200

# The width of a digit in a table, and the longest word of a header that is kept whole.
_DIGIT, _LONGEST_WORD = 5, 11

_GREY, _PALE = HexColor("#525b66"), HexColor("#e9ecef")
_BOXED = {"borderPadding": 5, "spaceBefore": 9, "spaceAfter": 12, "leftIndent": 5, "rightIndent": 5}

# Each style's font, size and further settings.
_STYLES: dict[str, tuple[str, float, dict[str, Any]]] = {
    "1": (BOLD, 20, {"spaceAfter": 6}),
    "2": (BOLD, 14, {"spaceBefore": 16, "spaceAfter": 4}),
    "3": (BOLD, 11, {"spaceBefore": 10, "spaceAfter": 2}),
    "plain": (PLAIN, 9.5, {"spaceAfter": 5}),
    "note": (PLAIN, 8, {"spaceBefore": 3, "spaceAfter": 4, "textColor": _GREY}),
    "warning": (PLAIN, 9, {"backColor": HexColor("#fff4e0"), **_BOXED}),
    "advice": (PLAIN, 9.5, {"backColor": HexColor("#eaf3fa"), **_BOXED}),
    "good": (BOLD, 12, {"backColor": HexColor("#e3f4ee"), **_BOXED}),
    "unsure": (BOLD, 12, {"backColor": HexColor("#fff4e0"), **_BOXED}),
    "bad": (BOLD, 12, {"backColor": HexColor("#fde3dc"), **_BOXED}),
    "code": (MONO, 7.5, {"backColor": _PALE, **_BOXED}),
    "figure": (BOLD, 14, {}),
    "cell": (PLAIN, 8, {}),
    "title": (BOLD, 7.5, {}),
    "number": (PLAIN, 8, {"alignment": TA_RIGHT}),
    "number's title": (BOLD, 7.5, {"alignment": TA_RIGHT}),
}
_TIGHT = [("TOPPADDING", (0, 0), (-1, -1), 2), ("BOTTOMPADDING", (0, 0), (-1, -1), 2)]


def as_pdf(blocks: Sequence[Block], wide: bool) -> bytes:
    register_fonts("".join(_texts_in(blocks)))
    file, page = io.BytesIO(), landscape(A4) if wide else A4
    margins = {f"{side}Margin": _MARGIN for side in ("left", "right", "top", "bottom")}
    laid_out = [part for block in blocks for part in _laid_out(block, page[0] - 2 * _MARGIN - 12)]
    SimpleDocTemplate(file, pagesize=page, title=blocks[0][0], **margins).build(laid_out)
    return file.getvalue()


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _texts_in(item)


def _laid_out(block: Block, width: float) -> list[Any]:
    match block:
        case parts.Heading(text, level):
            # A heading that is kept with a long table would leave its page empty.
            return [CondPageBreak(_ROOM_FOR_A_SECTION), _text(text, str(level))]
        case parts.Text(text, style):
            return [_text(text, style)]
        case parts.Figures(items):
            cells = [[_text(value, "figure"), _text(meaning, "cell")] for value, meaning in items]
            return [_table([cells], width, [1] * len(cells), ("BACKGROUND", (0, 0), (-1, -1), _PALE))]
        case parts.Bars(bars):
            rows = [
                [_text(b.label, "cell"), _bar(b, 0.47 * width - 12), _text(b.caption, "number")] for b in bars
            ]
            return [_table(rows, width, [26, 47, 27], ("VALIGN", (0, 0), (-1, -1), "MIDDLE"), *_TIGHT)]
        case parts.Chart(png, _):
            return [_image(png, 0.8 * width)]
        case parts.Pictures(pictures, wide, large):
            return _pictures(pictures, width, 2 if wide else 4 if large else 6)
        case parts.Key(colours, note):
            squares = (
                f'<font color="{colour}">\N{BLACK SQUARE}</font> {marked_up(name, PLAIN)}'
                for name, colour in colours
            )
            return [Paragraph(" &nbsp; ".join([*squares, escape(note)]), _style("plain"))]
        case parts.Grid():
            return [_grid(block, width)]


def _grid(grid: parts.Grid, width: float) -> Table:
    """Lays out a table. Numbers are plain strings for speed, so they cannot wrap and must fit."""
    header, *rows = grid.rows
    if grid.prose:
        shares, cells = (
            [1.0] * (len(header) - 1) + [3.0 if len(header) == 2 else 2.0],
            [[_text(cell, "cell") for cell in row] for row in rows],
        )
    else:
        longest = [max((len(row[column]) for row in rows), default=0) for column in range(1, len(header))]
        words = [min(max(map(len, cell.split()), default=0), _LONGEST_WORD) for cell in header[1:]]
        needed = [
            max(_DIGIT * max(n) + 12, width / (len(header) + 2.5)) for n in zip(longest, words, strict=True)
        ]
        shares = [max(width - sum(needed), width / 8), *needed]
        cells = [[_text(row[0], "cell"), *row[1:]] for row in rows]
    titles = [_text(c, "number's title" if at and not grid.prose else "title") for at, c in enumerate(header)]
    numbers = [("FONT", (0, 0), (-1, -1), PLAIN, 8, 10.8), ("ALIGN", (1, 0), (-1, -1), "RIGHT")]
    lines = ("LINEBELOW", (0, 0), (-1, -1), 0.5, _PALE)
    return _table([titles, *cells], width, shares, lines, *numbers, *_TIGHT, header=True)


@cache
def _style(style: str) -> ParagraphStyle:
    font, size, settings = _STYLES[style]
    return ParagraphStyle(style, fontName=font, fontSize=size, leading=1.35 * size, **settings)


def _text(text: str, style: str) -> Paragraph:
    return Paragraph(marked_up(text, _STYLES[style][0]), _style(style))


def _table(
    cells: Sequence[Sequence[Any]], width: float, shares: Sequence[float], *style: Any, header: bool = False
) -> Table:
    widths = [width * share / sum(shares) for share in shares]
    commands = [("VALIGN", (0, 0), (-1, -1), "TOP"), *style]
    return LongTable(cells, widths, style=commands, repeatRows=int(header), spaceBefore=4, spaceAfter=4)


def _bar(bar: parts.Bar, width: float) -> Drawing:
    drawing = Drawing(width, 11)
    drawing.add(Rect(0, 1.5, width, 8, fillColor=_PALE, strokeColor=None))
    band = (width * bar.start, 1.5, width * (bar.end - bar.start), 8)
    drawing.add(Rect(*band, fillColor=HexColor("#7db7dc"), strokeColor=None))
    if bar.dot is not None:
        drawing.add(Circle(width * bar.dot, 5.5, 4, fillColor=HexColor("#d55e00"), strokeColor=None))
    drawing.add(Rect(width * bar.mark - 0.5, 0, 1, 11, strokeColor=None))
    return drawing


def _pictures(pictures: Sequence[parts.Picture], width: float, across: int) -> list[Table]:
    cells: list[Any] = [
        [
            *([_image(jpeg, width / across - 12)] if jpeg else []),
            _text(title, "title"),
            _text(caption, "cell"),
        ]
        for jpeg, title, caption in pictures
    ]
    cells += [""] * (-len(cells) % across)
    return [
        _table([cells[start : start + across]], width, [1] * across) for start in range(0, len(cells), across)
    ]


def _image(content: bytes, side: float) -> Image:
    return Image(io.BytesIO(content), side, side, kind="proportional")
