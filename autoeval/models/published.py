"""Reads what a timm or Transformers model's configuration says of its input and its classes."""

import logging
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from autoeval.core.errors import InputError, one_line
from autoeval.data.pillow_preprocessing import PillowPreprocessing
from autoeval.models.normalisation import Normalisation

# ConvNeXt's image processor, which ResNets use too, stretches images from this size up.
_STRETCHED_FROM = 384

# On a smooth picture, two libraries' resizing agrees within this share of the pixels' range.
_ROUNDING = 0.02


class Configuration(NamedTuple):
    """Each field is None if the model does not state it."""

    normalisation: Normalisation | None = None
    preprocessing: PillowPreprocessing | None = None
    classes: tuple[str, ...] | None = None


def configuration_of(module: Any) -> Configuration:
    read = configuration_reader(module)
    return read(module) if read else Configuration()


def configuration_reader(module: Any) -> Callable[[Any], Configuration] | None:
    if "timm" in sys.modules and getattr(module, "pretrained_cfg", None):
        return _of_timm
    if "transformers" in sys.modules and hasattr(getattr(module, "config", None), "id2label"):
        return _of_transformers
    return None


def _of_timm(module: Any) -> Configuration:
    from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config

    names = module.pretrained_cfg.get("label_names")
    if not names and (subset := infer_imagenet_subset(module)):
        imagenet = ImageNetInfo(subset)
        names = [f"{each} {imagenet.label_name_to_description(each)}" for each in imagenet.label_names()]
    return _from_data_config(resolve_model_data_config(module))._replace(classes=names and _distinct(names))


def _from_data_config(settings: dict[str, Any]) -> Configuration:
    normalisation = Normalisation(list(settings["mean"]), list(settings["std"]))
    channels, height, width = settings["input_size"]
    if settings["crop_mode"] == "border" or settings["crop_pct"] > 1:
        logging.getLogger("autoeval").warning(_differs("it pads images"))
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
    return Configuration(normalisation, preprocessing)


def _of_transformers(module: Any) -> Configuration:
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    names = [str(name) for _, name in sorted(module.config.id2label.items())]
    classes = None if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else _distinct(names)
    if not module.name_or_path:
        return Configuration(classes=classes)
    try:
        processor = AutoImageProcessor.from_pretrained(module.name_or_path, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        message = f"The image processor of {module.name_or_path} cannot be opened. {one_line(error, 200)}"
        logging.getLogger("autoeval").warning(message)
        return Configuration(classes=classes)
    if hasattr(processor, "data_config"):  # It wraps a timm model.
        return _from_data_config(processor.data_config)._replace(classes=classes)
    normalisation, preprocessing = _measured_normalisation(processor), _resizing_of(processor)
    if preprocessing and not _agrees_with(processor, normalisation, preprocessing):
        logging.getLogger("autoeval").warning(_differs("it resizes images in an unusual way"))
    return Configuration(normalisation, preprocessing, classes)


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


def _differs(reason: str) -> str:
    return (
        f"The model's own pipeline cannot be copied exactly, since {reason}. Check that `score` gives the "
        "accuracy that you know."
    )


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Adds the index to names that occur twice, as ImageNet's "crane" does."""
    uses = Counter(names)
    return tuple(f"{name} ({index})" if uses[name] > 1 else name for index, name in enumerate(names))
