"""Defaults and choices. They are kept here so that `--help` can show them without importing NumPy or JAX."""

from typing import Any, Literal

DEFAULT_SETS = 200
DEFAULT_SET_SIZE = 256
DEFAULT_RECIPE = "wide"

SMALLEST_PHOTOGRAPH = 48
PHOTOGRAPH_RECIPE = "photo"
AUTO = "auto"

# The class prior that asks for the mix to be estimated.
ESTIMATE = "estimate"

SEGMENTER_SETS = 600
SEGMENTER_SET_SIZE = 8
SEGMENTER_RECIPE = "imaging"

ROLES = ("training", "validation", "test")
DEFAULT_SHARES = (0.6, 0.2, 0.2)

# The words that settle what is ambiguous in users' files. Those in one row exclude each other.
OF_FOLDERS = ("outer-classes", "inner-classes", "no-classes")
CROPPED = "cropped"
ASSUMPTIONS = (
    OF_FOLDERS,
    ("same-images",),
    ("first-page",),
    ("on-black", "on-white"),
    ("upright", "unturned"),
    (CROPPED,),
)

Aspect = Literal["stretch", "crop", "pad"]
Grouping = Literal["parent", "name", "none"]
Layout = Literal["nchw", "nhwc"]
Returns = Literal["logits", "probabilities"]


def is_photograph(height: int, width: int) -> bool:
    """Images of this size get the encoder, and a recipe of their own."""
    return min(height, width) >= SMALLEST_PHOTOGRAPH


def with_default(given: Any, default: Any) -> Any:
    return default if given is None else given


def is_auto(given: object) -> bool:
    return isinstance(given, str) and given == AUTO
