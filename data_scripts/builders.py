"""The table of data sets: each one's name, and the function that builds it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from data_scripts import digits, picture_digits, uci_digits
from data_scripts.backgrounds import build_backgrounds
from data_scripts.caltech import build_caltech
from data_scripts.cifar10 import build_cifar10
from data_scripts.coco import build_coco
from data_scripts.collection_folders import build_collection
from data_scripts.imagenet import build_imagenet
from data_scripts.pascal import build_pascal
from data_scripts.photos import PHOTOS
from data_scripts.retinal_vessels import build_segmentation
from data_scripts.sources import Sources
from data_scripts.stock_imagenet import STOCK_IMAGENET
from data_scripts.sudoku_photographs import build_sudoku_wicht

Builder = Callable[[Sources, Path], None]

# What the digit experiments read. The others take gigabytes and hours, so they are built only on request.
DEFAULT: dict[str, Builder] = {
    "mnist": digits.build_mnist,
    "usps": digits.build_usps,
    "svhn": digits.build_svhn,
    "mnist_m": picture_digits.build_mnist_m,
    "optdigits_32x32": uci_digits.build_optdigits_32x32,
    "optdigits_8x8": uci_digits.build_optdigits_8x8,
    "mfeat_pix": uci_digits.build_mfeat_pix,
    "chars74k_font": picture_digits.build_chars74k_font,
    "meter_haverland": picture_digits.build_meter_haverland,
    "plates_easypr": picture_digits.build_plates_easypr,
    "captcha": picture_digits.build_captcha,
    "sudoku_wicht": build_sudoku_wicht,
    "sudoku_antognini": picture_digits.build_sudoku_antognini,
    "backgrounds": build_backgrounds,
}
NATURAL: dict[str, Builder] = {
    "coco": build_coco,
    "pascal": build_pascal,
    "caltech": build_caltech,
    "imagenet": build_imagenet,
}
BUILDERS: dict[str, Builder] = {
    **DEFAULT,
    **NATURAL,
    "segmentation": build_segmentation,
    "cifar10": build_cifar10,
    **{name: partial(build_collection, each, f"photos/{name}") for name, each in PHOTOS.items()},
    "stock_imagenet": partial(build_collection, STOCK_IMAGENET, "imagenet"),
}
