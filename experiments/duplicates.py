"""The search for duplicates: its time, the copies that it finds, and its false matches on MNIST."""

import io
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import autoeval
from experiments import common, datasets
from experiments.common import Preset, Workspace
from experiments.datasets import Images
from experiments.render import Page, Record, Results, groups, points
from experiments.tables import Table

TITLE = "Duplicates"
# The scale, and the JPEG quality if any.
COPIES = {
    "Twice the size": (2, None),
    "Three quarters": (0.75, None),
    "Half": (0.5, None),
    "JPEG 75": (1, 75),
    "JPEG 30": (1, 30),
    "Three quarters, JPEG 75": (0.75, 75),
}

_DOMAINS = ("plates_easypr", "chars74k_font", "svhn_test")

# The images in the timed split, and the originals of each kind of copy.
SIZES = {Preset.QUICK: (5000, 50), Preset.CPU: (100_000, 300), Preset.PAPER: (100_000, 900)}


_REAL = {
    "images": "Images",
    "exact": "Exact duplicates",
    "found": "Found",
    "in_two_roles": "Exact ones in two roles",
    "subjects": "Subjects after joining",
    "largest": "Largest",
}


def main(data: common.DataOption, out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    (timed, originals), workspace = SIZES[preset], Workspace(out, preset)
    training, test = (
        datasets.converted(part.images[:timed], datasets.DIGIT_SIDE)[..., :1]
        for part in datasets.read_mnist(data)
    )
    paths, missing = datasets.existing({name: data / "digits" / f"{name}.npz" for name in _DOMAINS})
    rows = [
        _timing(np.concatenate([training, test, training[:, ::-1]])[:timed]),
        _false_matches(training, test),
    ]
    rows += [{"kind": "real", "source": name, **_real(path)} for name, path in paths.items()]
    pictures = {"MNIST": _pictures(test)} | {
        name: _pictures(datasets.read_npz(path, None).images) for name, path in paths.items()
    }
    if folder := datasets.backgrounds_in(data):
        pictures["photographs"] = list(map(datasets.open_rgb, datasets.image_files(folder)[:originals]))
    rows += [{"source": name, **row} for name, known in pictures.items() for row in _copies(known, originals)]
    workspace.finish("duplicates", rows, originals=originals, missing=missing)


def copy_of(picture: Image.Image, scale: float, quality: int | None) -> Image.Image:
    size = round(picture.width * scale), round(picture.height * scale)
    picture, file = picture.resize(size, Image.Resampling.BICUBIC), io.BytesIO()
    picture.save(file, "JPEG" if quality else "BMP", quality=quality)
    return Image.open(file)


def _pictures(images: Images) -> list[Image.Image]:
    return [
        Image.fromarray(image.squeeze())
        for image in np.rint(255 * datasets.to_float(images)).astype(np.uint8)
    ]


def _timing(images: Images) -> Record:
    start = time.perf_counter()
    autoeval.split(images)
    return {"kind": "time", "images": len(images), "seconds": time.perf_counter() - start}


def _false_matches(training: Images, test: Images) -> Record:
    """Every match counts as false, though a digit may have been scanned twice."""
    sizes = np.bincount(autoeval.split(np.concatenate([training, test])).groups)
    return {
        "kind": "false matches",
        "images": sizes.sum(),
        "found": sizes[sizes > 1].sum(),
        "largest": sizes.max(),
        "test_images": len(test),
        "found_by_hash": _knowing(training, len(training)).duplicates(test).sum(),
    }


def _real(path: Path) -> Record:
    images, result = datasets.read_npz(path, None).images, autoeval.split(path)
    same = np.unique(images.reshape(len(images), -1), axis=0, return_inverse=True)[1].ravel()
    roles, distinct = np.zeros(len(images), int), same.max() + 1
    roles[result.validation], roles[result.test] = 1, 2
    return {
        "images": len(images),
        "exact": len(images) - distinct,
        "found": result.duplicates,
        "in_two_roles": len(np.unique(3 * same + roles)) - distinct,
        "subjects": len(np.unique(result.groups)),
        "largest": np.bincount(result.groups).max(),
    }


def _copies(pictures: list[Image.Image], originals: int) -> Iterator[Record]:
    """Measures the shares of copies that join their original in a split, and that the hashes recognise."""
    chosen = np.random.default_rng(0).permutation(len(pictures))[:originals]
    with tempfile.TemporaryDirectory() as folder:
        known = _saved(pictures, Path(folder, "originals"))
        evaluator = _knowing(known, len(pictures), min(max(pictures[0].size), datasets.PHOTOGRAPH_SIDE))
        for name, how in COPIES.items():
            copies = [copy_of(pictures[index], *how) for index in chosen]
            saved = _saved(copies, Path(folder, name))
            subjects = autoeval.split([known, saved]).groups
            joined = np.mean(subjects[chosen] == subjects[len(pictures) :])
            yield {
                "kind": "copies",
                "change": name,
                "found": joined,
                "found_by_hash": evaluator.duplicates(saved).mean(),
            }


def _knowing(images: Images | Path, count: int, size: int | None = None) -> autoeval.Evaluator:
    """Fits the cheapest evaluator on a seed set. Only its hashes of those images matter."""
    return autoeval.fit(
        lambda batch: batch[:, 0, :2, 0] - 2,
        images,
        np.arange(count) % 2,
        size=size,
        recipe=autoeval.Recipe("dim", [autoeval.Step("brightness", 0.5, 1)]),
        sets=4,
        set_size=8,
        only=["average_confidence"],
        intervals=False,
        encoder=None,
    )


def _saved(pictures: list[Image.Image], path: Path) -> Path:
    """Writes pictures without loss, as an array if they have one size and otherwise as a folder."""
    if len({picture.size for picture in pictures}) == 1:
        np.save(
            path := path.with_suffix(".npy"),
            np.stack([np.atleast_3d(np.asarray(picture)) for picture in pictures]),
        )
        return path
    path.mkdir()
    for index, picture in enumerate(pictures):
        picture.save(path / f"{index:06}.bmp")
    return path


def page(results: Results) -> Page:
    (timing,), (false,) = results.of("time").itertuples(), results.of("false matches").itertuples()
    yield f"`split` takes {timing.seconds:.1f} s for {timing.images:,} MNIST digits, some flipped."
    yield (
        f"Of {false.images:,} MNIST digits, {false.found:,} are matched to another, in sets of up to "
        f"{false.largest:,}. Of the {false.test_images:,} test digits, {false.found_by_hash:,} are "
        "matched to a training digit by an evaluator's hashes. All count as false matches."
    )
    yield "Real duplicates, as images beyond the first of each:"
    cells = [
        [row["source"], *(f"{row[name]:,}" for name in _REAL)]
        for row in results.of("real").to_dict("records")
    ]
    yield Table("real", ["Domain", *_REAL.values()], cells)
    copies = results.of("copies")
    for name, column, what in (
        ("copies", "found", "join their original in a split"),
        ("hashed", "found_by_hash", "an evaluator recognises by its hashes"),
    ):
        yield f"The share in % of {results.settings['originals']:,} copies by Pillow that {what}:"
        yield Table(
            name,
            ["Copy", *copies.source.unique()],
            [[change, *map(points, own[column])] for change, own in groups(copies, "change")],
        )


if __name__ == "__main__":
    common.run(main)
