"""The command `segmentation score`."""

import json
import logging
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import autoeval
from autoeval.cli import options as o
from autoeval.cli.running import check_output, new_app, start
from autoeval.core.errors import InputError

app = new_app()

_MASKS = "masks: a folder, one file, or a COCO file."


@app.callback(no_args_is_help=True)
def _main() -> None:
    """Score predicted masks against annotated ones."""


@app.command()
def score(
    predicted: Annotated[Path, Argument(metavar="PREDICTED", help=f"The predicted {_MASKS}")],
    annotated: Annotated[Path, Argument(metavar="ANNOTATED", help=f"The annotated {_MASKS}")],
    labels: Annotated[
        str | None, Option(help="The labels' names: 1=artery,2=vein or #ff0000=artery, or a file of them.")
    ] = None,
    ignore: o.Ignore = None,
    regions: Annotated[
        Path | None,
        Option(help="Regions of interest: a CSV table, a JSON or COCO file, a mask or a folder of them."),
    ] = None,
    images: Annotated[Path | None, Option(help="The images' folder, for the report's pictures.")] = None,
    report: Annotated[
        list[Path] | None, Option(help="An .html, .pdf or .csv file to write. May be repeated.")
    ] = None,
    min_score: Annotated[float | None, Option(help="Leave out COCO predictions with a lower score.")] = None,
    as_json: o.AsJson = False,
) -> None:
    """Measure Dice, precision, recall and specificity, for each label, image and region."""
    from autoeval.analysis.score_masks import total_rows
    from autoeval.core.tables import defined, print_table
    from autoeval.metrics.masks import MEANS, mean_rows
    from autoeval.report.masks import check_mask_report

    start()
    from autoeval.io.class_names import parse_label_names

    names = parse_label_names("--labels", labels)
    for path in report or ():
        check_mask_report(path)
        check_output("--report", path, regions, names if isinstance(names, os.PathLike) else None)
    if images is not None and not images.exists():
        raise InputError(f"There is no file or folder at {images}.")
    scores = autoeval.score_masks(
        predicted, annotated, labels=names, ignore=ignore, regions=regions, min_score=min_score
    )
    for path in report or ():
        scores.write_report(path, images=images)
        logging.getLogger("autoeval").info(f"Saved {path}.")
    if as_json:
        rows = [{k: defined(v) for k, v in asdict(row).items()} for row in scores]
        for row in (row for row in rows if row["image"] is None):
            means = scores.means[row["label"]].items()
            row["means"] = {name: asdict(mean) | {"value": defined(mean.value)} for name, mean in means}
        print(json.dumps(rows, indent=2))
    else:
        print(f"Totals over {len(scores._pairs.partner):,} images. --json and --report have each image.")
        print_table(total_rows(scores))
        print(MEANS)
        print_table(mean_rows(scores.means))
