"""A report as one HTML page, which loads nothing and runs no script."""

from base64 import b64encode
from collections.abc import Sequence

import jinja2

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
