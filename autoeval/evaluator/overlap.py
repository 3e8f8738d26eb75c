"""Detects images and subjects that a set shares with the seed set or the training set."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt64

from autoeval.core.errors import Notice
from autoeval.core.storage import Arrays, prefixed, under
from autoeval.data.duplicates import nearest_duplicates
from autoeval.data.images import Images
from autoeval.data.preprocessing import Preprocessing
from autoeval.data.sampling import sample_order
from autoeval.data.signatures import Signatures, signatures_of
from autoeval.data.subjects import Subjects
from autoeval.io.sources import ArrayImages

Hashes = UInt64[np.ndarray, " distinct"]

SEED, TRAINING = "labelled", "training"

# Limits the size of the evaluator's file: a signature takes 163 bytes.
_MOST_IMAGES = 100_000

# A few small images are near-duplicates by chance. So a warning needs one image within the distance `_SAME`,
# or near-duplicates of more than the share `_MOST_BY_CHANCE`.
_SAME = 0.02
_MOST_BY_CHANCE = 0.01


class OverlapKeys(NamedTuple):
    """What an evaluator remembers of a set, to recognise its images and subjects in another set.

    Attributes:
        signatures: The images' signatures, which find duplicates.
        subjects: Hashes of the subjects that are identified across data sets.
        numbers: Hashes of the subjects that have only a number and no collection, so a match may be chance.
    """

    signatures: Signatures
    subjects: Hashes
    numbers: Hashes


def overlap_keys_of(images: Images, subjects: Subjects | None, convert: Preprocessing) -> OverlapKeys:
    """Computes a set's keys. Signatures are taken from the images as the model gets them."""
    blocks = ArrayImages(images).blocks(np.sort(sample_order(len(images))[:_MOST_IMAGES]), convert)
    return OverlapKeys(np.concatenate([signatures_of(block.images) for block in blocks]), *hashed(subjects))


def hashed(subjects: Subjects | None) -> tuple[Hashes, Hashes]:
    """Returns the hashes for `OverlapKeys.subjects` and `OverlapKeys.numbers`."""
    if subjects is None:
        return _hashes([]), _hashes([])
    keys, local = subjects.keys, subjects.is_local
    return _hashes(keys[subjects.recorded & ~local]), _hashes(keys[local])


def _hashes(keys: Any) -> Hashes:
    digests = (hashlib.sha256(key.encode(errors="replace")).digest()[:8] for key in np.unique(keys).tolist())
    return np.frombuffer(b"".join(digests), "<u8")


def check_overlap(keys: OverlapKeys, what: str, others: Mapping[str, OverlapKeys]) -> Iterator[Notice]:
    """Warns of each set in `others` that overlaps `keys`. `what` names the checked set in messages."""
    for name, other in others.items():
        if signs := " and ".join(_signs_of_overlap(keys, other)):
            yield Notice(
                "overlaps_training_set" if name == TRAINING else "overlaps_seed_set",
                f"The {what} overlap the {name} images: {signs}. Accuracy on them says too little about new "
                "subjects, and is usually too high. `autoeval split` keeps such images together.",
            )
        if equal := len(np.intersect1d(keys.numbers, other.numbers)):
            yield Notice(
                "same_subject_numbers",
                f"The {what} and the {name} images have {equal:,} subject numbers in common, and name no "
                "collection. If one numbering covers both, they share subjects and the accuracy is too "
                "high. If not, name their collections.",
            )


def _signs_of_overlap(keys: OverlapKeys, other: OverlapKeys) -> Iterator[str]:
    if len(keys.signatures) and len(other.signatures):
        distances = nearest_duplicates(keys.signatures, other.signatures)
        if (distances <= _SAME).any() or np.isfinite(distances).mean() > _MOST_BY_CHANCE:
            yield f"{np.isfinite(distances).sum():,} of the {len(distances):,} checked have a duplicate there"
    if shared := len(np.intersect1d(keys.subjects, other.subjects)):
        yield f"{shared:,} of their subjects {'are' if shared > 1 else 'is'} in both"


def pack_overlap_keys(overlap_keys: Mapping[str, OverlapKeys]) -> Arrays:
    return {
        key: value
        for name, each in overlap_keys.items()
        for key, value in prefixed(name, each._asdict()).items()
    }


def unpack_overlap_keys(arrays: Arrays) -> dict[str, OverlapKeys]:
    return {name: OverlapKeys(**found) for name in (SEED, TRAINING) if (found := under(name, arrays))}
