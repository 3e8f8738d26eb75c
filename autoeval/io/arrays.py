"""Arrays in .npy, .npz and idx files, which stay on disk until some of their rows are asked for."""

import gzip
import math
import re
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from autoeval.core.errors import InputError
from autoeval.core.paths import on_disk
from autoeval.core.storage import naming_errors

# The limits for an array that is read whole, and for one that is streamed.
MOST_VALUES = 2**31
MOST_STORED_BYTES = 2**35

_DECODING_ERRORS = (EOFError, ValueError, RuntimeError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error)
_UNSIGNED_BYTES = b"\0\0\x08"


class StoredArray:
    """An array on disk, whose rows are read on demand. `stream` must be at the array's first byte.

    A `packed` (compressed) array is unpacked to a temporary file, only as far as its rows are asked for. So
    one that is too large can be refused at once.
    """

    def __init__(
        self, path: Path, stream: IO[bytes], packed: bool, shape: tuple[int, ...], dtype: Any, order: Any
    ) -> None:
        self.path, self.shape, self.dtype, self._order = path, shape, np.dtype(dtype), order
        weakref.finalize(self, stream.close)
        self._size = math.prod(shape) * self.dtype.itemsize
        if self.dtype.hasobject:
            raise InputError(
                f"{path} holds something other than plain NumPy arrays, which is never unpickled."
            )
        if self._size > MOST_STORED_BYTES:
            raise InputError(f"{path} has an array of shape {shape}, which is past the limit of 32 GiB.")
        self._packed: IO[bytes] | None = stream if packed else None
        self._offset = 0 if packed else stream.tell()
        self._file = tempfile.TemporaryFile() if packed else stream  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        if not packed:
            self._check_length()

    def __getitem__(self, rows: Any) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)[rows]
        if isinstance(rows, np.ndarray) and self._order == "C":
            self._unpack((int(rows.max(initial=0)) + 1) * self._size // self.shape[0])
            # With a memory map, the pages around each row would count as the process's memory too.
            result = np.empty((len(rows), *self.shape[1:]), self.dtype)
            for row, place in zip(rows.tolist(), result, strict=True):
                self._file.seek(self._offset + row * place.nbytes)
                self._file.readinto(place.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
            return result
        self._unpack(self._size)
        return np.array(np.memmap(self._file, self.dtype, "r", self._offset, self.shape, self._order)[rows])

    def whole(self) -> np.ndarray:
        check_size(self.shape, str(self.path))
        return self[...]

    def _unpack(self, length: int) -> None:
        """Unpacks at least `length` bytes. At the end it reads on, since the checksum is verified there."""
        with _decoding(self.path), naming_errors(f"{tempfile.gettempdir()}, where {self.path} is unpacked"):
            while self._packed and self._file.seek(0, 2) <= length:
                if not self._file.write(self._packed.read(2**20)) or self._file.tell() > self._size:
                    self._check_length()
                    self._packed = None

    def _check_length(self) -> None:
        if self._file.seek(0, 2) != self._offset + self._size:
            raise InputError(
                f"{self.path} is damaged: its length does not fit the shape in its header, {self.shape}."
            )


def check_size(shape: tuple[int, ...], what: str) -> None:
    if math.prod(shape) > MOST_VALUES:
        raise InputError(
            f"{what} would take an array of shape {shape} in memory, past the limit of {MOST_VALUES:,} "
            "values. Use a random part of it."
        )


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy") or is_idx(path)


def is_idx(path: Path) -> bool:
    return path.suffix.lower() not in (".npz", ".npy") and bool(re.search(r"idx\d|ubyte|\.idx", path.name))


def array_names(path: Path) -> list[str]:
    """Returns the names of the arrays in an .npz file. Other files hold one array, which has no name."""
    if path.suffix.lower() != ".npz":
        return []
    with _decoding(path), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def open_array(path: Path, *wanted: str) -> StoredArray:
    """Opens the file's only array or, in an .npz file, the first of the `wanted` arrays that it has."""
    with _decoding(path):
        if is_idx(path):
            packed = path.suffix.lower() == ".gz"
            return _open_idx(path, _opened(path, gzip.open if packed else open), packed)
        if path.suffix.lower() == ".npy":
            return _open_npy(path, _opened(path), packed=False)
        names = array_names(path)
        # `numpy.savez(path, array)` calls its only array arr_0.
        matches = [name for name in wanted if name in names] or (names if names == ["arr_0"] else [])
        if not matches:
            raise InputError(
                f"{path} has no array named {' or '.join(map(repr, wanted))}; "
                f"it has: {', '.join(names) or 'nothing'}."
            )
        with on_disk(path) as copy, zipfile.ZipFile(copy) as archive:
            # An open member keeps the file open.
            return _open_npy(path, archive.open(f"{matches[0]}.npy"), packed=True)


def mapped_array(path: Path) -> np.ndarray:
    """Maps an .npy file into memory, read-only."""
    open_array(path)  # It refuses pickles, and files that are cut short.
    with _decoding(path), on_disk(path) as copy:
        return np.load(copy, mmap_mode="r", allow_pickle=False)


def _opened(path: Path, opener: Callable[..., Any] = open) -> IO[bytes]:
    """Rows are read in random order, so a remote file is copied. The copy lasts for as long as it is open."""
    with on_disk(path) as copy:
        return opener(copy, "rb")


def _open_npy(path: Path, stream: IO[bytes], packed: bool) -> StoredArray:
    formats = np.lib.format
    read = (
        formats.read_array_header_1_0
        if formats.read_magic(stream) == (1, 0)
        else formats.read_array_header_2_0
    )
    shape, fortran, dtype = read(stream)
    return StoredArray(path, stream, packed, shape, dtype, "F" if fortran else "C")


def _open_idx(path: Path, stream: IO[bytes], packed: bool) -> StoredArray:
    start = stream.read(4)
    if not start.startswith(_UNSIGNED_BYTES) or len(start) < 4:
        raise InputError(f"{path} is damaged, or is not an idx file of unsigned bytes.")
    shape = tuple(int.from_bytes(stream.read(4)) for _ in range(start[3]))
    return StoredArray(path, stream, packed, shape, np.uint8, "C")


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*_DECODING_ERRORS, KeyError) as error:
        raise InputError(f"{path} is damaged, or holds something other than plain NumPy arrays.") from error
