"""One U-Net, its evaluator, and its estimates beside the truth."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autoeval import Evaluator
from autoeval.data.sampling import sample_order
from autoeval.io.readers import ImageSet
from autoeval.methods.dice import MASK_SIGNALS, soft_dice
from autoeval.metrics.errors import spearman
from autoeval.metrics.metric import DICE, counts_by_batch, labelled_arrays
from autoeval.models.model import Model
from autoeval.tasks.segmentation import SEGMENTATION
from experiments.request import Request, fit_on
from experiments.segmentation.corruptions import RECIPE
from experiments.segmentation.data import Domain, halves
from experiments.segmentation.unet import train_unet, untrained_unet
from experiments.workspace import Workspace

UNCHANGED = "seed set's Dice"


@dataclass(frozen=True)
class Sizes:
    """With `images` and `side`, a domain is cut to its first images and to their middles."""

    steps: int
    sets: int
    set_size: int
    seeds: tuple[int, ...]
    images: int | None = None
    side: int | None = None


def run_from(
    workspace: Workspace,
    source: str,
    domain: Domain,
    targets: dict[str, dict[str, Domain]],
    sizes: Sizes,
    seed: int,
) -> dict[str, Any]:
    """`targets` are by domain, and then by version."""
    train, seed_set = halves(domain, seed)
    unet = workspace.network(
        untrained_unet, train_unet, ImageSet(train.images, train.labels), sizes.steps, seed
    )
    request = Request(
        unet,
        seed_set.images,
        seed_set.labels,
        sets=sizes.sets,
        set_size=sizes.set_size,
        recipe=RECIPE,
        seed=seed,
        train=train.images,
        groups=seed_set.subjects,
        train_groups=train.subjects,
        task=SEGMENTATION,
    )
    generated = workspace.generate(f"{source} {seed}", workspace.with_parts(request))
    evaluator = fit_on(generated, pictures=False)
    return {
        "source": source,
        "seed": seed,
        "images": [len(train.images), len(seed_set.images)],
        "seed_dice": evaluator.seed_accuracy,
        "validation_rmse": evaluator.validation_rmse,
        "targets": [
            {"domain": name, "version": version, **_scored(evaluator, generated.model, target)}
            for name, versions in targets.items()
            for version, target in versions.items()
        ],
    }


def _scored(evaluator: Evaluator, segmenter: Model, target: Domain) -> dict[str, Any]:
    """The rankings are scored by Spearman's rho with each image's true Dice."""
    result, numbers = evaluator.estimate(target.images, groups=target.subjects), np.arange(len(target.images))
    labelled = labelled_arrays(target.images, target.labels)
    counts = np.concatenate(list(counts_by_batch(segmenter, SEGMENTATION.scorer(segmenter), labelled)))
    truths = DICE.of_counts(counts)[:, 0]
    soft = soft_dice(result.representations[MASK_SIGNALS.name][:, 0])
    _, order, estimates = zip(*result.ranking, strict=True)
    return {
        "truth": DICE.of_counts(counts.sum(axis=0)).item(),
        "estimates": result.by_method | {UNCHANGED: evaluator.seed_accuracy},
        "interval": result.interval,
        "warnings": [each.code for each in result.warnings],
        "ranking": {
            result.method: spearman(np.array(estimates), truths[list(order)]),
            "calibrated_soft_dice": spearman(soft, truths[sample_order(len(numbers))]),
        },
    }
