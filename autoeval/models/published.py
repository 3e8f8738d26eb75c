"""Reads what a model says of its input, its classes and its problem: timm, Transformers and ONNX."""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from PIL import Image

from autoeval.core.defaults import Aspect
from autoeval.core.errors import InputError, listed, one_line
from autoeval.data.labels import distinct_names
from autoeval.data.preprocessing import PillowPreprocessing
from autoeval.io.tables import read_json
from autoeval.models.hubs import CONFIGURATION


class Normalisation(NamedTuple):
    """The input is (pixels in [0, 1] - `mean`) / `std`. With `bgr`, the channels are reversed first."""

    mean: list[float]
    std: list[float]
    bgr: bool = False


def checked_numbers(name: str, given: Any, positive: bool) -> list[float]:
    try:
        values = np.asarray(given, float).ravel()
    except (TypeError, ValueError):
        values = np.zeros(0)
    if len(values) not in (1, 3) or not np.isfinite(values).all() or (positive and values.min() <= 0):
        kind = "positive number" if positive else "number"
        raise InputError(f"{name} must be one {kind}, or one for each of three channels; got {given!r}.")
    return values.tolist()


def overridden(known: Normalisation | None, mean: Any, std: Any, why: str | None = None) -> Normalisation:
    """Applies the user's `mean` and `std` to what the model says. `why` explains that it says nothing."""
    if known is None and (mean is None or std is None):
        raise InputError(
            f"This model does not say how its input is normalised{f', since {why}' if why else ''}. Give the "
            "`mean` and `std` (or --mean and --std) that it was trained with. ImageNet's are "
            "0.485,0.456,0.406 and 0.229,0.224,0.225. If it takes pixels from 0 to 1, give 0 and 1."
        )
    known = known or Normalisation([], [])
    return Normalisation(
        known.mean if mean is None else checked_numbers("mean", mean, positive=False),
        known.std if std is None else checked_numbers("std", std, positive=True),
        known.bgr,
    )


# ConvNeXt's image processor, which ResNets use too, stretches images from this size up.
_STRETCHED_FROM = 384

# On a smooth picture, two libraries' resizing agrees within this share of the pixels' range.
_ROUNDING = 0.02

# The mean and the standard deviation that give each of the ranges in ONNX's standard for images.
_PIXEL_RANGES = {"nominalrange_0_255": (0, 1 / 255), "normalized_0_1": (0, 1), "normalized_1_1": (0.5, 0.5)}


class Configuration(NamedTuple):
    """Each field is None if the model does not state it.

    Attributes:
        for_tests: The preprocessing of its published accuracy, if that is not the one of its training.
        obstacle: Why `preprocessing` is not exactly the model's own.
    """

    normalisation: Normalisation | None = None
    preprocessing: PillowPreprocessing | None = None
    classes: tuple[str, ...] | None = None
    for_tests: PillowPreprocessing | None = None
    obstacle: str | None = None


def configuration_of(module: Any, revision: str | None = None) -> Configuration:
    """Reads a PyTorch module's configuration. `revision` is that of its repository."""
    read = configuration_reader(module)
    return read(module, revision) if read else Configuration()


def configuration_reader(module: Any) -> Callable[[Any, str | None], Configuration] | None:
    if "timm" in sys.modules and getattr(module, "pretrained_cfg", None):
        return _of_timm
    if "transformers" in sys.modules and hasattr(getattr(module, "config", None), "id2label"):
        return _of_transformers
    return None


def _of_timm(module: Any, _: str | None) -> Configuration:
    from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config

    _require_head(module)
    names = module.pretrained_cfg.get("label_names")
    if not names and (subset := infer_imagenet_subset(module)):
        imagenet = ImageNetInfo(subset)
        names = [f"{each} {imagenet.label_name_to_description(each)}" for each in imagenet.label_names()]
    usual, for_tests = (
        _from_data_config(resolve_model_data_config(module, use_test_size=each)) for each in (False, True)
    )
    is_other = for_tests.preprocessing != usual.preprocessing
    return usual._replace(
        classes=distinct_names(_in_order(names)) if names else None,
        for_tests=for_tests.preprocessing if is_other else None,
    )


def _require_head(module: Any) -> None:
    is_headless = hasattr(module, "feature_info") and not hasattr(module, "get_classifier")
    with suppress(AttributeError):  # A head of the user's own may lack the layer that timm looks for.
        is_headless |= isinstance(module.get_classifier(), sys.modules["torch"].nn.Identity)
    if is_headless:
        raise InputError(
            "This timm model has no classification head, as with num_classes=0 or features_only, and returns "
            "features. Give one that was trained on your classes."
        )


def _in_order(names: Any) -> list[str]:
    """The keys of a dict of names may be text, as they are in JSON and in Transformers' fine-tuning guide."""
    if not isinstance(names, Mapping):
        return list(map(str, names))
    by_index = {str(key).strip(): str(name) for key, name in names.items()}
    if set(by_index) != set(map(str, range(len(names)))):
        raise InputError(f"The model's classes must be numbered from 0; it has {listed(list(by_index))}.")
    return [by_index[str(index)] for index in range(len(names))]


def _from_data_config(settings: dict[str, Any]) -> Configuration:
    normalisation = Normalisation(list(settings["mean"]), list(settings["std"]))
    channels, height, width = settings["input_size"]
    pads = settings["crop_mode"] == "border" or settings["crop_pct"] > 1
    share = min(settings["crop_pct"], 1)
    preprocessing = PillowPreprocessing(
        int(height / share),
        int(width / share),
        channels,
        "stretch" if settings["crop_mode"] == "squash" else "crop",
        interpolation=settings["interpolation"].replace("random", "bicubic"),
        crop_height=height,
        crop_width=width,
        rounds_to_even=True,
    )
    return Configuration(normalisation, preprocessing, obstacle="it pads images" if pads else None)


def _of_transformers(module: Any, revision: str | None) -> Configuration:
    if hasattr(module, "timm_model"):
        _require_head(module.timm_model)
    settings = {name: getattr(module.config, name, None) for name in ("problem_type", "id2label", "label2id")}
    revision = revision or getattr(module.config, "_commit_hash", None)
    return _of_pretrained(settings, module.name_or_path, revision)


def _of_pretrained(settings: dict[str, Any], location: str, revision: str | None) -> Configuration:
    """Reads the `settings` of Transformers' config.json, and the image processor at `location`."""
    _require_classifier(settings.get("problem_type"), "single_label_classification")
    by_index = settings.get("id2label") or {}
    if all(re.fullmatch(r"LABEL_\d+", str(name)) for name in by_index.values()):
        by_index = {index: name for name, index in (settings.get("label2id") or {}).items()}
    names = _in_order(by_index)
    classes = None if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else distinct_names(names)
    if not location:
        return Configuration(classes=classes)
    try:
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        processor = AutoImageProcessor.from_pretrained(
            location, revision=revision or "main", trust_remote_code=False
        )
    except (OSError, ValueError, ImportError) as error:
        obstacle = f"the image processor of {location} cannot be opened ({one_line(error, 200)})"
        return Configuration(classes=classes, obstacle=obstacle)
    if hasattr(processor, "data_config"):  # It wraps a timm model.
        return _from_data_config(processor.data_config)._replace(classes=classes)
    normalisation, preprocessing = _measured_normalisation(processor), _resizing_of(processor)
    is_copied = not preprocessing or _agrees_with(processor, normalisation, preprocessing)
    unusual = None if is_copied else "it resizes images in an unusual way"
    return Configuration(normalisation, preprocessing, classes, obstacle=unusual)


def _require_classifier(problem: Any, usual: str) -> None:
    if problem not in (None, usual):
        raise InputError(
            f"The model says that its problem is {problem}. Only classifiers with one class for each image, "
            "and segmenters with one for each pixel, can be evaluated."
        )


def onnx_configuration(path: Path, metadata: Mapping[str, str], input_name: str) -> Configuration:
    """Reads an ONNX file's metadata or, for an export of Transformers, the files that were saved with it."""
    folders = [path.parent, *[path.absolute().parent.parent] * (path.absolute().parent.name == "onnx")]
    for folder in (
        each for each in folders if input_name == "pixel_values" and (each / CONFIGURATION).is_file()
    ):
        return _of_pretrained(read_json(folder / CONFIGURATION), str(folder), None)

    def value_of(*keys: str) -> Any:
        """Values are text: JSON, Python's notation or a list with commas. YAML reads the first two."""
        if (text := next(filter(None, map(metadata.get, keys)), None)) is None:
            return None
        try:
            return yaml.load(text if text.lstrip()[:1] in "[{" else f"[{text}]", yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(
                f"The metadata of {path} has a value that cannot be read: {text[:80]}."
            ) from error

    names = value_of("names", "id2label", "class_names", "classes", "labels")
    classes = distinct_names(_in_order(names)) if names and len(names) > 1 else None
    _require_classifier(metadata.get("problem_type"), "single_label_classification")
    if metadata.get("author") == "Ultralytics" or {"task", "imgsz"} <= metadata.keys():
        _require_classifier(metadata.get("task"), "classify")
        (height, width), channels = (
            map(int, np.resize(value_of("imgsz"), 2)),
            int(metadata.get("channels", 3)),
        )
        aspect: Aspect = "crop" if height == width else "stretch"
        sizes = {"crop_height": height, "crop_width": width, "rounds_to_even": True}
        convert = PillowPreprocessing(height, width, channels, aspect, interpolation="bilinear", **sizes)  # type: ignore[arg-type]
        return Configuration(Normalisation([0], [1]), convert, classes)
    mean, std = value_of("mean", "image_mean"), value_of("std", "image_std")
    if not (mean and std):
        mean, std = _PIXEL_RANGES.get(metadata.get("Image.NominalPixelRange", "").lower(), (None, None))
    if mean is None:
        return Configuration(classes=classes)
    mean, std = checked_numbers("The file's mean", mean, False), checked_numbers("The file's std", std, True)
    if max(mean) > 1:  # They are for pixels from 0 to 255.
        mean, std = ([each / 255 for each in values] for values in (mean, std))
    bgr = metadata.get("Image.BitmapPixelFormat", "").lower().startswith("bgr")
    return Configuration(Normalisation(mean, std, bgr), None, classes)


def _measured_normalisation(processor: Any) -> Normalisation:
    """Processors scale pixels in many ways, so this looks at what one does to plain colours."""
    pictures = (Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red"))
    black, white, red = (_processed(processor, each).mean(axis=(0, 1), dtype=float) for each in pictures)
    std = 1 / (white - black)
    bgr = bool(np.argmax((red - black) * std) == 2)
    return Normalisation((-black * std).round(6).tolist(), std.round(6).tolist(), bgr)


def _resizing_of(processor: Any) -> PillowPreprocessing | None:
    size = {name: side for name, side in dict(getattr(processor, "size", None) or {}).items() if side}
    short_side = size.get("shortest_edge")
    if not getattr(processor, "do_resize", True) or not (short_side or "height" in size):
        return None
    resized = (short_side, short_side) if short_side else (size["height"], size["width"])
    crop = _processed(processor, Image.new("RGB", (64, 64))).shape[:2]
    if share := getattr(processor, "crop_pct", None):
        if short_side and short_side >= _STRETCHED_FROM:
            short_side = None
        else:
            resized = int(resized[0] / share), int(resized[1] / share)
    return PillowPreprocessing(
        max(resized[0], crop[0]),
        max(resized[1], crop[1]),
        3,
        "crop" if short_side else "stretch",
        interpolation=Image.Resampling(int(processor.resample)).name.lower(),
        crop_height=crop[0],
        crop_width=crop[1],
        rounds_to_even=False,
    )


def _agrees_with(processor: Any, normalisation: Normalisation, convert: PillowPreprocessing) -> bool:
    rows, columns = np.meshgrid(np.linspace(0, 255, 300), np.linspace(0, 255, 400), indexing="ij")
    pixels = np.stack([rows, columns, rows], axis=2).astype(np.uint8)
    theirs = _processed(processor, Image.fromarray(pixels)) * normalisation.std + normalisation.mean
    ours = convert.model_input(convert(pixels[None]))[0]
    return theirs.shape == ours.shape and np.allclose(theirs, ours, 0, _ROUNDING)


def _processed(processor: Any, picture: Image.Image) -> np.ndarray:
    try:
        return processor(picture, return_tensors="pt")["pixel_values"][0].permute(1, 2, 0).numpy()
    except Exception as error:  # Each processor has errors of its own.
        raise InputError(
            f"The model's image processor fails on a colour image ({one_line(error, 200)}). Pass a function "
            "that prepares the images itself."
        ) from error
