"""The commands: each reads its arguments, calls the library and prints."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import jax
import typer
from typer import Argument, Option

import autoeval
from autoeval.cli.running import new_app
from autoeval.cluster import join_cluster
from autoeval.data.preprocessing import Aspect
from autoeval.data.readers import read_images
from autoeval.errors import InputError
from autoeval.fitting import fit_on
from autoeval.metrics.accuracy import true_accuracy
from autoeval.models.classifier import classifier_for
from autoeval.models.training import lenet_preprocessing
from autoeval.preparation import DEFAULT_RECIPE, DEFAULT_SET_SIZE, DEFAULT_SETS, Request, prepare
from autoeval.report.comparison import comparison_rows
from autoeval.report.tables import points, print_table
from autoeval.storage import check_writable

app = new_app()

_LABELLED = "Labelled images: an .npz, an idx images file, or a folder with a subfolder for each class."

Data = Annotated[Path, Argument(metavar="DATA", help=_LABELLED)]
ModelFile = Annotated[Path, Option(help="A file made by `autoeval train`.")]
Seed = Annotated[int, Option(help="The random seed.")]
AsJson = Annotated[bool, Option("--json", help="Write JSON alone to standard output.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"autoeval {autoeval.__version__}")
        raise typer.Exit


@app.callback(no_args_is_help=True)
def _main(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Estimate a classifier's accuracy on data that has no labels."""


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder for the figures and the evaluator.")] = Path(
        "autoeval-demo"
    ),
) -> None:
    """Do the whole job on bundled digits, without a network."""
    from autoeval.demo.run import EVALUATOR, SCATTER, SHEET, run_demo  # loads matplotlib and scikit-learn

    print("Training LeNet-5 on handwritten digits, then learning from shifted copies of others.", flush=True)
    comparison = run_demo(out)
    print(f"\nAccuracy on clean digits: {comparison.evaluator.seed_accuracy:.1%}.")
    print("Estimates, made without labels, for four shifts that the sample sets never had:")
    print_table(comparison_rows(comparison))
    print(f"RMSE is in points. The default is {comparison.evaluator.method}:")
    for name, result in comparison.estimates.items():
        print(f"  {name}: {_with_interval(result)}; true {comparison.truth[name]:.1%}")
    print(f"Saved {out / SHEET}, {out / SCATTER} and {out / EVALUATOR}.")


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(help="The model file to write.")],
    seed: Seed = 0,
    epochs: Annotated[int | None, Option(help="By default 6, or more on a small set.")] = None,
    size: Annotated[int, Option(help="The side that images are resized to.")] = 28,
    channels: Annotated[int | None, Option(help="1 or 3. By default, as in the data.")] = None,
    aspect: Annotated[Aspect, Option(help="How images that are not square are fitted.")] = "stretch",
) -> None:
    """Train LeNet-5 on labelled images."""
    _check_output(out, data)
    given = read_images(data, lenet_preprocessing(size, 3, aspect), labelled=True)
    model = autoeval.train(
        given.images, given.labels, seed=seed, epochs=epochs, size=size, channels=channels, aspect=aspect
    )
    autoeval.save_model(model, out)
    print(f"Trained on {len(given.images):,} images of {len(model.classes)} classes. Saved {out}.")


@app.command()
def fit(
    model: ModelFile,
    labelled: Annotated[Path, Option(help=f"{_LABELLED} The model must not have been trained on them.")],
    out: Annotated[Path, Option(help="The evaluator file to write.")],
    train: Annotated[Path | None, Option(help="The model's training images.")] = None,
    backgrounds: Annotated[Path | None, Option(help="A folder of photographs.")] = None,
    recipe: Annotated[str, Option(help="A built-in recipe's name, or a JSON file.")] = DEFAULT_RECIPE,
    sets: Annotated[int, Option(help="Sample sets; every fourth is for validation.")] = DEFAULT_SETS,
    set_size: Annotated[int, Option(help="Images in a sample set.")] = DEFAULT_SET_SIZE,
    seed: Seed = 0,
    companion: Annotated[bool, Option(help="Train a small network as a second opinion.")] = True,
    metaset: Annotated[
        Path | None, Option(help="The folder that the sets are stored in. By default, OUT.metaset.")
    ] = None,
    bfloat16: Annotated[bool, Option("--bfloat16", help="Multiply in bfloat16 inside the model.")] = False,
) -> None:
    """Generate sample sets and learn to estimate a model's accuracy. Run it again to go on after a stop."""
    join_cluster()
    _check_output(out, model, labelled, train, Path(recipe))
    if metaset and out.resolve() in (metaset.resolve(), *metaset.resolve().parents):
        raise InputError("--out and --metaset need different names: one is a file, the other a folder.")
    network = autoeval.load_model(model)
    given = read_images(labelled, network.preprocessing, labelled=True)
    request = Request(
        network,
        given.images,
        given.labels,
        masks=given.masks,
        train=train,
        backgrounds=backgrounds,
        recipe=recipe,
        sets=sets,
        set_size=set_size,
        seed=seed,
        companion=companion,
        metaset=metaset or out.with_name(f"{out.name}.metaset"),
        replace_metaset=metaset is None,
        bfloat16=bfloat16,
    )
    prepared = prepare(request)
    if jax.process_index() > 0:
        return
    evaluator = fit_on(prepared)
    evaluator.save(out)
    accuracy = evaluator.metaset.accuracy
    print(f"Accuracy on the {len(given.images):,} labelled images: {evaluator.seed_accuracy:.1%}.")
    print(f"Accuracy on the {sets:,} sample sets: {accuracy.min():.1%} to {accuracy.max():.1%}.")
    errors = [[method, points(error)] for method, error in evaluator.validation_rmse.items()]
    print_table([["Method", "Validation RMSE, points"], *errors])
    print(f"Estimates come from {evaluator.method}. Saved {out}.")


@app.command()
def estimate(
    evaluator: Annotated[Path, Argument(metavar="EVALUATOR", help="A file made by `autoeval fit`.")],
    targets: Annotated[list[str], Argument(metavar="TARGET...", help="An .npz, an idx file or a folder.")],
    model: Annotated[Path | None, Option(help="The model, if the evaluator does not hold it.")] = None,
    class_prior: Annotated[
        str | None, Option(help="The targets' class mix: 3,1,1 in the classes' order, or cat=3,dog=1.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate accuracy on unlabelled images."""
    prior = None if class_prior is None else _parse_prior(class_prior)
    for target in targets:
        if not Path(target).exists():
            raise InputError(f"There is no file or folder at {target}.")
    loaded = autoeval.load(evaluator, model=autoeval.load_model(model) if model else None)
    results = [(target, loaded.estimate(target, class_prior=prior)) for target in targets]
    if as_json:
        print(json.dumps([_as_json(target, result) for target, result in results], indent=2))
        return
    for target, result in results:
        print(f"{target}: estimated accuracy {_with_interval(result)} ({result.images:,} images)")
        for warning in result.warnings:
            print(f"Warning: {warning.message}")
        values = [[method, points(value)] for method, value in result.by_method.items()]
        print_table([["Method", "Estimate, %"], *values])


@app.command()
def score(data: Data, model: ModelFile, as_json: AsJson = False) -> None:
    """Measure a model's true accuracy on labelled images."""
    network = autoeval.load_model(model)
    given = read_images(data, network.preprocessing, labelled=True)
    assert given.labels is not None
    accuracy = true_accuracy(classifier_for(network, given.images), given.images, given.labels)
    if as_json:
        print(json.dumps({"target": str(data), "images": len(given.images), "accuracy": accuracy}, indent=2))
    else:
        print(f"{data}: accuracy {accuracy:.2%} ({len(given.images):,} images)")


def _with_interval(result: autoeval.Estimate) -> str:
    bounds = ", 90% interval {:.1%} to {:.1%}".format(*result.interval) if result.interval else ""
    return f"{result.value:.1%}{bounds}"


def _parse_prior(text: str) -> list[float] | dict[str, float]:
    pairs = [item.rpartition("=")[::2] for item in text.split(",")]
    names = [name.strip() for name, _ in pairs]
    try:
        weights = [float(weight) for _, weight in pairs]
    except ValueError as error:
        raise InputError(f"--class-prior must look like 3,1,1 or cat=3,dog=1; got {text!r}.") from error
    if any(names) and len(set(filter(None, names))) < len(names):
        raise InputError(f"--class-prior must name each class once, or none of them; got {text!r}.")
    return dict(zip(names, weights, strict=True)) if any(names) else weights


def _check_output(out: Path, *inputs: Path | None) -> None:
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out {out} is also an input, and would be overwritten. Choose another name.")
    check_writable(out)


def _as_json(target: str, result: autoeval.Estimate) -> dict[str, object]:
    return {
        "target": target,
        "images": result.images,
        "metric": result.metric,
        "value": result.value,
        "accuracy": result.accuracy,
        "interval": result.interval,
        "warnings": [asdict(warning) for warning in result.warnings],
        "by_method": result.by_method,
    }
