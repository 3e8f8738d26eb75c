"""Finds the image files in a folder."""

import logging
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from autoeval.core.errors import InputError, listed

SUFFIXES = {
    *(".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
    # Pillow may not support these. Such files are then reported as unreadable, and not skipped silently.
    *(".avif", ".heic", ".heif", ".jp2", ".jxl"),
}

_OF_LABELS = (".csv", ".tsv", ".jsonl", ".json")

_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}

_log = logging.getLogger("autoeval")


def find_images(folder: Path) -> list[Path]:
    return [folder / name for name in image_names(folder)]


def image_names(folder: Path, *, quiet: bool = False, also: tuple[str, ...] = ()) -> list[str]:
    """Lists the image files at any depth, relative to `folder` and in a fixed order.

    Hidden files and system files are skipped. `also` has further suffixes to accept.
    """
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}.")
    images: list[str] = []
    others: list[str] = []
    for parent, names in _walk(folder):
        inside = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in filter(_is_visible, names):
            (images if is_image_name(name) or name.lower().endswith(also) else others).append(inside + name)
    if not images:
        raise InputError(f"There are no images in the folder {folder} (PNG, JPEG, WebP, BMP or TIFF).")
    if not quiet and (others := [name for name in others if not name.lower().endswith(_OF_LABELS)]):
        _log.info(f"Not read from {folder}, since they are not named as images: {listed(sorted(others))}.")
    return sorted(images, key=name_order)


def subfolders_of(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}.")
    return [each.name for each in folder.iterdir() if each.is_dir() and _is_visible(each.name)]


def files_below(folder: Path) -> list[Path]:
    """Lists the visible files of every kind, at any depth."""
    return [Path(parent, name) for parent, names in _walk(folder) for name in filter(_is_visible, names)]


def is_image_name(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in SUFFIXES


def name_order(name: str) -> str:
    """Returns a key that sorts paths folder by folder, even on macOS, which stores accents separately."""
    return unicodedata.normalize("NFC", name).replace("/", "\0")


def _walk(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields each visible folder with its files, once. Links come last, so a real folder keeps its name."""
    seen = {each.resolve() for each in (*folder.absolute().parents, *folder.resolve().parents)}
    seen.discard(folder.resolve())
    tops = [folder]
    for top in tops:
        for parent, subfolders, names in os.walk(top, onerror=_raise):
            if (real := Path(parent).resolve()) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(filter(_is_visible, subfolders))
            tops += filter(Path.is_symlink, (Path(parent, name) for name in subfolders))
            yield parent, names


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def _raise(error: OSError) -> None:
    raise InputError(f"The folder {error.filename} cannot be read: {error.strerror}.") from error
