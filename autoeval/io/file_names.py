"""Finds the file that a name in a table refers to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from autoeval.core.errors import InputError, listed
from autoeval.io.selection import to_assume

# Label Studio puts a hash before a file's name, and Roboflow one after it, as in a_png.rf.HASH.jpg.
_UPLOAD_HASH = re.compile(r"^(?!20\d\d[01]\d[0-3]\d)[0-9a-f]{8}(-[0-9a-f]{4}){0,3}(-[0-9a-f]{12})?-")
_EXPORT_HASH = re.compile(r"(?:_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]+(\.\w+)?$")


class FileFinder:
    """Finds a name among `names`, even if its folders, extension, case, slashes or decoration differ.

    A name from another folder than `folder` is refused, since that one's images may have the same names.
    """

    def __init__(self, names: Sequence[str], folder: Path | None = None) -> None:
        self._names, self._exact = names, {name: index for index, name in enumerate(names)}
        self._folder = folder and folder.absolute()
        # The folder may be reached through a link, and a table may use either path.
        self._roots = [_parts(str(each)) for each in (folder.absolute(), folder.resolve())] if folder else []
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_original: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            last = _parts(name)[-1]
            for keyed, key in ((self._by_name, last), (self._by_original, undecorated(last))):
                keyed[key].append(index)
                keyed[key.rpartition(".")[0]].append(index)

    def __call__(self, name: str) -> int:
        if name in self._exact:
            return self._exact[name]
        *folders, last = _parts(name) or [""]
        if last in self._by_name:
            index = self._closest(name, folders, self._by_name[last])
            self._check_folder(name, folders, index)
            return index
        # Only one side is undecorated at a time, since a serial number may look like a hash.
        *folders, last = _parts(without_query(unquote(name))) or [""]
        original = undecorated(last)
        by_name = (self._by_name.get(each) for each in (last, original, original.rpartition(".")[0]))
        found = next(filter(None, by_name), None) or self._by_original.get(last, [])
        # A server's folders say nothing about ours, unless they tell several files apart.
        index = found[0] if len(found) == 1 else self._closest(name, folders, found)
        if original == last and not re.search(r"://|\?", name):
            self._check_folder(name, folders, index)
        return index

    def _closest(self, name: str, folders: list[str], candidates: list[int]) -> int:
        matches = defaultdict(list)
        for index in candidates:
            its_folders = _parts(self._names[index])[:-1]
            if all(a == b for a, b in zip(its_folders[::-1], folders[::-1], strict=False)):
                matches[min(len(its_folders), len(folders)), len(its_folders) == len(folders)].append(index)
        if not matches:
            raise InputError(f"there is no image named {name!r}.")
        if len(best := matches[max(matches)]) > 1:
            raise InputError(f"{name!r} could be any of {listed([self._names[i] for i in best])}.")
        return best[0]

    def _check_folder(self, name: str, folders: list[str], index: int) -> None:
        above = folders[: max(0, len(folders) - len(_parts(self._names[index])) + 1)]
        # An absolute path may come from another machine, so only its last folder must be ours.
        above = [each for each in above if each not in ("/", "..")][
            -1 if re.match(r"/|\\|\w:", name) else 0 :
        ]
        if above and self._roots and not any(list(root[-len(above) :]) == above for root in self._roots):
            raise InputError(
                f"{name!r} is in another folder than the images, which are in {self._folder}. "
                "Give the folder that it names, or its own table as `labels` or --labels. Or are these the "
                f"same images? {to_assume('same-images')}"
            )


def undecorated(name: str) -> str:
    """Returns the name that a file had before an annotation tool changed it. `name` is in lower case."""
    name = _EXPORT_HASH.sub(lambda found: f".{found[1]}" if found[1] else found[2] or "", name)
    return _UPLOAD_HASH.sub("", name)


def without_query(name: str) -> str:
    """Reduces an address to its path. In `/files/?d=a.png` the query is the path, and elsewhere a token."""
    return re.sub(r"\?.*", "", re.sub(r"^.*/\?\w+=", "", name))


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/")).parts
