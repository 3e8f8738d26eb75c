"""The built-in recipes. A released version must never change, since stored evaluators refer to it."""

from collections.abc import Sequence
from dataclasses import replace

from autoeval.shifts.background import Background
from autoeval.shifts.recipe import Recipe
from autoeval.shifts.step import Step

_PAPER_1 = Recipe(
    "paper",
    [
        Step("autocontrast", 0, 1),
        Step("rotation", -30, 30),
        Step("colour", 0.1, 1.9),
        Step("brightness", 0.1, 1.9),
        Step("sharpness", 0.1, 1.9),
        Step("translation", 0, 0.1),
    ],
    background=Background(),
    choose=3,
    shuffle=True,
)
PAPER = replace(_PAPER_1, eight_bit=True, version=2)

# Steps are in the order in which a picture is formed: the object, its surroundings, the light, the camera.
# The columns are the op, its range, its probability and its family.
_WIDE_STEPS = [
    ("thickness", -0.9, 2.0, 1.0, "stroke"),
    ("restyle", 0.03, 0.2, 0.9, "style"),
    ("elastic", 0.02, 0.18, 0.5, "warp"),
    ("tilt", -50, 50, 0.4, "slant"),
    ("shear", -0.7, 0.7, 0.6, "slant"),
    ("crop", 0.4, 1.05, 1.0, "framing"),
    ("aspect", -0.8, 0.8, 0.6, "scale"),
    ("scale", -1.0, 0.6, 0.7, "scale"),
    ("shift", 0.0, 0.25, 0.7, "framing"),
    ("neighbours", 0.35, 0.65, 0.5, "clutter"),
    ("lines", 0.3, 1.0, 0.4, "clutter"),
    ("outline", 0.3, 1.0, 0.1, "stroke"),
    ("binarise", 0.25, 0.7, 0.3, "stroke"),
    ("photograph", 0.3, 1.0, 0.3, "background"),
    ("texture", 0.2, 1.0, 0.15, "background"),
    ("overlay", 0.1, 0.8, 0.25, "background"),
    ("difference", 0.3, 1.0, 0.2, "background"),
    ("shading", 0.1, 0.7, 0.25, "light"),
    ("invert", 0.0, 3.0, 0.5, "polarity"),
    ("duotone", 0.1, 0.9, 0.35, "colour"),
    ("recolour", 0.2, 1.0, 0.15, "colour"),
    ("colour", 0.0, 2.0, 0.1, "colour"),
    ("gamma", -1.5, 1.5, 0.2, "light"),
    ("brightness", 0.2, 2.0, 0.15, "light"),
    ("fade", 0.2, 0.95, 0.3, "contrast"),
    ("contrast", 0.2, 2.5, 0.15, "contrast"),
    ("occlusion", 0.15, 0.55, 0.25, "occlusion"),
    ("blur", 0.01, 0.09, 0.5, "blur"),
    ("resolution", 0.5, 2.4, 0.45, "resolution"),
    ("sharpness", 1.5, 6.0, 0.1, "blur"),
    ("noise", 0.02, 0.45, 0.3, "noise"),
    ("speckle", 0.01, 0.25, 0.1, "noise"),
    ("compression", 0.05, 1.0, 0.2, "compression"),
]


def _steps(rows: Sequence[tuple[str, float, float, float, str]]) -> list[Step]:
    return [
        Step(op, low, high, probability=probability, spread=0.3, family=family)
        for op, low, high, probability, family in rows
    ]


WIDE = Recipe(
    "wide",
    _steps(_WIDE_STEPS),
    choose=8,
    fewest=1,
    mixed=0.2,
    imbalanced=0.2,
    small=0.1,
    companion_images=0.5,
    validation_images=0.4,
)

# For segmenters, whose images are larger and whose objects can be a pixel wide. Contrast, blur and noise
# come in a mild and a harsh range, since a shift that erases a thin vessel barely affects an organ.
_IMAGING_STEPS = [
    ("elastic", 0.005, 0.05, 0.3, "warp"),
    ("tilt", -40, 40, 0.3, "slant"),
    ("aspect", -0.5, 0.5, 0.2, "scale"),
    ("scale", -0.8, 0.9, 0.6, "scale"),
    ("shift", 0.0, 0.2, 0.2, "framing"),
    ("shading", 0.05, 0.6, 0.5, "shading"),
    ("invert", 0.0, 2.0, 0.05, "polarity"),
    ("recolour", 0.05, 0.7, 0.6, "colour"),
    ("colour", 0.0, 2.0, 0.4, "colour"),
    ("gamma", -1.3, 1.3, 0.5, "light"),
    ("brightness", 0.3, 1.8, 0.5, "light"),
    ("fade", 0.05, 0.85, 0.5, "contrast"),
    ("contrast", 0.4, 2.0, 0.3, "contrast"),
    ("contrast", 2.0, 6.0, 0.3, "contrast"),
    ("autocontrast", 0.2, 1.0, 0.2, "contrast"),
    ("occlusion", 0.1, 0.45, 0.25, "occlusion"),
    ("blur", 0.001, 0.008, 0.4, "blur"),
    ("blur", 0.008, 0.05, 0.15, "blur"),
    ("resolution", 0.2, 2.5, 0.3, "resolution"),
    ("sharpness", 1.5, 8.0, 0.35, "sharpening"),
    ("noise", 0.003, 0.05, 0.4, "noise"),
    ("noise", 0.05, 0.35, 0.15, "noise"),
    ("speckle", 0.001, 0.06, 0.15, "noise"),
    ("compression", 0.01, 0.4, 0.3, "compression"),
]

IMAGING = Recipe(
    "imaging", _steps(_IMAGING_STEPS), choose=5, fewest=1, mixed=0.2, imbalanced=0.2, validation_images=0.25
)

# For classifiers of photographs, where changes of style matter most and the models are slow.
_PHOTO_STEPS = [
    ("elastic", 0.01, 0.08, 0.3, "warp"),
    ("tilt", -60, 60, 0.25, "slant"),
    ("aspect", -0.7, 0.7, 0.2, "scale"),
    ("scale", -1.0, 1.2, 0.5, "scale"),
    ("shift", 0.0, 0.25, 0.15, "framing"),
    ("paint", 0.005, 0.05, 0.5, "painting"),
    ("cartoon", 2.0, 6.0, 0.5, "cartoon"),
    ("sketch", 0.5, 1.0, 0.5, "drawing"),
    ("binarise", 0.3, 0.7, 0.15, "drawing"),
    ("spectrum", 0.3, 1.0, 0.5, "spectrum"),
    ("shading", 0.1, 0.7, 0.2, "light"),
    ("invert", 0.0, 3.0, 0.08, "colour"),
    ("duotone", 0.2, 0.9, 0.2, "colour"),
    ("recolour", 0.2, 1.0, 0.5, "colour"),
    ("colour", 0.0, 2.5, 0.35, "colour"),
    ("gamma", -1.5, 1.5, 0.25, "light"),
    ("brightness", 0.3, 1.8, 0.2, "light"),
    ("fade", 0.2, 0.85, 0.25, "contrast"),
    ("contrast", 0.4, 3.0, 0.25, "contrast"),
    ("occlusion", 0.15, 0.55, 0.2, "occlusion"),
    ("blur", 0.004, 0.03, 0.3, "blur"),
    ("resolution", 0.5, 2.4, 0.3, "resolution"),
    ("noise", 0.02, 0.2, 0.25, "noise"),
    ("compression", 0.05, 0.7, 0.2, "compression"),
]

PHOTO = Recipe(
    "photo",
    _steps(_PHOTO_STEPS),
    choose=3,
    fewest=1,
    mixed=0.3,
    imbalanced=0.5,
    small=0.1,
    companion_images=0.5,
    validation_images=0.4,
    shifts=40,
)

BUILT_IN = {recipe.name: recipe for recipe in (WIDE, PAPER, IMAGING, PHOTO)}

# By name and version.
SUPERSEDED = {(recipe.name, recipe.version): recipe for recipe in (_PAPER_1,)}
