"""The ops of the `wide` recipe. Sizes are shares of the image's side, so they suit any resolution."""

from autoeval.shifts.wide import clutter, damage, geometry, grounds, strokes, tones

WIDE_OPS = {
    op.name: op for module in (geometry, strokes, clutter, grounds, tones, damage) for op in module.OPS
}
