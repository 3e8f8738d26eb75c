"""Two domains from VOC 2007 trainval that share no photograph: cropped objects, and whole scenes."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from data_scripts.class_folders import write_domain
from data_scripts.sources import Published, Sources
from data_scripts.tar_files import read_members, read_pictures
from experiments.datasets import CLASSES

VOC = Published(
    "http://host.robots.ox.ac.uk/pascal/VOC/voc2007",
    "VOCtrainval_06-Nov-2007.tar",
    "md5:c52e279531787c972589f7e41ab4ae64",
)
_RENAMED = {"bicycle": "bike", "tvmonitor": "monitor"}
_PHOTOGRAPHS = "JPEGImages/*.jpg"
_SHORTER_SIDE, _LONGER_SIDE = 40, 100
# The share of a scene that its largest box must cover. Bottles are thin, so they need less.
_SHARE, _BOTTLE_SHARE = 0.1, 0.03


@dataclass(frozen=True)
class _Object:
    label: str
    box: tuple[int, int, int, int]
    share: float
    can_be_cropped: bool


def build_pascal(sources: Sources, out: Path) -> None:
    archive = sources.get(VOC)
    photographs = {name.stem: _objects(text) for name, text in read_members(archive, "Annotations/*.xml")}
    # Most scenes would also give a crop, so the odd-numbered ones are left for that.
    scenes = {
        stem: found[0] for stem, found in photographs.items() if int(stem) % 2 == 0 and _is_scene(found)
    }
    crops = _one_each({stem: found for stem, found in photographs.items() if stem not in scenes})
    cropped = (
        (crops[stem].label, stem, picture.crop(crops[stem].box))
        for stem, picture in read_pictures(archive, _PHOTOGRAPHS, crops)
    )
    write_domain(out, "pascal", cropped)
    whole = (
        (scenes[stem].label, stem, picture) for stem, picture in read_pictures(archive, _PHOTOGRAPHS, scenes)
    )
    write_domain(out, "pascal_scenes", whole)


def _objects(annotation: bytes) -> list[_Object]:
    root, found = ElementTree.fromstring(annotation), []
    area = _number(root, "size/width") * _number(root, "size/height")
    for each in root.findall("object"):
        name = each.findtext("name", "")
        if (label := _RENAMED.get(name, name)) in CLASSES.values():
            left, top, right, bottom = (
                _number(each, f"bndbox/{s}") for s in ("xmin", "ymin", "xmax", "ymax")
            )
            # VOC counts pixels from 1, and includes both ends.
            shorter, longer = sorted([right - left + 1, bottom - top + 1])
            clear = not _number(each, "difficult") and shorter >= _SHORTER_SIDE and longer >= _LONGER_SIDE
            found.append(_Object(label, (left - 1, top - 1, right, bottom), shorter * longer / area, clear))
    return found


def _number(element: ElementTree.Element, path: str) -> int:
    return round(float(element.findtext(path, "0")))


def _is_scene(found: list[_Object]) -> bool:
    labels = {each.label for each in found}
    least = _BOTTLE_SHARE if labels == {"bottle"} else _SHARE
    return len(labels) == 1 and max(each.share for each in found) >= least


def _one_each(photographs: dict[str, list[_Object]]) -> dict[str, _Object]:
    """Picks the largest object of each photograph's rarest class, so that people do not dominate."""
    usable = {stem: [each for each in found if each.can_be_cropped] for stem, found in photographs.items()}
    counts = Counter(each.label for found in usable.values() for each in found)
    return {
        stem: min(found, key=lambda each: (counts[each.label], -each.share))
        for stem, found in usable.items()
        if found
    }
