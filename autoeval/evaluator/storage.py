"""Writes and reads the evaluator file."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from autoeval.core.defaults import given_or
from autoeval.core.errors import InputError, Notice
from autoeval.core.storage import (
    Arrays,
    Content,
    PathLike,
    pack_states,
    prefixed,
    read_container,
    under,
    write_container,
)
from autoeval.data.preprocessing import Preprocessing, stored_preprocessing
from autoeval.evaluator.checks import pack_overlap_keys, unpack_overlap_keys
from autoeval.evaluator.state import EvaluatorState, FitRecord, Learned
from autoeval.io.readers import is_path
from autoeval.metaset.gallery import pack_gallery, unpack_gallery
from autoeval.metaset.identity import check_fingerprint, probe_images, take_fingerprint
from autoeval.metaset.representation import Representation
from autoeval.metaset.table import pack_table, unpack_table
from autoeval.methods.estimator import Estimator
from autoeval.models.adapters import as_model
from autoeval.models.inspection import GivenModel
from autoeval.models.model import (
    COMPANION,
    ENCODER,
    MAIN,
    SECOND,
    VIEWS,
    Batching,
    Model,
    Models,
    batched_together,
    on_views,
)
from autoeval.models.networks.files import can_be_stored, pack_model, unpack_model
from autoeval.models.onnx import OnnxModel
from autoeval.models.outputs import ClassScores
from autoeval.models.published import Normalisation
from autoeval.models.pytorch import TorchModel, is_torch_model, torch_model
from autoeval.opinions.companion import companion_model
from autoeval.opinions.encoder import EncoderWeights, encoder_model, stored_encoder, weights_record
from autoeval.tasks.choice import stored_task
from autoeval.tasks.task import Methods, Task, joined

_FORMAT_VERSION = 1

# The key in the file for each of a label's numbers in `Learned`.
_LABEL_KEYS = {
    "seed_value": "seed_dice",
    "scatter": "scatter",
    "seed_subjects": "subjects",
}

Method = TypeVar("Method", Representation, Estimator)


def write_state(state: EvaluatorState, path: PathLike) -> None:
    models, table = _pack_models(state.models), pack_table(state.metaset)
    gallery = pack_gallery(state.gallery, state.record.saves_pictures) if state.gallery else Content({}, {})
    fingerprint, count = state.fingerprint, len(state.fingerprint["probes"])
    # An older evaluator's probes were blended from the user's images.
    if not np.array_equal(fingerprint["probes"], probe_images(count, state.model.preprocessing)):
        fingerprint = take_fingerprint(state.models, count)
    overall = state.learned[None].error_quantiles.get(state.record.method) if None in state.learned else None
    description = {
        "task": state.task.name,
        "metric": state.task.metric.name,
        **models.description,
        "gallery": gallery.description,
        "representations": {each.name: each.version for each in state.methods.representations},
        "estimators": {each.name: each.version for each in state.methods.estimators},
        **table.description,
        "facts": {**asdict(state.record), "interval_reach": overall},
        "notices": [asdict(notice) for notice in state.notices],
    }
    arrays = {
        **models.arrays,
        **prefixed("fingerprint", fingerprint),
        **prefixed("gallery", gallery.arrays),
        **prefixed("traces", pack_overlap_keys(state.overlap_keys)),
        **pack_states("representation", state.representation_states),
        **table.arrays,
    }
    for label, learned in state.learned.items():
        arrays |= _pack_learned(learned, label, state.record.method)
    write_container(path, "evaluator", _FORMAT_VERSION, description, arrays)


def read_state(
    path: PathLike,
    model: Any,
    second_model: Any,
    encoder: Any,
    user_methods: Methods,
    user_task: Task | None,
    batch_size: int | None = None,
    mean: Any = None,
    std: Any = None,
) -> EvaluatorState:
    content = description, arrays = read_container(path, "evaluator", _FORMAT_VERSION)
    task = stored_task(description, user_task)
    model = given_or(model, (description.get("pytorch") or {}).get("name"))
    second_model = given_or(second_model, (description.get("second_pytorch") or {}).get("name"))
    models = _unpack_models(content, task, path, model, second_model, mean, std)
    if (record := description.get("encoder")) is not None:
        models = {**models, ENCODER: _unpack_encoder(record, path, encoder, models[MAIN].preprocessing)}
    models = batched_together(models, Batching(batch_size))
    # The user's methods come last, so they win if a later release adds a built-in one of the same name.
    built_in = task.methods_for(models, description["representations"])
    with_own = task.defaults_joined_by(user_methods.representations, models, description["representations"])
    available = joined([task.superseded, built_in, *task.extra_scores.values(), user_methods, with_own])
    methods = Methods(
        _find(description["representations"], available.representations, "representation"),
        _find(description["estimators"], available.estimators, "estimator"),
    )
    fingerprint = under("fingerprint", arrays)
    if model is not None or SECOND in models or record == {}:
        check_fingerprint(models, fingerprint)
    gallery = description.get("gallery")
    return EvaluatorState(
        task=task,
        models=models,
        fingerprint=fingerprint,
        methods=methods,
        representation_states={
            each.name: under(f"representation/{each.name}", arrays) for each in methods.representations
        },
        learned=_unpack_learned(content),
        metaset=unpack_table(content),
        record=FitRecord(
            **{name: value for name, value in description["facts"].items() if name != "interval_reach"}
        ),
        notices=tuple(Notice(**notice) for notice in description["notices"]),
        gallery=unpack_gallery(Content(gallery, under("gallery", arrays))) if gallery else None,
        overlap_keys=unpack_overlap_keys(under("traces", arrays)),
    )


def _pack_models(models: Models) -> Content:
    main, second = models[MAIN], models.get(SECOND)
    network, weights = pack_model(main.original) if can_be_stored(main.original) else (None, {})
    description = {
        "model": network,
        "preprocessing": main.preprocessing.to_dict(),
        "probabilities": main.output.probabilities,
        "output_layout": main.output.layout,
        "on_host": main.on_host_asked,
        "bfloat16": main.bfloat16,
        "class_names": main.class_names,
        "onnx": main.original.options if isinstance(main.original, OnnxModel) else None,
        "pytorch": _torch_record(main),
        "second_model": None if second is None else {"probabilities": second.output.probabilities},
        "second_pytorch": second and _torch_record(second),
        "views": VIEWS in models,
        "encoder": weights_record(models[ENCODER]) if ENCODER in models else None,
    }
    companion = models[COMPANION].params if COMPANION in models else {}
    return Content(description, prefixed("model", weights) | prefixed(COMPANION, companion))


def _torch_record(model: Model) -> dict[str, Any] | None:
    module = model.original
    return {"name": module.name, **module.normalisation._asdict()} if isinstance(module, TorchModel) else None


def _as_recorded(model: Any, record: dict[str, Any] | None, mean: Any = None, std: Any = None) -> Any:
    """Gives a PyTorch module the normalisation that it had in `fit`. Any other model stays as it is."""
    if not is_torch_model(model):
        return model
    if record and record["name"] and model == record["name"].partition("@")[0]:
        model = record["name"]  # With its revision.
    stored = Normalisation(record["mean"], record["std"], record["bgr"]) if record else None
    return torch_model(model, mean, std, stored)


def _unpack_models(
    content: Content, task: Task, path: PathLike, model: Any, second_model: Any, mean: Any, std: Any
) -> Models:
    """Rebuilds the evaluator's models. A file holds no code, so the user passes their models again."""
    description, arrays = content
    if model is None and description["model"] is None:
        raise InputError(
            f"{path} was fitted for a model of your own, which it does not hold. "
            "Name that model again, with --model or as in autoeval.load(path, model=...)."
        )
    if second_model is None and description["second_model"] is not None:
        raise InputError(
            f"{path} was fitted with a second model. Pass it again: load(path, second_model=...)."
        )
    model = _as_recorded(model, description.get("pytorch"), mean, std)
    if model is None:
        model = unpack_model(description["model"], under("model", arrays))
    elif is_path(model) and description.get("onnx"):
        model = OnnxModel(Path(model), description["onnx"], is_stored=True)

    convert, on_host = stored_preprocessing(description["preprocessing"]), description.get("on_host")
    bfloat16 = description.get("bfloat16", False)
    main = GivenModel(model, on_host=on_host, bfloat16=bfloat16, mean=mean, std=std).adapted(convert)
    names = description.get("class_names", main.class_names)
    output = task.output_format(description["probabilities"], description.get("output_layout"))
    models = {MAIN: replace(main, output=output, class_names=names and tuple(names))}
    if second := description["second_model"]:
        adapted = as_model(
            _as_recorded(second_model, description.get("second_pytorch")), convert, on_host or None
        )
        models[SECOND] = replace(adapted, output=ClassScores(**second))
    if description["views"]:
        models[VIEWS] = on_views(models[MAIN])
    if companion := under(COMPANION, arrays):
        models[COMPANION] = companion_model(companion, convert)
    return models


def _unpack_encoder(record: dict[str, Any], path: PathLike, given: Any, convert: Preprocessing) -> Model:
    if record and callable(given):
        raise InputError(f"{path} was fitted with the encoder {record['name']}, and not with a function.")
    if record:
        return stored_encoder(EncoderWeights(**record), given, convert)
    if not callable(given):
        raise InputError(
            f"{path} was fitted with an encoder of your own. Pass it again: load(path, encoder=...)."
        )
    return encoder_model(given, convert)


def _pack_learned(learned: Learned, label: int | None, method: str) -> Arrays:
    suffix = _key_suffix(label)
    arrays = pack_states("estimator", {name + suffix: state for name, state in learned.states.items()})
    arrays |= prefixed(f"coverage{suffix}", learned.novelty)
    arrays |= {f"quantile/{name}{suffix}": np.asarray(each) for name, each in learned.error_quantiles.items()}
    if label is not None:
        numbers = {key: getattr(learned, name) for name, key in _LABEL_KEYS.items()}
        numbers["reach"] = learned.error_quantiles.get(method)
        arrays |= {
            f"labels{suffix}/{key}": np.asarray(value) for key, value in numbers.items() if value is not None
        }
    return arrays


def _unpack_learned(content: Content) -> dict[int | None, Learned]:
    description, arrays = content
    facts, learned = description["facts"], {}
    labels: list[int | None] = [*sorted({int(name.partition("/")[0]) for name in under("labels", arrays)})]
    for label in labels or [None]:
        suffix = _key_suffix(label)
        states = {name: under(f"estimator/{name}{suffix}", arrays) for name in description["estimators"]}
        label_numbers = under(f"labels{suffix}", arrays)
        # The headline's quantile has a place of its own, and older files have no others.
        stored = {name: arrays.get(f"quantile/{name}{suffix}") for name in states}
        stored[facts["method"]] = label_numbers.get("reach", facts["interval_reach"])
        quantiles = {name: float(value) for name, value in stored.items() if value is not None}
        overall = Learned(states, under(f"coverage{suffix}", arrays), facts["seed_accuracy"], quantiles)
        learned[label] = overall._replace(
            **{name: label_numbers[key].item() for name, key in _LABEL_KEYS.items() if key in label_numbers}
        )
    return learned


def _key_suffix(label: int | None) -> str:
    """Returns the suffix that marks the keys of one label's arrays."""
    return "" if label is None else f"/{label}"


def _find(versions: dict[str, int], available: Sequence[Method], kind: str) -> tuple[Method, ...]:
    """Looks up each stored name and version among the available methods."""
    known = {(each.name, each.version): each for each in available}
    for name, version in versions.items():
        if (name, version) not in known:
            raise InputError(
                f"The evaluator uses version {version} of the {kind} {name!r}. If that is your own, pass it "
                f"again: autoeval.load(path, {kind}s=[...]), or --parts FILE.py. If not, upgrade autoeval."
            )
    return tuple(known[key] for key in versions.items())
