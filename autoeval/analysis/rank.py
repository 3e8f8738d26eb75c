"""`rank`: orders several models by their estimated accuracy on one unlabelled target."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from autoeval.core.errors import InputError, report_guess
from autoeval.evaluator.evaluator import Evaluator
from autoeval.evaluator.fit import FitRequest, learn, request_for
from autoeval.evaluator.opinions import SharedWork, probe_suffices
from autoeval.evaluator.results import Estimate
from autoeval.methods.probe import ENCODER_AGREEMENT
from autoeval.models.pytorch import sharing_normalisation


@dataclass(frozen=True)
class RankedModel:
    """One model's place in the result of `rank`.

    Attributes:
        name: The model's name.
        value: Its estimated accuracy or Dice on the target.
        interval: The 90% interval of `value`. The models' errors are alike, so their order is surer than
            overlapping intervals suggest.
        seed_accuracy: Its true accuracy or Dice on the seed set.
        estimate: The whole estimate, with its warnings. With "encoder_agreement", only the Fréchet distance
            can give the warning `outside_metaset`.
    """

    name: str
    value: float
    interval: tuple[float, float] | None
    seed_accuracy: float
    estimate: Estimate = field(repr=False)


def rank(
    models: Mapping[str, Any],
    images: Any,
    labels: Any,
    target: Any,
    *,
    class_prior: Any = None,
    **options: Any,
) -> list[RankedModel]:
    """Orders models or checkpoints by their estimated accuracy on a target that has no labels.

    All models get the same shifted images. Those that take the same image format also share the encoder's
    work and the companion, and only one estimator is fitted for each.

    With an encoder that is good on the classes, that estimator is "encoder_agreement". It judges all models
    by the same labels, and so orders them better than an estimator that is trained for each. Otherwise it is
    the default of `fit`. Give `method` to choose. Each value is what `fit` would give with that method.

    Args:
        models: A dict from names to models, each as in `fit`. None may have been trained on the seed set.
        images: The seed set, as in `fit`.
        labels: Its labels, or None if the path in `images` holds them.
        target: The unlabelled images, as in `Evaluator.estimate`.
        class_prior: The target's class mix, as in `Evaluator.estimate`.
        **options: Any other arguments of `fit` except `metaset`. They hold for every model. If some models
            are bare PyTorch modules, `mean` and `std` are for those alone.

    Returns:
        A row for each model, with the best first.
    """
    requests = requests_for(models, images, labels, **options)
    next(iter(requests.values())).choice.task.open_images(target)  # A wrong path fails before any fit.
    rows = []
    for name, evaluator in fit_all(requests, SharedWork()).items():
        with _naming(name):
            result = evaluator.estimate(target, class_prior=class_prior)
        rows.append(RankedModel(name, result.value, result.interval, evaluator.seed_accuracy, result))
    return sorted(rows, key=lambda row: -row.value)


def requests_for(
    models: Mapping[str, Any], images: Any, labels: Any, **options: Any
) -> dict[str, FitRequest]:
    """Checks the arguments, and tries every model on a few images."""
    if not isinstance(models, Mapping) or not models or not all(isinstance(name, str) for name in models):
        raise InputError("The models must be a dict from names to models.")
    if options.get("metaset") is not None:
        raise InputError("rank stores no meta-sets. To resume or reuse a model's, call fit with `metaset`.")
    requests, preferred = {}, None if options.get("method") else ENCODER_AGREEMENT.name
    for (name, model), is_normalised in zip(
        models.items(), sharing_normalisation(list(models.values())), strict=True
    ):
        with _naming(name):
            own = options if is_normalised else options | {"mean": None, "std": None}
            request = request_for(model, images, labels, **own)
            _try_model(request)
        choice = replace(request.choice, headline_alone=True, method_with_encoder=preferred)
        requests[name] = replace(request, choice=choice)
    if len({each.choice.task.metric.name for each in requests.values()}) > 1:
        raise InputError("The models must all be classifiers, or all be segmenters.")
    return requests


def fit_all(requests: dict[str, FitRequest], shared: SharedWork) -> dict[str, Evaluator]:
    """Fits an evaluator for each model. All get the same estimator."""
    evaluators, is_probe_good = dict[str, Evaluator](), True

    def fit(name: str, request: FitRequest, by_agreement: bool) -> bool:
        """Returns whether the encoder's probe is good enough to judge this model."""
        report_guess(f"Model {list(requests).index(name) + 1} of {len(requests)}: {name}.")
        if not by_agreement:
            request = replace(request, choice=replace(request.choice, method_with_encoder=None))
        with _naming(name):
            generated = request.generate(request.read(), shared)
            evaluators[name] = Evaluator(learn(generated))
        return probe_suffices(generated.clean)

    for name, request in requests.items():
        is_probe_good &= fit(name, request, is_probe_good)
    for name, request in requests.items():
        if not is_probe_good and evaluators[name].method != request.choice.method:
            fit(name, request, False)
    return evaluators


def _try_model(request: FitRequest) -> None:
    source = request.choice.task.open_images(request.labelled.images, "labelled images")
    request.model.adapted(request.model.preprocessing_for(source))


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
