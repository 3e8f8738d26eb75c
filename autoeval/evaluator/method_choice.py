"""Chooses an evaluator's representations and estimators: the task's, the extra scores and the user's."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from autoeval.core.defaults import given_or
from autoeval.core.errors import InputError, listed
from autoeval.estimators.base import Estimator, check_requirements
from autoeval.models.named import COMPANION, SECOND
from autoeval.representations.agreement import COMPANION_AGREEMENT
from autoeval.representations.base import Representation
from autoeval.tasks.base import Task
from autoeval.tasks.methods import Methods, check_names, joined, own_methods


@dataclass(frozen=True, eq=False)
class MethodChoice:
    """The methods that the arguments of `fit` ask for.

    Attributes:
        extra: The methods that `extra_scores` switches on.
        own: The user's representations and estimators.
        method: The name of the estimator behind `Estimate.value`.
    """

    task: Task
    extra: Methods
    own: Methods
    method: str | None

    def methods_for(self, models: Collection[str], versions: Mapping[str, int] | None = None) -> Methods:
        """Returns all methods, given the models' names and the versions in any stored meta-set."""
        return joined([self.task.methods_for(models, versions or {}), self.extra, self.own])

    @property
    def required_models(self) -> set[str]:
        return {
            name
            for each in (*self.extra.representations, *self.own.representations)
            for name in each.requires
        }

    @property
    def may_read_companion(self) -> bool:
        """Whether the user's choices may need the companion. Their own estimators need not say so."""
        return bool(self.own.estimators) or self.method == COMPANION_AGREEMENT.name

    def check(self, models: Collection[str]) -> None:
        """Raises `InputError` if a method is unknown, or requires a model or column that is missing."""
        representations, estimators = methods = self.methods_for(models)
        check_names(methods)
        for representation in representations:
            if lacking := [name for name in representation.requires if name not in models]:
                raise InputError(
                    f"The representation {representation.name} requires the model {lacking[0]}, and this fit "
                    f"has only: {listed(list(models))}."
                )
        for estimator in estimators:
            check_requirements(estimator, {each.name: each.entries for each in representations})
        if self.method not in (None, *(names := [each.name for each in estimators])):
            raise InputError(f"There is no estimator {self.method!r}. There are: {listed(names, 50)}.")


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
