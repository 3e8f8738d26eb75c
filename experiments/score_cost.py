"""The time and memory of the default scores on the outputs of a large model. It reads no data."""

import time

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from autoeval.cli.running import new_app, run
from autoeval.data.preprocessing import Preprocessing
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean
from autoeval.metaset.summarise import RealRows
from autoeval.methods.builtin import REPRESENTATIONS
from autoeval.models.adapters import as_model
from autoeval.models.model import MAIN
from experiments import common
from experiments.common import Preset
from experiments.speed.timing import peak_gigabytes

# Images, classes and features.
SIZES = {Preset.QUICK: (1000, 100, 256), Preset.CPU: (10_000, 1000, 2048), Preset.PAPER: (50_000, 1000, 2048)}

_INPUT = Preprocessing(8, 8, 1)

app = new_app()


@app.command(help=__doc__)
def main(out: common.OutOption, preset: common.PresetOption = Preset.QUICK) -> None:
    common.check_out(out)
    (count, classes, width), rng = SIZES[preset], np.random.default_rng(0)
    pixels = _INPUT.height * _INPUT.width
    hidden, head = (rng.standard_normal(shape, np.float32) for shape in [(pixels, width), (pixels, classes)])

    def model(images: Float[Array, "n 8 8 1"]) -> tuple[Array, Array]:
        """Random, and so cheap that the scores are all that is timed."""
        rows = images.reshape(len(images), -1) - 0.5
        return 3 * rows @ head, jnp.maximum(rows @ hidden, 0)

    seed_images, target = rng.random((2, count, *_INPUT.shape), np.float32)
    classifier = as_model(model, _INPUT)
    outputs = classifier.outputs(seed_images, "the seed images")
    labels = np.argmax(outputs.logits + rng.gumbel(size=outputs.logits.shape), axis=1)

    start = time.perf_counter()
    reducer = fit_reducer(REPRESENTATIONS, Clean.of_classes(outputs, labels, outputs))
    fitted = time.perf_counter()
    RealRows({MAIN: classifier}, reducer)(target, "the target")
    results = {
        "fit": fitted - start,
        "seconds": time.perf_counter() - fitted,
        "peak": peak_gigabytes(),
    }
    page = (
        f"# Cost of the scores, preset `{preset}`\n\n"
        f"The default scores on {count:,} outputs with {classes:,} classes and {width:,} features took "
        f"{results['seconds']:.1f} s, compilation included. Fitting them to as many seed images "
        f"took {results['fit']:.1f} s. The process's peak memory was {results['peak']:.2f} GB."
    )
    common.write_results(out, {"preset": preset, **results}, [page])


if __name__ == "__main__":
    run(app, "python -m experiments.score_cost", cache=False)
