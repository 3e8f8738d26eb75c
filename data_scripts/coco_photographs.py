"""COCO's photographs, from the user's folder or zip. Otherwise only those that are read are downloaded."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath

import remotezip
import urllib3

from autoeval.core.errors import InputError
from autoeval.io.files import find_images
from data_scripts.sources import TIMEOUT_SECONDS, Sources, download_failed

COCO_SITE = "http://images.cocodataset.org"

# No photograph is in both, or a classifier would meet its training objects behind other objects.
BACKGROUNDS, OBJECTS = Path("backgrounds"), Path("coco/images")


def names_in(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("*.jpg")}


@contextmanager
def open_photographs(sources: Sources, *splits: str) -> Iterator[dict[str, Callable[[], bytes]]]:
    """Yields a reader for each file name, from a split that the user has or else from the first online."""
    local = sources.find(*(f"{split}{suffix}" for split in splits for suffix in ("", ".zip")))
    source = local or sources.address(f"{COCO_SITE}/zips", f"{splits[0]}.zip")
    print(f"Reading {source}", flush=True)
    if local and local.is_dir():
        yield {f"{path.stem}.jpg": path.read_bytes for path in find_images(local)}
        return
    try:
        # COCO lists no checksums, so each member is verified by the CRC that the archive holds for it.
        with _open_archive(source) as archive:
            names = [name for name in archive.namelist() if PurePosixPath(name).match("[!.]*.jpg")]
            if not names:
                raise InputError(f"There are no JPEG photographs in {source}.")
            yield {PurePosixPath(name).name: partial(archive.read, name) for name in names}
    except remotezip.RangeNotSupported as error:
        raise InputError(f"{source} is not served in parts. Get {splits[-1]}.zip and pass --from.") from error
    except (remotezip.RemoteZipError, urllib3.exceptions.HTTPError) as error:
        raise download_failed(str(source), error) from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{source} is damaged or was cut off: {error}") from error


def _open_archive(source: Path | str) -> zipfile.ZipFile:
    if isinstance(source, Path):
        return zipfile.ZipFile(source)
    return remotezip.RemoteZip(source, timeout=TIMEOUT_SECONDS, support_suffix_range=False)
