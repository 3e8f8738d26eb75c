"""The ops of the `wide` recipe. Sizes are shares of the image's side, so they suit any resolution."""

from autoeval.shifts.wide import backgrounds, clutter, damage, geometry, strokes, tones

WIDE_OPS = {
    op.name: op for module in (geometry, strokes, clutter, backgrounds, tones, damage) for op in module.OPS
}
