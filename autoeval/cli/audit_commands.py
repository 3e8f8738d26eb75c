"""Declares the commands that need labels: `score`, `split` and `check`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autoeval.cli import options as o
from autoeval.cli.running import new_app, start
from autoeval.core.defaults import DEFAULT_RECIPE, DEFAULT_SHARES
from autoeval.io.class_lists import parse_classes

app = new_app()


@app.command()
def score(
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help="A CSV table of label, prediction and optionally subject. With --model, labelled images.",
        ),
    ],
    model: Annotated[str, Option(help="The model, as in `fit`.", show_default=False)] = "",
    labels: o.Labels = None,
    groups: o.Groups = None,
    positive: Annotated[str | None, Option(help="The class whose precision and recall are given.")] = None,
    seed: o.Seed = 0,
    classes: o.Classes = None,
    size: o.Size = None,
    channels: o.Channels = None,
    aspect: o.AspectRule = None,
    bit_depth: o.BitDepth = None,
    batch_size: o.BatchSize = None,
    layout: o.OnnxLayout = None,
    bgr: o.Bgr = False,
    scale: o.Scale = None,
    mean: o.Mean = None,
    std: o.Std = None,
    outputs: o.Outputs = None,
    on_host: o.OnHost = None,
    returns: o.ModelReturns = None,
    as_json: o.AsJson = False,
    predictions: Annotated[
        str | None, Option(help="The table's column of predicted classes, or probability for the likeliest.")
    ] = None,
    where: o.Where = None,
    assume: o.Assume = None,
) -> None:
    """Measure accuracy, precision and recall with labels. Intervals take subjects into account."""
    from autoeval.cli.models import ModelChoice
    from autoeval.cli.scoring import run_score

    start()
    settings: dict[str, object] = {"groups": groups, "positive": positive, "seed": seed, "aspect": aspect}
    settings |= {"classes": parse_classes(classes), "size": o.parse_size(size), "channels": channels}
    settings |= {"on_host": on_host, "returns": returns, "bit_depth": bit_depth, "batch_size": batch_size}
    settings |= {"predictions": predictions}
    run_score(
        o.files(data, where, assume),
        labels,
        ModelChoice(model, layout, bgr, scale, mean, std, outputs),
        settings,
        as_json,
    )


@app.command()
def split(
    data: Annotated[list[Path], Argument(metavar="DATA...", help=f"Each is {o.IMAGES}")],
    out: Annotated[Path, Option(help="The folder for the training, validation and test sets.")],
    labels: o.Labels = None,
    groups: o.Groups = None,
    shares: Annotated[str, Option(help="The weights of training, validation and test.")] = ",".join(
        f"{100 * share:g}" for share in DEFAULT_SHARES
    ),
    seed: o.Seed = 0,
    duplicates: Annotated[bool, Option(help="Keep exact and near-duplicates together.")] = True,
    bit_depth: o.BitDepth = None,
    classes: o.OptionalClasses = None,
    where: o.Where = None,
    assume: o.Assume = None,
) -> None:
    """Split images by subject, with balanced classes."""
    from autoeval.cli.auditing import run_split

    settings = {"shares": o.parse_shares(shares), "seed": seed, "duplicates": duplicates}
    run_split(
        [o.files(each, where, assume) for each in data], labels, groups, bit_depth, classes, out, settings
    )


@app.command()
def check(
    data: o.Data,
    model: o.Model,
    recipe: Annotated[str, Option(help=o.RECIPE)] = DEFAULT_RECIPE,
    parts: o.Parts = None,
    rule: o.Rules = None,
    backgrounds: o.Backgrounds = None,
    seed: o.Seed = 0,
    labels: o.Labels = None,
    classes: o.Classes = None,
    size: o.Size = None,
    channels: o.Channels = None,
    aspect: o.AspectRule = None,
    bit_depth: o.BitDepth = None,
    layout: o.OnnxLayout = None,
    bgr: o.Bgr = False,
    scale: o.Scale = None,
    mean: o.Mean = None,
    std: o.Std = None,
    outputs: o.Outputs = None,
    on_host: o.OnHost = None,
    returns: o.ModelReturns = None,
    as_json: o.AsJson = False,
    batch_size: o.BatchSize = None,
    where: o.Where = None,
    assume: o.Assume = None,
) -> None:
    """Find a recipe's ops that move predictions to another class. If any does, exit with status 3."""
    from autoeval.cli.auditing import run_check
    from autoeval.cli.models import ModelChoice
    from autoeval.cli.user_code import read_parts

    start()
    settings: dict[str, object] = {"recipe": read_parts(parts).recipe(recipe), "rules": o.parse_rules(rule)}
    settings |= {"backgrounds": backgrounds}
    settings |= {"classes": parse_classes(classes), "size": o.parse_size(size), "channels": channels}
    settings |= {"on_host": on_host, "returns": returns, "bit_depth": bit_depth, "batch_size": batch_size}
    choice = ModelChoice(model, layout, bgr, scale, mean, std, outputs)
    run_check(
        o.files(data, where, assume), labels, choice, {**settings, "seed": seed, "aspect": aspect}, as_json
    )
