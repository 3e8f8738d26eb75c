"""The paper's two settings, digits and natural images, in one form and at each preset's size."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
from typer import Option

import autoeval
from autoeval import Background, Evaluator, InputError, MetaSet, Recipe
from experiments import datasets
from experiments.common import AS_IN_THE_PAPER, PAPER_RECIPE, Preset, Workspace, chosen_seeds
from experiments.datasets import Labelled
from experiments.render import Record, Results, panels


class Name(StrEnum):
    DIGITS = "digits"
    NATURAL = "natural"


NamesOption = Annotated[list[Name] | None, Option(help="Run this setting alone. By default, both.")]


@dataclass(frozen=True)
class Sizes:
    """`paper` and `default` are keywords of `fit` for each recipe, and `training` those of `train`.

    With `as_authors`, the paper's sets are made as its authors' code makes them where its text is silent.
    """

    seeds: Sequence[int]
    training: dict[str, Any]
    paper: dict[str, Any]
    default: dict[str, Any] = field(default_factory=dict)
    as_authors: bool = False


SIZES = {
    Name.DIGITS: {
        Preset.QUICK: Sizes(
            (0,), {"epochs": 1}, {"sets": 80, "set_size": 200}, {"sets": 80, "set_size": 200}
        ),
        Preset.CPU: Sizes((0, 1, 2), {"epochs": 6}, {"sets": 2000, "set_size": 1000}),
        Preset.PAPER: Sizes((0, 1, 2, 3, 4), {"epochs": 6}, {"sets": 4000, "set_size": 10_000}),
    },
    Name.NATURAL: {
        Preset.QUICK: Sizes((0,), {"pretrained": "resnet18", "size": 48}, {"sets": 40, "set_size": 96}),
        Preset.CPU: Sizes((0, 1, 2), {"pretrained": "resnet18", "size": 96}, {"sets": 200, "set_size": 288}),
        Preset.PAPER: Sizes(
            (0, 1, 2),
            {"pretrained": "resnet50", "size": 224, "fine_tune": True},
            {"sets": 1600, "set_size": 2000, "validation_sets": 600},
        ),
    },
}
# The authors' code gives a set of natural images 20 photographs.
NATURAL_RECIPE = replace(PAPER_RECIPE, name="paper natural", background=Background(photographs=20))
# Distances are measured to a random part of a larger training set.
_MOST_TRAINING_OBJECTS = 5000
# The studies with many meta-sets measure distances to this many training digits.
REFERENCE_DIGITS = 10_000

# The authors' code paints a digit in the negative of a crop, which it takes at the photograph's full size.
AUTHORS_RECIPE = replace(
    Recipe.named("paper"), name="paper authors", background=Background(style="invert", crop=28 / 256)
)
# It takes objects of over 120 pixels from photographs of 640, and puts them on crops of 120.
_AUTHORS_SHARE = 120 / 640


def with_farther_translation(recipe: Recipe) -> Recipe:
    """The authors' code for photographs translates by up to 20%."""
    steps = [replace(step, high=0.2) if step.op == "translation" else step for step in recipe.steps]
    return replace(recipe, steps=steps)


@dataclass(frozen=True)
class Setting:
    """`source(seed)` gives the classifier, the seed set, and keywords of `fit` for the paper's recipe."""

    name: Name
    classifier: str
    sizes: Sizes
    source: Callable[[int], tuple[Any, Labelled, dict[str, Any]]]
    targets: dict[str, Labelled]
    missing: list[str]
    workspace: Workspace
    cache: dict[Any, Any] = field(default_factory=dict)

    def paper(self, seed: int, **changes: Any) -> MetaSet:
        """Makes the meta-set for the paper's methods. `changes` are further keywords of `fit`."""
        return self._metaset("paper", seed, AS_IN_THE_PAPER | self.sizes.paper | changes)

    def default(self, seed: int, **changes: Any) -> MetaSet:
        """Makes the meta-set that `fit` makes by default. It is the one that gets the user's parts."""
        usual = {"recipe": None, "train": None, "backgrounds": None, "cache": self.cache}
        name = changes["recipe"].name if "recipe" in changes else "default"
        return self._metaset(name, seed, usual | self.workspace.parts | self.sizes.default | changes)

    def _metaset(self, name: str, seed: int, changes: dict[str, Any]) -> MetaSet:
        print(f"{self.name}, seed {seed}: the {name} recipe.", flush=True)
        model, seed_set, options = self.source(seed)
        return self.workspace.metaset(f"{self.name} {name}", model, seed_set, seed=seed, **options | changes)

    def row(self, paper: MetaSet, default: MetaSet) -> Record:
        sets = {"paper_sets": _describe_sets(paper), "default_sets": _describe_sets(default)}
        return {"kind": "setting", "classifier": self.classifier, **sets}

    def save_sheet(self, evaluator: Evaluator, path: Path) -> None:
        """Draws some of the paper's sample sets, from the easiest to the hardest."""
        _, seed_set, options = self.source(evaluator.settings["seed"])
        drawing: dict[str, Any] = (
            evaluator.settings
            | {"set_size": 12}
            | {key: options.get(key) for key in ("backgrounds", "masks")}
        )
        table = evaluator.metaset
        chosen = np.argsort(-table.accuracy)[np.linspace(0, len(table) - 1, 8, dtype=int)]
        sets = [autoeval.draw_set(*seed_set[:2], int(table.numbers[row]), **drawing).images for row in chosen]
        figure, (axes,) = panels(1, (9, 5.6))
        axes.imshow(np.vstack([np.hstack(list(images)) for images in sets]), extent=(0, 12, 7.5, -0.5))
        axes.set(xticks=[], ylabel="Accuracy")
        axes.set_yticks(range(len(chosen)), [f"{accuracy:.0%}" for accuracy in table.accuracy[chosen]])
        figure.savefig(path)


def _describe_sets(metaset: MetaSet) -> str:
    validation = metaset.to_pandas().query("set >= 0").validation
    return f"{sum(~validation):,} + {sum(validation):,} sets of {metaset.settings['set_size']:,} images"


def describe(results: Results, **wanted: str) -> str:
    (row,) = results.of("setting", **wanted).itertuples()
    return (
        f"The classifier is {row.classifier}. The paper's methods have {row.paper_sets} by the paper's "
        f"recipe, and the others {row.default_sets} by the default one."
    )


def digits(data: Path, workspace: Workspace, sizes: Sizes) -> Setting:
    training, seed_set = datasets.read_mnist(data)
    recipe = AUTHORS_RECIPE if sizes.as_authors else PAPER_RECIPE
    options = {"recipe": recipe, "train": training.images, "backgrounds": datasets.backgrounds_in(data)}

    @lru_cache(maxsize=1)
    def source(seed: int) -> tuple[Any, Labelled, dict[str, Any]]:
        return workspace.lenet(training, sizes.training["epochs"], seed), seed_set, options

    return Setting(Name.DIGITS, "LeNet-5", sizes, source, *datasets.read_digit_targets(data), workspace)


def natural(data: Path, workspace: Workspace, sizes: Sizes, domains: Sequence[str] | None = None) -> Setting:
    side, backgrounds = sizes.training["size"], cast(Any, datasets.backgrounds_in(data))
    if sizes.as_authors and backgrounds:
        backgrounds = datasets.middles_of(backgrounds)

    @lru_cache(maxsize=1)
    def source(seed: int) -> tuple[Any, Labelled, dict[str, Any]]:
        training, seed_set, masks = datasets.read_coco(
            data, side, seed, _AUTHORS_SHARE if sizes.as_authors else None
        )
        some = np.random.default_rng(seed).permutation(len(training.labels))
        if sizes.as_authors:
            # Their training set has nearly equal classes. To a skewed one, a collapsed model seems closer.
            by_class = [some[training.labels[some] == label] for label in np.unique(training.labels)]
            some = np.stack(
                [np.resize(rows, len(some) // len(by_class)) for rows in by_class], axis=1
            ).ravel()
        options = {
            "recipe": NATURAL_RECIPE,
            "train": training.images[some[:_MOST_TRAINING_OBJECTS]],
            "masks": masks,
            "balanced": True,
        }
        model = workspace.train(training, seed=seed, balanced=True, **sizes.training)
        return model, seed_set, options | {"backgrounds": backgrounds}

    if domains is None:
        # The quick preset is for trying designs, so it leaves out the held-out domains.
        unread = datasets.NATURAL_KEPT_BACK if workspace.preset == Preset.QUICK else ()
        domains = [name for name in datasets.NATURAL_DOMAINS if name not in unread]
    how = "fine-tuned" if sizes.training.get("fine_tune") else "with a new head on frozen features"
    classifier = f"`{Path(sizes.training['pretrained']).name}` at {side} px, {how}"
    targets, missing = datasets.read_natural_targets(data, side, domains)
    return Setting(Name.NATURAL, classifier, sizes, source, targets, missing, workspace)


def default_recipe(setting: Setting) -> Recipe:
    return Recipe.named("photo" if setting.sizes.training.get("size", 0) >= 48 else "wide")


def study_each(
    study: Callable[[Setting], Iterable[Record]],
    names: Sequence[Name] | None,
    data: Path,
    workspace: Workspace,
    seeds: Sequence[int] | None,
) -> tuple[list[Record], list[str]]:
    """Runs a study in each setting that the data folder has. Returns its rows, and what the folder lacks."""
    rows, missing = [], []
    for name in dict.fromkeys(names or Name):
        folder, read = ("digits/mnist", digits) if name == Name.DIGITS else ("coco", natural)
        if not (data / folder).exists():
            missing.append(folder)
            continue
        sizes = SIZES[name][workspace.preset]
        setting = read(data, workspace, replace(sizes, seeds=chosen_seeds(seeds, sizes.seeds)))
        missing += setting.missing
        if setting.targets:
            rows += [{"setting": name, **row} for row in study(setting)]
    if not rows:
        raise InputError(
            f"The data folder lacks {', '.join(missing)}. Run python -m data_scripts --out {data}"
        )
    return rows, missing
