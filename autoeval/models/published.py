"""Reads what a model says of its input, its classes and its problem: timm, Transformers and ONNX."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from PIL import Image

from autoeval.core.defaults import Aspect
from autoeval.core.errors import InputError, one_line, report_guess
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

# The scale, the mean and the standard deviation that give each of the ranges in ONNX's standard for images.
_PIXEL_RANGES = {
    "nominalrange_0_255": (255, 0, 1),
    "normalized_0_1": (1, 0, 1),
    "normalized_1_1": (1, 0.5, 0.5),
}
_SINGLE_LABEL, MULTI_LABEL = "single_label_classification", "multi_label_classification"
_NAME_KEYS = ("names", "id2label", "class_names", "classes", "labels", "class_to_idx", "label2id")


class Configuration(NamedTuple):
    """Each field is None if the model does not state it.

    Attributes:
        for_tests: The preprocessing of its published accuracy, if that is not the one of its training.
        obstacle: Why `preprocessing` is not exactly the model's own.
        scale: The value of white in the terms in which an ONNX file states its mean and std.
        unread: Why `normalisation` is None although an ONNX file states one.
        is_multilabel: Whether it says that an image may have several of its labels.
    """

    normalisation: Normalisation | None = None
    preprocessing: PillowPreprocessing | None = None
    classes: tuple[str, ...] | None = None
    for_tests: PillowPreprocessing | None = None
    obstacle: str | None = None
    scale: float = 1
    unread: str | None = None
    is_multilabel: bool = False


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
        names = [f"{name} {imagenet.label_name_to_description(name)}" for name in imagenet.label_names()]
    settings = [resolve_model_data_config(module, use_test_size=flag) for flag in (False, True)]
    if (built := _timm_input_size(module, *settings[0]["input_size"])) != tuple(settings[0]["input_size"]):
        settings = [settings[0] | {"input_size": built}] * 2
    usual, for_tests = map(_from_data_config, settings)
    is_other = for_tests.preprocessing != usual.preprocessing
    return usual._replace(
        classes=_first_names([names]) if names else None,
        for_tests=for_tests.preprocessing if is_other else None,
    )


def _timm_input_size(module: Any, channels: int, *size: int) -> tuple[int, ...]:
    """Corrects the published input size, which `in_chans` and `img_size` leave as it was."""
    first = next((layer.in_channels for layer in module.modules() if hasattr(layer, "in_channels")), None)
    channels = next(
        count for count in (first, getattr(module, "in_chans", 0), channels, 3) if count in (1, 3)
    )
    if module.pretrained_cfg.get("fixed_input_size"):
        size = next((layer.img_size for layer in module.modules() if getattr(layer, "img_size", None)), size)
    return channels, *np.resize(size, 2).tolist()


def _require_head(module: Any) -> None:
    """Refuses a timm or Transformers model whose classification head has no weights."""
    head = getattr(module, "classifier", getattr(module, "head", None))
    with suppress(AttributeError):  # A head of the user's own may lack the layer that timm looks for.
        head = module.get_classifier()
    head = head[0] if isinstance(head, tuple) else head  # A distilled model has two.
    is_backbone = hasattr(module, "feature_info") and not hasattr(module, "get_classifier")
    if is_backbone or (hasattr(head, "state_dict") and not head.state_dict()):  # type: ignore[union-attr]
        raise InputError(
            "This model has no classification head, as with num_classes=0 or features_only, and returns "
            "features. Give one that was trained on your classes."
        )


def _first_names(records: Iterable[Any]) -> tuple[str, ...] | None:
    """Returns the class names in the first record that can be read. If none can, it says so."""
    for record in records:
        if len(names := _in_order(record)) > 1:
            return distinct_names(names)
    report_guess(
        "The model's class names are not used, since they do not name one output after another. Give them "
        "as `classes` or --classes."
    )
    return None


def _in_order(names: Any) -> list[str]:
    """Lists names by their numbers, which may be text and may count from 1. With a gap, it lists none."""
    if not isinstance(names, Mapping):
        return list(map(str, names))
    by_index = {str(key).strip(): str(name) for key, name in names.items()}
    indices = [str(index + ("0" not in by_index)) for index in range(len(names))]
    return [by_index[index] for index in indices] if set(indices) == set(by_index) else []


def _from_data_config(settings: dict[str, Any]) -> Configuration:
    channels, height, width = settings["input_size"]
    mean, std = (list(set(settings[key]) if channels == 1 else settings[key]) for key in ("mean", "std"))
    # The means of three colours do not say how a grey model was trained.
    normalisation = Normalisation(mean, std) if max(len(mean), len(std)) <= channels else None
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
    _require_head(getattr(module, "timm_model", module))
    settings = {name: getattr(module.config, name, None) for name in ("problem_type", "id2label", "label2id")}
    settings["architectures"] = [kind.__name__ for kind in type(module).__mro__]
    revision = revision or getattr(module.config, "_commit_hash", None)
    return _of_pretrained(settings, module.name_or_path, revision)


def _of_pretrained(settings: dict[str, Any], location: str, revision: str | None) -> Configuration:
    """Reads the `settings` of Transformers' config.json, and the image processor at `location`."""
    problem, by_index = settings.get("problem_type"), settings.get("id2label") or {}
    has_one_score = len(by_index) == 1 and "Segmentation" not in str(settings.get("architectures"))
    if has_one_score and problem is None:
        raise InputError(
            "The model has one label and no problem_type, so Transformers takes its problem to be "
            "regression. If its output is the logit of the second of two classes, set problem_type to "
            '"multi_label_classification" in its configuration, or pass a function that returns that logit.'
        )
    _require_classifier(problem, _SINGLE_LABEL, MULTI_LABEL)
    records = by_index, {index: name for name, index in (settings.get("label2id") or {}).items()}
    named = [
        record for record in records if not all(re.fullmatch(r"LABEL_\d+", str(n)) for n in record.values())
    ]
    classes = _first_names(named) if named and len(by_index) != 1 else None
    is_multilabel = problem == MULTI_LABEL and not has_one_score
    own = _of_processor(location, revision) if location else Configuration()
    return own._replace(classes=classes, is_multilabel=is_multilabel)


def _of_processor(location: str, revision: str | None) -> Configuration:
    try:
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        processor = AutoImageProcessor.from_pretrained(
            location, revision=revision or "main", trust_remote_code=False
        )
    except (OSError, ValueError, ImportError) as error:
        obstacle = f"the image processor of {location} cannot be opened ({one_line(error, 200)})"
        return Configuration(obstacle=obstacle)
    if hasattr(processor, "data_config"):  # It wraps a timm model.
        return _from_data_config(processor.data_config)
    normalisation, preprocessing = _measured_normalisation(processor), _resizing_of(processor)
    is_copied = (
        _agrees_with(processor, normalisation, preprocessing) if preprocessing else _keeps_size(processor)
    )
    unusual = None if is_copied else "it resizes or crops images in an unusual way"
    return Configuration(normalisation, preprocessing, obstacle=unusual)


def _require_classifier(problem: Any, *usual: str) -> None:
    if problem not in (None, *usual):
        raise InputError(
            f"The model says that its problem is {problem}. Only classifiers, multi-label models and "
            "segmenters can be evaluated, and no detector or regression."
        )


def onnx_configuration(
    path: Path, metadata: Mapping[str, str], input_name: str, shape: Sequence[Any]
) -> Configuration:
    """Reads an ONNX file's metadata or, for an export of Transformers, the files that were saved with it."""
    folders = [path.parent, *[path.absolute().parent.parent] * (path.absolute().parent.name == "onnx")]
    for folder in (
        folder for folder in folders if input_name == "pixel_values" and (folder / CONFIGURATION).is_file()
    ):
        return _of_pretrained(read_json(folder / CONFIGURATION), str(folder), None)
    _require_classifier(metadata.get("problem_type"), _SINGLE_LABEL, MULTI_LABEL)
    records = [_parsed_names(key, metadata[key].strip()) for key in _NAME_KEYS if metadata.get(key)]
    if metadata.get("author") == "Ultralytics" or {"task", "imgsz"} <= metadata.keys():
        own = _of_ultralytics(metadata, shape)
    else:
        own = _stated_normalisation(metadata)
    is_multilabel = metadata.get("problem_type") == MULTI_LABEL
    return own._replace(classes=_first_names(records) if records else None, is_multilabel=is_multilabel)


def _parsed_names(key: str, text: str) -> Any:
    """Reads JSON, Python's notation, or a list with commas or line breaks. Anything else is an empty list."""
    text = re.sub(r"(?s)^\((.*)\)$", r"[\1]", text)
    is_enclosed = text.startswith(("[", "{"))
    if "\n" in text and not is_enclosed:
        return [name for line in text.splitlines() if (name := line.strip(" \t,"))]
    try:
        names = yaml.load(text if is_enclosed else f"[{text}]", yaml.BaseLoader)
    except yaml.YAMLError:
        return []
    if not isinstance(names, dict) or key == "id2label":
        return names
    # In a dict from names to indices, as torchvision's, names that are numbers have quotes and indices none.
    is_by_name = not _in_order(names) or re.search(r"""["']\s*:\s*0\s*[,}]""", text)
    return {str(index): name for name, index in names.items()} if is_by_name else names


def _of_ultralytics(metadata: Mapping[str, str], shape: Sequence[Any]) -> Configuration:
    _require_classifier(metadata.get("task"), "classify")
    size = list(map(int, re.findall(r"[1-9]\d*", metadata.get("imgsz", "")))) or shape[2:]
    if not size or not all(isinstance(side, int) for side in size):
        return Configuration(Normalisation([0], [1]), obstacle="the file does not record its image size")
    height, width, channels = size[0], size[-1], 1 if metadata.get("channels") == "1" else 3
    aspect: Aspect = "crop" if height == width else "stretch"
    sizes = {"crop_height": height, "crop_width": width, "rounds_to_even": True}
    convert = PillowPreprocessing(height, width, channels, aspect, interpolation="bilinear", **sizes)  # type: ignore[arg-type]
    return Configuration(Normalisation([0], [1]), convert)


def _stated_normalisation(metadata: Mapping[str, str]) -> Configuration:
    """Reads an ONNX file's mean and std, of which one may be missing, or else its range of pixels."""
    texts = [metadata.get(key) or metadata.get(f"image_{key}") for key in ("mean", "std")]
    pixel_range = _PIXEL_RANGES.get(metadata.get("Image.NominalPixelRange", "").lower())
    if not (pixel_range or any(texts)):
        return Configuration()
    try:
        mean, std = (
            checked_numbers("", re.findall(r"""[^\s,;()[\]"']+""", text or default), default == "1")
            for text, default in zip(texts, "01", strict=True)
        )
    except InputError:
        return Configuration(unread=f"its mean ({texts[0]}) and std ({texts[1]}) cannot be read")
    scale = 255 if max(mean) > 1 or (not any(mean) and max(std) > 1) else 1
    if pixel_range and set(mean) == {0} and set(std) == {1}:
        scale, mean, std = pixel_range[0], [pixel_range[1]], [pixel_range[2]]
    mean, std = ([value / scale for value in values] for values in (mean, std))
    return Configuration(Normalisation(mean, std), scale=scale)


def _measured_normalisation(processor: Any) -> Normalisation:
    """Processors scale pixels in many ways, so this looks at what one does to plain colours."""
    pictures = (Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red"))
    pixels = np.array([_processed(processor, picture) for picture in pictures], float)
    pixels = pixels.reshape(3, -1, pixels.shape[-1])
    black, white, red = pixels[:, np.argmax((pixels[1] - pixels[0]).sum(axis=1))]  # It is no padding.
    std = 1 / (white - black)
    bgr = bool(np.argmax((red - black) * std) == 2)
    return Normalisation((-black * std).round(6).tolist(), std.round(6).tolist(), bgr)


def _keeps_size(processor: Any) -> bool:
    pictures = (Image.new("RGB", size) for size in ((61, 47), (907, 1201)))
    return all(_processed(processor, picture).shape[1::-1] == picture.size for picture in pictures)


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
