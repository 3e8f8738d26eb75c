"""Writes a collection of pictures as DOMAIN/CLASS/IMAGE: a fixed subset of each domain, reduced."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps

from autoeval.core.loops import track
from autoeval.core.storage import would_be_lost
from data_scripts.conversion import atomic_folder, decode, random_subset
from data_scripts.repositories import Repository, read_repository
from data_scripts.sources import Sources

# Gives a repository's wanted files by their paths.
Read = Callable[[Repository], Mapping[str, bytes]]


class Picture(NamedTuple):
    """A published file with its class. `box` is the part to keep: left, top, right and bottom."""

    label: str
    stem: str
    content: bytes
    box: tuple[int, int, int, int] | None = None


Domain = Callable[[Read], Iterable[Picture]]


@dataclass(frozen=True)
class Collection:
    """Domains that share their classes, and how they are stored.

    Attributes:
        domains: What lists each domain's pictures.
        most: The most pictures of a domain or, with `by_class`, of each of its classes.
        distinct: Whether to keep only the first of a domain's identical files.
        side: The longest side of a stored picture.
        quality: The JPEG quality.
    """

    domains: Mapping[str, Domain]
    most: int = 1000
    by_class: bool = False
    distinct: bool = True
    side: int = 160
    quality: int = 80


def build_collection(collection: Collection, place: str, sources: Sources, out: Path) -> None:
    """Writes the collection to `place` in the data folder, whole or not at all."""
    # Domains often share a repository.
    read, folder = cache(partial(read_repository, sources)), out / place
    _require_our_own(folder, collection)
    with atomic_folder(folder) as new:
        for domain, list_pictures in collection.domains.items():
            for picture in track(_chosen(collection, list_pictures(read)), domain):
                (of_class := new / domain / picture.label).mkdir(parents=True, exist_ok=True)
                reduced = _reduced(picture, collection.side)
                reduced.save(of_class / f"{picture.stem}.jpg", quality=collection.quality)
    print(f"Wrote {len(list(folder.glob('*/*/*.jpg'))):,} images to {folder}")


def _require_our_own(folder: Path, collection: Collection) -> None:
    """The folder is replaced whole, and a user's own data may have a name such as "imagenet"."""
    for path in folder.rglob("[!.]*"):
        parts = path.relative_to(folder).parts
        is_picture = len(parts) == 3 and parts[0] in collection.domains and path.suffix == ".jpg"
        if path.is_symlink() or not (is_picture or path.is_dir()):
            raise would_be_lost(folder, f"other files than this collection's, such as {Path(*parts)}")


def _chosen(collection: Collection, pictures: Iterable[Picture]) -> list[Picture]:
    pools: dict[str | None, list[Picture]] = {}
    seen = set()
    for picture in pictures:
        if not (collection.distinct and picture.content in seen):
            pools.setdefault(picture.label if collection.by_class else None, []).append(picture)
        seen.add(picture.content)
    return [picture for pool in pools.values() for picture in random_subset(pool, collection.most)]


def _reduced(picture: Picture, side: int) -> Image.Image:
    image = decode(picture.content, "RGB").crop(picture.box)
    if max(image.size) <= side:
        return image
    return ImageOps.contain(image, (side, side), Image.Resampling.LANCZOS)
