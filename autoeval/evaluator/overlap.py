"""Detects images and subjects that a set shares with the seed set or the training set."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt64

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays, prefixed, under
from autoeval.data.duplicates import ImageHashes, PerceptualHashes, find_copies, hashes_of, perceptual_hashes
from autoeval.data.images import Images
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sampling import sample_order
from autoeval.data.subjects import Subjects
from autoeval.io.sources import ArrayImages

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


def sample_hashes(images: Images, convert: Preprocessing) -> PerceptualHashes:
    """PerceptualHashes are taken from the images as the model gets them."""
    blocks = ArrayImages(images).blocks(np.sort(sample_order(len(images))[:_MOST_IMAGES]), convert)
    return np.concatenate([perceptual_hashes(block.images) for block in blocks])


def overlap_keys_of(phashes: PerceptualHashes, subjects: Subjects | None) -> OverlapKeys:
    return OverlapKeys(hashes_of(phashes), *_hashed(subjects))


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
    phashes: PerceptualHashes, subjects: Subjects | None, what: str, others: Mapping[str, OverlapKeys]
) -> Iterator[Notice]:
    """Warns of each set in `others` that overlaps this one, which `what` names in messages."""
    named, numbers = _hashed(subjects)
    for name, other in others.items():
        if signs := " and ".join(_signs_of_overlap(phashes, named, other)):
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


def _signs_of_overlap(phashes: PerceptualHashes, subjects: Hashes, other: OverlapKeys) -> Iterator[str]:
    same, copied = find_copies(phashes, other.images).T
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
    return {
        name: OverlapKeys(
            ImageHashes(found["hashes"], found["planes"].item()), found["subjects"], found["numbers"]
        )
        for name in (SEED, TRAINING)
        if (found := under(name, arrays))
    }
