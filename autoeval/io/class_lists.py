"""Class names as users type them: a list with commas, or the name of a file."""

import csv
import os
from pathlib import Path
from typing import Any

from autoeval.core.errors import InputError


def parse_classes(given: Any) -> Any:
    """Turns text or a path into a list of names. Anything else is returned as it is."""
    if not isinstance(given, str | os.PathLike):
        return given
    text = str(given)
    if os.path.isfile(text):  # noqa: PTH113, since a long list is too long for a path
        from autoeval.io.name_lists import in_order, read_name_list  # loads NumPy, which --help does not need

        names = in_order(read_name_list(Path(text)))
        if len(names) != 1:
            return names
        text = names[0]
    if "," not in text:
        raise InputError(f"--classes must look like cat,dog or name a file of several names; got {given}.")
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name.strip()]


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
