"""Finds out what a user's model takes and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, get_args

import jax
import numpy as np
from jaxtyping import Array

from autoeval.core.defaults import Layout, Returns, with_default
from autoeval.core.errors import InputError, check_choice, check_int, listed, report_guess
from autoeval.core.options import ModelOptions, of_group
from autoeval.core.paths import is_path
from autoeval.data.images import Images, to_float
from autoeval.data.labels import checked_names
from autoeval.data.preprocessing import PillowPreprocessing, Preprocessing
from autoeval.io.sources import ArrayImages, FileImages, ImageSource
from autoeval.models.adapters import as_model
from autoeval.models.model import TRIAL_IMAGES, Batching, Model, grey_images, is_pair, split_answer
from autoeval.models.networks.files import open_model_file
from autoeval.models.networks.network import Network
from autoeval.models.onnx import OnnxModel, is_onnx_path, load_onnx
from autoeval.models.outputs import OutputFormat, checked_thresholds
from autoeval.models.published import MULTI_LABEL, Configuration, Normalisation
from autoeval.models.pytorch import TorchModel, is_torch_model, torch_model

_LARGEST_SIDE = 4096
_FILES_LOOKED_AT = 32
_MOST_IMAGES_TRIED = 128
_NORMALISATION, _OF_ONNX = ("mean", "std", "scale", "bgr"), ("layout", "outputs", "scale", "bgr")

# Rounding alone may change an image's output by this share of the largest output.
_ROUNDING = 1e-2


@dataclass(eq=False)
class GivenModel(ModelOptions):
    """A model as the user passed it, with the options that describe it. The rest is inferred."""

    model: Any

    @staticmethod
    def of(model: Any, options: Mapping[str, Any]) -> "GivenModel":
        """Takes the `ModelOptions` among a function's `options`. A model that is opened already stays so."""
        return (
            model if isinstance(model, GivenModel) else GivenModel(model, **of_group(ModelOptions, options))
        )

    def __post_init__(self) -> None:
        of_onnx = {name: getattr(self, name) for name in _OF_ONNX}
        if is_onnx_path(self.model):
            self.model = load_onnx(self.model, mean=self.mean, std=self.std, **of_onnx)
        elif any(of_onnx.values()):
            raise InputError("`layout`, `bgr`, `scale` and `outputs`, or those options, are for ONNX files.")
        elif is_torch_model(self.model):
            self.model = torch_model(self.model, self.mean, self.std)
        elif self.mean is not None or self.std is not None:
            raise InputError(
                "`mean` and `std`, or --mean and --std, are for PyTorch modules and ONNX files' paths. "
                "Any other model gets RGB or grey images in 0..1, and normalises them itself."
            )
        elif is_path(self.model):
            self.model = open_model_file(self.model)
        check_choice("channels", self.channels, (1, 3))
        check_choice("on_host", self.on_host, (True, False))
        check_choice("restrict", self.restrict, (True, False))
        checked_thresholds(self.threshold)
        check_choice("returns", self.returns, get_args(Returns))
        check_choice("output_layout", self.output_layout, get_args(Layout))
        if self.bfloat16 and self.on_host:
            raise InputError("bfloat16 works on compiled JAX models only, so it cannot go with on_host.")
        self._adapted: Model | None = None
        self._is_stated = False
        is_described = isinstance(self.model, TorchModel | OnnxModel)
        self._configuration: Configuration = self.model.configuration if is_described else Configuration()
        self._batching = Batching(self.batch_size)

    def preprocessing_for(self, source: ImageSource) -> Preprocessing:
        """Decides the input format: the model's if it has one, else the user's, else the images'."""
        if self._adapted:
            return self._adapted.preprocessing
        if (obstacle := self._configuration.obstacle) and not self.aspect:
            raise InputError(
                f"The model's own pipeline cannot be copied, since {obstacle}. Give the nearest `size` and "
                "`aspect`, or --size and --aspect, and check that `score` gives the accuracy that you know. "
                "Or pass a function that prepares the images itself."
            )
        preprocessing = self._input_format(source)
        if not self._is_stated and self.model is not None:
            self._state(preprocessing, source)
            self._is_stated = True
        return preprocessing

    def _state(self, convert: Preprocessing, source: ImageSource) -> None:
        """Says how images are prepared, unless the user or one of our own networks has settled all of it."""
        own, (height, width, _) = self._configuration, convert.input_shape
        fitted = {"stretch": "stretched", "crop": "resized and cropped", "pad": "resized and padded"}[
            convert.aspect
        ]
        has_same_ratio = (
            isinstance(source, ArrayImages) and source.shape[1] * width == source.shape[2] * height
        )
        if own.preprocessing or own.normalisation:
            options = (
                self.model.options
                if isinstance(self.model, OnnxModel)
                else self.model.normalisation._asdict()
            )
            report_guess(
                f"By the model's configuration and your options, images are {fitted} to {height} x {width}, "
                f"and have the mean {options['mean']} and the standard deviation {options['std']}. If it was "
                "fine-tuned with others, give `size`, `aspect`, `mean` and `std`, or the options of those "
                "names."
            )
        elif not (self.aspect or has_same_ratio or isinstance(self.model, Network)):
            report_guess(
                f"Images are stretched to {height} x {width}, since the model does not say how it crops. To "
                "override that, give `size` and `aspect`, or --size and --aspect."
            )
        if (tested := own.for_tests) and self.size is None:
            report_guess(
                f"That is how it was trained. It has a test size of its own, {tested.crop_height} x "
                f"{tested.crop_width} with a crop of {tested.crop_height / tested.height:.0%}, at which its "
                f"accuracy was published. For that, give size={tested.crop_height} or --size "
                f"{tested.crop_height}."
            )

    def _input_format(self, source: ImageSource) -> Preprocessing:
        fixed: tuple[Any, ...] = self.model.shape if isinstance(self.model, OnnxModel) else (None, None, None)
        aspect, bit_depth = self.aspect or "stretch", self.bit_depth
        if isinstance(self.model, Network):
            fixed, aspect = self.model.preprocessing.shape, self.aspect or self.model.preprocessing.aspect
            bit_depth = with_default(bit_depth, self.model.preprocessing.bit_depth)
        asked = (*_checked_size(self.size), self.channels)
        if any(a and b and a != b for a, b in zip(fixed, asked, strict=True)):
            raise InputError(
                f"The model takes images of shape {fixed}, which size and channels cannot change."
            )
        height, width, channels = (a or b for a, b in zip(fixed, asked, strict=True))
        own, for_tests = self._configuration.preprocessing, self._configuration.for_tests
        if own:
            own = for_tests if for_tests and for_tests.input_shape[:2] == (height, width) else own
            return self._overridden(
                own, height or own.crop_height, width or own.crop_width, channels or own.channels
            )
        if not (height and width):
            height, width = (a or b for a, b in zip((height, width), _size_of(source), strict=True))
        if isinstance(self.model, TorchModel) and len(self.model.normalisation.mean) == 3:
            channels = channels or 3
        if isinstance(source, ArrayImages):
            channels = channels or source.shape[3]
        preprocessing = Preprocessing(int(height), int(width), int(channels or 3), aspect, bit_depth)
        return preprocessing if channels or self.model is None else self._with_channels_taken(preprocessing)

    @property
    def is_multilabel(self) -> bool:
        return self._configuration.is_multilabel

    def known_classes(self, classes: Any) -> Any:
        """The names that labels should have: the user's `classes`, else any that the model records."""
        recorded = self.model.classes if isinstance(self.model, Network) else self._configuration.classes
        return with_default(classes, recorded)

    def adapted(self, preprocessing: Preprocessing) -> Model:
        """Returns the model as a `Model`. The result is cached, so the trial calls happen only once."""
        if self._adapted is None:
            model = as_model(self.model, preprocessing, self.on_host, self.bfloat16)
            self._adapted = replace(model, batching=self._batching)
        return self._adapted

    def returns_maps(self, preprocessing: Preprocessing) -> bool:
        scores = _score_shape(self.adapted(preprocessing))
        return sum(side > 1 for side in scores[1:]) > 1

    def checked_on(
        self, images: Images, preprocessing: Preprocessing, output: OutputFormat, classes: Any = None
    ) -> Model:
        """Tries the model on some of `images`, and returns it with its output format inferred.

        `classes` are the names of its logits.
        """
        if self.is_multilabel and not output.independent:
            raise InputError(
                f"The model says that its problem is {MULTI_LABEL}, and this needs one class for each image. "
                'Give it to `fit` or `score` with task="multilabel", or with no task.'
            )
        model = replace(self.adapted(preprocessing), output=output)
        model = replace(model, class_names=self._class_names(classes, model.classes))
        if isinstance(self.model, Network):
            return model
        call = partial(model.apply if model.on_host else jax.jit(model.apply), model.params)

        def scores_of(batch: np.ndarray) -> np.ndarray:
            return np.asarray(split_answer(call(batch), len(batch))[0], np.float32)

        def tried() -> np.ndarray:
            count = np.clip(model.batch_size, TRIAL_IMAGES, _MOST_IMAGES_TRIED)
            batch = to_float(
                preprocessing(images[np.linspace(0, len(images) - 1, count).round().astype(int)])
            )
            scores = scores_of(batch)
            _require_deterministic(scores_of, batch)
            return scores

        scores = model.within_memory(tried)
        return replace(model, output=output.inferred_from(scores, preprocessing, self.returns))

    def _class_names(self, given: Any, count: int) -> tuple[str, ...] | None:
        recorded = self.known_classes(None) or ()
        if len(recorded) > 1 and len(recorded) != count and given is None:  # Its head was replaced.
            report_guess(
                f"The model names {len(recorded):,} classes but has {count:,}, so its names are not used."
            )
        if given is None:
            return tuple(recorded) if len(recorded) == count else None
        names = checked_names(given, count)
        if names != tuple(recorded) and set(names) == set(recorded):
            report_guess(f"`classes` overrides the model's own order of them, which is {listed(recorded)}.")
        return names

    def _overridden(self, own: PillowPreprocessing, height: int, width: int, channels: int) -> Preprocessing:
        """Applies the user's arguments to a model's own preprocessing. An `aspect` leaves no margin."""
        if self.aspect:
            return Preprocessing(height, width, channels, self.aspect, self.bit_depth)
        return replace(
            own,
            height=own.height * height // own.crop_height,
            width=own.width * width // own.crop_width,
            channels=channels,
            bit_depth=self.bit_depth,
            crop_height=height,
            crop_width=width,
        )

    def _with_channels_taken(self, in_colour: Preprocessing) -> Preprocessing:
        """Finds the number of channels that the model accepts, by trying colour and then grey.

        The files do not tell, since grey pictures are often saved in colour.
        """
        failures = []
        for preprocessing in (in_colour, replace(in_colour, channels=1)):
            try:
                _score_shape(self.adapted(preprocessing))
            except InputError as error:
                failures.append(error)
                self._adapted = None
                continue
            kind = "in grey, since the model fails on colour" if failures else "in colour"
            report_guess(f"The images are read {kind}. To override that, give `channels` or --channels.")
            return preprocessing
        raise failures[0]


def _score_shape(model: Model) -> tuple[int, ...]:
    images = grey_images(TRIAL_IMAGES, model.preprocessing)

    def scores(argument: Any, batch: Array) -> Array:
        return split_answer(model.answer(argument, batch), len(batch))[0]

    return jax.eval_shape(scores, model.argument_for(images), images).shape


def _require_deterministic(scores_of: Callable[[np.ndarray], np.ndarray], batch: np.ndarray) -> None:
    """Runs two batches of the same images, in which different ones are repeated.

    That changes a batch's mean, which batch normalisation reads in training mode. It keeps the batch's range,
    which dynamic quantisation reads, and that is harmless.
    """
    half = len(batch) // 2
    pair = batch[-1:], 1 - batch[-1:]
    shared = np.concatenate([batch[: half - 2], *pair])
    scores, again = (
        scores_of(np.concatenate([shared, array.repeat(len(batch) - half, axis=0)]))[:half] for array in pair
    )
    largest = np.abs(scores[np.isfinite(scores)]).max(initial=0)
    if not np.allclose(again, scores, 0, _ROUNDING * largest, equal_nan=True):
        raise InputError(
            "The model's output for an image changes between calls, or with the rest of the batch. "
            "Switch off dropout and batch statistics: net.eval() in PyTorch, training=False in Keras."
        )


def _checked_size(size: Any) -> tuple[int | None, int | None]:
    if size is None:
        return None, None
    sides = (size, size) if isinstance(size, Integral) else size
    if not is_pair(sides):
        raise InputError(f"size must be a side or (height, width); got {size!r}.")
    height, width = (check_int("size", side, 1, _LARGEST_SIDE) for side in sides)
    return height, width


def _size_of(source: ImageSource) -> tuple[int, ...]:
    if isinstance(source, ArrayImages):
        return source.shape[1:3]
    assert isinstance(source, FileImages)
    sizes, failure = set(), None
    for index in np.unique(np.linspace(0, len(source) - 1, _FILES_LOOKED_AT).astype(int)):
        try:
            sizes.add(source.decode(index).picture.size[::-1])
        except InputError as error:
            failure = error
    if failure and not sizes:
        raise failure
    if len(sizes) > 1:
        raise InputError(
            f"The images in {source.folder} differ in size. Give the model's, as `size` or --size."
        )
    return sizes.pop()


def torch_record(model: Model) -> dict[str, Any] | None:
    """What an evaluator's file keeps of a PyTorch module: its name on a hub, and its normalisation."""
    module = model.original
    return {"name": module.name, **module.normalisation._asdict()} if isinstance(module, TorchModel) else None


def as_recorded(model: Any, record: dict[str, Any] | None, mean: Any = None, std: Any = None) -> Any:
    """Opens a PyTorch module as `torch_record` describes it. Any other model stays as it is."""
    name = record and record["name"]
    if name and (model is None or (isinstance(model, str) and model == name.partition("@")[0])):
        model = name  # With its revision.
    if not is_torch_model(model):
        return model
    stored = Normalisation(record["mean"], record["std"], record["bgr"]) if record else None
    return torch_model(model, mean, std, stored)


def options_for_each(
    models: Sequence[Any], options: Mapping[str, Any], needs: Sequence[Callable[[Any], bool]]
) -> list[dict[str, Any]]:
    """Shares one set of options among several models.

    The normalisation goes to the models that pass the first of `needs` that any passes, or else to all.
    """
    needy = next((found for need in needs if any(found := list(map(need, models)))), [True] * len(models))
    is_onnx = [is_onnx_path(model) for model in models]
    shared = []
    for is_needy, takes_onnx in zip(needy, is_onnx, strict=True):
        withheld = [*_NORMALISATION * (not is_needy), *_OF_ONNX * (any(is_onnx) and not takes_onnx)]
        shared.append({name: value for name, value in options.items() if name not in withheld})
    return shared
