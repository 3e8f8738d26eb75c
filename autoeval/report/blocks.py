"""The parts of a report, which the HTML page and the PDF each lay out in their own way. Text is plain."""

from typing import NamedTuple

from autoeval.core.tables import Rows


class Heading(NamedTuple):
    text: str
    level: int


class Text(NamedTuple):
    """A paragraph of plain text.

    `style` is "plain", "note", "warning", "advice" or "code". A verdict has "good", "unsure" or "bad".
    """

    text: str
    style: str = "plain"


class Figures(NamedTuple):
    """Headline numbers in large type, each with a caption."""

    items: list[tuple[str, str]]


class Grid(NamedTuple):
    """A table whose first row is the header. Columns after the first hold numbers, unless `prose` is set."""

    rows: Rows
    prose: bool = False


class Bar(NamedTuple):
    """A band from `start` to `end`, with a line at `mark` and an optional `dot`, as shares of the width."""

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
    """A row of pictures. `wide` is for strips of images, and `large` for pictures with fine detail."""

    pictures: list[Picture]
    wide: bool
    large: bool = False


class Key(NamedTuple):
    """A legend that says what each colour means."""

    colours: list[tuple[str, str]]
    note: str


Block = Heading | Text | Figures | Grid | Bars | Chart | Pictures | Key


def encodable(text: str) -> str:
    """Replaces characters that UTF-8 cannot encode, which file names may contain."""
    return text.encode(errors="replace").decode()
