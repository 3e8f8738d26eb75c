"""Options that several commands share, and parsers for their values."""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import autoeval
from autoeval.core.defaults import ASSUMPTIONS, ESTIMATE, Aspect, Layout, Returns
from autoeval.core.errors import InputError

IMAGES = "a folder, a CSV table of files, an .npz, .npy, idx or Parquet file, or tar shards."
LABELLED = (
    "Labelled images: a folder for each class, a CSV table of files and labels, an .npz, idx or Parquet "
    "file, or tar shards."
)
OUTPUTS = "logits or probabilities: an .npy, .npz or CSV file."

Data = Annotated[Path, Argument(metavar="DATA", help=LABELLED)]
Labels = Annotated[
    Path | None,
    Option(
        help="A CSV, JSON or array file, if the labels are not with the images. For a table of predictions, "
        "their column."
    ),
]
Groups = Annotated[
    Path | None,
    Option(help="A table or an array file of subjects, or the name of their column in the labels."),
]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=VALUE",
        help="Use only the images with this value in a table, or in this split's folder: split=val. Repeat "
        "it to take several values, or give * for all.",
    ),
]
By = Annotated[
    str | None,
    Option(
        metavar="folder|auto|COLUMN",
        help="Also estimate each subfolder, or each value of a table's column. With auto, find groups of "
        "images that probably fail, as a report and the monitor do by default.",
    ),
]

Assume = Annotated[
    list[str] | None,
    Option(
        metavar="WORD",
        help=f"Settles what is ambiguous in the files: {', '.join(chain(*ASSUMPTIONS))}. May be repeated.",
    ),
]
OptionalClasses = Annotated[
    str | None, Option(help="The classes, if the labels leave them unclear: cat,dog or a file.")
]
Backgrounds = Annotated[Path | None, Option(help="A folder of photographs.")]
RECIPE = "The name of a built-in recipe or of one in --parts, or a JSON file."
Parts = Annotated[
    Path | None, Option(help="A Python file with your own representations, estimators, ops and recipes.")
]
Method = Annotated[str | None, Option(help="The estimator behind the estimate and its interval.")]
Companion = Annotated[bool, Option(help="Train a small network as a second opinion.")]
Encoder = Annotated[
    str,
    Option(help="A second opinion: DINOv2's name or folder, module:function, none, or auto for photographs."),
]
StoredEncoder = Annotated[
    str | None,
    Option(help="Your encoder's module:function, or a folder with DINOv2 if it is not where `fit` got it."),
]
EvaluatorFile = Annotated[Path, Argument(metavar="EVALUATOR", help="A file made by `autoeval fit`.")]
Rules = Annotated[
    list[str] | None,
    Option(
        "--rule",
        metavar="OP=RULE",
        help="A label rule, as mirror=keep, colour=forbid or quarter_turn=tall:wide. May be repeated.",
    ),
]
Ignore = Annotated[
    list[str] | None, Option(help="A value or colour whose annotated pixels do not count. May be repeated.")
]
Sets = Annotated[int | None, Option(help="How many sample sets to make, as in `fit`.")]
SetSize = Annotated[int | None, Option(help="Images in a sample set, as in `fit`.")]
FitRecipe = Annotated[str | None, Option(help=f"{RECIPE} By default, as in `fit`.")]
Seed = Annotated[int, Option(help="The random seed.")]
AsJson = Annotated[bool, Option("--json", help="Write only JSON to standard output.")]
ClassPrior = Annotated[
    str | None,
    Option(
        help="The targets' class mix: 3,1,1 in the classes' order, cat=3,dog=1, or estimate. For a "
        "multi-label model, each label's share of the images: cat=0.1,dog=0.3."
    ),
]
Report = Annotated[Path | None, Option(help="An .html or .pdf file to write.")]
Latex = Annotated[Path | None, Option(help="A file to write the table to, for LaTeX's booktabs.")]
Plot = Annotated[Path | None, Option(help="A .png, .pdf or .svg file to write.")]
GROUP_BY = "Give the RMSE of groups of targets, by the parent or the last name in their paths, as in fog/3."
Methods = Annotated[bool, Option("--methods", help="Show every method's estimate for several targets too.")]
FLOORS = "0.9 or 90%, or for another metric auroc=0.9 or recall:CLASS=80%. May be repeated."
FailUnder = Annotated[
    list[str] | None,
    Option(metavar="[METRIC=]VALUE", help=f"Exit with status 3 if an estimate is lower: {FLOORS}"),
]

Model = Annotated[
    str,
    Option(
        help="hf:NAME, hf:FOLDER, timm:NAME, FILE.py:NAME, an .onnx file, or a file from `autoeval train`."
    ),
]
StoredModel = Annotated[
    str | None,
    Option(help="The model as in `fit`, if it is an ONNX file or in your own code. Its options are kept."),
]
Classes = Annotated[
    str | None,
    Option(help="The classes in the outputs' order: cat,dog or a file of names. By default, sorted."),
]
BitDepth = Annotated[
    int | None, Option(help="How many bits of 16-bit image files are in use, such as 10 or 12.")
]
BatchSize = Annotated[
    int | None, Option(help="How many images the model gets at once. By default, what suits the device.")
]
Threshold = Annotated[
    str | None,
    Option(
        help="The probability from which the second of two classes is predicted: 0.3. For a multi-label "
        "model, also one for each label: 0.3,0.5,0.2 or cat=0.3,dog=0.5."
    ),
]


@dataclass(frozen=True)
class ModelFlags:
    """The fields of `ModelOptions`, as they are typed."""

    size: Annotated[str | None, Option(help="The model's image size: 224, or HEIGHTxWIDTH.")] = None
    channels: Annotated[int | None, Option(help="The model's channels: 1 or 3.")] = None
    aspect: Annotated[
        Aspect | None,
        Option(help="How images of another shape are fitted. By default, the model's way."),
    ] = None
    bit_depth: BitDepth = None
    mean: Annotated[
        str | None, Option(help="PyTorch or ONNX: one number, or one for each channel: 0.485,0.456,0.406.")
    ] = None
    std: Annotated[
        str | None, Option(help="PyTorch or ONNX: one number, or one for each channel: 0.229,0.224,0.225.")
    ] = None
    layout: Annotated[
        Layout | None, Option(help="ONNX: channels first or last, if the file does not show it.")
    ] = None
    bgr: Annotated[bool, Option("--bgr", help="ONNX: the model takes blue first.")] = False
    scale: Annotated[
        float | None, Option(help="ONNX: the input is (pixels in 0..1 x SCALE - MEAN) / STD.")
    ] = None
    outputs: Annotated[
        str | None, Option(help="ONNX: the name of the logits and, optionally, of the features.")
    ] = None
    returns: Annotated[Returns | None, Option(help="What the model's scores are. By default, inferred.")] = (
        None
    )
    output_layout: Annotated[
        Layout | None, Option(help="Where a segmenter's maps have their channels. By default, inferred.")
    ] = None
    on_host: Annotated[
        bool | None,
        Option(
            "--on-host/--compiled",
            help="Call the model on NumPy arrays only, or compile it despite state. By default, inferred.",
            show_default=False,
        ),
    ] = None
    bfloat16: Annotated[bool, Option("--bfloat16", help="Multiply in bfloat16 inside the model.")] = False
    batch_size: BatchSize = None
    restrict: Annotated[bool, Option("--restrict", help="Let only the labels' classes be predicted.")] = False
    threshold: Threshold = None

    def parsed(self) -> dict[str, Any]:
        return vars(self) | {
            "size": parse_size(self.size),
            "mean": None if self.mean is None else parse_numbers("--mean", self.mean),
            "std": None if self.std is None else parse_numbers("--std", self.std),
            "outputs": None if self.outputs is None else [name.strip() for name in self.outputs.split(",")],
            "threshold": parse_threshold(self.threshold),
        }


def files(path: Any, where: list[str] | None, assume: list[str] | None) -> Any:
    """Returns a path with --where and --assume, or None without a path."""
    values = defaultdict(list)
    for text in where or ():
        column, is_pair, value = text.partition("=")
        if not is_pair:
            raise InputError(f"--where must look like split=val; got {text!r}.")
        values[column].append(value.strip())
    return None if path is None else autoeval.Files(path, where=values, assume=assume or ())


def parse_prior(text: str | None) -> list[float] | dict[str, float] | str | None:
    if text is None or text == ESTIMATE:
        return text
    return _parse_by_class("--class-prior", text, f"3,1,1 or cat=3,dog=1, or be {ESTIMATE}")


def parse_threshold(text: str | None) -> Any:
    if text is None:
        return None
    values = _parse_by_class("--threshold", text, "0.3, or for several labels 0.3,0.5 or cat=0.3,dog=0.5")
    return values[0] if isinstance(values, list) and len(values) == 1 else values


def _parse_by_class(option: str, text: str, example: str) -> list[float] | dict[str, float]:
    """Parses numbers in the classes' order, or each after its class's name."""
    pairs = [item.rpartition("=")[::2] for item in text.split(",")]
    names = [name.strip() for name, _ in pairs]
    try:
        values = [float(value.strip().removesuffix("%")) / (100 if "%" in value else 1) for _, value in pairs]
    except ValueError as error:
        raise InputError(f"{option} must look like {example}; got {text!r}.") from error
    if any(names) and len(set(filter(None, names))) < len(names):
        raise InputError(f"{option} must name each class once, or none of them; got {text!r}.")
    return dict(zip(names, values, strict=True)) if any(names) else values


def parse_rules(texts: list[str] | None) -> dict[str, str | dict[str, str]] | None:
    """Parses --rule. a:b swaps two classes, a:b:c:d maps each to the next, and commas separate cycles."""
    rules: dict[str, str | dict[str, str]] = {}
    for text in texts or ():
        name, _, rule = (part.strip() for part in text.partition("="))
        cycles = [[label.strip() for label in cycle.split(":")] for cycle in rule.split(",")]
        labels = [label for cycle in cycles for label in cycle]
        if name in rules:
            raise InputError(
                f"--rule is given twice for {name}. Join swaps with commas, as in {name}=b:d,p:q."
            )
        if rule.lower() in ("keep", "forbid"):
            rules[name] = rule.lower()
        elif min(map(len, cycles)) > 1 and all(labels) and len(set(labels)) == len(labels):
            rules[name] = {cycle[at - 1]: new for cycle in cycles for at, new in enumerate(cycle)}
        else:
            raise InputError(
                "--rule must look like mirror=keep, colour=forbid or quarter_turn=tall:wide, with each class "
                f"at most once; got {text!r}."
            )
    return rules or None


def parse_shares(text: str) -> list[float]:
    return parse_numbers("--shares", re.sub(r"[%/:;]", " ", text))


def parse_floors(texts: list[str] | None) -> dict[str, float]:
    """Parses --fail-under. A value alone is for the estimate's own metric, and gets an empty name."""
    floors: dict[str, float] = {}
    for text in texts or ():
        name, _, number = text.rpartition("=")
        typed = re.fullmatch(r"\s*(\d+[.,]?\d*|[.,]\d+)\s*(%?)\s*", number)
        if typed is None or (value := float(typed[1].replace(",", ".")) / (100 if typed[2] else 1)) > 1:
            raise InputError(
                "--fail-under must be a share from 0 to 1, as 0.9, or a percentage, as 90%. A metric may "
                f"stand before it, as in recall:cat=0.9. Got {text!r}."
            )
        floors[name.strip()] = max(value, floors.get(name.strip(), 0))
    return floors


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    typed = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX,\N{MULTIPLICATION SIGN}]\s*(\d{1,9})\s*)?", text)
    if typed is None:
        raise InputError(f"--size must look like 224 or 224x160, with the height first; got {text!r}.")
    return int(typed[1]), int(typed[2] or typed[1])


def parse_numbers(option: str, text: str) -> list[float]:
    try:
        return [float(part) for part in re.split(r"[,\s]+", text.strip("[]() "))]
    except ValueError as error:
        raise InputError(
            f"{option} must be a number, or numbers with commas between them; got {text!r}."
        ) from error
