"""The command that builds the data folder."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autoeval.cli.running import new_app
from autoeval.errors import InputError
from data_scripts.backgrounds import build_backgrounds
from data_scripts.digits import build_mnist, build_svhn, build_usps
from data_scripts.sources import Sources

app = new_app()


class Name(StrEnum):
    MNIST = "mnist"
    USPS = "usps"
    SVHN = "svhn"
    BACKGROUNDS = "backgrounds"


@app.command()
def main(
    names: Annotated[list[Name] | None, Argument(help="The data sets to build. By default, all.")] = None,
    out: Annotated[Path, Option(help="The data folder.")] = Path("data"),
    local: Annotated[
        Path | None,
        Option("--from", exists=True, help="A publisher's file that you have, or a folder of them."),
    ] = None,
    mirror: Annotated[
        str | None, Option(help="An address that serves the files under their own names.")
    ] = None,
    photographs: Annotated[int, Option(min=1, help="The number of backgrounds.")] = 1000,
) -> None:
    """Download, verify and convert the data of the experiments."""
    if mirror and not mirror.startswith(("http://", "https://")):
        raise InputError(
            f"--mirror must start with http:// or https://; got {mirror}. For a folder, use --from."
        )
    builders: dict[Name, Callable[[Sources, Path], None]] = {
        Name.MNIST: build_mnist,
        Name.USPS: build_usps,
        Name.SVHN: build_svhn,
        Name.BACKGROUNDS: partial(build_backgrounds, count=photographs),
    }
    sources = Sources(out / "downloads", local, mirror)
    failures = []
    for name in names or Name:
        try:
            builders[name](sources, out)
        except InputError as error:
            # One publisher that is down should not cost the user the other data sets.
            failures.append(f"{name}: {error}")
    if failures:
        raise InputError("\n".join(failures))
