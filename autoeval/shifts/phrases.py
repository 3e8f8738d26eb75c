"""Shifts in everyday words."""

from autoeval.shifts.ops import Op
from autoeval.shifts.step import Step

_PHRASES = {
    "aspect": "stretching",
    "autocontrast": "high contrast",
    "binarise": "hard edges",
    "cartoon": "flat colours",
    "compression": "compression damage",
    "crop": "another framing",
    "difference": "a photograph mixed in",
    "duotone": "other colours",
    "elastic": "warping",
    "flip": "upside-down images",
    "mirror": "mirror images",
    "quarter_turn": "quarter turns",
    "fade": "low contrast",
    "invert": "inverted tones",
    "lines": "stray lines",
    "neighbours": "neighbours in the frame",
    "outline": "outlines",
    "overlay": "a photograph mixed in",
    "paint": "brush strokes",
    "photograph": "a busy background",
    "recolour": "other colours",
    "resolution": "low resolution",
    "restyle": "another style",
    "shading": "uneven light",
    "shear": "slant",
    "shift": "an off-centre subject",
    "sketch": "line drawings",
    "spectrum": "another texture",
    "speckle": "noise",
    "texture": "a busy background",
    "tilt": "rotation",
    "translation": "an off-centre subject",
}

# The magnitude that changes nothing, and the words for magnitudes below and above it.
_TWO_SIDED = {
    "brightness": (1, "dim light", "bright light"),
    "colour": (1, "pale colours", "strong colours"),
    "contrast": (1, "low contrast", "high contrast"),
    "gamma": (0, "bright light", "dim light"),
    "scale": (0, "a smaller subject", "a larger subject"),
    "sharpness": (1, "blur", "sharpening"),
    "thickness": (0, "thin strokes", "thick strokes"),
}

REPLACED_BACKGROUND = _PHRASES["photograph"]


def phrase_for(step: Step, low: float, high: float) -> str:
    """Describes a step in everyday words, for a set whose magnitudes lie between `low` and `high`."""
    name = step.operation.name
    if isinstance(step.op, Op):
        return name
    if name not in _TWO_SIDED:
        return _PHRASES.get(name, name)
    neutral, below, above = _TWO_SIDED[name]
    place = (neutral - low) / max(high - low, 1e-9)
    return below if place > 0.7 else above if place < 0.3 else f"varied {name}"
