"""The command that builds the data folder."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autoeval.cli.running import new_app
from autoeval.core.errors import InputError
from data_scripts.backgrounds import DEFAULT_COUNT, build_backgrounds
from data_scripts.builders import BUILDERS, DEFAULT, NATURAL
from data_scripts.sources import ManualDownload, Sources

app = new_app()

_NAMES = ", ".join(BUILDERS)


@app.command()
def main(
    names: Annotated[
        list[str] | None,
        Argument(help=f"The data sets to build: {_NAMES}. By default, the digits and backgrounds."),
    ] = None,
    out: Annotated[Path, Option(help="The data folder.")] = Path("data"),
    local: Annotated[
        Path | None,
        Option("--from", exists=True, help="A publisher's file that you have, or a folder of them."),
    ] = None,
    mirror: Annotated[
        str | None, Option(help="An address that serves the files under their own names.")
    ] = None,
    photographs: Annotated[int, Option(min=1, help="The number of backgrounds.")] = DEFAULT_COUNT,
    natural: Annotated[
        bool,
        Option("--natural", help="Also build coco, pascal, caltech and, if --from has its files, imagenet."),
    ] = False,
    everything: Annotated[
        bool, Option("--all", help="Build every data set; imagenet only if --from has its files.")
    ] = False,
) -> None:
    """Download, verify and convert the data of the experiments."""
    if mirror and not mirror.startswith(("http://", "https://")):
        raise InputError(
            f"--mirror must start with http:// or https://; got {mirror}. For a folder, use --from."
        )
    if unknown := [name for name in names or () if name not in BUILDERS]:
        raise InputError(f"There is no data set {unknown[0]}. Choose from {_NAMES}.")
    builders = BUILDERS | {"backgrounds": partial(build_backgrounds, count=photographs)}
    chosen = BUILDERS if everything else dict.fromkeys([*(names or DEFAULT), *(NATURAL if natural else ())])
    sources = Sources(out / "downloads", local, mirror)
    failures = []
    for name in chosen:
        try:
            builders[name](sources, out)
        except InputError as error:
            if isinstance(error, ManualDownload) and name not in (names or ()):
                print(f"{name} is left out: {error}")
            else:
                # One publisher that is down should not cost the user the other data sets.
                failures.append(f"{name}: {error}")
    if not names and (others := [name for name in BUILDERS if name not in chosen]):
        print(
            f"Left out: {', '.join(others)}. Name those that you want, or pass --all, which takes gigabytes."
        )
    if failures:
        raise InputError("\n".join(failures))
