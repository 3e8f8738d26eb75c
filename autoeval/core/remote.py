"""The path type for storage that fsspec reaches. `paths.as_path` makes one."""

import shutil
from pathlib import Path
from typing import Any, Self

from fsspec.implementations.local import LocalFileSystem
from upath.extensions import ProxyUPath


class RemotePath(ProxyUPath):
    """A `UPath` that counts as a path, and follows `.` and `..`, which object stores take for names."""

    def __fspath__(self) -> str:
        return str(self)

    def __truediv__(self, name: Any) -> Self:
        return super().__truediv__(name).resolve()

    def download(self, copy: Path) -> None:
        with self.open("rb") as original, copy.open("wb") as file:
            shutil.copyfileobj(original, file)

    def upload(self, original: Path) -> None:
        self.fs.put_file(str(original), self.path)


def local_name(address: str) -> str:
    return LocalFileSystem._strip_protocol(address)
