"""Declares the commands that compare methods and models. Each imports its code only when it runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autoeval.cli import options as o
from autoeval.cli.running import new_app, start
from autoeval.core.defaults import AUTO

app = new_app()


@app.command()
def compare(
    evaluator: o.EvaluatorFile,
    labelled: Annotated[list[str], Argument(metavar="LABELLED...", help=o.LABELLED)],
    also: Annotated[list[Path] | None, Option(help="The evaluator of another seed. May be repeated.")] = None,
    model: Annotated[
        list[str] | None,
        Option(help="The model as in `estimate`. Give it once, or once for each evaluator."),
    ] = None,
    method: Annotated[list[str] | None, Option(help="Show this estimator alone. May be repeated.")] = None,
    parts: o.Parts = None,
    encoder: o.StoredEncoder = None,
    classes: Annotated[str | None, Option(help="The classes in a segmenter's masks, as in `fit`.")] = None,
    ignore: o.Ignore = None,
    batch_size: o.BatchSize = None,
    latex: Annotated[Path | None, Option(help="A file to write the table to, for LaTeX's booktabs.")] = None,
    plot: Annotated[Path | None, Option(help="A .png, .pdf or .svg file to write.")] = None,
    as_json: o.AsJson = False,
    where: o.Where = None,
    assume: o.Assume = None,
) -> None:
    """Measure each estimator's error, on targets whose labels you have."""
    from autoeval.cli.comparing import run_compare, show_comparison

    start()
    settings = {"methods": method, "classes": classes, "ignore": ignore}
    evaluators, files = [evaluator, *(also or ())], {"--latex": latex, "--plot": plot}
    loading = {"parts": parts, "encoder": encoder, "batch_size": batch_size}
    targets = [o.files(each, where, assume) for each in labelled]
    show_comparison(run_compare(evaluators, targets, model or [], loading, settings, files), as_json)


@app.command()
def rank(
    target: Annotated[Path, Argument(metavar="TARGET", help=f"Unlabelled images: {o.IMAGES}")],
    model: Annotated[list[str], Option(help="A model, as in `fit`. Give it once for each.")],
    labelled: Annotated[Path, Option(help=f"{o.LABELLED} No model may have been trained on them.")],
    labels: o.Labels = None,
    groups: o.Groups = None,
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
    class_prior: o.ClassPrior = None,
    method: o.Method = None,
    parts: o.Parts = None,
    recipe: Annotated[str | None, Option(help=f"{o.RECIPE} By default, as in `fit`.")] = None,
    rule: o.Rules = None,
    sets: Annotated[int | None, Option(help="How many sample sets to make, as in `fit`.")] = None,
    set_size: Annotated[int | None, Option(help="Images in a sample set, as in `fit`.")] = None,
    seed: o.Seed = 0,
    encoder: o.Encoder = AUTO,
    companion: o.Companion = True,
    as_json: o.AsJson = False,
    on_host: o.OnHost = None,
    returns: o.ModelReturns = None,
    where: o.Where = None,
    assume: o.Assume = None,
    target_where: Annotated[list[str] | None, Option(help="The same as --where, for the target.")] = None,
) -> None:
    """Order several models by their estimated accuracy on unlabelled images."""
    from autoeval.cli.models import ModelChoice
    from autoeval.cli.ranking import run_rank, show_ranking
    from autoeval.cli.user_code import own_parts_in

    start()
    settings: dict[str, object] = {"groups": groups, "classes": classes, "size": o.parse_size(size)}
    settings |= {"channels": channels, "aspect": aspect, "bit_depth": bit_depth, "batch_size": batch_size}
    settings |= {"class_prior": o.parse_prior(class_prior), "method": method, "rules": o.parse_rules(rule)}
    settings |= {"sets": sets, "set_size": set_size, "seed": seed, "companion": companion}
    settings |= own_parts_in(parts, recipe, encoder)
    choices = [ModelChoice(name, layout, bgr, scale, mean, std, outputs) for name in model]
    settings |= {"on_host": on_host, "returns": returns}
    seed_set, images = o.files(labelled, where, assume), o.files(target, target_where, assume)
    show_ranking(run_rank(choices, seed_set, labels, images, settings), as_json)
