"""Gets a publisher's file, from the user's disk or by download, and verifies it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pooch
import requests

from autoeval.core.errors import InputError

T = TypeVar("T")

GITHUB_FILES = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 60


class ManualDownload(InputError):
    """The publisher wants a login, and the user has not given the files."""


@dataclass(frozen=True)
class Published:
    """`checksum` is "algorithm:digest"."""

    base: str
    name: str
    checksum: str


@dataclass(frozen=True)
class Sources:
    """Where files come from: `local` if it has them, then `downloads`, then the mirror or the publisher."""

    downloads: Path
    local: Path | None = None
    mirror: str | None = None

    def address(self, base: str, name: str) -> str:
        return f"{(self.mirror or base).rstrip('/')}/{name}"

    def find(self, *names: str) -> Path | None:
        """The user's file or folder with the first of these names that exists."""
        if self.local is None or self.local.name in names:
            return self.local
        return next((path for name in names for path in sorted(self.local.rglob(name))), None)

    def get(self, file: Published) -> Path:
        if found := self.find(file.name):
            return verified(found, file.checksum)
        return self._download(file.base, file.name, file.checksum)

    def read(
        self, base: str, name: str, read_verified: Callable[[Path], T], other_names: tuple[str, ...]
    ) -> T:
        """For a file with no fixed checksum: `read_verified` raises InputError if the content is wrong."""
        if found := self.find(name, *other_names):
            return read_verified(found)
        downloaded = self._download(base, name, None)
        try:
            return read_verified(downloaded)
        except InputError as error:
            # Otherwise every later run would find the same bad file.
            downloaded.unlink()
            raise InputError(f"{error} It came from {self.address(base, name)}, and was not kept.") from error

    def _download(self, base: str, name: str, checksum: str | None) -> Path:
        address = self.address(base, name)
        lacking = f"{self.local} has no {name}. " if self.local else ""
        print(f"{lacking}Getting {address}", flush=True)
        pooch.get_logger().setLevel("WARNING")
        downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
        try:
            return Path(pooch.retrieve(address, checksum, name, self.downloads, downloader=downloader))
        except requests.RequestException as error:
            raise download_failed(address, error) from error
        except ValueError as error:
            raise InputError(f"{address} does not have the published checksum, and was not kept.") from error


def verified(path: Path, checksum: str) -> Path:
    algorithm, digest = checksum.split(":")
    if pooch.file_hash(path, algorithm) != digest:
        raise InputError(f"{path} does not have the published checksum: it is damaged, or another file.")
    return path


def download_failed(address: str, error: Exception) -> InputError:
    return InputError(
        f"The download of {address} failed or was cut off ({error}). "
        "Run the command again, or get the file yourself and pass --from."
    )
