"""The time and memory of the default scores on the outputs of a large model. It reads no data."""

import time

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.data.preprocessing import Preprocessing
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean
from autoeval.methods.builtin import REPRESENTATIONS
from autoeval.models.adapters import as_model
from autoeval.models.model import MAIN, outputs_of
from experiments import common
from experiments.common import Preset, Workspace
from experiments.render import Page, Results
from experiments.speed.ours import summariser_of
from experiments.speed.timing import peak_gigabytes

TITLE = "Cost of the scores"
# Images, classes and features.
SIZES = {Preset.QUICK: (1000, 100, 256), Preset.CPU: (10_000, 1000, 2048), Preset.PAPER: (50_000, 1000, 2048)}

_INPUT = Preprocessing(8, 8, 1)


def main(out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    workspace = Workspace(out, preset)
    (count, classes, width), rng = SIZES[preset], np.random.default_rng(0)
    pixels = _INPUT.height * _INPUT.width
    hidden, head = (rng.standard_normal(shape, np.float32) for shape in [(pixels, width), (pixels, classes)])

    def model(images: Float[Array, "n 8 8 1"]) -> tuple[Array, Array]:
        """Random, and so cheap that the scores are all that is timed."""
        rows = images.reshape(len(images), -1) - 0.5
        return 3 * rows @ head, jnp.maximum(rows @ hidden, 0)

    seed_images, target = rng.random((2, count, *_INPUT.shape), np.float32)
    classifier = as_model(model, _INPUT)
    outputs = outputs_of({MAIN: classifier}, seed_images, "the seed images")
    labels = np.argmax(outputs.logits + rng.gumbel(size=outputs.logits.shape), axis=1)

    start = time.perf_counter()
    reducer = fit_reducer(REPRESENTATIONS, Clean.of_classes(outputs, labels, outputs))
    fitted = time.perf_counter()
    summariser_of(classifier, reducer)(target)
    costs = {
        "fit_seconds": fitted - start,
        "seconds": time.perf_counter() - fitted,
        "peak_gigabytes": peak_gigabytes(),
    }
    workspace.finish(
        "score_cost", [{"kind": "cost", "images": count, "classes": classes, "features": width, **costs}]
    )


def page(results: Results) -> Page:
    (cost,) = results.of("cost").itertuples()
    yield (
        f"The default scores on {cost.images:,} outputs with {cost.classes:,} classes and {cost.features:,} "
        f"features took {cost.seconds:.1f} s, compilation included. Fitting them to as many seed images took "
        f"{cost.fit_seconds:.1f} s. The process's peak memory was {cost.peak_gigabytes:.2f} GB."
    )


if __name__ == "__main__":
    common.run(main, cache=False)
