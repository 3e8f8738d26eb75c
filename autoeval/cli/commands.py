"""Declares the commands and their options. Each imports its code only when it runs, so --help is quick."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import autoeval
from autoeval.cli import options as o
from autoeval.cli import segmentation
from autoeval.cli.running import check_output, new_app, start
from autoeval.core import defaults as d
from autoeval.core.defaults import AUTO, DEFAULT_RECIPE, DEFAULT_SHARES, Aspect, Grouping
from autoeval.core.options import with_keywords

app = new_app()
app.add_typer(segmentation.app, name="segmentation")


def _usually(classifier: object, photographs: object, segmenter: object) -> str:
    return f"By default {classifier}, for photographs {photographs}, and for a segmenter {segmenter}."


def _print_version(asked: bool) -> None:
    if asked:
        print(f"autoeval {autoeval.__version__}")
        raise typer.Exit


@app.callback(no_args_is_help=True)
def _main(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Estimate a classifier's accuracy, or a segmenter's Dice, on data that has no labels."""


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder for the figures, the report and the evaluator.")] = Path(
        "autoeval-demo"
    ),
) -> None:
    """Train a model and estimate its accuracy, on bundled digits. Nothing is downloaded."""
    from autoeval.cli.fitting import run_demo_command

    start()
    run_demo_command(out)


@app.command()
def train(
    data: o.Data,
    out: Annotated[Path, Option(help="The model file to write.")],
    seed: o.Seed = 0,
    epochs: Annotated[
        int | None, Option(help="By default 6, or more on a small set; 3 to fine-tune.")
    ] = None,
    size: Annotated[
        int | None, Option(help="The side that images are resized to: by default 28, or 224 for a ResNet.")
    ] = None,
    channels: Annotated[int | None, Option(help="1 or 3. By default, as in the data.")] = None,
    aspect: Annotated[Aspect, Option(help="How images that are not square are fitted.")] = "stretch",
    labels: o.Labels = None,
    pretrained: Annotated[
        str | None, Option(help="resnet18, resnet50, a Hugging Face repository or a safetensors file.")
    ] = None,
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Train all of the ResNet, not its head alone.")
    ] = False,
    balanced: Annotated[bool, Option("--balanced", help="Give each class the same weight.")] = False,
    recipe: Annotated[str | None, Option(help=f"Augment the training images. {o.RECIPE}")] = None,
    rule: o.Rules = None,
    backgrounds: o.Backgrounds = None,
    bit_depth: o.BitDepth = None,
    parts: o.Parts = None,
    classes: o.OptionalClasses = None,
    where: o.Where = None,
    assume: o.Assume = None,
) -> None:
    """Train LeNet-5, or a pretrained ResNet, on labelled images."""
    from autoeval.cli.fitting import run_train

    start()
    settings = {"seed": seed, "epochs": epochs, "size": size, "channels": channels, "aspect": aspect}
    augmentation = {"recipe": recipe, "rules": o.parse_rules(rule), "backgrounds": backgrounds}
    run_train(
        o.files(data, where, assume),
        labels,
        out,
        pretrained,
        parts,
        {
            **settings,
            **augmentation,
            "classes": classes,
            "fine_tune": fine_tune,
            "balanced": balanced,
            "bit_depth": bit_depth,
        },
    )


@app.command()
@with_keywords(o.ModelFlags)
def fit(
    model: o.Model,
    labelled: Annotated[Path, Option(help=f"{o.LABELLED} The model must not have been trained on them.")],
    out: Annotated[Path, Option(help="The evaluator file to write.")],
    labels: o.Labels = None,
    masks: Annotated[
        Path | None, Option(help="A segmenter's masks, unless LABELLED has the folders images and masks.")
    ] = None,
    ignore: o.Ignore = None,
    classes: o.Classes = None,
    task: Annotated[
        str | None, Option(help="classification, multilabel or segmentation. By default, inferred.")
    ] = None,
    method: o.Method = None,
    train: Annotated[Path | None, Option(help="The model's training images.")] = None,
    groups: o.Groups = None,
    train_groups: Annotated[Path | None, Option(help="The subjects of the training images.")] = None,
    backgrounds: o.Backgrounds = None,
    recipe: Annotated[
        str | None,
        Option(help=f"{o.RECIPE} {_usually(d.DEFAULT_RECIPE, d.PHOTOGRAPH_RECIPE, d.SEGMENTER_RECIPE)}"),
    ] = None,
    rule: o.Rules = None,
    sets: Annotated[
        int | None,
        Option(help=f"How many sample sets to make. {_usually(d.DEFAULT_SETS, 'fewer', d.SEGMENTER_SETS)}"),
    ] = None,
    set_size: Annotated[
        int | None,
        Option(
            help=f"Images in a sample set. {_usually(d.DEFAULT_SET_SIZE, '48 or more', d.SEGMENTER_SET_SIZE)}"
        ),
    ] = None,
    seed: o.Seed = 0,
    encoder: o.Encoder = d.AUTO,
    companion: o.Companion = True,
    parts: o.Parts = None,
    pictures: Annotated[
        bool, Option(help="Put small pictures of your images in the file, for reports.")
    ] = False,
    metaset: Annotated[
        Path | None, Option(help="The folder that the sets are stored in. By default, OUT.metaset.")
    ] = None,
    balanced: Annotated[
        bool, Option("--balanced", help="Draw sets class by class, and assume equal classes in targets.")
    ] = False,
    where: o.Where = None,
    assume: o.Assume = None,
    train_where: Annotated[list[str] | None, Option(help="The same as --where, for --train.")] = None,
    **flags: Any,
) -> None:
    """Learn to estimate a classifier's accuracy or a segmenter's Dice. Run it again to resume."""
    from autoeval.cli.fitting import run_fit
    from autoeval.cli.models import own_parts_in

    start(shared=True)
    settings = o.ModelFlags(**flags).parsed() | own_parts_in(parts, recipe, encoder)
    settings |= {"classes": classes, "masks": masks, "ignore": ignore, "groups": groups, "task": task}
    settings |= {"train": o.files(train, train_where, assume), "train_groups": train_groups}
    settings |= {"sets": sets, "set_size": set_size, "seed": seed, "backgrounds": backgrounds}
    settings |= {"rules": o.parse_rules(rule), "balanced": balanced, "companion": companion}
    settings |= {"method": method, "pictures": pictures}
    run_fit(model, o.files(labelled, where, assume), labels, out, metaset, settings, [parts, recipe])


def _for_estimate(class_prior: str | None, bit_depth: int | None, by: str | None) -> dict[str, Any]:
    """`by` is left out unless it is given, since a change in the settings makes the monitor start again."""
    return {"class_prior": o.parse_prior(class_prior), "bit_depth": bit_depth} | ({"by": by} if by else {})


@app.command()
def estimate(
    evaluator: o.EvaluatorFile,
    targets: Annotated[list[str], Argument(metavar="TARGET...", help=f"Unlabelled images: {o.IMAGES}")],
    model: o.StoredModel = None,
    labels: Annotated[
        list[Path] | None,
        Option(help="A CSV table of a few labels, random or from `choose`. Give it once for each target."),
    ] = None,
    groups: Annotated[
        list[Path] | None,
        Option(help="A CSV table or an array file of the images' subjects. Give it once for each target."),
    ] = None,
    encoder: o.StoredEncoder = None,
    parts: o.Parts = None,
    class_prior: o.ClassPrior = None,
    bit_depth: o.BitDepth = None,
    batch_size: o.BatchSize = None,
    report: o.Report = None,
    predictions: Annotated[
        Path | None,
        Option(help="A CSV table to write, of each image's prediction and chance of being right."),
    ] = None,
    fail_under: o.FailUnder = None,
    methods: o.Methods = False,
    as_json: o.AsJson = False,
    where: o.Where = None,
    assume: o.Assume = None,
    by: o.By = None,
) -> None:
    """Estimate accuracy, or Dice, on unlabelled images."""
    from autoeval.cli.estimating import run_estimate, show

    start()
    settings = _for_estimate(class_prior, bit_depth, by)
    loading = {"parts": parts, "encoder": encoder, "batch_size": batch_size}
    results, floors = run_estimate(
        evaluator,
        [o.files(target, where, assume) for target in targets],
        model,
        loading,
        labels or [],
        groups or [],
        settings,
        report,
        predictions,
        o.parse_floors(fail_under),
    )
    show(results, as_json, floors, methods)


@app.command()
def estimate_outputs(
    targets: Annotated[list[str], Argument(metavar="TARGET...", help=f"A target's {o.OUTPUTS}")],
    labelled: Annotated[Path, Option(help=f"A labelled set's {o.OUTPUTS}")],
    labels: Annotated[Path | None, Option(help="Its labels, if that file lacks them.")] = None,
    classes: o.Classes = None,
    class_prior: o.ClassPrior = None,
    fail_under: o.FailUnder = None,
    methods: o.Methods = False,
    as_json: o.AsJson = False,
    where: o.Where = None,
    labelled_where: Annotated[list[str] | None, Option(help="The same as --where, for --labelled.")] = None,
    threshold: o.Threshold = None,
) -> None:
    """Estimate from saved outputs, without the model. This is less accurate."""
    from autoeval.cli.estimating import for_classifier, show

    start()
    floors = o.parse_floors(fail_under)
    given: dict[str, Any] = {"labels": labels, "classes": classes, "class_prior": o.parse_prior(class_prior)}
    given["threshold"] = o.parse_threshold(threshold)
    seed = o.files(labelled, labelled_where, None)
    results = [
        (target, autoeval.estimate_from_outputs(seed, o.files(target, where, None), **given))
        for target in targets
    ]
    show(results, as_json, for_classifier(floors, list(results[0][1].class_mix)), methods)


@app.command()
def monitor(
    evaluator: o.EvaluatorFile,
    folder: Annotated[
        Path, Argument(metavar="FOLDER", help="A folder with a subfolder of images for each day.")
    ],
    history: Annotated[Path, Option(help="The JSON file that keeps the results between runs.")],
    model: o.StoredModel = None,
    encoder: o.StoredEncoder = None,
    parts: o.Parts = None,
    class_prior: o.ClassPrior = None,
    bit_depth: o.BitDepth = None,
    batch_size: o.BatchSize = None,
    report: o.Report = None,
    fail_under: Annotated[
        list[str] | None,
        Option(metavar="[METRIC=]VALUE", help=f"Also raise an alert if an estimate is lower: {o.FLOORS}"),
    ] = None,
    as_json: o.AsJson = False,
    assume: o.Assume = None,
    watch: Annotated[
        list[str] | None,
        Option(
            metavar="METRIC",
            help="Also raise an alert if this drops: auroc or recall:CLASS. May be repeated.",
        ),
    ] = None,
    by: o.By = None,
) -> None:
    """Estimate each new or changed subfolder. If there is an alert, exit with status 3."""
    from autoeval.cli.estimating import open_evaluator, run_monitor

    start()
    settings = _for_estimate(class_prior, bit_depth, by)
    opening = partial(open_evaluator, evaluator, model, parts, encoder, batch_size)
    run_monitor(
        evaluator,
        o.files(folder, None, assume),
        history,
        opening,
        settings,
        report,
        dict.fromkeys(watch or ()) | o.parse_floors(fail_under),
        as_json,
    )


@app.command()
def choose(
    evaluator: o.EvaluatorFile,
    target: Annotated[Path, Argument(metavar="TARGET", help=f"Unlabelled images: {o.IMAGES}")],
    out: Annotated[
        Path, Option(help="The CSV table to write. Fill it in, and give it to `estimate --labels`.")
    ],
    count: Annotated[int, Option(help="How many images to pick.")] = 50,
    seed: o.Seed = 0,
    model: o.StoredModel = None,
    encoder: o.StoredEncoder = None,
    parts: o.Parts = None,
    class_prior: o.ClassPrior = None,
    bit_depth: o.BitDepth = None,
    batch_size: o.BatchSize = None,
    where: o.Where = None,
    assume: o.Assume = None,
) -> None:
    """Pick the images whose labels say most about the accuracy."""
    from autoeval.cli.estimating import open_evaluator, require_paths
    from autoeval.evaluator.known_labels import check_no_labels_lost

    start()
    require_paths([target])
    check_output("--out", out, evaluator, target)
    check_no_labels_lost(out)
    prior, opened = o.parse_prior(class_prior), open_evaluator(evaluator, model, parts, encoder, batch_size)
    opened.choose(
        o.files(target, where, assume), count, out, seed=seed, class_prior=prior, bit_depth=bit_depth
    )
    logging.getLogger("autoeval").info(
        f"Saved {out}. Fill in its column `label` from the top, and give it to `estimate` as --labels."
    )


@app.command()
@with_keywords(o.ModelFlags)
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
    as_json: o.AsJson = False,
    predictions: Annotated[
        str | None, Option(help="The table's column of predicted classes, or probability for the likeliest.")
    ] = None,
    task: Annotated[str | None, Option(help="classification or multilabel. By default, inferred.")] = None,
    where: o.Where = None,
    assume: o.Assume = None,
    **flags: Any,
) -> None:
    """Measure accuracy, precision and recall with labels. Intervals take subjects into account."""
    from autoeval.cli.scoring import run_score

    start()
    settings = {
        "groups": groups,
        "positive": positive,
        "seed": seed,
        "classes": classes,
        "predictions": predictions,
        "task": task,
    }
    run_score(o.files(data, where, assume), labels, model, o.ModelFlags(**flags).parsed() | settings, as_json)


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
    from autoeval.cli.scoring import run_split

    settings = {"shares": o.parse_shares(shares), "seed": seed, "duplicates": duplicates}
    run_split(
        [o.files(one_set, where, assume) for one_set in data],
        labels,
        groups,
        bit_depth,
        classes,
        out,
        settings,
    )


@app.command()
@with_keywords(o.ModelFlags)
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
    as_json: o.AsJson = False,
    where: o.Where = None,
    assume: o.Assume = None,
    **flags: Any,
) -> None:
    """Find a recipe's ops that move predictions to another class. If any does, exit with status 3."""
    from autoeval.cli.models import read_parts
    from autoeval.cli.scoring import run_check

    start()
    settings: dict[str, Any] = {
        "recipe": read_parts(parts).recipe(recipe),
        "rules": o.parse_rules(rule),
        "seed": seed,
    }
    settings |= {"backgrounds": backgrounds, "classes": classes, **o.ModelFlags(**flags).parsed()}
    run_check(o.files(data, where, assume), labels, model, settings, as_json)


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
    latex: o.Latex = None,
    plot: o.Plot = None,
    group_by: Annotated[Grouping | None, Option(help=o.GROUP_BY)] = None,
    as_json: o.AsJson = False,
    where: o.Where = None,
    assume: o.Assume = None,
) -> None:
    """Measure each estimator's error, on targets whose labels you have."""
    from autoeval.cli.comparing import Presentation, run_compare

    start()
    settings = {"methods": method, "classes": classes, "ignore": ignore}
    evaluators, shown = [evaluator, *(also or ())], Presentation(latex, plot, group_by, as_json)
    loading = {"parts": parts, "encoder": encoder, "batch_size": batch_size}
    targets = [o.files(target, where, assume) for target in labelled]
    run_compare(evaluators, targets, model or [], loading, settings, shown)


@app.command()
@with_keywords(o.ModelFlags)
def benchmark(
    folders: Annotated[
        list[Path],
        Argument(
            metavar="FOLDER...",
            help="ImageNet-V2, -R, -A, -Sketch or -C, CIFAR-10-C, CIFAR-10.1, DataCV's targets or a WILDS "
            "data set, unpacked.",
        ),
    ],
    model: o.Model,
    labelled: Annotated[
        Path | None,
        Option(help=f"{o.LABELLED} The model must not have been trained on them. WILDS brings its own."),
    ] = None,
    labels: o.Labels = None,
    groups: o.Groups = None,
    classes: o.Classes = None,
    train: Annotated[Path | None, Option(help="The model's training images.")] = None,
    method: Annotated[
        list[str] | None, Option(help="Fit and show this estimator alone. May be repeated.")
    ] = None,
    parts: o.Parts = None,
    recipe: o.FitRecipe = None,
    backgrounds: o.Backgrounds = None,
    sets: o.Sets = None,
    set_size: o.SetSize = None,
    seed: o.Seed = 0,
    encoder: o.Encoder = AUTO,
    companion: o.Companion = True,
    metaset: Annotated[Path | None, Option(help="A folder to store the sets in, to resume from.")] = None,
    latex: o.Latex = None,
    plot: o.Plot = None,
    group_by: Annotated[
        Grouping | None, Option(help=f"{o.GROUP_BY} By default parent, for many such targets.")
    ] = None,
    as_json: o.AsJson = False,
    where: o.Where = None,
    assume: o.Assume = None,
    **flags: Any,
) -> None:
    """Fit every estimator, and measure its error on public benchmarks as their publishers ship them."""
    from autoeval.cli.comparing import Presentation, run_benchmark
    from autoeval.cli.models import own_parts_in

    start(shared=True)
    settings = o.ModelFlags(**flags).parsed() | own_parts_in(parts, recipe, encoder)
    settings |= {"groups": groups, "classes": classes, "train": train, "methods": method}
    settings |= {"sets": sets, "set_size": set_size, "seed": seed, "backgrounds": backgrounds}
    settings |= {"companion": companion, "metaset": metaset}
    shown = Presentation(latex, plot, group_by, as_json)
    run_benchmark(model, folders, o.files(labelled, where, assume), labels, parts, settings, shown)


@app.command()
@with_keywords(o.ModelFlags)
def rank(
    target: Annotated[Path, Argument(metavar="TARGET", help=f"Unlabelled images: {o.IMAGES}")],
    model: Annotated[list[str], Option(help="A model, as in `fit`. Give it once for each.")],
    labelled: Annotated[Path, Option(help=f"{o.LABELLED} No model may have been trained on them.")],
    labels: o.Labels = None,
    groups: o.Groups = None,
    classes: o.Classes = None,
    class_prior: o.ClassPrior = None,
    method: o.Method = None,
    parts: o.Parts = None,
    recipe: o.FitRecipe = None,
    rule: o.Rules = None,
    sets: o.Sets = None,
    set_size: o.SetSize = None,
    seed: o.Seed = 0,
    encoder: o.Encoder = AUTO,
    companion: o.Companion = True,
    as_json: o.AsJson = False,
    where: o.Where = None,
    assume: o.Assume = None,
    target_where: Annotated[list[str] | None, Option(help="The same as --where, for the target.")] = None,
    **flags: Any,
) -> None:
    """Order several models by their estimated accuracy on unlabelled images."""
    from autoeval.cli.comparing import run_rank, show_ranking
    from autoeval.cli.models import own_parts_in
    from autoeval.core.cluster import from_first

    start(shared=True)
    settings = own_parts_in(parts, recipe, encoder) | {"groups": groups, "classes": classes, "method": method}
    settings |= {"class_prior": o.parse_prior(class_prior), "rules": o.parse_rules(rule)}
    settings |= {"sets": sets, "set_size": set_size, "seed": seed, "companion": companion}
    seed_set, images = o.files(labelled, where, assume), o.files(target, target_where, assume)
    rows = run_rank(model, o.ModelFlags(**flags).parsed(), seed_set, labels, images, settings)
    from_first(lambda: show_ranking(rows, as_json))
