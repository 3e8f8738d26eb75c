"""Writes the manual's gallery of ops. Run `python docs/gallery.py` after you add or change one."""

from pathlib import Path

import jax
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from autoeval.shifts.ops.catalogue import MODULES, declared_in
from autoeval.shifts.ops.op import BuiltInOp

PAGE = Path(__file__).parent / "reference" / "ops.md"
PICTURES = PAGE.with_suffix("")
_SIDE, _SHOWN = 80, 5

_INTRODUCTION = """\
# Ops

<!-- Written by docs/gallery.py. -->

`autoeval.OPS` has these by name, and a `Step` takes the name.
Each strip shows the range of magnitudes from left to right.

An op that *moves pixels* moves a mask with them. *Kinds* are the properties that the op changes, which
[a label rule](built-ins.md#kinds-of-ops) can name.
Mirrors and turns need a rule of their own, and every other op keeps labels by default.

![The unchanged image](ops/unchanged.jpg)

The image is cut from scikit-learn's `china.jpg`, by danielbuechele.
Some ops also show its `flower.jpg`, by vultilion. Both are under
[CC BY 2.0](https://creativecommons.org/licenses/by/2.0/)."""


def page() -> str:
    parts = [_INTRODUCTION]
    for module, title in zip(
        MODULES, ("Geometry", "Scene", "Tone", "Style", "AutoAugment", "Corruptions"), strict=True
    ):
        rows = ["| Op | What it does | Magnitudes |", "| --- | --- | --- |", *map(_row, declared_in(module))]
        parts += [f"## {title}", str(module.__doc__).partition("\n")[0], "\n".join(rows)]
    return "\n\n".join(parts) + "\n"


def _row(op: BuiltInOp) -> str:
    traits = " Moves pixels." * op.moves_pixels + f" Kinds: {', '.join(op.kinds)}." * bool(op.kinds)
    shown = ", ".join(f"{magnitude:.2g}" for magnitude in _magnitudes(op))
    return f"| `{op.name}` | {op.description}{traits} | ![{op.name}](ops/{op.name}.jpg)<br>{shown} |"


def _magnitudes(op: BuiltInOp) -> np.ndarray:
    return np.linspace(*op.magnitudes, op.period or _SHOWN)


def write_pictures() -> None:
    image = Image.fromarray(load_sample_image("china.jpg")[20:380, 20:380]).resize((_SIDE, _SIDE))
    PICTURES.mkdir(exist_ok=True)
    image.save(PICTURES / "unchanged.jpg", quality=90)
    for op in (op for module in MODULES for op in declared_in(module)):
        apply = jax.jit(op.apply)
        strip = [
            apply(np.asarray(image), magnitude, jax.random.key(place))
            for place, magnitude in enumerate(_magnitudes(op))
        ]
        pixels = np.rint(255 * np.concatenate(strip, axis=1)).astype(np.uint8)
        Image.fromarray(pixels).save(PICTURES / f"{op.name}.jpg", quality=85)


if __name__ == "__main__":
    write_pictures()
    PAGE.write_text(page(), "utf-8")
