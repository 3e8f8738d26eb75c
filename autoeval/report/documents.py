"""Writes a report's blocks as a PDF, or as one HTML page that loads nothing and runs no script."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import jinja2

from autoeval.core.storage import PathLike, atomic_path
from autoeval.report.blocks import Block, encodable


def as_html(blocks: Sequence[Block], wide: bool) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("autoeval.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.filters["percent"] = "{:.2%}".format
    kinds = [(type(block).__name__, block) for block in blocks]
    return encodable(environment.get_template("page.html").render(blocks=kinds, wide=wide)).encode()


def write_document(path: PathLike, blocks: Sequence[Block], wide: bool = False) -> None:
    """Writes a PDF or an HTML page, by suffix. The first block is the title. `wide` fits more columns."""
    if Path(path).suffix.lower() == ".pdf":
        from autoeval.report.pdf import as_pdf  # slow to import

        content = as_pdf(blocks, wide)
    else:
        content = as_html(blocks, wide)
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
