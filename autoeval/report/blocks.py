"""The parts of a report, which the HTML page and the PDF each lay out in their own way. Text is plain."""

from typing import NamedTuple

from autoeval.core.text_tables import Rows


class Heading(NamedTuple):
    text: str
    level: int


class Text(NamedTuple):
    """`style` is plain, note, warning or code."""

    text: str
    style: str = "plain"


class Figures(NamedTuple):
    """Large numbers, each with what it is."""

    items: list[tuple[str, str]]


class Grid(NamedTuple):
    """The first row is the header. Unless it has `prose`, its later columns hold numbers."""

    rows: Rows
    prose: bool = False


class Bar(NamedTuple):
    """From `start` to `end`, with a `mark` across it and perhaps a `dot`, as shares of the width."""

    label: str
    caption: str
    start: float
    end: float
    mark: float
    dot: float | None = None


class Bars(NamedTuple):
    bars: list[Bar]


class Chart(NamedTuple):
    png: bytes
    description: str


class Picture(NamedTuple):
    jpeg: bytes
    title: str
    caption: str


class Pictures(NamedTuple):
    """`wide` pictures are strips of images, and `large` ones are to be looked at closely."""

    pictures: list[Picture]
    wide: bool
    large: bool = False


class Key(NamedTuple):
    """What each colour means."""

    colours: list[tuple[str, str]]
    note: str


Block = Heading | Text | Figures | Grid | Bars | Chart | Pictures | Key


def encodable(text: str) -> str:
    """File names may hold bytes that are no text at all."""
    return text.encode(errors="replace").decode()
