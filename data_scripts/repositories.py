"""Gets files of a GitHub repository at one commit, and verifies them."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from autoeval.core.errors import InputError
from data_scripts.sources import Sources


@dataclass(frozen=True)
class Repository:
    """`wanted` is a regular expression for the paths to read, and `digest` is `digest_of` those files."""

    name: str
    commit: str
    wanted: str
    digest: str


def read_repository(sources: Sources, repository: Repository) -> dict[str, bytes]:
    """The wanted files by their paths, sorted, from the commit's archive or from a clone."""
    clone = repository.name.partition("/")[2]
    unpacked = f"{clone}-{repository.commit}"
    return sources.read(
        f"https://github.com/{repository.name}/archive",
        f"{repository.commit}.zip",
        partial(_read_verified, repository),
        other_names=(f"{unpacked}.zip", unpacked, clone),
    )


def digest_of(files: Mapping[str, bytes]) -> str:
    """Hashes paths and contents, because GitHub does not keep the bytes of an archive the same."""
    listing = "".join(f"{hashlib.sha256(files[path]).hexdigest()}  {path}\n" for path in sorted(files))
    return hashlib.sha256(listing.encode()).hexdigest()


def _read_verified(repository: Repository, path: Path) -> dict[str, bytes]:
    wanted = re.compile(repository.wanted)
    files = _read_folder(path, wanted) if path.is_dir() else _read_archive(path, wanted)
    if digest_of(files) != repository.digest:
        raise InputError(
            f"{path} does not hold the files of {repository.name} at commit {repository.commit}: "
            "it is damaged, or another version."
        )
    return dict(sorted(files.items()))


def _read_folder(folder: Path, wanted: re.Pattern[str]) -> dict[str, bytes]:
    paths = (path.relative_to(folder).as_posix() for path in folder.rglob("*"))
    return {path: (folder / path).read_bytes() for path in paths if wanted.fullmatch(path)}


def _read_archive(file: Path, wanted: re.Pattern[str]) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(file) as archive:
            # GitHub puts everything under one top folder.
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            return {path: archive.read(name) for path, name in members.items() if wanted.fullmatch(path)}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{file} is damaged or was cut off ({error}).") from error
