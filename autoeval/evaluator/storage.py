"""Writes and reads the evaluator file."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from autoeval import migrations
from autoeval.core.errors import InputError, Notice, naming
from autoeval.core.options import ModelOptions
from autoeval.core.paths import is_path
from autoeval.core.storage import (
    Content,
    PathLike,
    pack_states,
    prefixed,
    under,
    unpack_states,
)
from autoeval.data.preprocessing import stored_preprocessing
from autoeval.evaluator.config import with_joined_defaults
from autoeval.evaluator.overlap import pack_overlap_keys, unpack_overlap_keys
from autoeval.evaluator.state import EvaluatorState, FitRecord, Learned, fingerprint_of
from autoeval.metaset.gallery import pack_gallery, unpack_gallery
from autoeval.metaset.identity import check_fingerprint
from autoeval.metaset.representation import Representation
from autoeval.metaset.table import pack_table, unpack_table
from autoeval.methods.builtin import Methods, joined
from autoeval.methods.estimator import Estimator
from autoeval.methods.tuning import Tuning
from autoeval.models.inspection import GivenModel, as_recorded, torch_record
from autoeval.models.model import MAIN, Model, batched_together
from autoeval.models.networks.files import can_be_stored, pack_model, unpack_model
from autoeval.models.onnx import OnnxModel
from autoeval.opinions.opinion import among, users_models
from autoeval.tasks.choice import stored_task
from autoeval.tasks.task import Task

Method = TypeVar("Method", Representation, Estimator)


def write_state(state: EvaluatorState, path: PathLike) -> None:
    model, table = _pack_model(state.model), pack_table(state.metaset)
    opinions = {
        opinion.name: opinion.pack(state.models[opinion.name])
        for opinion in among(state.task.opinions, state.models)
    }
    gallery = pack_gallery(state.gallery, state.record.saves_pictures) if state.gallery else Content({}, {})
    description = {
        "task": state.task.name,
        "metric": state.task.metric.name,
        **model.description,
        "opinions": {name: packed.description for name, packed in opinions.items()},
        "representations": {
            representation.name: representation.version for representation in state.methods.representations
        },
        "estimators": {estimator.name: estimator.version for estimator in state.methods.estimators},
        "labels": [{"label": label, **_numbers_of(learned)} for label, learned in state.learned.items()],
        **table.description,
        "gallery": gallery.description,
        "facts": asdict(state.record),
        "notices": [asdict(notice) for notice in state.notices],
    }
    arrays = {
        **model.arrays,
        **{
            key: array
            for name, packed in opinions.items()
            for key, array in prefixed(name, packed.arrays).items()
        },
        **prefixed("fingerprint", state.fingerprint or fingerprint_of(state.task, state.models)),
        **prefixed("gallery", gallery.arrays),
        **prefixed("traces", pack_overlap_keys(state.overlap_keys)),
        **pack_states("representation", state.representation_states),
        **table.arrays,
    }
    for label, learned in state.learned.items():
        arrays |= pack_states(
            "estimator", {name + _suffix(label): state for name, state in learned.states.items()}
        )
        arrays |= prefixed(f"coverage{_suffix(label)}", learned.novelty)
    migrations.write(path, "evaluator", Content(description, arrays))


def read_state(
    path: PathLike, given: Mapping[str, Any], own: Methods, user_task: Task | None, options: ModelOptions
) -> EvaluatorState:
    """A file holds no code, so the user passes their models again. `given` has them by name."""
    content = description, arrays = migrations.read(path, "evaluator")
    fitted = {
        *description["representations"],
        *(key.partition("/")[0] for key in under("representation", arrays)),
    }
    task = stored_task(description["task"], description["metric"], user_task, fitted)
    record = FitRecord(**description["facts"] | {"tuning": Tuning().changed(description["facts"]["tuning"])})

    main = _unpack_model(content, task, path, given[MAIN], options)
    models = {MAIN: main}
    for opinion in among(task.opinions, description["opinions"]):
        packed = Content(description["opinions"][opinion.name], under(opinion.name, arrays))
        models[opinion.name] = opinion.unpack(packed, main, given.get(opinion.name), path)
    others = users_models(task.opinions, models)
    if others or given[MAIN] is not None or description["model"] is None:
        check_fingerprint(main, others, under("fingerprint", arrays))

    # The user's methods come last, so they win if a later release adds a built-in one of the same name.
    own = with_joined_defaults(own, task, models, record.tuning)
    available = joined([task.methods(models, record.tuning), *task.extra_scores.values(), own])
    methods = Methods(
        _find(description["representations"], available.representations, "representation"),
        _find(description["estimators"], available.estimators, "estimator"),
    )
    gallery = description["gallery"]
    return EvaluatorState(
        task=task,
        models=batched_together(models, main.batching),
        fingerprint=None,
        methods=methods,
        representation_states=unpack_states("representation", sorted(fitted), arrays),
        learned=dict(_unpack_learned(content, **numbers) for numbers in description["labels"]),
        metaset=unpack_table(content),
        record=record,
        notices=tuple(Notice(**notice) for notice in description["notices"]),
        gallery=unpack_gallery(Content(gallery, under("gallery", arrays))) if gallery else None,
        overlap_keys=unpack_overlap_keys(under("traces", arrays)),
    )


def _pack_model(model: Model) -> Content:
    network, weights = pack_model(model.original) if can_be_stored(model.original) else (None, {})
    description: dict[str, Any] = {
        "model": network,
        "preprocessing": model.preprocessing.to_dict(),
        "probabilities": model.output.probabilities,
        "output_layout": model.output.layout,
        "on_host": model.on_host_asked,
        "bfloat16": model.bfloat16,
        "class_names": model.label_space.names,
        "onnx": model.original.options if isinstance(model.original, OnnxModel) else None,
        "pytorch": torch_record(model),
    }
    if model.restriction:
        description["restriction"] = {"outputs": model.restriction.outputs, "kept": model.restriction.kept}
    if model.thresholds:
        description["thresholds"] = model.thresholds
    return Content(description, prefixed("model", weights))


def _unpack_model(content: Content, task: Task, path: PathLike, model: Any, options: ModelOptions) -> Model:
    description, arrays = content
    model = as_recorded(model, description["pytorch"], options.mean, options.std)
    if model is None and description["model"] is None:
        raise InputError(
            f"{path} was fitted for a model of your own, which it does not hold. "
            "Name that model again, with --model or as in autoeval.load(path, model=...)."
        )
    if model is None:
        model = unpack_model(description["model"], under("model", arrays))
    elif is_path(model) and description["onnx"]:
        model = OnnxModel(Path(model), description["onnx"], is_stored=True)
    given = GivenModel.of(
        model, vars(options) | {name: description[name] for name in ("on_host", "bfloat16")}
    )
    output, names = (
        task.output(description["probabilities"], description["output_layout"]),
        description["class_names"],
    )
    adapted = given.adapted(stored_preprocessing(description["preprocessing"]))
    whole = replace(adapted, output=output, class_names=names and tuple(names))
    if stored := description.get("restriction"):
        if whole.classes != stored["outputs"]:
            raise InputError(
                f"This evaluator was fitted for another model, with {stored['outputs']:,} outputs."
            )
        whole = whole.restricted(replace(whole.label_space, kept=tuple(stored["kept"])))
    with naming("This evaluator was fitted for another model"):
        return whole.deciding_at(description.get("thresholds"))


def _numbers_of(learned: Learned) -> dict[str, Any]:
    return {name: value for name, value in learned._asdict().items() if name not in ("states", "novelty")}


def _unpack_learned(content: Content, label: int | None, **numbers: Any) -> tuple[int | None, Learned]:
    description, arrays = content
    states = {name: under(f"estimator/{name}{_suffix(label)}", arrays) for name in description["estimators"]}
    return label, Learned(states, under(f"coverage{_suffix(label)}", arrays), **numbers)


def _suffix(label: int | None) -> str:
    """Marks the keys of one label's arrays."""
    return "" if label is None else f"/{label}"


def _find(versions: dict[str, int], available: Sequence[Method], kind: str) -> tuple[Method, ...]:
    """Looks up each stored name and version among the available methods."""
    known = {(method.name, method.version): method for method in available}
    for name, version in versions.items():
        if (name, version) not in known:
            raise InputError(
                f"The evaluator uses version {version} of the {kind} {name!r}. If that is your own, pass it "
                f"again: autoeval.load(path, {kind}s=[...]), or --parts FILE.py. If not, upgrade autoeval."
            )
    return tuple(known[key] for key in versions.items())
