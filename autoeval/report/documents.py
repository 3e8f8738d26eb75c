"""Writes a report's blocks as a page or as a PDF."""

from collections.abc import Sequence
from pathlib import Path

from autoeval.core.storage import PathLike, atomic_path
from autoeval.report.blocks import Block
from autoeval.report.page import as_html


def write_document(path: PathLike, blocks: Sequence[Block], wide: bool = False) -> None:
    """Writes a PDF or an HTML page, by suffix. The first block is the title. `wide` fits more columns."""
    if Path(path).suffix.lower() == ".pdf":
        from autoeval.report.pdf import as_pdf  # slow to import

        content = as_pdf(blocks, wide)
    else:
        content = as_html(blocks, wide)
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
