"""ONNX files, run by onnxruntime."""

import hashlib
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
from jaxtyping import Float

from autoeval.core.defaults import Layout
from autoeval.core.devices import own_gpu
from autoeval.core.errors import InputError, check_choice, listed, one_line, report_guess
from autoeval.core.paths import as_path, is_path, on_disk
from autoeval.core.storage import PathLike
from autoeval.models.host import HostFunction
from autoeval.models.hubs import sha256_of
from autoeval.models.published import (
    Configuration,
    Normalisation,
    checked_numbers,
    onnx_configuration,
    overridden,
)

_INPUT_TYPES = {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(double)": "f8", "tensor(uint8)": "u1"}
# scikit-learn's converter gives each image's probabilities as a dict from classes.
_ZIP_MAPS = ("seq(map(int64,tensor(float)))", "seq(map(string,tensor(float)))")
_SCORE_TYPES = ("tensor(float)", "tensor(float16)", "tensor(double)", *_ZIP_MAPS)
_SCORE_NAMES = re.compile("logit|prob|softmax|score|pred", re.IGNORECASE)


class OnnxModel(HostFunction):
    """A model from `load_onnx`. Call it on N x H x W x C images in [0, 1].

    Attributes:
        shape: The height, width and channels of its input. Each is None if the file does not fix it.
        options: The options of `load_onnx`. An evaluator stores them, to open the file in the same way again.
        configuration: What the file says of itself. It is not read if the options are an evaluator's.
        sha256: The hash of the file with its weights, or None if those cannot be found.
    """

    def __init__(self, path: Path, options: dict[str, Any], is_stored: bool = False) -> None:
        super().__init__(self._run)
        with on_disk(path := as_path(path)) as copy:
            self._session, self.sha256 = _open_session(copy), _sha256(copy)
        self.options, self.configuration, inputs = options, Configuration(), self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) not in (2, 3, 4) or inputs[0].type not in _INPUT_TYPES:
            found = [f"{candidate.name}: {candidate.type} {candidate.shape}" for candidate in inputs]
            raise InputError(f"{path} must have one input, a batch of images; it has {listed(found)}.")
        self._input, self._type = inputs[0].name, np.dtype(_INPUT_TYPES[inputs[0].type])
        self._batch_size, *self._sides = (
            n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape
        )
        if not is_stored:
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.configuration = onnx_configuration(path, metadata, self._input, inputs[0].shape)
            if metadata.get("Image.BitmapPixelFormat", "").lower().startswith("bgr"):
                options = options | {"bgr": True}
            self.options = options | _normalisation(path, options, self.configuration, self._type)
        self._outputs = _chosen_outputs(path, self._session, options["outputs"])
        self._channels_first = len(self._sides) == 3 and _has_channels_first(
            path, self._sides, options["layout"]
        )
        self.shape = {
            1: (None, None, None),
            2: (*self._sides, 1),
            3: (*self._sides[1:], self._sides[0]) if self._channels_first else tuple(self._sides),
        }[len(self._sides)]

    def _run(self, images: Float[np.ndarray, "n h w c"]) -> Any:
        values = self._as_input(images)
        size = self._batch_size or len(values)
        filled = np.resize(values, (math.ceil(len(values) / size), size, *values.shape[1:]))
        parts = [self._session.run(self._outputs, {self._input: part}) for part in filled]
        outputs = [
            np.concatenate(list(map(_as_array, arrays)))[: len(values)] for arrays in zip(*parts, strict=True)
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _as_input(self, images: Float[np.ndarray, "n h w c"]) -> np.ndarray:
        options, whole_numbers = self.options, self._type.kind == "u"
        mean, std = np.float32(options["mean"]), np.float32(options["std"])
        if max(mean.size, std.size) > images.shape[-1]:
            raise InputError("The images have one channel, but mean or std has three values.")
        scale = np.float32(options["scale"] or (255 if whole_numbers else 1))
        values = ((images[..., ::-1] if options["bgr"] else images) * scale - mean) / std
        values = np.rint(values).clip(0, 255) if whole_numbers else values
        if self._channels_first or (len(self._sides) == 1 and options["layout"] == "nchw"):
            values = values.transpose(0, 3, 1, 2)
        shapes = {1: (len(values), -1), 2: values.shape[:3], 3: values.shape}
        return np.ascontiguousarray(values, self._type).reshape(shapes[len(self._sides)])


def load_onnx(
    path: PathLike,
    *,
    layout: Layout | None = None,
    bgr: bool = False,
    scale: float | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    outputs: Sequence[str] | None = None,
) -> OnnxModel:
    """Opens an ONNX file as a model. It needs onnxruntime.

    The file's input is computed as (pixels in [0, 1] x `scale` - `mean`) / `std`. The image size and the
    number of channels come from the file, if it fixes them. So do the class names, the crop and the
    normalisation, if its metadata or the files of a Transformers export record them.

    Args:
        path: The ONNX file. It must have one input, a batch of images.
        layout: Whether the input is "nchw" or "nhwc". By default, this is inferred from its shape.
        bgr: Whether the model takes the blue channel first.
        scale: By default 1. It is 255 if the input is of bytes, or if the file describes pixels from 0 to 255
            and you give a `mean` or `std` above 1.
        mean: One number, or one for each channel, in the model's order. By default the file's, or else 0.
        std: Likewise, the standard deviation. By default the file's, or else 1.
        outputs: The name of the logits or probabilities and, optionally, the name of the features. By default
            they are the file's float outputs, and one with a name like "logits" is taken as the scores.

    Returns:
        A model to pass to `fit`, `load`, `score` or `check_recipe`.
    """
    check_choice("layout", layout, get_args(Layout))
    options = {
        "layout": layout,
        "bgr": bool(bgr),
        "scale": None if scale is None else checked_numbers("scale", [scale], positive=True)[0],
        "mean": mean,
        "std": std,
        "outputs": None if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs),
    }
    return OnnxModel(as_path(path), options)


def is_onnx_path(model: Any) -> bool:
    return is_path(model) and str(model).lower().endswith(".onnx")


def lacks_normalisation(model: Any) -> bool:
    """Whether this is the path of an ONNX file that does not say how its input is normalised."""
    if not is_onnx_path(model):
        return False
    with on_disk(path := as_path(model)) as copy:
        session = _open_session(copy)
    metadata = session.get_modelmeta().custom_metadata_map
    return not any(
        onnx_configuration(path, metadata, first_input.name, first_input.shape).normalisation
        for first_input in session.get_inputs()[:1]
    )


def _normalisation(path: Path, given: dict[str, Any], own: Configuration, kind: np.dtype) -> dict[str, Any]:
    """Fills in the options that the user left to the file."""
    known, scale, why = own.normalisation, given["scale"], own.unread or own.obstacle
    stated = [checked_numbers(key, given[key], False) for key in ("mean", "std") if given[key] is not None]
    if scale is None and own.scale > 1 and any(max(option) > 1 for option in stated):
        scale = own.scale
    plain = Normalisation([0], [1], bool(known and known.bgr))
    if kind.kind == "u":  # Bytes cannot hold normalised values, so the network normalises them itself.
        known, why = known and plain, None
    elif known and scale:
        mean, std = (np.multiply(value, own.scale).round(9).tolist() for value in known[:2])
        if scale == own.scale:
            known = Normalisation(mean, std, known.bgr)
        elif len(stated) == 2 or (set(mean), set(std)) == ({0}, {1}):
            known = plain
        else:
            raise InputError(
                f"The mean and std of {path} are for a `scale` of {own.scale}. With another, give `mean` and "
                "`std` too, or --mean and --std."
            )
    assumed = plain if not why or (scale and not own.unread) else None
    mean, std, bgr = overridden(known or assumed, given["mean"], given["std"], why)
    if known is None and given["scale"] is None and given["mean"] is None and given["std"] is None:
        report_guess(
            f"{path} does not say how its input is normalised, so it gets {'BGR' if given['bgr'] else 'RGB'} "
            f"pixels from 0 to {255 if kind.kind == 'u' else 1}. To override that, give `mean`, `std`, "
            "`scale` and `bgr`, or the options of those names."
        )
    return {"scale": scale, "mean": mean, "std": std, "bgr": bgr or given["bgr"]}


def _as_array(output: Any) -> np.ndarray:
    if isinstance(output, list):  # scikit-learn's classes are sorted.
        return np.array([[row[name] for name in sorted(row)] for row in output], np.float32)
    return np.atleast_1d(output)


def _sha256(path: Path) -> str | None:
    """Exporters put large weights in a file beside the model, and begin its name with the model's."""
    content = path.read_bytes()
    if b"\n\x08location" not in content:  # the key that names such a file
        return hashlib.sha256(content).hexdigest()
    beside = [
        file
        for file in path.parent.iterdir()
        if file.name.startswith(path.name) and file.name.encode() in content
    ]
    return "".join(map(sha256_of, sorted({path, *beside}))) if set(beside) - {path} else None


def _open_session(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"There is no ONNX file at {path}.")
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError("ONNX files need onnxruntime: pip install onnxruntime.") from error
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    # Idle threads would spin, and take the cores from the engine.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers: list[Any] = ["CPUExecutionProvider"]
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": own_gpu()}))
    try:
        return onnxruntime.InferenceSession(path, settings, providers)
    except Exception as error:  # onnxruntime's errors have no narrower base class.
        raise InputError(f"{path} is damaged, or onnxruntime cannot run it: {one_line(error)}") from error


def _chosen_outputs(path: Path, session: Any, wanted: list[str] | None) -> list[str]:
    names = [output.name for output in session.get_outputs() if output.type in _SCORE_TYPES]
    if not names:
        raise InputError(f"{path} has no output of logits or probabilities.")
    chosen = sorted(names, key=lambda name: not _SCORE_NAMES.search(name)) if wanted is None else wanted
    if len(chosen) not in (1, 2) or not set(chosen) <= set(names):
        raise InputError(
            f"outputs must name the logits, and perhaps the features. {path} has: {listed(names)}."
        )
    if wanted is None and len(chosen) > 1:
        report_guess(
            f"Of the outputs of {path}, {chosen[0]} is read as the scores and {chosen[1]} as the features. "
            "To override that, give `outputs` or --outputs."
        )
    return chosen


def _has_channels_first(path: Path, sides: list[int | None], layout: str | None) -> bool:
    first, last = sides[0] in (1, 3), sides[-1] in (1, 3)
    if layout is None and first == last:
        raise InputError(f"The input of {path} has the shape {sides}, so give its layout: nchw or nhwc.")
    first = first if layout is None else layout == "nchw"
    if sides[0 if first else -1] not in (1, 3, None):
        raise InputError(
            f"The input of {path} has the shape {sides}, which is not {layout} with 1 or 3 channels."
        )
    if layout is None:
        report_guess(
            f"The input of {path} is read as {'nchw' if first else 'nhwc'}, going by its shape, {sides}. "
            "To override that, give `layout` or --layout."
        )
    return first
