"""A second model of the user's, for the same classes and images."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Array, Int

from autoeval.core.arrays import at_classes, softmax
from autoeval.core.errors import InputError
from autoeval.core.storage import Content, PathLike
from autoeval.data.labels import label_key
from autoeval.data.preprocessing import Preprocessing
from autoeval.io.sources import ArrayImages
from autoeval.methods.builtin import Methods
from autoeval.methods.signals import SignalGroup
from autoeval.methods.tuning import Tuning
from autoeval.models.adapters import NEEDS_A_FUNCTION, as_model
from autoeval.models.inspection import GivenModel, as_recorded, torch_record
from autoeval.models.model import Model
from autoeval.models.outputs import ClassScores, Outputs
from autoeval.models.pytorch import is_bare, is_torch_model
from autoeval.opinions.opinion import FitContext, Opinion, agreement_with

SECOND = "second_model"


def _signals(outputs: Outputs, predicted: Int[Array, " n"], state: Any, tuning: Tuning) -> dict[str, Array]:
    return {"second model": at_classes(softmax(outputs.others[SECOND]), predicted)}


class SecondModel(Opinion):
    name, title, signals = SECOND, "Second model", SignalGroup(_signals, ("second model",))

    def open(self, given: Any, context: FitContext) -> Model | None:
        if given is None:
            return None
        if is_bare(given):
            raise InputError(NEEDS_A_FUNCTION)  # `mean` and `std` are the main model's.
        main, images = context.model, context.images.images
        second = GivenModel(given, on_host=main.on_host_asked or None)
        convert = second.preprocessing_for(ArrayImages(main.preprocessing.model_input(images[:1])))
        if is_torch_model(given) and convert.input_shape == main.preprocessing.input_shape:
            convert = main.preprocessing
        model = second.checked_on(images, convert, ClassScores())
        if convert.shape != main.preprocessing.shape or model.classes != main.label_space.outputs:
            raise InputError(
                "The second model must take images of the model's size and have the same classes."
            )
        output = _InOrder(model.output.probabilities, order=_order_of(model, main))
        return replace(model, output=output, thresholds=main.thresholds).restricted(main.label_space)

    def methods(self, tuning: Tuning) -> Methods:
        return agreement_with(SECOND, "agreement")

    def pack(self, model: Model) -> Content:
        assert isinstance(model.output, _InOrder)
        record = {"probabilities": model.output.probabilities, "order": model.output.order}
        return Content(record | {"pytorch": torch_record(model)}, {})

    def unpack(self, content: Content, main: Model, given: Any, path: PathLike) -> Model:
        record = content.description
        if (given := as_recorded(given, record["pytorch"])) is None:
            raise InputError(
                f"{path} was fitted with a second model. Pass it again: load(path, second_model=...)."
            )
        output = _InOrder(record["probabilities"], order=tuple(record["order"]))
        model = as_model(given, main.preprocessing, main.on_host_asked or None)
        return replace(model, output=output, thresholds=main.thresholds).restricted(main.label_space)

    def response(self, model: Model) -> str:
        return "second model's logits"


@dataclass(frozen=True)
class _InOrder(ClassScores):
    """Scores that are put into the main model's order of the classes, unless `order` is empty."""

    order: tuple[int, ...] = ()

    def read(self, scores: Any, features: Any | None, preprocessing: Preprocessing) -> Outputs:
        outputs = super().read(scores, features, preprocessing)
        return replace(outputs, logits=outputs.logits[:, np.array(self.order)]) if self.order else outputs


def _order_of(second: Model, main: Model) -> tuple[int, ...]:
    """Finds each of the main model's classes among the second's, if both have the same names for them."""
    theirs, ours = ([label_key(name) for name in model.label_space.names or ()] for model in (second, main))
    is_permuted = theirs != ours and sorted(theirs) == sorted(set(ours))
    return tuple(map(theirs.index, ours)) if is_permuted else ()
