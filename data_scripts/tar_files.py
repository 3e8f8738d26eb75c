"""Reads members of a tar archive in memory, so that no member's name decides where something is written."""

import io
import tarfile
from collections.abc import Container, Iterator
from pathlib import Path, PurePosixPath

from PIL import Image

from autoeval.core.errors import InputError
from autoeval.io.decoding import open_rgb


def read_members(
    path: Path, pattern: str, stems: Container[str] | None = None
) -> Iterator[tuple[PurePosixPath, bytes]]:
    """The files whose paths end as the glob `pattern` does, and that have one of the `stems` if given."""
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                wanted = member.isfile() and name.match(pattern) and (stems is None or name.stem in stems)
                if wanted and (file := archive.extractfile(member)):
                    yield name, file.read()
    except (tarfile.TarError, EOFError) as error:
        raise InputError(f"{path} is damaged or was cut off.") from error


def read_pictures(
    path: Path, pattern: str, stems: Container[str] | None = None
) -> Iterator[tuple[str, Image.Image]]:
    """Yields the pictures, each with its file's stem."""
    for name, content in read_members(path, pattern, stems):
        yield name.stem, open_rgb(io.BytesIO(content), f"{name} in {path}")
