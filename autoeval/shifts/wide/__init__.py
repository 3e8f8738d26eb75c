"""The ops of the recipes `wide`, `photo` and `imaging`. Sizes are shares of the image's side."""

from autoeval.shifts.wide import backgrounds, clutter, damage, geometry, strokes, styles, tones

WIDE_OPS = {
    op.name: op
    for module in (geometry, strokes, clutter, backgrounds, tones, damage, styles)
    for op in module.OPS
}
