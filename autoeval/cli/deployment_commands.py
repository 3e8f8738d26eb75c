"""Declares the commands for a model in use: `monitor` and `choose`."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autoeval.cli import options as o
from autoeval.cli.running import check_output, new_app, start

app = new_app()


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
        str | None,
        Option(metavar="ACCURACY", help="Also raise an alert if an estimate is lower: 0.9 or 90%."),
    ] = None,
    as_json: o.AsJson = False,
    assume: o.Assume = None,
) -> None:
    """Estimate each new or changed subfolder. If there is an alert, exit with status 3."""
    from autoeval.cli.estimating import open_evaluator
    from autoeval.cli.monitoring import run_monitor

    start()
    settings = {"class_prior": o.parse_prior(class_prior), "bit_depth": bit_depth}
    opening = partial(open_evaluator, evaluator, model, parts, encoder, batch_size)
    run_monitor(
        evaluator,
        o.files(folder, None, assume),
        history,
        opening,
        settings,
        report,
        o.parse_accuracy(fail_under),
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
    from autoeval.io.chosen_images import check_no_labels_lost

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
