"""Class names as users type them: a list with commas, or the name of a file."""

import csv
import os
from pathlib import Path

from autoeval.core.errors import InputError
from autoeval.io.tables import read_text


def parse_classes(text: str | None) -> list[str] | None:
    if text is None:
        return None
    if os.path.isfile(text):  # noqa: PTH113, since a long list is too long for a path
        names = read_text(Path(text)).splitlines()
    elif "," not in text:
        raise InputError(f"--classes must look like cat,dog or name a file; there is no file at {text}.")
    else:
        names = next(csv.reader([text], skipinitialspace=True))
    return [name.strip() for name in names if name.strip()]


def parse_label_names(option: str, text: str | None) -> Path | list[str] | dict[str, str] | None:
    if text is None:
        return None
    if os.path.isfile(text) or ("=" not in text and "," not in text and Path(text).suffix):  # noqa: PTH113
        return Path(text)
    items = [item.strip() for item in text.split(",")]
    pairs = dict(item.split("=", 1) for item in items if "=" in item)
    if len(pairs) not in (0, len(items)):
        raise InputError(
            f"{option} must look like artery,vein or 1=artery,2=vein, each value once; got {text!r}."
        )
    return pairs or items
