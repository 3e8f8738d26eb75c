"""The work that the speed benchmark times on our side. It alone takes the library apart."""

import math
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, UInt8

import autoeval
from autoeval import Recipe
from autoeval.core import devices
from autoeval.core.devices import piece_size, tuned_jit
from autoeval.data.images import Images, to_float, with_type
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sampling import sample_order
from autoeval.io.files import find_images
from autoeval.io.readers import open_images
from autoeval.metaset.generate import generate_table, row_maker
from autoeval.metaset.reducer import Reducer, fit_reducer
from autoeval.metaset.representation import Clean
from autoeval.metaset.summarise import QueuedRowMaker, RowMaker, pack
from autoeval.metaset.targets import RealSet, Summariser
from autoeval.methods.builtin import REPRESENTATIONS
from autoeval.methods.paper import PAPER_REPRESENTATIONS, feature_statistics
from autoeval.methods.tuning import Tuning
from autoeval.models.inspection import GivenModel
from autoeval.models.model import MAIN, Model, outputs_of
from autoeval.models.model import run as run_models
from autoeval.models.networks.network import network_model
from autoeval.models.networks.resnet import Layout, ResNet
from autoeval.models.outputs import ClassScores, Outputs
from autoeval.opinions.companion import COMPANION, companion_model, initial_weights
from autoeval.shifts.backgrounds import crop_corner
from autoeval.shifts.engine import choose_for_images, draw_batch, in_pieces, op_key, photograph_index
from autoeval.shifts.ops.arrays import direction
from autoeval.shifts.plan import Source, plan_set
from autoeval.shifts.sampler import Sampler, SeedImages, make_sampler
from autoeval.tasks.classification import CLASSIFICATION
from experiments.datasets import backgrounds_in, read_mnist
from experiments.speed.peers import distance_work
from experiments.speed.timing import Work, seconds

# What all sides work on, kept in one folder: the seed set, a trained model and the peers' scripts.

INPUT = Preprocessing(28, 28, 3)
PAPER, _PAPER_IN_FLOATS = Recipe.named("paper"), Recipe.named("paper", version=1)

# Large images come from this many seed images and photographs, to keep their memory in proportion.
_FOR_LARGE_IMAGES = 100


def write_inputs(data: Path, folder: Path) -> None:
    (training, seed_set), photographs = read_mnist(data), backgrounds_in(data)
    model = autoeval.train(training.images, training.labels, epochs=1, channels=INPUT.channels)
    autoeval.save_model(model, folder / "model")
    backgrounds = [str(path) for path in find_images(photographs)] if photographs else []
    np.savez(
        folder / "seed.npz",
        images=seed_set.images[..., :1],
        labels=seed_set.labels,
        backgrounds=backgrounds,
    )


def read_sampler(folder: Path, recipe: Recipe = PAPER, side: int = INPUT.height) -> Sampler:
    with np.load(folder / "seed.npz") as stored:
        count = None if side <= INPUT.height else _FOR_LARGE_IMAGES
        images, labels, backgrounds = (stored[name][:count] for name in ("images", "labels", "backgrounds"))
    images = np.rint(255 * to_float(Preprocessing(side, side, 3)(images))).astype(np.uint8)
    return make_sampler(recipe, SeedImages(images, labels), backgrounds.tolist() or None, seed=0)


def write_script(folder: Path, side: int, sets: int, set_size: int) -> Path:
    def script_of(source: Source, number: Int[Array, ""]) -> dict[str, Array]:
        plan = plan_set(PAPER, source, number)
        choices = choose_for_images(source, plan, jnp.arange(set_size, dtype=jnp.int32))
        assert source.photographs is not None
        corners = crop_corner(source.photographs, choices.photograph[:, 1:], source.images.shape[1:])
        headings = [
            jax.vmap(direction)(jax.vmap(op_key, (0, None))(choices.keys, s)) for s in range(len(plan.steps))
        ]
        return {
            "steps": plan.steps,
            "chosen": choices.images,
            "crops": jnp.column_stack([photograph_index(plan, choices.photograph[:, 0]), corners]),
            "magnitudes": choices.magnitudes,
            "moves": jnp.round(choices.magnitudes[..., None] * jnp.stack(headings, axis=1) * side).astype(
                jnp.int32
            ),
        }

    source, path = read_sampler(folder, side=side).source, folder / f"script {side} {sets} {set_size}.npz"
    choices = jax.jit(jax.vmap(script_of, (None, 0)))(source, jnp.arange(sets))
    arrays = {name: getattr(source, name) for name in ("images", "labels", "masks", "photographs")}
    np.savez(path, names=[step.operation.name for step in PAPER.steps], **arrays, **choices)
    return path


# Our side of each comparison.


def images(folder: Path, side: int, sets: int, set_size: int, compared: int, recipe: Recipe = PAPER) -> Work:
    """Whole sets as uint8, which is what the peers give."""
    source, size = read_sampler(folder, recipe, side).source, piece_size(set_size, side, side)

    @partial(tuned_jit, work="pixels")
    def draw_set(source: Source, number: Int[Array, ""]) -> UInt8[Array, "n h w c"]:
        plan, positions = plan_set(recipe, source, number), jnp.arange(size, dtype=jnp.int32)
        return in_pieces(
            lambda start: with_type(draw_batch(recipe, source, plan, start + positions).images, np.uint8),
            size,
            set_size,
            set_size,
        )

    def first_sets() -> np.ndarray:
        return np.stack([draw_set(source, np.int32(number)) for number in range(compared)])

    draw = partial(draw_set, source)
    return Work(
        sets * set_size, partial(in_threads, draw, range(sets)), first_sets, partial(in_threads, draw, [0])
    )


def rows(
    folder: Path, sets: int, set_size: int, compared: int, bfloat16: bool = False, recipe: Recipe = PAPER
) -> Work:
    sampler, classifier = read_sampler(folder, recipe), replace(read_classifier(folder), bfloat16=bfloat16)
    reducer = fit_reducer(PAPER_REPRESENTATIONS, clean_outputs(classifier, sampler))
    return rows_work(
        row_maker(sampler, {MAIN: classifier}, CLASSIFICATION.scorer(classifier), reducer, set_size),
        sets,
        compared,
    )


def rows_work(make_rows: RowMaker, sets: int, compared: int) -> Work:
    def first_rows() -> np.ndarray:
        table = generate_table(make_rows, range(compared))
        return np.column_stack([table.accuracy, *([table.columns["fd"]] if "fd" in table.columns else [])])

    run = partial(generate_table, make_rows, range(sets))
    return Work(sets * make_rows.set_size, run, first_rows, partial(generate_table, make_rows, [0]))


def classifier_alone(folder: Path, sets: int, set_size: int) -> Work:
    return model_alone(read_classifier(folder), read_sampler(folder).images, sets, set_size)


def model_alone(classifier: Model, images: Images, sets: int, set_size: int) -> Work:
    """On images that are ready, in the same batches and threads."""
    _, count, size = pack(set_size, classifier.batch_size)
    batches = [
        jnp.asarray(
            np.resize(to_float(images[index * size % len(images) :][:size]), (size, *images.shape[1:]))
        )
        for index in range(count)
    ]

    def run(sets: int) -> None:
        in_threads(
            lambda _: [classifier.compiled(classifier.params, batch) for batch in batches], range(sets)
        )

    return Work(sets * count * size, partial(run, sets), partial(run, 2), partial(run, 1))


def distance(images: int, width: int) -> Work:
    """As for a target's row."""

    def against(training: np.ndarray) -> Callable[[np.ndarray], float]:
        outputs = Outputs(np.zeros((images, 2), np.float32), training)  # type: ignore[arg-type]
        fd, *_ = feature_statistics(attrgetter("features"))
        reducer = fit_reducer([fd], Clean.of_classes(outputs, np.zeros(images, int), outputs))

        summariser = Summariser(reducer)

        def distance_to_training(features: Any) -> float:
            return summariser.of_outputs(replace(outputs, features=features), "").row["fd"].item()

        return distance_to_training

    return distance_work(against, images, width)


def distance_from_scratch(images: int, width: int) -> Work:
    return distance_work(lambda training: partial(autoeval.frechet_distance, training), images, width)


def read_classifier(folder: Path) -> Model:
    return network_model(autoeval.load_model(folder / "model"), INPUT)


def clean_outputs(classifier: Model, sampler: Sampler) -> Clean:
    outputs = outputs_of({MAIN: classifier}, sampler.images, "the seed images")
    return Clean.of_classes(outputs, np.asarray(sampler.source.labels), outputs)


def in_threads(program: Callable[[Any], Any], numbers: Iterable[int]) -> None:
    def finish(number: int) -> None:
        jax.block_until_ready(program(np.int32(number)))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(finish, numbers))


# Work whose time and memory are measured at several sizes.


def growing_rows(folder: Path, sets: int, set_size: int) -> Work:
    return replace(rows(folder, sets, set_size, 2, recipe=_PAPER_IN_FLOATS), repeats=1)


def target(folder: Path, count: int) -> Work:
    sampler, classifier = read_sampler(folder), read_classifier(folder)
    row_of = summariser_of(classifier, fit_reducer(REPRESENTATIONS, clean_outputs(classifier, sampler)))
    images = np.resize(sampler.images, (count, *sampler.images.shape[1:]))
    return Work(count, partial(row_of, images), partial(row_of, images))


def wide_features(folder: Path, sets: int, set_size: int, width: int) -> Work:
    """The whole of `fit`, storing included, for LeNet-5 with a random layer of `width` features on top."""
    lenet, source = read_classifier(folder).original, read_sampler(folder).source
    layer = np.random.default_rng(0).standard_normal((84, width), np.float32)

    def model(images: Float[Array, "n h w c"]) -> tuple[Array, Array]:
        logits, features = lenet(images)
        return logits, jnp.maximum(features @ layer, 0)

    def fit() -> None:
        with tempfile.TemporaryDirectory() as store:
            autoeval.fit(
                model,
                source.images,
                source.labels,
                sets=sets,
                set_size=set_size,
                companion=False,
                metaset=store,
            )

    return Work(sets * set_size, fit, lambda: None, repeats=1)


def summariser_of(model: Model, reducer: Reducer) -> Callable[[Images], RealSet]:
    """Returns a function from a target to its row, which takes the path of `estimate`."""
    summariser = Summariser(reducer)

    def row_of(images: Images) -> RealSet:
        batches = run_models({MAIN: model}, open_images(images), sample_order(len(images)), "the target")
        return summariser.summarise(
            ((indices, outputs) for indices, _, outputs in batches), len(images), "the target"
        )

    return row_of


# What each part of the default path costs, and each op of the `wide` recipe.

_WIDE = Recipe.named("wide")
_SETS_FOR_FREQUENCIES = 4000


def wide_shifts(folder: Path, sets: int, set_size: int) -> Work:
    return images(folder, 28, sets, set_size, 1, _WIDE)


def wide_rows(folder: Path, sets: int, set_size: int, companion: bool, scores: bool) -> Work:
    """The companion's weights do not change its work, so it is not trained."""
    sampler, classifier = read_sampler(folder, _WIDE), read_classifier(folder)
    models = {MAIN: classifier}
    if companion:
        models[COMPANION] = companion_model(initial_weights(0, 10), classifier.preprocessing)
    default = CLASSIFICATION.methods(models, Tuning()).representations
    reducer = fit_reducer(default if scores else PAPER_REPRESENTATIONS, clean_outputs(classifier, sampler))
    return rows_work(
        row_maker(sampler, models, CLASSIFICATION.scorer(classifier), reducer, set_size), sets, 2
    )


def op_costs(folder: Path, sets: int, set_size: int) -> dict[str, dict[str, float]]:
    """Each op's microseconds an image, beyond those of a set without ops, and the share of sets with it."""
    source, size = read_sampler(folder, _WIDE).source, piece_size(set_size, *INPUT.shape[:2])
    positions = jnp.arange(set_size // size * size, dtype=jnp.int32).reshape(-1, size)
    ranges = jnp.array([(step.low, step.high) for step in _WIDE.steps], jnp.float32)

    @partial(tuned_jit, work="pixels")
    def only(source: Source, index: Int[Array, ""], number: Int[Array, ""]) -> Float[Array, " batches"]:
        plan = plan_set(_WIDE, source, number)
        low, high = (jnp.full_like(plan.low, end) for end in ranges[index])
        plan = plan._replace(steps=jnp.full_like(plan.steps, -1).at[0].set(index), low=low, high=high)
        return jax.lax.map(lambda batch: draw_batch(_WIDE, source, plan, batch).images.max(), positions)

    def microseconds(index: int) -> float:
        run = partial(in_threads, partial(only, source, np.int32(index)), range(sets))
        only(source, np.int32(index), np.int32(0))
        return 1e6 * min(seconds(run) for _ in range(3)) / (sets * positions.size)

    taken = np.asarray(
        jax.lax.map(lambda n: plan_set(_WIDE, source, n).steps, jnp.arange(_SETS_FOR_FREQUENCIES))
    )
    none = microseconds(-1)
    return {
        step.operation.name: {
            "microseconds": max(0, microseconds(index) - none),
            "sets": float(np.mean((taken == index).any(axis=1))),
        }
        for index, step in enumerate(_WIDE.steps)
    }


# What predicts an accelerator's speed, and a large model's rows. A CPU is made to take the same path.

# What JAX gets of an H100.
_MEMORY = 60 * 2**30

_RESNET_50 = Layout((3, 4, 6, 3), bottleneck=True)
_CLEAN_IMAGES = 32


def host_costs(folder: Path, recipe: str, sets: int, set_size: int) -> dict[str, float]:
    """For LeNet-5 and the default scores: the host's time and its waits for each set, and the padding."""
    with _as_an_accelerator():
        maker = _row_maker(
            read_sampler(folder, Recipe.named(recipe, version=1)), read_classifier(folder), set_size
        )
        assert isinstance(maker, QueuedRowMaker)
        generate_table(maker, range(sets))
        spent: list[float] = []
        with (
            mock.patch.multiple(
                QueuedRowMaker,
                _draw=_timed_steps(QueuedRowMaker._draw, spent),
                _run=_timed(QueuedRowMaker._run, spent),
                _finish_all=_timed(QueuedRowMaker._finish_all, spent),
            ),
            mock.patch.object(jax, "device_get", wraps=jax.device_get) as waits,
        ):
            generate_table(maker, range(sets))
        sharing, batches, share = maker.packing
    computed = math.ceil(sets / sharing) * sharing * batches * share
    return {
        "host_milliseconds": 1000 * sum(spent) / sets,
        "waits": waits.call_count / sets,
        "batch": sharing * share,
        "padding": 1 - sets * set_size / computed,
    }


def compilation(folder: Path, megabytes: int) -> dict[str, float]:
    """The time to compile one more model, a function that closes over weights of this size."""
    sampler, rng = read_sampler(folder), np.random.default_rng(0)

    def first_sets(megabytes: int) -> float:
        values = math.prod(INPUT.shape)
        weights = jnp.asarray(rng.standard_normal((values, megabytes * 10**6 // (4 * values)), np.float32))

        def function(images: Float[Array, "n h w c"]) -> Float[Array, "n 10"]:
            return jnp.tanh(images.reshape(len(images), -1) @ weights / 50)[:, :10]

        def run() -> None:
            model = GivenModel(model=function, batch_size=16).checked_on(sampler.images, INPUT, ClassScores())
            generate_table(_row_maker(sampler, model, 16), range(2))

        return seconds(run)

    with _as_an_accelerator():
        first_sets(2)  # compiles the ops, which all models share
        return {"seconds": first_sets(megabytes)}


def resnet_rows(folder: Path, side: int, sets: int, set_size: int) -> Work:
    sampler = read_sampler(folder, _PAPER_IN_FLOATS, side)
    return rows_work(_row_maker(sampler, _resnet(side), set_size), sets, 1)


def resnet_alone(folder: Path, side: int, sets: int, set_size: int) -> Work:
    return model_alone(_resnet(side), read_sampler(folder, side=side).images, sets, set_size)


def _resnet(side: int) -> Model:
    """The weights do not change the work, so they are random."""
    classes = tuple(map(str, range(10)))
    return network_model(ResNet(Preprocessing(side, side, 3), classes, _RESNET_50, nnx.Rngs(0)))


def _row_maker(sampler: Sampler, model: Model, set_size: int) -> RowMaker:
    outputs = outputs_of({MAIN: model}, sampler.images[:_CLEAN_IMAGES], "the seed images")
    clean = Clean.of_classes(outputs, np.asarray(sampler.source.labels)[:_CLEAN_IMAGES], outputs)
    reducer = fit_reducer(CLASSIFICATION.methods([MAIN], Tuning()).representations, clean)
    return row_maker(sampler, {MAIN: model}, CLASSIFICATION.scorer(model), reducer, set_size)


@contextmanager
def _as_an_accelerator() -> Iterator[None]:
    with mock.patch.object(devices, "pretended_memory", devices.accelerator_memory() or _MEMORY):
        yield


def _timed(function: Callable[..., Any], spent: list[float]) -> Callable[..., Any]:
    """Counts the calling thread's own time, which leaves out its waits and the device's threads."""

    def timed(*arguments: Any) -> Any:
        start = time.thread_time()
        result = function(*arguments)
        spent.append(time.thread_time() - start)
        return result

    return timed


def _timed_steps(generator: Callable[..., Iterator[Any]], spent: list[float]) -> Callable[..., Iterator[Any]]:
    def timed(*arguments: Any) -> Iterator[Any]:
        steps = generator(*arguments)
        while (step := _timed(next, spent)(steps, None)) is not None:
            yield step

    return timed


# All of `fit` on a seed set like ImageNet's validation set, for the memory that it takes.

_KNOTS = 8
_IMAGES_IN_A_BLOCK = 250


def write_seed_set(folder: Path, count: int, side: int, classes: int) -> None:
    """Writes noisy copies of a coarse pattern for each class."""
    rng, labels = np.random.default_rng(1), _labels(count, classes)
    images = np.lib.format.open_memmap(folder / "large.npy", "w+", np.uint8, (count, side, side, 3))
    for start in range(0, count, _IMAGES_IN_A_BLOCK):
        patterns = _patterns(classes)[labels[start : start + _IMAGES_IN_A_BLOCK]]
        coarse = (255 * (patterns + 0.5 * rng.standard_normal(patterns.shape)).clip(0, 1)).astype(np.uint8)
        coarse[:, [0, -1]] = coarse[:, :, [0, -1]] = 0  # With a plain border, `fit` derives masks too.
        images[start : start + len(coarse)] = coarse.repeat(side // _KNOTS, 1).repeat(side // _KNOTS, 2)
    images.flush()


def fit_seed_set(folder: Path, count: int, classes: int, recipe: str) -> dict[str, float]:
    """Fits with the defaults, but without the encoder and the companion. The model matches the patterns."""
    weights = (_patterns(classes) - 0.5).reshape(classes, -1).T

    def model(images: Float[Array, "n h w 3"]) -> tuple[Array, Array]:
        step = images.shape[1] // _KNOTS
        features = images[:, step // 2 :: step, step // 2 :: step].reshape(len(images), -1) - 0.5
        return jnp.matmul(features, weights), features

    peak, done, start = 0.0, threading.Event(), time.perf_counter()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.05):
            peak = max(peak, _unmapped_gigabytes())

    threading.Thread(target=watch, daemon=True).start()
    autoeval.fit(
        model,
        folder / "large.npy",
        _labels(count, classes),
        encoder=None,
        companion=False,
        recipe=None if recipe == "photo" else recipe,
    )
    done.set()
    return {"seconds": time.perf_counter() - start, "unmapped_gigabytes": peak}


def _labels(count: int, classes: int) -> Int[np.ndarray, " count"]:
    return np.arange(count) % classes


def _patterns(classes: int) -> Float[np.ndarray, "classes knots knots 3"]:
    return np.random.default_rng(0).random((classes, _KNOTS, _KNOTS, 3), np.float32)


def _unmapped_gigabytes() -> float:
    """The memory that no file on disk backs. Only Linux tells it apart."""
    status = Path("/proc/self/status").read_text("ascii")
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) * 1024 / 1e9
