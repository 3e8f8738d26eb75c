"""What `experiments.accelerator` computes on each device. Each function here gets a new process."""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float
from safetensors.numpy import save_file
from sklearn.datasets import load_digits, load_sample_images

import autoeval
from autoeval.core import devices
from autoeval.shifts.recipe import BUILT_IN
from autoeval.shifts.sampler import SeedImages, make_sampler
from autoeval.tasks.classification import CLASSIFICATION
from experiments.datasets import converted
from experiments.speed import ours
from experiments.speed.timing import Work

Values = dict[tuple[str, str], np.ndarray]

# What a CPU pretends to have, if there is no accelerator.
_MEMORY = 2**28
_TRAINING, _SEED_SET, _TARGET = slice(900), slice(900, 1500), slice(1500, None)
_SETS_SEARCHED = 2000


def has_accelerator() -> bool:
    return not devices.on_cpu()


def on_the_cpu(folder: Path, part: str) -> Values:
    jax.config.update("jax_platforms", "cpu")
    _quieten()
    if part == "moved":
        return dict(_moved(folder, "accelerator"))
    _write_inputs(folder)
    return dict(_values(folder, "cpu"))


def on_the_accelerator(folder: Path) -> Values:
    _quieten()
    if devices.on_cpu():
        devices.pretended_memory = _MEMORY
    return dict(_values(folder, "accelerator")) | dict(_moved(folder, "cpu"))


def digit_rows(folder: Path, sets: int, set_size: int) -> Work:
    return replace(ours.rows(folder, sets, set_size, 2), repeats=1)


def _quieten() -> None:
    logging.getLogger("autoeval").setLevel(logging.ERROR)


def _digits() -> tuple[np.ndarray, np.ndarray]:
    """scikit-learn's handwriting, in a black frame as MNIST's is."""
    data = load_digits()
    order = np.random.RandomState(0).permutation(len(data.target))
    inner = converted(data.images[order, ..., None].astype(np.float32) / 16, 20)
    return np.pad(np.rint(255 * inner).astype(np.uint8), ((0, 0), (4, 4), (4, 4), (0, 0))), data.target[order]


def _write_inputs(folder: Path) -> None:
    images, labels = _digits()
    autoeval.save_model(autoeval.train(images[_TRAINING], labels[_TRAINING]), folder / "model")
    np.savez(folder / "seed.npz", images=images[..., :1], labels=labels, backgrounds=[])
    _write_encoder(folder / "encoder")


def _write_encoder(folder: Path, width: int = 64, patch: int = 35) -> None:
    """Writes a tiny DINOv2 with random weights, which runs the same code as the published one."""
    rng, shapes = np.random.default_rng(0), dict[str, tuple[int, ...]]()
    shapes["embeddings.patch_embeddings.projection"] = width, 3, patch, patch
    for block in ("encoder.layer.0.", "encoder.layer.1."):
        dense = [
            *(f"attention.attention.{name}" for name in ("query", "key", "value")),
            "attention.output.dense",
            "mlp.fc1",
            "mlp.fc2",
        ]
        shapes |= {block + name: (width, width) for name in dense} | {
            f"{block}norm{n}": (width,) for n in (1, 2)
        }
    weights = {"layernorm.weight": np.ones(width), "layernorm.bias": np.zeros(width)}
    for name, shape in shapes.items():
        scale = np.prod(shape[1:]) ** -0.5
        weights |= {f"{name}.weight": scale * rng.standard_normal(shape), f"{name}.bias": np.zeros(width)}
    weights |= {
        f"encoder.layer.{block}.layer_scale{n}.lambda1": np.ones(width) for block in (0, 1) for n in (1, 2)
    }
    weights["embeddings.cls_token"] = rng.standard_normal((1, 1, width))
    weights["embeddings.position_embeddings"] = rng.standard_normal((1, 17, width))
    folder.mkdir()
    save_file(
        {name: array.astype(np.float32) for name, array in weights.items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps({"num_attention_heads": 2}), "utf-8")


class _Case(NamedTuple):
    """A fit's model, seed set and other arguments, and a target."""

    model: Any
    seed_set: tuple[np.ndarray, np.ndarray]
    options: dict[str, Any]
    target: np.ndarray


def _cases(folder: Path) -> Iterator[tuple[str, _Case]]:
    (images, labels), lenet = _digits(), autoeval.load_model(folder / "model")
    seed_set, target = (images[_SEED_SET], labels[_SEED_SET]), np.roll(images[_TARGET], 1, axis=2)
    small = {"sets": 64, "set_size": 96}
    yield "digits", _Case(lenet, seed_set, small, target)
    photographs = {
        "recipe": replace(autoeval.Recipe.named("photo"), shifts=12),
        "encoder": folder / "encoder",
        "companion": False,
    }
    yield "a bank with an encoder", _Case(lenet, seed_set, photographs, target)

    def segmenter(images: Float[Array, "n h w c"]) -> Float[Array, "n h w"]:
        return 20 * (images.mean(axis=3) - 0.5)

    ink = images[:60], images[:60, ..., 0] > 100
    yield (
        "a segmenter",
        _Case(segmenter, ink, {"sets": 64, "classes": ["ink"]}, (0.8 * target).astype(np.uint8)),
    )
    if find_spec("torch"):
        options = {"mean": 0, "std": 1, "companion": False, "only": ["ensemble"], "encoder": None, **small}
        yield (
            "a PyTorch module",
            _Case(_module(images[_TRAINING], labels[_TRAINING]), seed_set, options, target),
        )


def _module(images: np.ndarray, labels: np.ndarray) -> Any:
    """Makes a convolution that finds the nearest class mean, on a GPU if JAX has one."""
    import torch

    means = np.stack([images[labels == label].mean(axis=0) for label in range(10)]) / 255
    layer = torch.nn.Conv2d(3, len(means), means.shape[1:3])
    weights = {"weight": means.transpose(0, 3, 1, 2), "bias": -(means**2).sum(axis=(1, 2, 3)) / 2}
    layer.load_state_dict({name: torch.tensor(values / 4) for name, values in weights.items()})
    has_gpu = jax.default_backend() == "gpu" and torch.cuda.is_available()
    return torch.nn.Sequential(layer, torch.nn.Flatten()).to("cuda" if has_gpu else "cpu")


def _values(folder: Path, device: str) -> Iterator[tuple[tuple[str, str], np.ndarray]]:
    images, labels = _digits()
    for name, recipe in BUILT_IN.items():
        yield ("recipe", name), _sets_with_every_op(recipe, SeedImages(images[_SEED_SET], labels[_SEED_SET]))
    photographs, key = (
        np.stack([photograph[:256:4, :256:4] for photograph in load_sample_images().images]),
        jax.random.key(0),
    )
    corrupted = [autoeval.corrupt(key, photographs, name, 3) for name in autoeval.CORRUPTIONS]
    yield ("recipe", "`corrupt` on large images"), np.stack(corrupted)
    shift: Callable[..., Array] = jax.vmap(autoeval.Recipe.named("paper").apply, (0, None))
    yield ("recipe", "`apply` under `vmap`"), np.asarray(shift(jax.random.split(key, 8), images[:8]))

    lenet = autoeval.load_model(folder / "model")
    table = autoeval.make_metaset(
        lenet,
        images[_SEED_SET],
        labels[_SEED_SET],
        sets=8,
        set_size=96,
        recipe=replace(autoeval.Recipe.named("paper"), companion_images=0.5),
        companion=False,
        encoder=folder / "encoder",
        second_model=lambda images: lenet(images[:, ::-1]),
        extra_scores=list(CLASSIFICATION.extra_scores),
    ).table
    for name, column in {"true accuracy": table.accuracy, **table.columns}.items():
        # Farthest points are a choice among the images, which a rounding can change wholly.
        yield ("representation", name), column[:, :_HISTOGRAM_ROWS] if name == "semi_structured" else column

    for name, case in _cases(folder):
        evaluator = autoeval.fit(case.model, *case.seed_set, **case.options)
        evaluator.save(folder / f"{name} {device}.autoeval")
        yield ("default", name), np.array(evaluator.estimate(case.target).value)


_HISTOGRAM_ROWS = 30


def _moved(folder: Path, origin: str) -> Iterator[tuple[tuple[str, str], np.ndarray]]:
    """Estimates with the evaluators that the other device has fitted."""
    for name, case in _cases(folder):
        evaluator = autoeval.load(folder / f"{name} {origin}.autoeval", model=case.model)
        yield ("moved", name), np.array(evaluator.estimate(case.target).value)


def _sets_with_every_op(
    recipe: autoeval.Recipe, seed_images: SeedImages
) -> Float[np.ndarray, "sets n h w c"]:
    """Draws each set that has an op which no earlier one has, in grey levels."""
    sampler, lacking, sets = (
        make_sampler(replace(recipe, shifts=None), seed_images, None, 0),
        {step.op for step in recipe.steps},
        [],
    )
    for number in range(_SETS_SEARCHED):
        drawn = sampler.draw(number, sampler.batch_size, with_masks=False)
        if lacking & set(drawn.ops):
            sets.append(255 * drawn.images)
        if not (lacking := lacking - set(drawn.ops)):
            return np.stack(sets)
    raise autoeval.InputError(f"No set of {recipe.name} has the ops {lacking}.")
