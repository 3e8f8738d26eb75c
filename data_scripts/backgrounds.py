"""Background photographs from COCO. Only the chosen members of its archive are downloaded."""

import io
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import remotezip
import urllib3
from PIL import Image

from autoeval.data.image_files import find_images, open_rgb
from autoeval.errors import InputError
from autoeval.progress import track
from autoeval.storage import atomic_path
from data_scripts.sources import TIMEOUT_SECONDS, Sources, download_failed

_BASE = "http://images.cocodataset.org/zips"
_SPLITS = ("train2017", "val2017")
_LONG_SIDE = 256
_JPEG_QUALITY = 80


def build_backgrounds(sources: Sources, out: Path, count: int) -> None:
    folder = out / "backgrounds"
    local = sources.find(*(f"{split}{suffix}" for split in _SPLITS for suffix in ("", ".zip")))
    if local and local.is_dir():
        names = [path.as_posix() for path in find_images(local)]
        _convert(names, lambda name: Path(name).read_bytes(), folder, count)
    else:
        _convert_archive(local or sources.address(_BASE, f"{_SPLITS[0]}.zip"), folder, count)
    print(f"{folder} holds {len(find_images(folder)):,} photographs")


def _convert_archive(source: Path | str, folder: Path, count: int) -> None:
    """COCO lists no checksums, so each member is verified by the CRC that the archive holds for it."""
    print(f"Reading {source}", flush=True)
    try:
        with _open_archive(source) as archive:
            names = [name for name in archive.namelist() if PurePosixPath(name).match("[!.]*.jpg")]
            if not names:
                raise InputError(f"There are no JPEG photographs in {source}.")
            _convert(names, archive.read, folder, count)
    except remotezip.RangeNotSupported as error:
        raise InputError(f"{source} is not served in parts. Get val2017.zip and pass --from.") from error
    except (remotezip.RemoteZipError, urllib3.exceptions.HTTPError) as error:
        raise download_failed(str(source), error) from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{source} is damaged or was cut off: {error}") from error


def _open_archive(source: Path | str) -> zipfile.ZipFile:
    if isinstance(source, Path):
        return zipfile.ZipFile(source)
    return remotezip.RemoteZip(source, timeout=TIMEOUT_SECONDS, support_suffix_range=False)


def _convert(names: Sequence[str], read: Callable[[str], bytes], folder: Path, count: int) -> None:
    """A larger count extends a smaller one's choice, and a second run keeps what the first one wrote."""
    for name in track(np.random.RandomState(0).permutation(sorted(names))[:count], "Backgrounds"):
        path = folder / f"{PurePosixPath(name).stem}.jpg"
        if not path.exists():
            photograph = open_rgb(io.BytesIO(read(name)), name)
            photograph.thumbnail((_LONG_SIDE, _LONG_SIDE), Image.Resampling.LANCZOS)
            with atomic_path(path) as scratch:
                photograph.save(scratch, quality=_JPEG_QUALITY)
