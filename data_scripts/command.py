"""The command that builds the data folder."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autoeval.cli.running import new_app
from autoeval.core.errors import InputError
from data_scripts import picture_digits, uci_digits
from data_scripts.backgrounds import build_backgrounds
from data_scripts.caltech import build_caltech
from data_scripts.coco import build_coco
from data_scripts.digits import build_mnist, build_svhn, build_usps
from data_scripts.imagenet import build_imagenet
from data_scripts.pacs import build_pacs
from data_scripts.pascal import build_pascal
from data_scripts.retinal_vessels import build_segmentation
from data_scripts.sources import ManualDownload, Sources
from data_scripts.sudoku_photographs import build_sudoku_wicht

app = new_app()


class Name(StrEnum):
    MNIST = "mnist"
    USPS = "usps"
    SVHN = "svhn"
    MNIST_M = "mnist_m"
    OPTDIGITS_32X32 = "optdigits_32x32"
    OPTDIGITS_8X8 = "optdigits_8x8"
    MFEAT_PIX = "mfeat_pix"
    CHARS74K_FONT = "chars74k_font"
    METER_HAVERLAND = "meter_haverland"
    PLATES_EASYPR = "plates_easypr"
    CAPTCHA = "captcha"
    SUDOKU_WICHT = "sudoku_wicht"
    SUDOKU_ANTOGNINI = "sudoku_antognini"
    BACKGROUNDS = "backgrounds"
    COCO = "coco"
    PASCAL = "pascal"
    CALTECH = "caltech"
    IMAGENET = "imagenet"
    SEGMENTATION = "segmentation"
    PACS = "pacs"


# These take gigabytes and hours, which someone who wants the digit experiments should not have to spend.
NATURAL = (Name.COCO, Name.PASCAL, Name.CALTECH, Name.IMAGENET)
# Each of these downloads about 200 MB, which no digit experiment reads.
ONLY_BY_NAME = (Name.SEGMENTATION, Name.PACS)
DEFAULT = tuple(name for name in Name if name not in (*NATURAL, *ONLY_BY_NAME))


@app.command()
def main(
    names: Annotated[
        list[Name] | None, Argument(help="The data sets to build. By default, the digits and backgrounds.")
    ] = None,
    out: Annotated[Path, Option(help="The data folder.")] = Path("data"),
    local: Annotated[
        Path | None,
        Option("--from", exists=True, help="A publisher's file that you have, or a folder of them."),
    ] = None,
    mirror: Annotated[
        str | None, Option(help="An address that serves the files under their own names.")
    ] = None,
    photographs: Annotated[int, Option(min=1, help="The number of backgrounds.")] = 1000,
    natural: Annotated[
        bool,
        Option("--natural", help="Also build coco, pascal, caltech and, if --from has its files, imagenet."),
    ] = False,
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
        Name.MNIST_M: picture_digits.build_mnist_m,
        Name.OPTDIGITS_32X32: uci_digits.build_optdigits_32x32,
        Name.OPTDIGITS_8X8: uci_digits.build_optdigits_8x8,
        Name.MFEAT_PIX: uci_digits.build_mfeat_pix,
        Name.CHARS74K_FONT: picture_digits.build_chars74k_font,
        Name.METER_HAVERLAND: picture_digits.build_meter_haverland,
        Name.PLATES_EASYPR: picture_digits.build_plates_easypr,
        Name.CAPTCHA: picture_digits.build_captcha,
        Name.SUDOKU_WICHT: build_sudoku_wicht,
        Name.SUDOKU_ANTOGNINI: picture_digits.build_sudoku_antognini,
        Name.BACKGROUNDS: partial(build_backgrounds, count=photographs),
        Name.COCO: build_coco,
        Name.PASCAL: build_pascal,
        Name.CALTECH: build_caltech,
        Name.IMAGENET: build_imagenet,
        Name.SEGMENTATION: build_segmentation,
        Name.PACS: build_pacs,
    }
    sources = Sources(out / "downloads", local, mirror)
    failures = []
    chosen = names or DEFAULT
    for name in dict.fromkeys([*chosen, *(NATURAL if natural else ())]):
        try:
            builders[name](sources, out)
        except InputError as error:
            if isinstance(error, ManualDownload) and name not in chosen:
                print(f"{name} is left out: {error}")
            else:
                # One publisher that is down should not cost the user the other data sets.
                failures.append(f"{name}: {error}")
    if not names and not natural:
        print(f"Left out: {', '.join(NATURAL)}. --natural adds them; ImageNet must be downloaded by hand.")
    if not names:
        print(f"Left out: {', '.join(ONLY_BY_NAME)}, of about 200 MB each. They are built only when named.")
    if failures:
        raise InputError("\n".join(failures))
