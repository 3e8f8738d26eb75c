"""The paper's two settings, digits and natural images, in one form and at each preset's size."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
from typer import Option

import autoeval
from autoeval import Background, Recipe
from autoeval.core.defaults import AUTO, DEFAULT_RECIPE, PHOTOGRAPH_RECIPE, is_photograph
from autoeval.core.errors import InputError
from autoeval.core.storage import digest
from autoeval.data.images import Images
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sampling import sample_order
from autoeval.evaluator.fit import Generated
from autoeval.io.coco import CocoImages, read_objects
from autoeval.io.readers import ImageSet
from autoeval.metaset.summarise import RealRows
from autoeval.metaset.table import Table
from autoeval.models.model import Model, join_outputs
from autoeval.models.outputs import Outputs
from experiments import digit_data, natural_data
from experiments.common import PAPER_RECIPE, Preset, chosen_seeds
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

    @classmethod
    def of(cls, generated: Generated) -> "Sets":
        return cls(generated.settings.sets, generated.settings.set_size, generated.settings.validation_sets)

    def __str__(self) -> str:
        held_out = self.count // 4 if self.validation is None else self.validation
        return f"{self.count - held_out:,} + {held_out:,} sets of {self.size:,} images"


@dataclass(frozen=True)
class Sizes:
    """The sets of each recipe. If `default` is None, `fit` chooses. `training` goes to `autoeval.train`."""

    seeds: tuple[int, ...]
    paper: Sets
    default: Sets | None
    training: dict[str, Any]


SIZES = {
    Name.DIGITS: {
        Preset.QUICK: Sizes((0,), Sets(80, 200), Sets(80, 200), {"epochs": 1}),
        Preset.CPU: Sizes((0, 1, 2), Sets(2000, 1000), None, {"epochs": 6}),
        Preset.PAPER: Sizes((0, 1, 2, 3, 4), Sets(4000, 10_000), None, {"epochs": 6}),
    },
    Name.NATURAL: {
        Preset.QUICK: Sizes((0,), Sets(40, 96), None, {"pretrained": "resnet18", "size": 48}),
        Preset.CPU: Sizes((0, 1, 2), Sets(200, 288), None, {"pretrained": "resnet18", "size": 96}),
        Preset.PAPER: Sizes(
            (0, 1, 2),
            Sets(1600, 2000, 600),
            None,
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
    _outputs: dict[tuple[str, str], Outputs] = field(default_factory=dict)

    @property
    def default_recipe(self) -> Recipe:
        height, width = next(iter(self.images.values())).shape[1:3]
        return Recipe.named(PHOTOGRAPH_RECIPE if is_photograph(height, width) else DEFAULT_RECIPE)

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

    def default(self, seed: int, **changes: Any) -> Generated:
        """The meta-set that `fit` makes by default, which for photographs has a bank and the encoder.

        It is the one that gets the user's parts.
        """
        usual: dict[str, Any] = {"train": None, "backgrounds": None, "encoder": AUTO}
        own = self.workspace.with_parts(self.request(seed))
        usual |= {"representations": own.representations, "estimators": own.estimators}
        return self._prepare(seed, self.sizes.default, usual | changes)

    def rows(self, generated: Generated) -> dict[str, Table]:
        """Computes each target's row of representations."""
        real_rows, rows = RealRows(generated.models, generated.reducer), {}
        for target in self.targets:
            outputs = {name: self._outputs_on(target, model) for name, model in generated.models.items()}
            rows[target] = real_rows.of_outputs(
                join_outputs(outputs), target, generated.clean.class_mix
            ).table
        return rows

    def _outputs_on(self, target: str, model: Model) -> Outputs:
        """Runs a model on a target only once. The encoder is slow, and is the same for every seed."""
        weights = {str(index): np.asarray(each) for index, each in enumerate(jax.tree.leaves(model.params))}
        key, images = (target, digest("", weights)), self.images[target]
        if key not in self._outputs:
            self._outputs[key] = model.outputs(images[sample_order(len(images))], target)
        return self._outputs[key]

    def _prepare(self, seed: int, sets: Sets | None, changes: dict[str, Any]) -> Generated:
        sizes: dict[str, Any] = (
            {"sets": sets.count, "set_size": sets.size, "validation_sets": sets.validation} if sets else {}
        )
        request = replace(self.request(seed), **sizes | changes)
        recipe = changes["recipe"].name if "recipe" in changes else "default"
        size = f" in sets of {request.set_size}" if request.set_size else ""
        name = f"{self.name}, seed {seed}: the {recipe} recipe{size}"
        print(f"{name}.", flush=True)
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
    workspace: Workspace,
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
            digits(data, workspace, sizes)
            if name == Name.DIGITS
            else natural(data, workspace, sizes, natural_domains(preset))
        )
        if not setting.targets:
            left_out.append(f"The {name} setting is left out: the data folder has none of its test sets.")
            continue
        studies[str(name)] = {
            **study(setting),
            "classifier": setting.classifier,
            "seeds": sizes.seeds,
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
        f"paper's recipe, and the others {study['sets']['default']} by the default one. This part took "
        f"{study['seconds'] / 60:.0f} minutes{reused}.{lacking(study['missing'])}"
    )


def natural_domains(preset: Preset) -> list[str]:
    """Lists the domains. The quick preset is for trying designs, so it leaves out the held-out ones."""
    return [
        name for name in natural_data.DOMAINS if preset != Preset.QUICK or name not in natural_data.KEPT_BACK
    ]


def digits(data: Path, workspace: Workspace, sizes: Sizes) -> Setting:
    source = digit_data.read_source(data)

    @lru_cache(maxsize=1)
    def request(seed: int) -> Request:
        model = workspace.lenet(source.train, sizes.training["epochs"], seed)
        given = digit_data.INPUT(source.seed.images), source.seed.labels
        return Request(model, *given, train=source.train.images, backgrounds=source.backgrounds, seed=seed)

    targets, missing = digit_data.read_targets(data)
    converted = {name: ImageSet(digit_data.INPUT(each.images), each.labels) for name, each in targets.items()}
    return Setting(Name.DIGITS, "LeNet-5", sizes, request, PAPER_RECIPE, converted, missing, workspace)


def natural(data: Path, workspace: Workspace, sizes: Sizes, domains: Sequence[str]) -> Setting:
    training = sizes.training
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
    recipe = replace(PAPER_RECIPE, name="paper natural", background=_NATURAL_BACKGROUND)
    targets, missing = natural_data.read_targets(data, convert, domains)
    return Setting(Name.NATURAL, classifier, sizes, request, recipe, targets, missing, workspace)
