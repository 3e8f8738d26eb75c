"""Choose and test a tiny model of vertical and horizontal bars, and see what a leak and a wrong rule do."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray
from matplotlib.figure import Figure

import autoeval
from autoeval import Recipe, Step
from experiments import common
from experiments.common import Preset, Workspace
from experiments.render import COLOURS, DEFAULT, Page, Record, Results, groups, panels, points
from experiments.tables import Table

TITLE = "Bars"
# The seeds, and the number and size of the sample sets.
SIZES = {
    Preset.QUICK: ((0,), 120, 100),
    Preset.CPU: ((0, 1, 2), 400, 200),
    Preset.PAPER: (tuple(range(10)), 1000, 500),
}
SUBJECTS = {"training": 30, "validation": 16, "test": 20, "extra training": 80, "extra validation": 20}
SEED_SUBJECTS, TARGET_SUBJECTS = 200, 100

SWAP = {0: 1, 1: 0}
RULES = {"with the rule": SWAP, "without it": "keep"}

# None of these turns a bar.
_OPS = (
    "elastic",
    "scale",
    "binarise",
    "shading",
    "gamma",
    "fade",
    "occlusion",
    "blur",
    "resolution",
    "noise",
    "speckle",
)

# The data: 6 x 6 images of a vertical (1) or horizontal (0) bar, two views for each subject.

SIDE, VIEWS, NOISE = 6, 2, 0.04


class Bars(NamedTuple):
    images: Float[np.ndarray, "n 6 6 1"]
    labels: Int[np.ndarray, " n"]
    groups: np.ndarray


def draw_bars(collection: str, subjects: int, seed: int, noise: float = NOISE) -> Bars:
    """Draws a collection of subjects. Each collection has its own random stream, and numbers from 0."""
    rng = np.random.default_rng([seed, *collection.encode()])
    labels, places = np.arange(subjects) % 2, rng.integers(1, SIDE - 1, subjects)
    columns = np.broadcast_to((np.arange(SIDE) == places[:, None])[:, None], (subjects, SIDE, SIDE))
    bars = np.where(labels[:, None, None] == 1, columns, columns.swapaxes(1, 2))
    clean = rng.uniform(0, 0.15, (subjects, 1, 1)) + rng.uniform(0.6, 1, (subjects, 1, 1)) * bars
    numbers = np.repeat(np.arange(subjects), VIEWS)
    views = (clean[numbers] + rng.normal(0, noise, (len(numbers), SIDE, SIDE))).clip(0, 1)
    groups = np.stack([np.full(len(numbers), collection), numbers.astype(str)], axis=1)
    return Bars(views[..., None].astype(np.float32), labels[numbers], groups)


def transformed(bars: Bars, op: str, rule: object) -> Bars:
    """Applies `op` once to each image, and `rule` to its label."""
    recipe, count = Recipe(op, [Step(op, 1, 1)], rules={op: rule}), len(bars.labels)
    drawn = autoeval.draw_set(bars.images, bars.labels, 0, set_size=count, recipe=recipe)
    # A set's order depends only on the seed and its number, so this one shows where each image came from.
    unchanged = Recipe(op, [Step(op, 0, 0)], rules={op: "keep"})
    origins = autoeval.draw_set(bars.images, np.arange(count), 0, set_size=count, recipe=unchanged).labels
    return Bars(drawn.images, drawn.labels, bars.groups[origins])


def with_mirrored_copies(bars: Bars) -> Bars:
    return Bars(*map(np.concatenate, zip(bars, transformed(bars, "mirror", "keep"), strict=True)))


# The candidates. Each maps its weights and images to the logit of "vertical".

EPOCHS, STEP = 600, 0.5
_FILTERS = 4

Weights = dict[str, Array]
Batch = Float[Array, "n 6 6 1"]
Network = Callable[[Weights, Batch], Float[Array, " n"]]
Examples = tuple[Batch, Int[Array, " n"]]


class Trained(NamedTuple):
    """A trained candidate, with the weights of the epoch that had the lowest validation cross-entropy."""

    network: Network
    weights: Weights
    frozen: Weights
    epoch: int
    curve: Float[Array, " epochs"]

    def __call__(self, images: Batch) -> Float[Array, "n 2"]:
        logit = self.network(self.frozen | self.weights, images)
        return jnp.stack([jnp.zeros_like(logit), logit], axis=1)

    @property
    def parameters(self) -> int:
        return sum(array.size for array in self.weights.values())


def brightness(weights: Weights, images: Batch) -> Float[Array, " n"]:
    return images.mean(axis=(1, 2)) @ weights["head"] + weights["bias"]


def cnn(weights: Weights, images: Batch) -> Float[Array, " n"]:
    side = images.shape[1] - 2
    windows = jnp.concatenate(
        [images[:, y : y + side, x : x + side] for y in range(3) for x in range(3)], axis=3
    )
    maps = jax.nn.relu(windows @ weights["filters"] + weights["offsets"])
    return maps.mean(axis=(1, 2)) @ weights["head"] + weights["bias"]


def train_candidates(
    training: Bars, validation: Bars, extra: tuple[Bars, Bars], seed: int
) -> dict[str, Trained]:
    """Trains all three. `extra` is the training and validation data of the frozen convolution."""
    keys = jax.random.split(jax.random.key(seed), 6)
    source = _train(cnn, _convolution(keys[0]) | _head(keys[1], _FILTERS), {}, *extra).weights
    frozen = {name: source[name] for name in ("filters", "offsets")}
    return {
        "Mean brightness": _train(brightness, _head(keys[2], 1), {}, training, validation),
        "CNN": _train(cnn, _convolution(keys[3]) | _head(keys[4], _FILTERS), {}, training, validation),
        "New head": _train(cnn, _head(keys[5], _FILTERS), frozen, training, validation),
    }


def _convolution(key: PRNGKeyArray) -> Weights:
    return {"filters": jax.random.normal(key, (9, _FILTERS)) * (2 / 9) ** 0.5, "offsets": jnp.zeros(_FILTERS)}


def _head(key: PRNGKeyArray, inputs: int) -> Weights:
    return {"head": jax.random.normal(key, (inputs,)) / inputs**0.5, "bias": jnp.zeros(())}


def _train(network: Network, weights: Weights, frozen: Weights, training: Bars, validation: Bars) -> Trained:
    history, curve = _descend(network, weights, frozen, training[:2], validation[:2])
    best = int(curve.argmin())
    return Trained(
        network, {name: by_epoch[best] for name, by_epoch in history.items()}, frozen, best + 1, curve
    )


@partial(jax.jit, static_argnums=0)
def _descend(
    network: Network, weights: Weights, frozen: Weights, training: Examples, validation: Examples
) -> tuple[Weights, Float[Array, " epochs"]]:
    """The weights and the validation cross-entropy after each full-batch step."""

    def loss(weights: Weights, examples: Examples) -> Float[Array, ""]:
        return optax.sigmoid_binary_cross_entropy(network(frozen | weights, examples[0]), examples[1]).mean()

    def epoch(weights: Weights, _: None) -> tuple[Weights, tuple[Weights, Array]]:
        weights = jax.tree.map(lambda w, slope: w - STEP * slope, weights, jax.grad(loss)(weights, training))
        return weights, (weights, loss(weights, validation))

    return jax.lax.scan(epoch, weights, length=EPOCHS)[1]


# The study.


def main(
    out: common.OutOption,
    data: common.UnreadDataOption = None,
    preset: common.PresetOption = Preset.QUICK,
    seed: common.SeedsOption = None,
) -> None:
    (seeds, sets, set_size), workspace = SIZES[preset], Workspace(out, preset)
    rows = [leak_by_image(12, 3, 24, 100_000)]
    for index, run_seed in enumerate(common.chosen_seeds(seed, seeds)):
        training, validation, test, *extra = (
            draw_bars(name, count, run_seed) for name, count in SUBJECTS.items()
        )
        candidates = train_candidates(
            with_mirrored_copies(training), validation, (extra[0], extra[1]), run_seed
        )
        selected = min(candidates.values(), key=lambda candidate: float(candidate.curve.min()))
        for name, candidate in candidates.items():
            described = {
                "parameters": candidate.parameters,
                "epoch": candidate.epoch,
                "selected": int(candidate is selected),
            }
            rows.append(
                {
                    "kind": "candidate",
                    "seed": run_seed,
                    "model": name,
                    **described,
                    **_scored(candidate, validation),
                }
            )
        for name, bars in {
            "As they are": test,
            "Turned, old labels": transformed(test, "quarter_turn", "keep"),
            "Turned, label rule": transformed(test, "quarter_turn", SWAP),
        }.items():
            rows.append({"kind": "test", "seed": run_seed, "target": name, **_scored(selected, bars)})
        rows += _estimates(selected, run_seed, sets, set_size)
        if index == 0:
            _overview(training, candidates).savefig(out / "bars.png", dpi=120)
    workspace.finish("bars", rows, sets=sets, set_size=set_size)


def leak_by_image(subjects: int, views: int, training: int, draws: int) -> Record:
    """How many subjects land on both sides when `training` of all their images are picked at random."""
    total, subject_of = subjects * views, np.repeat(np.arange(subjects), views)
    on_one_side = (math.comb(training, views) + math.comb(total - training, views)) / math.comb(total, views)
    picked = np.random.default_rng(0).random((draws, total)).argsort(axis=1) < training
    counts = picked.reshape(draws, subjects, views).sum(axis=2)
    shares, blank = (training, 0, total - training), np.zeros((total, 6, 6))
    sound = autoeval.split(blank, groups=subject_of, shares=shares, duplicates=False)
    return {
        "kind": "leak",
        "subjects": subjects,
        "views": views,
        "training_images": len(sound.training),
        "test_images": len(sound.test),
        "draws": draws,
        "computed": subjects * (1 - on_one_side),
        "simulated": float(np.sum((counts > 0) & (counts < views), axis=1).mean()),
        "by_subject": len(np.intersect1d(subject_of[sound.training], subject_of[sound.test])),
    }


def _estimates(model: Trained, seed: int, sets: int, set_size: int) -> Iterator[Record]:
    """Compares estimates with and without the label rule, on new subjects and not on the test set."""
    labelled, target = draw_bars("seed set", SEED_SUBJECTS, seed), draw_bars("target", TARGET_SUBJECTS, seed)
    targets = {
        "Clean": target,
        "Turned": transformed(target, "quarter_turn", SWAP),
        **{f"Noise of {noise}": draw_bars("target", TARGET_SUBJECTS, seed, noise) for noise in (0.3, 0.6)},
    }
    for name, rule in RULES.items():
        evaluator = autoeval.fit(
            model,
            *labelled[:2],
            groups=labelled.groups,
            recipe=recipe_for(rule),
            sets=sets,
            set_size=set_size,
            seed=seed,
        )
        run = {"seed": seed, "rule": name}
        yield {
            "kind": "fit",
            **run,
            "validation_rmse": evaluator.validation_rmse[DEFAULT],
            "warnings": common.codes(evaluator.warnings),
        }
        for title, bars in targets.items():
            result = evaluator.estimate(bars.images, groups=bars.groups)
            low, high = result.interval or (None, None)
            yield {
                "kind": "estimate",
                **run,
                "target": title,
                "truth": _scored(model, bars)["accuracy"],
                "estimate": result.value,
                "low": low,
                "high": high,
            }


def recipe_for(rule: object) -> Recipe:
    """Half of the sets are turned. With twelve families, the recipe calibrates its own interval."""
    steps = [replace(step, family=None) for step in Recipe.named("wide").steps if step.op in _OPS]
    turn = Step("quarter_turn", 1, 1, probability=0.5)
    return Recipe("bars", [turn, *steps], validation_images=0.4, rules={"quarter_turn": rule})


def _scored(model: Trained, bars: Bars) -> Record:
    score = autoeval.score(np.asarray(model(jnp.asarray(bars.images))), bars.labels, groups=bars.groups)
    figures = ("images", "subjects", "accuracy", "cross_entropy", "subjects_with_errors", "error_upper_bound")
    return {name: getattr(score, name) for name in figures}


def _overview(training: Bars, candidates: dict[str, Trained]) -> Figure:
    figure, (left, right) = panels(2, (4.5, 3.2))
    views = training.images[: 4 * VIEWS, ..., 0]
    framed = np.pad(views, ((0, 0), (0, 1), (0, 1)), constant_values=np.nan).reshape(4, VIEWS, 7, 7)
    left.imshow(framed.transpose(1, 2, 0, 3).reshape(7 * VIEWS, -1), cmap="viridis", vmin=0, vmax=1)
    left.set(title="Four subjects, each with two views", xticks=[], yticks=[], frame_on=False)
    for (name, candidate), colour in zip(candidates.items(), COLOURS, strict=False):
        right.semilogy(np.arange(1, EPOCHS + 1), candidate.curve, color=colour, label=name)
    right.set(xlabel="Epoch", ylabel="Validation cross-entropy")
    right.legend(frameon=False)
    return figure


def _right(score: Any) -> str:
    return f"{round(score.accuracy * score.images)} of {score.images}"


def page(results: Results) -> Page:
    yield (
        "There are {} training, {} validation and {} test subjects. The new head's frozen convolution had "
        "an extra resource: {} + {} further subjects. A subject has {} views, and mirrored copies make {} "
        "training images."
    ).format(*SUBJECTS.values(), VIEWS, 2 * VIEWS * SUBJECTS["training"])
    yield "![Training images, and the first seed's validation cross-entropy](bars.png)"
    yield "## Choosing a model"
    yield (
        f"Each candidate gets {EPOCHS} full-batch steps of {STEP}, and keeps its epoch of lowest validation "
        "cross-entropy. The lowest of the three is selected."
    )
    cells = [
        [
            row.model,
            row.seed,
            row.parameters,
            row.epoch,
            f"{row.cross_entropy:.4f}",
            _right(row),
            "yes" * row.selected,
        ]
        for row in results.of("candidate").itertuples()
    ]
    yield Table(
        "candidates",
        ["Candidate", "Seed", "Trained parameters", "Epoch", "Validation cross-entropy", "Right", "Selected"],
        cells,
    )
    yield "## The test"
    yield (
        "Only the selected model sees the test subjects. The bound is the exact one-sided 95% one on the "
        "chance that a subject has any error."
    )
    tests, cells = results.of("test"), []
    for seed, own in groups(tests, "seed"):
        plain = own.iloc[0]
        cells.append(
            [
                seed,
                *map(_right, own.itertuples()),
                f"{plain.subjects_with_errors} of {plain.subjects}",
                f"{plain.error_upper_bound:.3f}",
            ]
        )
    yield Table("test", ["Seed", *tests.target.unique(), "Subjects with an error", "Bound"], cells)
    yield "## A split by image"
    (leak,) = results.of("leak").itertuples()
    yield (
        f"{leak.subjects} subjects have {leak.views} photographs each, split {leak.training_images} to "
        f"{leak.test_images}. At random, {leak.computed:.2f} subjects are expected on both sides, and "
        f"{leak.draws:,} simulated splits have {leak.simulated:.2f} on average. `autoeval.split` has "
        f"{leak.by_subject}."
    )
    yield "## AutoEval with and without the label rule"
    yield (
        f"The seed set has {SEED_SUBJECTS} new subjects, and each target {TARGET_SUBJECTS}. Half of the "
        f"{results.settings['sets']:,} sample sets are turned a quarter. With the rule their labels swap, "
        "and without it they are inherited. Accuracies are in %, with 90% intervals."
    )
    cells = []
    for seed, fits in groups(results.of("fit"), "seed"):
        for target, own in groups(results.of("estimate", seed=seed), "target"):
            found = (
                f"{points(row.estimate)} ({100 * row.low:.0f} to {100 * row.high:.0f})"
                for row in own.itertuples()
            )
            cells.append([target, seed, points(own.truth.mean()), *found])
        cells.append(
            [
                "`fit` flags the turn",
                seed,
                "",
                *("yes" if "label_rule" in codes else "no" for codes in fits.warnings.fillna("")),
            ]
        )
    yield Table("estimates", ["Target", "Seed", "True", *map(str.capitalize, RULES)], cells)


if __name__ == "__main__":
    common.run(main)
