"""The demo: trains a model, fits an evaluator and compares its estimates, on digits that need no download."""

from pathlib import Path

import jax
import matplotlib
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray
from PIL import Image, ImageDraw, ImageFont, ImageOps
from sklearn.datasets import load_digits

from autoeval.analysis.compare import Comparison, compare
from autoeval.core.storage import check_writable
from autoeval.data.preprocessing import Preprocessing
from autoeval.evaluator.fit import fit
from autoeval.models.networks.training import train
from autoeval.report.charts import save_sheet
from autoeval.report.writing import write_report

Digits = tuple[Float[np.ndarray, "n 20 20 1"], Int[np.ndarray, " n"]]

# The handwriting is 8 x 8 with no margin. Like MNIST's, it is set in the middle of a black frame.
SIDE = 20
_INK = 16
_MARGIN = ((0, 0), (2, 2), (2, 2), (0, 0))

_FONTS = [
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSansMono{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
]


def handwriting(key: PRNGKeyArray) -> tuple[Digits, Digits, Digits]:
    """Splits the digits into three parts: for training, for the seed set, and to make targets from."""
    digits = load_digits()
    order = np.asarray(jax.random.permutation(key, len(digits.images)))
    small = (digits.images[order, ..., None] / 16).astype(np.float32)
    images, labels = np.pad(Preprocessing(_INK, _INK, 1)(small), _MARGIN), digits.target[order]
    return (images[:900], labels[:900]), (images[900:1400], labels[900:1400]), (images[1400:], labels[1400:])


def unseen_targets(held_out: Digits) -> dict[str, Digits]:
    """Makes targets with shifts that no built-in recipe has."""
    fonts = _font_digits()
    images, labels = (array[: len(fonts[1])] for array in held_out)
    rows = np.arange(images.shape[1])[:, None, None]
    return {
        "fonts": fonts,
        "stripes": (np.where(rows % 4 == 0, 1 - images, images), labels),
        "echo": (np.maximum(images, 0.7 * np.roll(images, 3, axis=2)), labels),
        "relief": ((0.5 + images - np.roll(images, (1, 1), axis=(1, 2))).clip(0, 1), labels),
    }


def _font_digits() -> Digits:
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [ImageFont.truetype(folder / f"{name}.ttf", 64) for name in _FONTS]
    glyphs = [_glyph(font, digit, stroke) for font in fonts for stroke in (0, 2) for digit in range(10)]
    return np.pad(np.stack(glyphs)[..., None] / np.float32(255), _MARGIN), np.arange(len(glyphs)) % 10


def _glyph(font: ImageFont.FreeTypeFont, digit: int, stroke: int) -> np.ndarray:
    canvas = Image.new("L", (128, 128))
    ImageDraw.Draw(canvas).text((32, 16), str(digit), fill=255, font=font, stroke_width=stroke)
    return np.asarray(ImageOps.pad(canvas.crop(canvas.getbbox()), (_INK, _INK)))


SHEET, SCATTER, REPORT, EVALUATOR = "sample_sets.png", "fd_accuracy.png", "report.html", "digits.autoeval"

# The default, the paper's two regressors, and the usual baselines.
_SHOWN_METHODS = ("ensemble", "linear", "mlp", "average_confidence", "atc_mc", "cot", "cott")


def run_demo(out: Path) -> Comparison:
    check_writable(out / SHEET)
    training, seed_set, held_out = handwriting(jax.random.key(0))
    model = train(*training, size=SIDE, channels=3)
    evaluator = fit(model, *seed_set, train=training[0], sets=240, set_size=96)
    comparison = compare(evaluator, unseen_targets(held_out), methods=_SHOWN_METHODS)
    evaluator.save(out / EVALUATOR)
    comparison.plot_metaset(out / SCATTER)
    save_sheet(evaluator, *seed_set, None, out / SHEET)
    write_report(out / REPORT, evaluator, comparison.estimates)
    return comparison
