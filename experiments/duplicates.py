"""The search for duplicates: its time, the copies that it finds, and its false matches on MNIST."""

import io
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import autoeval
from autoeval.cli.running import new_app, run
from autoeval.core.tables import points
from autoeval.data.duplicates import Signatures, duplicate_sets, find_copies, hashes_of, signatures_of
from autoeval.data.images import Images
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.datasets import read_images
from autoeval.io.decoding import open_rgb
from autoeval.io.files import find_images
from autoeval.io.readers import open_images
from experiments import common
from experiments.common import Preset
from experiments.digit_data import read_source
from experiments.pages import Page, Table, lacking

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
_SIZES = {Preset.QUICK: (5000, 50), Preset.CPU: (100_000, 300), Preset.PAPER: (100_000, 900)}

app = new_app()


@app.command(help=__doc__)
def main(data: common.DataOption, out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    common.check_out(out)
    (timed, originals), mnist = _SIZES[preset], read_source(data)
    train, test = mnist.train.images[:timed], mnist.seed.images[:timed]
    paths = {name: data / "digits" / f"{name}.npz" for name in _DOMAINS}
    domains = {name: path for name, path in paths.items() if path.exists()}
    pictures = {"MNIST": _pictures(test)}
    pictures |= {name: _pictures(_images(path)) for name, path in domains.items()}
    if mnist.backgrounds:
        pictures["photographs"] = list(map(open_rgb, find_images(data / "backgrounds")[:originals]))
    found = {name: _found(each, originals) for name, each in pictures.items()}
    results = {
        "preset": preset,
        "missing": sorted(paths.keys() - domains.keys()),
        "timing": _timing(np.concatenate([train, test, train[:, ::-1]])[:timed]),
        "false_matches": _false_matches(train, test),
        "real": {name: _real(path) for name, path in domains.items()},
        "originals": originals,
        "found": {name: each[0] for name, each in found.items()},
        "found_by_hash": {name: each[1] for name, each in found.items()},
    }
    common.write_results(out, results, _page(results))


def copy_of(picture: Image.Image, scale: float, quality: int | None) -> Image.Image:
    size = round(picture.width * scale), round(picture.height * scale)
    picture, file = picture.resize(size, Image.Resampling.BICUBIC), io.BytesIO()
    picture.save(file, "JPEG" if quality else "BMP", quality=quality)
    return Image.open(file)


def _images(path: Path) -> Images:
    return read_images(path, Preprocessing(1, 1, 1)).images


def _pictures(images: Images) -> list[Image.Image]:
    return [Image.fromarray(each.squeeze()) for each in images]


def _signatures(pictures: list[Image.Image]) -> Signatures:
    return np.concatenate([signatures_of(np.atleast_3d(np.asarray(each))[None]) for each in pictures])


def _timing(images: Images) -> dict[str, float]:
    start = time.perf_counter()
    autoeval.split(images)
    return {"images": len(images), "seconds": time.perf_counter() - start}


def _false_matches(train: Images, test: Images) -> dict[str, int]:
    """Every match counts as false, though a digit may have been scanned twice."""
    signatures = signatures_of(train), signatures_of(test)
    sets = duplicate_sets(np.concatenate(signatures))
    return {
        "images": len(sets),
        "matched": int(np.sum(np.bincount(sets)[sets] > 1)),
        "largest": int(np.bincount(sets).max()),
        "test": len(test),
        "test_in_training": int(find_copies(signatures[1], hashes_of(signatures[0]))[:, 1].sum()),
    }


def _real(path: Path) -> dict[str, int]:
    images, result = _images(path), autoeval.split(path)
    same = np.unique(images.reshape(len(images), -1), axis=0, return_inverse=True)[1]
    roles = np.zeros(len(open_images(path)), int)
    roles[result.validation], roles[result.test] = 1, 2
    return {
        "Images": len(images),
        "Exact duplicates": len(images) - int(same.max()) - 1,
        "Found": result.duplicates,
        "Exact ones in two roles": len(np.unique(3 * same + roles)) - int(same.max()) - 1,
        "Subjects after joining": len(np.unique(result.groups)),
        "Largest": int(np.bincount(result.groups).max()),
    }


def _found(pictures: list[Image.Image], originals: int) -> list[dict[str, float]]:
    """The share of copies that join their original in a split, and the share that the hashes recognise."""
    chosen, signatures = (
        np.random.default_rng(0).permutation(len(pictures))[:originals],
        _signatures(pictures),
    )
    joined, recognised, hashes = {}, {}, hashes_of(signatures)
    for name, how in COPIES.items():
        copies = _signatures([copy_of(pictures[i], *how) for i in chosen])
        sets = duplicate_sets(np.concatenate([signatures, copies]))
        joined[name] = float(np.mean(sets[chosen] == sets[len(pictures) :]))
        recognised[name] = float(find_copies(copies, hashes)[:, 1].mean())
    return [joined, recognised]


def _page(results: dict[str, Any]) -> Page:
    timing, false, real, found = (results[name] for name in ("timing", "false_matches", "real", "found"))
    columns = list(next(iter(real.values()), ()))
    return [
        f"# Duplicates, preset `{results['preset']}`",
        f"`split` takes {timing['seconds']:.1f} s for {timing['images']:,} MNIST digits, some flipped."
        f"{lacking(results['missing'])}",
        f"Of {false['images']:,} MNIST digits, {false['matched']:,} are matched to another, in sets of up to "
        f"{false['largest']:,}. Of the {false['test']:,} test digits, {false['test_in_training']:,} are "
        "matched to a training digit by an evaluator's hashes. All count as false matches.",
        "Real duplicates, as images beyond the first of each:",
        Table(
            "real",
            [
                ["Domain", *columns],
                *([name, *(f"{n:,}" for n in each.values())] for name, each in real.items()),
            ],
        ),
        f"The share in % of {results['originals']:,} copies by Pillow that join their original in a split:",
        _shares_table("copies", found),
        "The share in % that an evaluator recognises by its hashes:",
        _shares_table("hashed", results["found_by_hash"]),
    ]


def _shares_table(name: str, found: dict[str, dict[str, float]]) -> Table:
    rows = ([kind, *(points(each[kind]) for each in found.values())] for kind in COPIES)
    return Table(name, [["Copy", *found], *rows])


if __name__ == "__main__":
    run(app, "python -m experiments.duplicates")
