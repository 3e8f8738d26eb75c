"""The paper's two settings, digits and natural images, in one form and at each preset's size."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import autoeval
from autoeval import Background, Recipe
from autoeval.core.defaults import AUTO, DEFAULT_RECIPE, DEFAULT_SET_SIZE, DEFAULT_SETS
from autoeval.core.errors import InputError
from autoeval.data.images import Images
from autoeval.data.preprocessing import Preprocessing
from autoeval.evaluator.generating import Generated
from autoeval.io.coco import CocoImages
from autoeval.io.coco_choice import read_objects
from autoeval.io.readers import ImageSet
from experiments import digit_data, natural_data
from experiments.common import Preset, chosen_seeds
from experiments.held_out import with_transformed
from experiments.pages import lacking
from experiments.request import PAPER_TASK, Request
from experiments.workspace import Workspace


class Name(StrEnum):
    DIGITS = "digits"
    NATURAL = "natural"


NamesOption = Annotated[list[Name] | None, Option(help="Run this setting alone. By default, both.")]

_SOURCES = {Name.DIGITS: "digits/mnist", Name.NATURAL: "coco"}


@dataclass(frozen=True)
class Sets:
    """`validation` of the `count` sets are for validation; by default, a quarter."""

    count: int
    size: int
    validation: int | None = None

    def __str__(self) -> str:
        held_out = self.count // 4 if self.validation is None else self.validation
        return f"{self.count - held_out:,} + {held_out:,} sets of {self.size:,} images"


@dataclass(frozen=True)
class Sizes:
    """The sets of the paper's recipe and of `wide`. `training` goes to `autoeval.train`."""

    seeds: tuple[int, ...]
    paper: Sets
    wide: Sets
    training: dict[str, Any]


_USUAL = Sets(DEFAULT_SETS, DEFAULT_SET_SIZE)

SIZES = {
    Name.DIGITS: {
        Preset.QUICK: Sizes((0,), Sets(80, 200), Sets(80, 200), {"epochs": 1}),
        Preset.CPU: Sizes((0, 1, 2), Sets(2000, 1000), _USUAL, {"epochs": 6}),
        Preset.PAPER: Sizes((0, 1, 2, 3, 4), Sets(4000, 10_000), _USUAL, {"epochs": 6}),
    },
    Name.NATURAL: {
        Preset.QUICK: Sizes((0,), Sets(40, 96), Sets(80, 96), {"pretrained": "resnet18", "size": 48}),
        Preset.CPU: Sizes((0, 1, 2), Sets(200, 288), Sets(320, 192), {"pretrained": "resnet18", "size": 96}),
        Preset.PAPER: Sizes(
            (0, 1, 2),
            Sets(1600, 2000, 600),
            _USUAL,
            {"pretrained": "resnet50", "size": 224, "fine_tune": True},
        ),
    },
}

# The authors' code gives a set of natural images this many photographs.
_NATURAL_BACKGROUND = Background(photographs=20)

# Distances are measured to a random part of a larger training set.
_MOST_TRAINING_OBJECTS = 5000


@dataclass(frozen=True)
class Setting:
    """`request(seed)` has that seed's classifier, its seed set, its training images and the backgrounds.

    reused: the meta-sets that were found stored, in whole or in part.
    """

    name: Name
    classifier: str
    sizes: Sizes
    request: Callable[[int], Request]
    paper_recipe: Recipe
    targets: dict[str, ImageSet]
    missing: list[str]
    workspace: Workspace
    reused: list[str] = field(default_factory=list)

    @property
    def images(self) -> dict[str, Images]:
        return {name: target.images for name, target in self.targets.items()}

    def transformed(self) -> "Setting":
        """With the -A and -B version of each target."""
        return replace(self, targets=with_transformed(self.targets))

    def paper(self, seed: int, **changes: Any) -> Generated:
        """The meta-set for the paper's methods. `changes` are further arguments of `fit`."""
        return self._prepare(
            seed, self.sizes.paper, {"recipe": self.paper_recipe, "task": PAPER_TASK, **changes}
        )

    def by_default(self, seed: int, sets: int | None, set_size: int | None) -> Generated:
        """The meta-set that `fit` makes by default, which for photographs has a bank and the encoder."""
        changes: dict[str, Any] = {"train": None, "backgrounds": None, "encoder": AUTO}
        print(f"{self.name}, seed {seed}: the defaults.", flush=True)
        request = replace(self.request(seed), sets=sets, set_size=set_size, **changes)
        return self._generate(f"{self.name} defaults seed {seed}", request)

    def wide(self, seed: int, **changes: Any) -> Generated:
        """The meta-set of the recipe `wide`, which is made without training images or backgrounds."""
        usual = {"recipe": Recipe.named(DEFAULT_RECIPE), "train": None, "backgrounds": None}
        return self._prepare(seed, self.sizes.wide, usual | changes)

    def _prepare(self, seed: int, sets: Sets, changes: dict[str, Any]) -> Generated:
        sizes: dict[str, Any] = {
            "sets": sets.count,
            "set_size": sets.size,
            "validation_sets": sets.validation,
        }
        request, recipe = replace(self.request(seed), **sizes | changes), changes["recipe"].name
        print(f"{self.name}, seed {seed}: recipe {recipe}, sets of {request.set_size:,} images.", flush=True)
        return self._generate(f"{self.name} {recipe} {request.set_size} seed {seed}", request)

    def _generate(self, name: str, request: Request) -> Generated:
        generated = self.workspace.generate(name, request)
        self.reused.extend([name] * generated.resumed)
        return generated


def sizes_for(name: Name, preset: Preset, seeds: Sequence[int] | None) -> Sizes:
    sizes = SIZES[name][preset]
    return replace(sizes, seeds=chosen_seeds(seeds, sizes.seeds))


def study_each(
    study: Callable[[Setting], dict[str, Any]],
    names: Sequence[Name] | None,
    data: Path,
    work: Path,
    preset: Preset,
    seeds: Sequence[int] | None,
) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """The results in each setting that the data folder has, and a line for each that it lacks."""
    studies, left_out = {}, []
    for name in dict.fromkeys(names or Name):
        sizes, start = sizes_for(name, preset, seeds), time.perf_counter()
        if not (data / _SOURCES[name]).exists():
            left_out.append(f"The {name} setting is left out: the data folder has no {_SOURCES[name]}.")
            continue
        setting = (
            digits(data, work, sizes)
            if name == Name.DIGITS
            else natural(data, work, sizes, natural_domains(preset))
        )
        if not setting.targets:
            left_out.append(f"The {name} setting is left out: the data folder has none of its test sets.")
            continue
        studies[str(name)] = {
            **study(setting),
            "classifier": setting.classifier,
            "seeds": sizes.seeds,
            "sets": {"paper": str(sizes.paper), "default": str(sizes.wide)},
            "missing": setting.missing,
            "seconds": time.perf_counter() - start,
            "reused": setting.reused,
        }
    if not studies:
        raise InputError(f"{' '.join(left_out)} Run python -m data_scripts --out {data}")
    return studies, left_out


def described(study: dict[str, Any]) -> str:
    """A paragraph on one of `study_each`'s results."""
    reused = f", with {len(study['reused'])} stored meta-sets" if study["reused"] else ""
    return (
        f"The classifier is {study['classifier']}. The paper's methods have {study['sets']['paper']} by the "
        f"paper's recipe, and the others {study['sets']['default']} by `wide`. This part took "
        f"{study['seconds'] / 60:.0f} minutes{reused}.{lacking(study['missing'])}"
    )


def natural_domains(preset: Preset) -> list[str]:
    """Lists the domains. The quick preset is for trying designs, so it leaves out the held-out ones."""
    return [
        name for name in natural_data.DOMAINS if preset != Preset.QUICK or name not in natural_data.KEPT_BACK
    ]


def digits(data: Path, work: Path, sizes: Sizes) -> Setting:
    source, workspace = digit_data.read_source(data), Workspace(work)

    @lru_cache(maxsize=1)
    def request(seed: int) -> Request:
        model = workspace.lenet(source.train, sizes.training["epochs"], seed)
        given = digit_data.INPUT(source.seed.images), source.seed.labels
        return Request(model, *given, train=source.train.images, backgrounds=source.backgrounds, seed=seed)

    targets, missing = digit_data.read_targets(data)
    converted = {name: ImageSet(digit_data.INPUT(each.images), each.labels) for name, each in targets.items()}
    return Setting(
        Name.DIGITS, "LeNet-5", sizes, request, Recipe.named("paper"), converted, missing, workspace
    )


def natural(data: Path, work: Path, sizes: Sizes, domains: Sequence[str]) -> Setting:
    training, workspace = sizes.training, Workspace(work)
    convert, backgrounds = Preprocessing(training["size"], training["size"], 3), data / "backgrounds"

    @lru_cache(maxsize=1)
    def request(seed: int) -> Request:
        source = natural_data.open_source(data, seed)
        some = np.random.default_rng(seed).permutation(len(source.train))[:_MOST_TRAINING_OBJECTS]
        train = read_objects(
            CocoImages(source.train.folder, [source.train.objects[i] for i in some]), convert
        )
        model = workspace.model(
            f"{training} {seed}",
            {"images": train.images, "labels": source.train.labels},
            lambda: autoeval.train(source.train, source.train.labels, seed=seed, balanced=True, **training),
        )
        objects = read_objects(source.seed, convert)
        return Request(
            model,
            objects.images,
            objects.labels,
            masks=objects.masks,
            train=train.images,
            backgrounds=backgrounds if backgrounds.exists() else None,
            balanced=True,
            seed=seed,
        )

    request(sizes.seeds[0])  # a folder without COCO fails before the targets are read
    how = "fine-tuned" if training.get("fine_tune") else "with a new head on frozen features"
    classifier = f"`{Path(training['pretrained']).name}` at {training['size']} px, {how}"
    recipe = replace(Recipe.named("paper"), name="paper natural", background=_NATURAL_BACKGROUND)
    targets, missing = natural_data.read_targets(data, convert, domains)
    return Setting(Name.NATURAL, classifier, sizes, request, recipe, targets, missing, workspace)
