"""What `fit` learns, and the evaluator file that stores it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from autoeval.core.errors import InputError, Notice
from autoeval.core.storage import Arrays, Content, PathLike, prefixed, read_container, under, write_container
from autoeval.data.preprocessing import Preprocessing
from autoeval.estimators.base import Estimator
from autoeval.evaluator.overlap import Trace, pack_traces, unpack_traces
from autoeval.io.readers import is_path
from autoeval.metaset.gallery import Gallery, pack_gallery, unpack_gallery
from autoeval.metaset.table import Table, pack_table, unpack_table
from autoeval.models.adapters import adapted
from autoeval.models.classifier import Classifier
from autoeval.models.files import can_be_stored, pack_model, unpack_model
from autoeval.models.fingerprint import check_fingerprint
from autoeval.models.network import Network
from autoeval.models.onnx import OnnxModel, load_onnx
from autoeval.models.segmenter import Segmenter
from autoeval.representations.base import Representation
from autoeval.tasks.methods import Methods

_FORMAT_VERSION = 1

Method = TypeVar("Method", Representation, Estimator)


@dataclass(frozen=True)
class Facts:
    """Plain JSON values. Their names are part of the file format."""

    recipe: dict[str, Any]
    seed: int
    set_size: int
    seed_accuracy: float
    seed_class_mix: list[float]
    validation_rmse: dict[str, float]
    method: str
    interval_reach: float | None
    seed_images: int | None = None
    command: str | None = None


@dataclass(frozen=True, eq=False)
class Fitted:
    classifier: Classifier
    fingerprint: Arrays
    methods: Methods
    representation_states: dict[str, Arrays]
    estimator_states: dict[str, Arrays]
    coverage: Arrays
    metaset: Table
    facts: Facts
    notices: tuple[Notice, ...]
    gallery: Gallery | None
    traces: dict[str, Trace]
    labels: Arrays


def write_fitted(fitted: Fitted, path: PathLike) -> None:
    model, second = fitted.classifier.model, fitted.classifier.second
    model_description, weights = pack_model(model) if can_be_stored(model) else (None, {})
    table = pack_table(fitted.metaset)
    gallery = pack_gallery(fitted.gallery) if fitted.gallery else Content({}, {})
    description = {
        "model": model_description,
        "metric": fitted.classifier.metric,
        "preprocessing": asdict(fitted.classifier.preprocessing),
        "probabilities": fitted.classifier.probabilities,
        "second_model": None if second is None else {"probabilities": second.probabilities},
        "class_names": fitted.classifier.class_names,
        "onnx": model.options if isinstance(model, OnnxModel) else None,
        "gallery": gallery.description,
        "views": fitted.classifier.views,
        "bfloat16": fitted.classifier.bfloat16,
        "representations": {each.name: each.version for each in fitted.methods.representations},
        "estimators": {each.name: each.version for each in fitted.methods.estimators},
        **table.description,
        "facts": asdict(fitted.facts),
        "notices": [asdict(notice) for notice in fitted.notices],
    }
    arrays = {
        **prefixed("model", weights),
        **prefixed("fingerprint", fitted.fingerprint),
        **prefixed("companion", fitted.classifier.companion or {}),
        **prefixed("coverage", fitted.coverage),
        **prefixed("gallery", gallery.arrays),
        **prefixed("traces", pack_traces(fitted.traces)),
        **prefixed("labels", fitted.labels),
        **table.arrays,
    }
    for name, state in fitted.representation_states.items():
        arrays |= prefixed(f"representation/{name}", state)
    for name, state in fitted.estimator_states.items():
        arrays |= prefixed(f"estimator/{name}", state)
    write_container(path, "evaluator", _FORMAT_VERSION, description, arrays)


def read_fitted(path: PathLike, model: Any, second_model: Any, available: Methods) -> Fitted:
    description, arrays = read_container(path, "evaluator", _FORMAT_VERSION)
    methods = Methods(
        _find(description["representations"], available.representations, "representation"),
        _find(description["estimators"], available.estimators, "estimator"),
    )
    if model is None and description["model"] is None:
        raise InputError(
            f"{path} was fitted for a model of your own, which it does not hold. "
            "Name that model again, with --model or as in autoeval.load(path, model=...)."
        )
    if is_path(model):
        model = load_onnx(model, **description.get("onnx") or {})
    preprocessing, second = Preprocessing(**description["preprocessing"]), None
    if description["second_model"] is not None:
        if second_model is None:
            raise InputError(
                f"{path} was fitted with a second model. Pass it again: load(path, second_model=...)."
            )
        second = Classifier(
            adapted(second_model, preprocessing.shape), preprocessing, **description["second_model"]
        )
    held = unpack_model(description["model"], under("model", arrays)) if model is None else model
    names = description.get("class_names", held.classes if isinstance(held, Network) else None)
    classifier = (Segmenter if description.get("metric") == Segmenter.metric else Classifier)(
        adapted(held, preprocessing.shape),
        preprocessing,
        description["probabilities"],
        under("companion", arrays) or None,
        second,
        description["views"],
        description.get("bfloat16", False),
        names and tuple(names),
    )
    fingerprint = under("fingerprint", arrays)
    if model is not None or second is not None:
        check_fingerprint(classifier, fingerprint)
    return Fitted(
        classifier,
        fingerprint,
        methods,
        {each.name: under(f"representation/{each.name}", arrays) for each in methods.representations},
        {each.name: under(f"estimator/{each.name}", arrays) for each in methods.estimators},
        under("coverage", arrays),
        unpack_table(Content(description, arrays)),
        Facts(**description["facts"]),
        tuple(Notice(**notice) for notice in description["notices"]),
        unpack_gallery(Content(described, under("gallery", arrays)))
        if (described := description.get("gallery"))
        else None,
        unpack_traces(under("traces", arrays)),
        under("labels", arrays),
    )


def _find(versions: dict[str, int], available: Sequence[Method], kind: str) -> tuple[Method, ...]:
    known = {(each.name, each.version): each for each in available}
    for name, version in versions.items():
        if (name, version) not in known:
            raise InputError(
                f"The evaluator uses version {version} of the {kind} {name!r}. If that is your own, pass it "
                f"again: autoeval.load(path, {kind}s=[...]). If not, upgrade autoeval."
            )
    return tuple(known[key] for key in versions.items())
