"""Gets a publisher's file, from the user's disk or by download, and verifies it."""

from dataclasses import dataclass
from pathlib import Path

import pooch
import requests

from autoeval.errors import InputError

TIMEOUT_SECONDS = 60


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
        address = self.address(file.base, file.name)
        lacking = f"{self.local} has no {file.name}. " if self.local else ""
        print(f"{lacking}Getting {address}", flush=True)
        pooch.get_logger().setLevel("WARNING")
        downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
        try:
            return Path(
                pooch.retrieve(address, file.checksum, file.name, self.downloads, downloader=downloader)
            )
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
