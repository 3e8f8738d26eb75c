"""Checks before the long work: overlap between sets, a dry run of the user's parts, and the time it takes."""

import hashlib
import logging
import timeit
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import UInt64

from autoeval.core.errors import InputError, Notice, report_guess
from autoeval.core.storage import Arrays, prefixed, under
from autoeval.data.duplicates import ImageHashes, Signatures, find_copies, hashes_of, signatures_of
from autoeval.data.images import Images, to_float
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sampling import sample_order
from autoeval.data.subjects import Subjects
from autoeval.evaluator.config import MethodChoice, Settings, set_numbers
from autoeval.io.sources import ArrayImages
from autoeval.metaset.identity import models_for_probes
from autoeval.metaset.reducer import fit_reducer
from autoeval.metaset.representation import Clean, Representation
from autoeval.metaset.summarise import IMAGES_KEPT, RealRows
from autoeval.metaset.table import Table, described_by, select_rows
from autoeval.methods.estimator import Estimator, columns_for, fit_estimators, predict, tables_to_learn
from autoeval.methods.intervals import error_scales
from autoeval.models.host import user_error
from autoeval.models.model import MAIN, Model, Models, outputs_of
from autoeval.models.outputs import Outputs
from autoeval.shifts.ops.base import Op
from autoeval.shifts.sampler import Sampler
from autoeval.tasks.task import SeedSet, Task, needed_for

Hashes = UInt64[np.ndarray, " distinct"]

SEED, TRAINING = "labelled", "training"

# Limits the time that hashing takes.
_MOST_IMAGES = 100_000

# A few small images are near-duplicates by chance. So a warning needs the very same picture, or
# near-duplicates of more than this share.
_MOST_BY_CHANCE = 0.01


class OverlapKeys(NamedTuple):
    """What an evaluator remembers of a set, to recognise its images and subjects in another set.

    Attributes:
        images: The images' hashes, which find duplicates.
        subjects: Hashes of the subjects that are identified across data sets.
        numbers: Hashes of the subjects that have only a number and no collection, so a match may be chance.
    """

    images: ImageHashes
    subjects: Hashes
    numbers: Hashes


def sample_signatures(images: Images, convert: Preprocessing) -> Signatures:
    """Signatures are taken from the images as the model gets them."""
    blocks = ArrayImages(images).blocks(np.sort(sample_order(len(images))[:_MOST_IMAGES]), convert)
    return np.concatenate([signatures_of(block.images) for block in blocks])


def overlap_keys_of(signatures: Signatures, subjects: Subjects | None) -> OverlapKeys:
    return OverlapKeys(hashes_of(signatures), *_hashed(subjects))


def _hashed(subjects: Subjects | None) -> tuple[Hashes, Hashes]:
    """Returns the hashes for `OverlapKeys.subjects` and `OverlapKeys.numbers`."""
    if subjects is None:
        return _hashes([]), _hashes([])
    keys, local = subjects.keys, subjects.is_local
    return _hashes(keys[subjects.recorded & ~local]), _hashes(keys[local])


def _hashes(keys: Any) -> Hashes:
    digests = (hashlib.sha256(key.encode(errors="replace")).digest()[:8] for key in np.unique(keys).tolist())
    return np.frombuffer(b"".join(digests), "<u8")


def check_overlap(
    signatures: Signatures, subjects: Subjects | None, what: str, others: Mapping[str, OverlapKeys]
) -> Iterator[Notice]:
    """Warns of each set in `others` that overlaps this one, which `what` names in messages."""
    named, numbers = _hashed(subjects)
    for name, other in others.items():
        if signs := " and ".join(_signs_of_overlap(signatures, named, other)):
            yield Notice(
                "overlaps_training_set" if name == TRAINING else "overlaps_seed_set",
                f"The {what} overlap the {name} images: {signs}. Accuracy on them says too little about new "
                "subjects, and is usually too high. `autoeval split` keeps such images together.",
            )
        if equal := len(np.intersect1d(numbers, other.numbers)):
            yield Notice(
                "same_subject_numbers",
                f"The {what} and the {name} images have {equal:,} subject numbers in common, and name no "
                "collection. If one numbering covers both, they share subjects and the accuracy is too "
                "high. If not, name their collections.",
            )


def _signs_of_overlap(signatures: Signatures, subjects: Hashes, other: OverlapKeys) -> Iterator[str]:
    same, copied = find_copies(signatures, other.images).T
    are_many = (copied & ~same).sum() > _MOST_BY_CHANCE * len(copied)
    if count := (copied if are_many else same).sum():
        yield f"{count:,} of the {len(copied):,} checked have a duplicate there"
    if shared := len(np.intersect1d(subjects, other.subjects)):
        yield f"{shared:,} of their subjects {'are' if shared > 1 else 'is'} in both"


def pack_overlap_keys(overlap_keys: Mapping[str, OverlapKeys]) -> Arrays:
    arrays: Arrays = {}
    for name, (images, subjects, numbers) in overlap_keys.items():
        parts = {"hashes": images.values, "planes": np.asarray(images.planes)}
        arrays |= prefixed(name, parts | {"subjects": subjects, "numbers": numbers})
    return arrays


def unpack_overlap_keys(arrays: Arrays) -> dict[str, OverlapKeys]:
    def keys_of(found: Arrays) -> OverlapKeys:
        # Older evaluators hold the signatures themselves.
        images = (
            hashes_of(found["signatures"])
            if "signatures" in found
            else ImageHashes(found["hashes"], found["planes"].item())
        )
        return OverlapKeys(images, found["subjects"], found["numbers"])

    return {name: keys_of(found) for name in (SEED, TRAINING) if (found := under(name, arrays))}


_MOST_SETS = 1000


def try_own_ops(sampler: Sampler) -> None:
    image = jax.ShapeDtypeStruct(sampler.images.shape[1:], jnp.float32)
    for op in (step.op for step in sampler.recipe.steps if isinstance(step.op, Op) and step.probability):
        with blaming(f"The op {op.name}"):
            shape = jax.eval_shape(op.apply, image, jnp.float32(0), jax.random.key(0)).shape
        if shape != image.shape:
            raise InputError(f"The op {op.name} turned the shape {image.shape} into {shape}.")


def try_own_methods(
    choice: MethodChoice,
    planned: Collection[str],
    models: Models,
    sampler: Sampler,
    clean: Clean,
    settings: Settings,
) -> None:
    """Computes the user's representations on one unshifted set, and fits their estimators on copies of it.

    `planned` names the models that the fit will have.
    """
    methods = choice.methods_for(planned)
    own = [each for each in methods.representations if each in choice.own.representations]
    estimators = [each for each in methods.estimators if each in choice.own.estimators]
    if not own and not estimators:
        return
    chosen = np.resize(sample_order(len(sampler.images)), min(settings.set_size, IMAGES_KEPT))

    def try_with(built_in: Sequence[Representation]) -> None:
        stand_ins = models_for_probes(models, [*own, *built_in])
        outputs = outputs_of(stand_ins, sampler.images[chosen], "the labelled images")
        row: Arrays = {}
        for each in own:
            with blaming(f"The representation {each.name}"):
                row |= _row_of([each], clean, outputs)
        row |= _row_of(built_in, clean, outputs) if built_in else {}

        scorer = choice.task.scorer(models[MAIN])
        counts = scorer.count(outputs, sampler.source.labels[chosen])
        table = _made_up_table(row, np.asarray(scorer.hits(counts)), np.asarray(counts), clean, settings)
        table = next(iter(tables_to_learn(described_by(table, [*own, *built_in])).values()))
        for estimator in estimators:
            # Rows that are copies of one may be too alike for a decomposition.
            with blaming(f"The estimator {estimator.name}"), suppress(np.linalg.LinAlgError):
                _try_estimator(estimator, table)

    built_in = [each for each in methods.representations if each not in own]
    named = needed_for(estimators, built_in)
    try:
        try_with(named)  # All columns would take seconds to compile.
    except InputError as error:
        may_read_more = isinstance(error.__cause__, KeyError) and len(named) < len(built_in)
        if not may_read_more:
            raise
        try_with(built_in)


@contextmanager
def blaming(part: str) -> Iterator[None]:
    """Turns any failure into an `InputError` that names the part and the line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # It is the user's code.
        raise user_error(f"{part} fails", error) from error


def _row_of(representations: Sequence[Representation], clean: Clean, outputs: Outputs) -> Arrays:
    rows = RealRows({}, fit_reducer(representations, clean))
    return rows.of_outputs(outputs, "the labelled images", None).row


def _made_up_table(
    row: Arrays, hits: np.ndarray, counts: np.ndarray, clean: Clean, settings: Settings
) -> Table:
    """Makes a table of the real one's form. Its rows are one real row, changed a little at random."""
    numbers, rng = set_numbers(min(settings.sets, _MOST_SETS)), np.random.default_rng(0)

    def varied(value: np.ndarray) -> np.ndarray:
        # One number for each set keeps a covariance symmetric.
        shape = (len(numbers), *(value.shape if value.ndim == 1 else [1] * value.ndim))
        return (value * rng.uniform(0.5, 0.99, shape) + rng.uniform(0, 0.01, shape)).astype(np.float32)

    accuracy = rng.uniform(0.1, 0.9, (len(numbers), *np.shape(clean.value)))
    hits, counts = (np.repeat(each[None], len(numbers), axis=0) for each in (hits, counts.sum(axis=0)))
    table = Table(numbers, accuracy, {name: varied(value) for name, value in row.items()}, hits, counts)
    if hits.dtype == bool:
        return replace(table, hits=rng.random(hits.shape) < accuracy[:, None])
    return table


def _try_estimator(estimator: Estimator, table: Table) -> None:
    """Fits an estimator, and then uses it as on a target."""
    state = fit_estimators([estimator], table, jax.random.key(0))[0][estimator.name]
    row = select_rows(table, np.array([0]))
    error_scales(estimator, row, state, predict(estimator, row, state))
    if estimator.by_image and np.ndim(estimator.by_image(columns_for(estimator, row), state)) != 2:
        raise InputError(f"The by_image step of {estimator.name} must return a sets x images array.")


_LONG_MINUTES = 20

# Compiling and fitting the estimators take about this long, whatever the models.
_OTHER_MINUTES = 1.5

# What the representations take for each logit of each set, on two cores. It matters for thousands of classes.
_SECONDS_A_LOGIT = 4e-7


def state_expected_time(task: Task, models: Models, seed_set: SeedSet, settings: Settings) -> None:
    images, shifted, has_bank = seed_set.images.images, settings.shifted_images, bool(settings.recipe.shifts)
    seconds = sum(_seconds_an_image(model, images) for model in models.values())
    uses_one_device = has_bank or any(model.on_host for model in models.values())
    devices = jax.process_count() if uses_one_device else jax.device_count()
    minutes = _OTHER_MINUTES + seconds * (shifted / devices + len(images)) / 60
    for_classes = _SECONDS_A_LOGIT * settings.sets * settings.set_size * seed_set.model.classes / 60 / devices
    minutes += for_classes
    classes = f" and {seed_set.model.classes:,} classes" if for_classes > _OTHER_MINUTES else ""
    message = f"This may take about {minutes:,.0f} minutes, for {shifted:,} shifted images{classes}."
    if minutes < _LONG_MINUTES or has_bank:
        report_guess(message)
    else:
        logging.getLogger("autoeval").warning(
            f"{message} For a first answer, ask for fewer and smaller sets, such as 100 of "
            f"{min(50, task.set_size // 2)} images."
        )


def _seconds_an_image(model: Model, images: Images) -> float:
    batch = to_float(images[np.arange(model.batch_size) % len(images)])
    # The first call compiles, and one short call alone can be off by a factor of two.
    return min(timeit.repeat(lambda: model.run(batch), number=1, repeat=3)) / len(batch)
