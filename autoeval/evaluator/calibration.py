"""Fits estimators, and tests them on shifts that they have not seen, to calibrate their intervals."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from autoeval.core.defaults import with_default
from autoeval.core.errors import one_line
from autoeval.core.storage import Arrays
from autoeval.evaluator.checks import require_enough_sets
from autoeval.evaluator.config import Config
from autoeval.evaluator.metaset import Ingredients
from autoeval.metaset.generate import generate_table, row_maker
from autoeval.metaset.table import Table
from autoeval.methods.builtin import SLOW_TO_FIT
from autoeval.methods.estimator import Estimator, fit_states, sets_with_label
from autoeval.methods.intervals import Trials, calibrate, has_many_families, hold_out_families, trials_on
from autoeval.methods.tuning import Tuning
from autoeval.metrics.errors import rmse
from autoeval.shifts.plan import VALIDATION_EVERY
from autoeval.shifts.recipe import as_recipe
from autoeval.shifts.sampler import SetContents, make_sampler

_FEWEST_SETS, _MOST_SETS = 20, 100


class Fitted(NamedTuple):
    """Estimators' states and validation RMSEs, with their error quantiles and RMSEs on unseen shifts."""

    states: dict[str, Arrays]
    errors: dict[str, float]
    error_quantiles: dict[str, float]
    held_out_errors: dict[str, float]


@dataclass(frozen=True, eq=False)
class Calibration:
    """How estimators are fitted and given intervals.

    With a broad recipe, its families of shifts are held out in turn. A narrow recipe has too few families for
    that, so the estimators are tested on other sets. With neither, they get no interval.

    Attributes:
        own: The names of the user's estimators.
        headline: The one estimator that must get an interval.
        contents: Which of the meta-set's sets have which families, if the recipe is broad.
        other_sets: Sets from the task's default recipe, if it is narrow.
    """

    own: Collection[str]
    headline: str | None
    seed: int
    tuning: Tuning
    contents: SetContents | None = None
    other_sets: Table | None = None

    def fit(
        self, estimators: Sequence[Estimator], table: Table, whole: Table, label: int | None = None
    ) -> Fitted:
        """Fits on `table`, which is a label's part of the `whole` meta-set."""
        key, trials = jax.random.key(self.seed), dict[str, Trials]()
        if self.contents is not None:
            contents = self.contents.of(np.isin(whole.numbers, table.numbers))
            hold_out = partial(
                hold_out_families, table=table, contents=contents, key=key, groups=self.tuning.folds
            )
            built_in = [estimator for estimator in estimators if estimator.name not in self.own]
            slow = [
                method for method in built_in if method.name in SLOW_TO_FIT and method.name != self.headline
            ]
            trials |= hold_out([method for method in built_in if method not in slow])
            trials |= hold_out(slow, folds=self.tuning.slow_folds)
            # A user's estimator may keep its fit outside its state. So its folds run in turn, and the real
            # fit is last.
            for estimator in (estimator for estimator in estimators if estimator.name in self.own):
                with self._interval_optional(estimator):
                    trials |= hold_out([estimator], threads=1)
        states, errors = fit_states(estimators, table, key)
        if self.other_sets is not None:
            unseen = sets_with_label(self.other_sets, label)
            for estimator in estimators:
                with self._interval_optional(estimator):
                    trials[estimator.name] = trials_on(estimator, unseen, states[estimator.name])
        held_out = {
            name: rmse(found.estimates, found.accuracy)
            for name, found in trials.items()
            if len(found.estimates)
        }
        return Fitted(states, errors, {name: calibrate(trial) for name, trial in trials.items()}, held_out)

    @contextmanager
    def _interval_optional(self, estimator: Estimator) -> Iterator[None]:
        """An estimator may work on the whole meta-set, and fail on a part of it or on other shifts."""
        try:
            yield
        except Exception as error:  # It may be the user's code.
            if estimator.name == self.headline:
                raise
            logging.getLogger("autoeval").warning(
                f"The estimator {estimator.name} gets no interval: {one_line(error)}"
            )


def calibration_for(config: Config, made: Ingredients) -> Calibration:
    plain = Calibration(
        [estimator.name for estimator in config.own.estimators], config.headline, config.seed, config.tuning
    )
    sampler = made.row_maker.sampler
    if config.intervals is False:
        return plain
    if has_many_families(sampler.recipe):
        require_enough_sets(config, sampler)
        return replace(plain, contents=sampler.contents(config.numbers, config.set_size))
    return replace(plain, other_sets=_default_recipes_sets(config, made))


def _default_recipes_sets(config: Config, made: Ingredients) -> Table:
    """Generates some validation sets of the task's default recipe, under the user's label rules."""
    task, rows, narrow = config.task, made.row_maker, made.row_maker.sampler.recipe
    broad = replace(
        as_recipe(task.recipe), small=0, companion_images=narrow.companion_images, balanced=narrow.balanced
    )
    seed_images = made.unshifted.seed_set.images
    if seed_images.background is None:  # Deriving the masks again would take time and memory.
        seed_images = seed_images._replace(masks=with_default(seed_images.masks, rows.sampler.masks))
    sampler = make_sampler(narrow._restrict(broad), seed_images, config.backgrounds, config.seed)
    make_rows = row_maker(
        sampler, rows.models, rows.scorer, rows.reducer, task.calibration_set_size or config.set_size
    )
    count = int(np.clip(len(config.numbers) // VALIDATION_EVERY, _FEWEST_SETS, _MOST_SETS))
    return generate_table(make_rows, [index * VALIDATION_EVERY - 1 for index in range(1, count + 1)])
