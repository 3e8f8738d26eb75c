"""CIFAR-10 as in the DataCV challenge: two published ResNets, on the common corruptions and on new images."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
from flax import nnx
from jaxtyping import Float, Int
from pandas import DataFrame
from scipy.optimize import linear_sum_assignment
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer import Option

import autoeval
from autoeval import Estimator, InputError, Recipe, Step
from experiments import common, datasets
from experiments.common import Preset, Workspace, compare, estimate_rows, fit_row
from experiments.datasets import Images, Labelled
from experiments.networks import CifarResNet
from experiments.render import (
    DEFAULT,
    PAIRED,
    Page,
    Record,
    Results,
    best_first,
    by_seed,
    estimated_against_true,
    groups,
    paired_table,
    points,
    spread,
)
from experiments.tables import Table, title_of

TITLE = "CIFAR-10"
NEW_IMAGES = "new images"
# CIFAR-10-C's kinds of corruption, with its four extra ones, and the ops that resemble any of them.
KINDS = {
    "noise": ("gaussian_noise shot_noise impulse_noise speckle_noise", "noise"),
    "blur": (
        "defocus_blur glass_blur motion_blur zoom_blur gaussian_blur",
        "blur resolution paint cartoon elastic",
    ),
    "weather": (
        "snow frost fog brightness spatter",
        "shading gamma brightness fade contrast autocontrast spectrum occlusion",
    ),
    "digital": (
        "contrast elastic_transform pixelate jpeg_compression saturate",
        "fade contrast autocontrast elastic resolution compression blur colour",
    ),
}

# The challenge's sets have three of these ops, as in the code of AutoEval's authors.
_CHALLENGE = Recipe(
    "challenge",
    [
        Step("autocontrast", 1, 1),
        Step("brightness", 0.1, 1.9),
        Step("colour", 0, 3),
        Step("solarise", 0.125, 0.5),
        Step("contrast", 0.5, 2),
        Step("rotation", -30, 30),
        Step("translation", 0, 0.2),
        Step("sharpness", 1.5, 6),
    ],
    choose=3,
    shuffle=True,
)
_OF_THE_CHALLENGE = ["linear", "mlp"]
_PEERS = [
    *("average_confidence", "doc", "atc_mc", "atc_ne", "cot", "cott"),
    *(f"linear_{score}" for score in ("entropy", "nuclear_norm", "dispersion", "mde", "mano")),
]
MIX_GIVEN, STACKED = f"{DEFAULT}, mix given", f"{DEFAULT}, regressed"
# AutoEval's regression, on the default's estimate and three scores that assume the seed set's class mix.
_STACKED = Estimator.from_sklearn(
    "stacked",
    make_pipeline(StandardScaler(), Ridge(0.1)),
    ["joint/correct", "transport", "encoder_signals/centred"],
)
_BATCH_SIZE, _MOST_BATCHES = 40, 20_000
# So many methods are shown for each corruption.
_SHOWN = 6


@dataclass(frozen=True)
class Sizes:
    """`images` is the most in a target. The pairs are numbers of shifted sets, and of images in each."""

    seeds: tuple[int, ...]
    models: tuple[str, ...]
    severities: tuple[int, ...]
    images: int
    default: tuple[int, int]
    challenge: tuple[int, int]


_BOTH, _FIVE = ("ResNet-20", "ResNet-56"), (1, 2, 3, 4, 5)
SIZES = {
    Preset.QUICK: Sizes((0,), _BOTH[:1], (3,), 200, (12, 96), (40, 100)),
    Preset.CPU: Sizes((0,), _BOTH, _FIVE, 1000, (24, 240), (100, 240)),
    Preset.PAPER: Sizes((0, 1, 2), _BOTH, _FIVE, 5000, (48, 1000), (1000, 5000)),
}


def main(
    data: common.DataOption,
    out: common.OutOption,
    preset: common.PresetOption = Preset.QUICK,
    targets: Annotated[
        list[Path] | None,
        Option(
            help="A folder of CIFAR-10-C, CIFAR-10.1 or the challenge. By default, those in DATA/cifar10."
        ),
    ] = None,
    seed: common.SeedsOption = None,
    parts: common.PartsOption = None,
) -> None:
    workspace, sizes, rows = Workspace(out, preset, parts), SIZES[preset], []
    test, weights = datasets.read_cifar(data, sizes.models)
    folders = targets or ([data / "cifar10"] if datasets.subfolders(data / "cifar10") else [])
    seed_half, scored_half = np.split(np.random.default_rng(0).permutation(len(test.labels)), 2)
    found = read_targets(folders, test, scored_half)
    is_drawn = not any(_is_of_cifar_10_c(name) for name in found)
    found |= _drawn(test.take(scored_half), sizes.severities) if is_drawn else {}
    found = {
        name: make
        for name, make in found.items()
        if not _is_of_cifar_10_c(name) or int(name[-1]) in sizes.severities
    }
    workspace.depend_on(sizes, data / "cifar10", *folders)
    models = {name: _remembering(CifarResNet(path)) for name, path in weights.items()}
    for kind in dict.fromkeys(map(kind_of, found)):
        chosen = {
            name: make(_sample(name, sizes.images)) for name, make in found.items() if kind_of(name) == kind
        }
        work = partial(_estimate, workspace, sizes, test.take(seed_half), kind, chosen, {})
        for run_seed, name in product(common.chosen_seeds(seed, sizes.seeds), models):
            rows += workspace.rows(
                partial(work, name, models[name], run_seed), group=kind, model=name, seed=run_seed
            )
    workspace.finish("cifar", rows, **asdict(sizes), drawn=is_drawn, seed_images=len(seed_half))


# Takes a function that picks some of so many images, and returns those of a target.
Pick = Callable[[int], Int[np.ndarray, " chosen"]]
Target = Callable[[Pick], Labelled]


def _sample(name: str, most: int) -> Pick:
    """Each target gets images of its own, so that their sampling errors are independent."""
    return lambda count: np.sort(np.random.default_rng(list(name.encode())).permutation(count)[:most])


def _drawn(clean: Labelled, severities: Sequence[int]) -> dict[str, Target]:
    def corrupted(number: int, name: str, severity: int, pick: Pick) -> Labelled:
        images, labels, _ = clean.take(pick(len(clean.labels)))
        return Labelled(np.asarray(autoeval.corrupt(jax.random.key(number), images, name, severity)), labels)

    cases = enumerate(product(autoeval.CORRUPTIONS, severities))
    return {
        f"{name}/{severity}": partial(corrupted, number, name, severity) for number, (name, severity) in cases
    }


def read_targets(
    folders: Sequence[Path], test: Labelled, scored: Int[np.ndarray, " half"]
) -> dict[str, Target]:
    """Opens published targets. Of CIFAR-10-C, only the copies of the `scored` test images count."""
    pairs: dict[str, Any] = {}
    for folder in folders:
        for name, pair in autoeval.read_benchmark(folder).targets.items():
            if not isinstance(pair, tuple) or pair[0].shape[1:] != test.images.shape[1:] or name in pairs:
                raise InputError(
                    f"The target {name} in {folder} is given twice, or is no array of CIFAR's size."
                )
            pairs[name] = pair
    rows = {name: np.arange(len(labels)) for name, (_, labels) in pairs.items()}
    if copies := [name for name in pairs if _is_of_cifar_10_c(name)]:
        originals = _originals([pairs[name] for name in copies if name.endswith("/1")], test)
        rows |= dict.fromkeys(copies, np.flatnonzero(np.isin(originals, scored)))

    def taken(name: str, pick: Pick) -> Labelled:
        chosen = rows[name][pick(len(rows[name]))]
        return Labelled(*(np.asarray(array[chosen]) for array in pairs[name]))

    return {name: partial(taken, name) for name in pairs}


def _originals(mildest: Sequence[tuple[Images, np.ndarray]], test: Labelled) -> Int[np.ndarray, " n"]:
    """Finds the test image behind each row of CIFAR-10-C, whose order need not be the data folder's."""

    def standardised(images: Images) -> Float[np.ndarray, "n pixels"]:
        rows = images.reshape(len(images), -1).astype(np.float32)
        rows -= rows.mean(axis=1, keepdims=True)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    if any(len(images) != len(test.images) for images, _ in mildest):
        raise InputError(f"CIFAR-10-C must have {len(test.images):,} images at each severity.")
    correlations = sum(standardised(images) for images, _ in mildest) @ standardised(test.images).T
    return linear_sum_assignment(correlations, maximize=True)[1]


def _is_of_cifar_10_c(name: str) -> bool:
    corruption, _, severity = name.partition("/")
    return severity.isdecimal() and any(corruption in names.split() for names, _ in KINDS.values())


def kind_of(name: str) -> str:
    """The challenge's corrupted targets have their corruption in their names too."""
    words = re.sub(r"\W", "_", name.lower())
    kinds = (kind for kind, (names, _) in KINDS.items() if any(each in words for each in names.split()))
    return next(kinds, NEW_IMAGES)


def without_resembling(recipe: Recipe, kind: str) -> Recipe:
    held_out = KINDS[kind][1].split() if kind in KINDS else []
    return replace(recipe, steps=[replace(s, probability=0) if s.op in held_out else s for s in recipe.steps])


def _remembering(network: CifarResNet) -> Callable[[Images], tuple[np.ndarray, ...]]:
    """Runs the network once on a batch, however many estimators are tried on it."""
    structure, weights = nnx.split(network)
    run, known = jax.jit(lambda weights, images: nnx.merge(structure, weights)(images)), dict[bytes, Any]()

    def model(images: Images) -> tuple[np.ndarray, ...]:
        if (key := hashlib.sha256(images.tobytes()).digest()) not in known:
            if len(known) == _MOST_BATCHES:
                del known[next(iter(known))]
            known[key] = jax.device_get(run(weights, images))
        return known[key]

    return model


def _estimate(
    workspace: Workspace,
    sizes: Sizes,
    seed_set: Labelled,
    kind: str,
    targets: dict[str, Labelled],
    cache: dict[Any, Any],
    name: str,
    model: Any,
    seed: int,
) -> Iterator[Record]:
    shared = {"seed": seed, "on_host": True, "batch_size": _BATCH_SIZE}
    # The default recipe, with the challenge's further ops. Like the challenge's, its sets have equal classes.
    photo, (shifts, set_size) = Recipe.named("photo"), sizes.default
    further = [
        replace(s, probability=0.2) for s in _CHALLENGE.steps if s.op not in {p.op for p in photo.steps}
    ]
    recipe = replace(photo, steps=[*photo.steps, *further], shifts=shifts, imbalanced=0, small=0)
    own = workspace.parts | {"estimators": [_STACKED, *workspace.parts["estimators"]]}
    options = {"recipe": without_resembling(recipe, kind), "set_size": set_size, "only": [DEFAULT, *_PEERS]}
    default = workspace.fit(name, model, seed_set, cache=cache, **shared, **options, **own)
    yield fit_row(default)
    methods = [DEFAULT, _STACKED.name, *_PEERS, *workspace.own_methods]
    for row in estimate_rows(compare(default, targets, methods)):
        yield row | ({"method": STACKED} if row["method"] == _STACKED.name else {})
    equal_classes = np.ones(len(np.unique(seed_set.labels)))
    yield from estimate_rows(
        compare(default, targets, [DEFAULT], class_prior=equal_classes), method=MIX_GIVEN
    )

    sets, set_size = sizes.challenge
    options = {"recipe": without_resembling(_CHALLENGE, kind), "sets": sets, "set_size": set_size}
    metaset = workspace.metaset(name, model, seed_set, **common.AS_IN_THE_PAPER, **shared, **options)
    challenge = autoeval.fit_estimators(metaset, tuning=common.AVERAGED_NETWORKS | {"mlp_most_epochs": 256})
    yield fit_row(challenge)
    yield from estimate_rows(compare(challenge, targets, _OF_THE_CHALLENGE))


def page(results: Results) -> Page:
    sizes, rows = results.settings, results.of("estimate")
    if sizes["drawn"]:
        yield (
            "**The test set's corruptions were drawn by this library's engine, at CIFAR-10-C's strengths.** "
            "They are not the published files."
        )
    yield (
        f"The fits have {sizes['seed_images']:,} of CIFAR-10's test images, and corruptions are scored on "
        f"the others. There are {rows.target.nunique()} targets of up to {sizes['images']:,} images. Each "
        "kind of corruption has fits of its own, without the ops that resemble it. The two regressions on "
        "feature statistics have {:,} sets of {:,} images by the challenge's recipe. The other methods have "
        "{:,} shifts of {:,} by the default one.".format(*sizes["challenge"], *sizes["default"])
    )
    yield (
        f"**{title_of(DEFAULT)}** is the default estimate, which does not know that the classes are equal. "
        "COT and COTT assume that they are, and **mix given** tells the default so too. **Regressed** is a "
        "ridge regression over the sample sets, on the default estimate, COT, COTT and the encoder's probe. "
        f"Errors are in points, and the seeds are {', '.join(map(str, rows.seed.unique()))}."
    )
    for model, own in groups(rows, "model"):
        clean = points(results.of("fit", model=model).seed_accuracy.mean())
        is_copy = own.target.map(_is_of_cifar_10_c)
        yield f"## {model}\n\nIt has {clean}% on the clean half. {PAIRED}"
        yield from _on_the_corruptions(model, own[is_copy])
        if len(others := own[~is_copy]):
            yield f"### {model} on the published targets beyond the test set"
            yield f"These are {', '.join(others.target.unique())}."
            yield paired_table(f"{model} beyond", others)
            yield _by_group(f"{model} beyond by kind", others, best_first(others))
    yield estimated_against_true(rows, "model", [MIX_GIVEN])


def _on_the_corruptions(model: str, rows: DataFrame) -> Page:
    methods, names = best_first(rows), rows.target.str.partition("/")
    yield paired_table(model, rows)
    yield "By the kind of corruption:"
    yield _by_group(f"{model} kinds", rows, methods)
    yield "By severity:"
    yield _by_group(f"{model} severities", rows.assign(group="severity " + names[2]), methods)
    yield "The best methods' RMSE on each corruption:"
    cells = [
        [
            corruption,
            points(own.truth.mean()),
            *(spread(by_seed(own, method=name)) for name in methods[:_SHOWN]),
        ]
        for corruption, own in groups(rows.assign(group=names[0]), "group")
    ]
    yield Table(f"{model} corruptions", ["Corruption", "True, %", *map(title_of, methods[:_SHOWN])], cells)


def _by_group(name: str, rows: DataFrame, methods: Sequence[str]) -> Table:
    parts = dict(groups(rows, "group"))
    cells = [
        [method, *(spread(by_seed(part, method=method)) for part in parts.values())] for method in methods
    ]
    return Table(name, ["Method", *(f"RMSE, {group}" for group in parts)], cells)


if __name__ == "__main__":
    common.run(main)
