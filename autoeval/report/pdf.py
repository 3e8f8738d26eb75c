"""A report as a PDF."""

import io
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

import matplotlib
from reportlab.graphics.shapes import Circle, Drawing, Rect
from reportlab.lib.colors import HexColor
from reportlab.lib.enums import TA_RIGHT
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.platypus import Image, Paragraph, SimpleDocTemplate, Table

from autoeval.report import blocks as parts
from autoeval.report.blocks import Block, encodable

_MARGIN = 48
_WIDTH = A4[0] - 2 * _MARGIN - 12

# PDF's own fonts have little beyond Western European letters, so matplotlib's serve.
_PLAIN, _BOLD, _MONO = "DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono"
_GREY, _PALE = HexColor("#525b66"), HexColor("#e9ecef")
_BOXED = {"borderPadding": 5, "spaceBefore": 9, "spaceAfter": 12, "leftIndent": 5, "rightIndent": 5}

# Each style's font, size and further settings.
_STYLES: dict[str, tuple[str, float, dict[str, Any]]] = {
    "1": (_BOLD, 20, {"spaceAfter": 6}),
    "2": (_BOLD, 14, {"spaceBefore": 16, "spaceAfter": 4, "keepWithNext": True}),
    "3": (_BOLD, 11, {"spaceBefore": 10, "spaceAfter": 2, "keepWithNext": True}),
    "plain": (_PLAIN, 9.5, {"spaceAfter": 5}),
    "note": (_PLAIN, 8, {"spaceBefore": 3, "spaceAfter": 4, "textColor": _GREY}),
    "warning": (_PLAIN, 9, {"backColor": HexColor("#fff4e0"), **_BOXED}),
    "code": (_MONO, 7.5, {"backColor": _PALE, **_BOXED}),
    "figure": (_BOLD, 14, {}),
    "cell": (_PLAIN, 8, {}),
    "title": (_BOLD, 7.5, {}),
    "number": (_PLAIN, 8, {"alignment": TA_RIGHT}),
    "number's title": (_BOLD, 7.5, {"alignment": TA_RIGHT}),
}
_TIGHT = [("TOPPADDING", (0, 0), (-1, -1), 2), ("BOTTOMPADDING", (0, 0), (-1, -1), 2)]


def as_pdf(blocks: Sequence[Block]) -> bytes:
    for name in (_PLAIN, _BOLD, _MONO):
        registerFont(TTFont(name, Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf")))
    file = io.BytesIO()
    margins = {f"{side}Margin": _MARGIN for side in ("left", "right", "top", "bottom")}
    SimpleDocTemplate(file, pagesize=A4, title="Estimated accuracy", **margins).build(
        list(map(_laid_out, blocks))
    )
    return file.getvalue()


def _laid_out(block: Block) -> Any:
    match block:
        case parts.Heading(text, level):
            return _text(text, str(level))
        case parts.Text(text, style):
            return _text(text, style)
        case parts.Figures(items):
            cells = [[_text(value, "figure"), _text(meaning, "cell")] for value, meaning in items]
            return _table([cells], [1] * len(cells), ("BACKGROUND", (0, 0), (-1, -1), _PALE))
        case parts.Bars(bars):
            rows = [[_text(bar.label, "cell"), _bar(bar), _text(bar.caption, "number")] for bar in bars]
            return _table(rows, [26, 47, 27], ("VALIGN", (0, 0), (-1, -1), "MIDDLE"), *_TIGHT)
        case parts.Chart(png, _):
            return _image(png, 0.8 * _WIDTH)
        case parts.Pictures(pictures, wide):
            return _pictures(pictures, 2 if wide else 6)
        case parts.Grid(texts, prose):
            later = ("title", "cell") if prose else ("number's title", "number")
            cells = [
                [
                    _text(cell, (later if column else ("title", "cell"))[row > 0])
                    for column, cell in enumerate(line)
                ]
                for row, line in enumerate(texts)
            ]
            shares = [1, 3] if prose else [2.2, *[1] * (len(texts[0]) - 1)]
            return _table(cells, shares, ("LINEBELOW", (0, 0), (-1, -1), 0.5, _PALE), *_TIGHT, header=True)


def _text(text: str, style: str) -> Paragraph:
    font, size, settings = _STYLES[style]
    markup = escape(encodable(text)).replace("\n", "<br/>")
    return Paragraph(
        markup, ParagraphStyle(style, fontName=font, fontSize=size, leading=1.35 * size, **settings)
    )


def _table(
    cells: Sequence[Sequence[Any]], shares: Sequence[float], *style: Any, header: bool = False
) -> Table:
    widths = [_WIDTH * share / sum(shares) for share in shares]
    commands = [("VALIGN", (0, 0), (-1, -1), "TOP"), *style]
    return Table(cells, widths, style=commands, repeatRows=int(header), spaceBefore=4, spaceAfter=4)


def _bar(bar: parts.Bar) -> Drawing:
    width = 0.47 * _WIDTH - 12
    drawing = Drawing(width, 11)
    drawing.add(Rect(0, 1.5, width, 8, fillColor=_PALE, strokeColor=None))
    band = (width * bar.start, 1.5, width * (bar.end - bar.start), 8)
    drawing.add(Rect(*band, fillColor=HexColor("#7db7dc"), strokeColor=None))
    if bar.dot is not None:
        drawing.add(Circle(width * bar.dot, 5.5, 4, fillColor=HexColor("#d55e00"), strokeColor=None))
    drawing.add(Rect(width * bar.mark - 0.5, 0, 1, 11, strokeColor=None))
    return drawing


def _pictures(pictures: Sequence[parts.Picture], across: int) -> Table:
    cells: list[Any] = [
        [
            *([_image(jpeg, _WIDTH / across - 12)] if jpeg else []),
            _text(title, "title"),
            _text(caption, "cell"),
        ]
        for jpeg, title, caption in pictures
    ]
    cells += [""] * (-len(cells) % across)
    return _table([cells[start : start + across] for start in range(0, len(cells), across)], [1] * across)


def _image(content: bytes, side: float) -> Image:
    return Image(io.BytesIO(content), side, side, kind="proportional")
