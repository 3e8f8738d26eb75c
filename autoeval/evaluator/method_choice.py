"""Chooses an evaluator's representations and estimators: the task's, the extra scores and the user's."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from autoeval.core.defaults import given_or
from autoeval.core.errors import InputError, listed
from autoeval.estimators.base import Estimator, check_requirements
from autoeval.models.named import COMPANION, ENCODER, SECOND
from autoeval.representations.base import Representation
from autoeval.tasks.base import Task
from autoeval.tasks.methods import Methods, check_names, joined, needed_for, own_methods


@dataclass(frozen=True, eq=False)
class MethodChoice:
    """The methods that the arguments of `fit` ask for.

    Attributes:
        extra: The methods that `extra_scores` switches on.
        own: The user's representations and estimators.
        method: The name of the estimator behind `Estimate.value`.
        headline_alone: Whether to leave out all that this estimator and its interval do not need.
        method_with_encoder: An estimator that takes the place of `method` if the fit has an encoder.
    """

    task: Task
    extra: Methods
    own: Methods
    method: str | None
    headline_alone: bool = False
    method_with_encoder: str | None = None

    def for_models(self, models: Collection[str]) -> "MethodChoice":
        return replace(self, method=self.method_with_encoder or self.method) if ENCODER in models else self

    def methods_for(self, models: Collection[str], versions: Mapping[str, int] | None = None) -> Methods:
        """Returns the methods, given the models' names and the versions in any stored meta-set."""
        methods = self._all_methods(models, versions or {})
        # A user's estimator may read columns that it does not name.
        is_own = self.method in [each.name for each in self.own.estimators]
        if not self.headline_alone or is_own or self.task.essential_columns is None:
            return methods
        return _for_one_estimator(methods, self.method, self.task.essential_columns)

    def _all_methods(self, models: Collection[str], versions: Mapping[str, int]) -> Methods:
        with_own = self.task.defaults_joined_by(self.own.representations, models, versions)
        return joined([self.task.methods_for(models, versions), self.extra, self.own, with_own])

    @property
    def is_thorough(self) -> bool:
        """Whether the fit checks the label rules, and draws the sets that reports show."""
        return self.method is not None and not self.headline_alone

    @property
    def required_models(self) -> set[str]:
        return {
            name
            for each in (*self.extra.representations, *self.own.representations)
            for name in each.requires
        }

    @property
    def may_read_companion(self) -> bool:
        """Whether the user's choices may need the companion. An estimator that names no columns may."""
        columns = [name for each in self.own.estimators for name in each.requires or [COMPANION]]
        names = [*columns, *self.required_models, self.method or ""]
        return any(COMPANION in name or name == "signals" or "clustered" in name for name in names)

    def check(self, models: Collection[str]) -> None:
        """Raises `InputError` if a method is unknown, or requires a model or column that is missing."""
        representations, estimators = methods = self._all_methods(models, {})
        check_names(methods)
        check_models(representations, models)
        for estimator in estimators:
            check_requirements(estimator, {each.name: each.entries for each in representations})
        if self.method not in (None, *(names := [each.name for each in estimators])):
            raise InputError(f"There is no estimator {self.method!r}. There are: {listed(names, 50)}.")


def check_models(representations: Sequence[Representation], models: Collection[str]) -> None:
    for representation in representations:
        if lacking := [name for name in representation.requires if name not in models]:
            raise InputError(
                f"The representation {representation.name} requires the model {lacking[0]}, and this fit "
                f"has only: {listed(list(models))}."
            )


def _for_one_estimator(methods: Methods, name: str | None, essential: Collection[str]) -> Methods:
    """Keeps what one estimator reads, the `essential` columns, and the estimators that then cost nothing."""
    read = needed_for([each for each in methods.estimators if each.name == name], methods.representations)
    kept = [each for each in methods.representations if each in read or each.name in essential]

    def is_free(estimator: Estimator) -> bool:
        return estimator.fit is None and set(needed_for([estimator], methods.representations)) <= set(kept)

    return Methods(tuple(kept), tuple(e for e in methods.estimators if e.name == name or is_free(e)))


def choose_methods(
    task: Task,
    representations: Sequence[Representation] = (),
    estimators: Sequence[Estimator] = (),
    extra_scores: Sequence[str] = (),
    method: str | None = None,
) -> MethodChoice:
    """Checks the arguments of `fit` that select methods."""
    task.refuse_other_options(extra_scores=bool(extra_scores))
    if not isinstance(extra_scores, Sequence) or not all(
        name in list(task.extra_scores) for name in extra_scores
    ):
        raise InputError(
            f"extra_scores must be a list of names from {list(task.extra_scores)}; got {extra_scores!r}."
        )
    own = own_methods(representations, estimators)
    extra = joined([Methods(), *(task.extra_scores[name] for name in dict.fromkeys(extra_scores))])
    # Only names in use are taken, so that a later release's new methods break no program.
    check_names(joined([task.methods_for((COMPANION, SECOND), {}), extra, own]))
    return MethodChoice(task, extra, own, given_or(method, task.method))
