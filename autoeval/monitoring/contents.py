"""Recognises a day by its images, after its folder was renamed, sorted, thinned or filled anew."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autoeval.io.image_files import is_image_name

_MOST_CHECKSUMS = 1000


class Contents(NamedTuple):
    """A folder's image files. The names are part of the history's format.

    Attributes:
        checksums: The lowest of the files' CRC-32 values, in hexadecimal. They are a random sample, and
            the same one in any folder that has these files.
        oldest: The time at which the first file was last changed.
        newest: That of the last file.
    """

    files: int
    checksums: str
    oldest: float
    newest: float

    def is_same_day(self, other: "Contents") -> bool:
        """Whether most images of either are in the other too. Without evidence, they are taken to be."""
        ours, theirs = (np.frombuffer(bytes.fromhex(each.checksums), ">u4") for each in (self, other))
        limit = min(each[-1] if len(each) == _MOST_CHECKSUMS else 2**32 - 1 for each in (ours, theirs))
        ours, theirs = ours[ours <= limit], theirs[theirs <= limit]
        return 2 * len(np.intersect1d(ours, theirs)) >= min(len(ours), len(theirs))

    def was_moved_from(self, earlier: "Contents") -> bool:
        """Moving a file keeps its time."""
        return bool(self.files) and self.oldest <= earlier.newest and self.is_same_day(earlier)


def contents_of(files: Sequence[Path]) -> Contents:
    checksums, times = [], []
    for path in (each for each in files if is_image_name(each.name)):
        with suppress(OSError):  # The estimate names a file that cannot be read.
            checksums.append(zlib.crc32(path.read_bytes()))
            times.append(path.stat().st_mtime)
    lowest = np.unique(np.array(checksums, np.uint32))[:_MOST_CHECKSUMS].astype(">u4")
    return Contents(len(checksums), lowest.tobytes().hex(), min(times, default=0), max(times, default=0))
