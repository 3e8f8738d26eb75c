"""A fitted evaluator and its estimates."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from autoeval.core.defaults import given_or
from autoeval.core.errors import InputError, Notice, checked_seed, logged, whole_number
from autoeval.core.storage import PathLike
from autoeval.data.labels import asks_to_estimate, given_prior
from autoeval.data.sampling import sample_order
from autoeval.evaluator.checks import check_overlap
from autoeval.evaluator.estimating import TargetRun, check_distance, judge, ranked, with_class_scores
from autoeval.evaluator.known_labels import check_no_labels_lost, read_known, with_labels, write_chosen
from autoeval.evaluator.results import Estimate, gather_details
from autoeval.evaluator.state import EvaluatorState
from autoeval.evaluator.storage import read_state, write_state
from autoeval.io.datasets import read_subjects, subjects_beside
from autoeval.io.sources import ImageSource, with_bit_depth
from autoeval.metaset.reducer import Reducer
from autoeval.metaset.representation import Representation
from autoeval.metaset.summarise import RealRows, RealSet
from autoeval.metaset.table import Table
from autoeval.methods.estimator import Estimator
from autoeval.methods.few_labels import choose_by_strata
from autoeval.methods.signals import SIGNALS
from autoeval.shifts.ops.base import Op
from autoeval.shifts.recipe import DescriptionWithOps
from autoeval.tasks.task import Target, Task, own_methods

_CHECKED_FOR_OVERLAP = 10_000


class Evaluator:
    """Estimates one model's accuracy or Dice on unlabelled images. Get one from `fit` or `load`."""

    def __init__(self, state: EvaluatorState) -> None:
        self._state = state
        self._rows = RealRows(
            state.models, Reducer(state.methods.representations, state.representation_states)
        )

    def estimate(
        self,
        images: Any,
        *,
        class_prior: Any = None,
        labels: Any = None,
        groups: Any = None,
        bit_depth: int | None = None,
    ) -> Estimate:
        """Estimates the model's accuracy or Dice on one target.

        Args:
            images: An array with images of any size, or the path of a folder, a CSV table or an array file.
            class_prior: The target's class mix, or "estimate" if it is unknown and may be far from the
                seed set's. Give a weight for each class in the order of the logits, or a dict from classes to
                weights, in which a missing class has weight 0. By default it is the seed set's mix, or equal
                classes after a `balanced` fit. The estimators `ensemble`, `cot` and `cott` use it, as does
                the `class_mix` warning. For classifiers only.
            labels: The labels of up to 10,000 images that were picked at random, as a dict from file names or
                image numbers to labels, or as a CSV table. Or the filled table from `choose`. The interval
                then holds even if the sample sets are unlike the target. For classifiers only.
            groups: Each image's subject, as in `fit`. The interval then counts subjects, and not images.
            bit_depth: How many bits of the target's 16-bit files are in use. By default, as in `fit`.

        Returns:
            The estimate, with its interval and any warnings.
        """
        state, task, model = self._state, self._state.task, self._state.model
        task.refuse_other_options(class_prior=class_prior is not None, labels=labels is not None)
        source = with_bit_depth(task.open_images(images), bit_depth)
        known = None if labels is None else read_known(source, labels, model)
        subjects = read_subjects(images, source, groups)

        real, prior = self._run(source, class_prior, _CHECKED_FOR_OVERLAP)
        judged = judge(state, real, prior, subjects[real.indices].subject_ids if subjects else None)
        run = TargetRun(state, self._rows, source, prior)
        if known is not None:
            labelled = subjects or subjects_beside(labels, source)
            judged = with_labels(judged, known, run.judge, labelled.subject_ids if labelled else None)
        result, by_image = judged.result, judged.images
        if judged.breakdown:
            result = with_class_scores(result, judged.breakdown, task.label_names(model), self.method)
            result = replace(result, _images=run.image_table(judged.breakdown.images, real.indices))

        distance_warnings = list(check_distance(state, real))
        target = Target(
            model,
            source,
            real.row,
            result.images,
            prior,
            np.array(state.record.seed_class_mix, np.float32),
            state.learned,
            distance_warnings,
            asks_to_estimate(class_prior),
            state.record.seed_recall,
        )
        overlaps = check_overlap(real.signatures, subjects, "target's images", state.overlap_keys)
        return replace(
            result,
            warnings=[*source.notices, *overlaps, *task.check_target(target), *result.warnings],
            **task.composition(target)._asdict(),
            ranking=ranked(by_image, source) if by_image and task.metric.by_class else [],
            _details=gather_details(state, target, real.indices, by_image),
        )

    def choose(
        self,
        images: Any,
        count: int,
        out: PathLike,
        *,
        seed: int = 0,
        class_prior: Any = None,
        bit_depth: int | None = None,
    ) -> None:
        """Picks the images whose labels say most about a classifier's accuracy, as a table to fill in.

        Give the filled table to `estimate` as `labels`. Its rows are in random order, so you may stop early.

        Args:
            images: The target, as in `estimate`. Of more than 10,000 images, a random 10,000 are considered.
            count: How many images to pick.
            out: The CSV file to write. It has the columns `image`, an empty `label`, and `stands_for`, which
                is the image's weight. A file that anyone has added to is not overwritten.
            seed: The random seed.
            class_prior: The target's class mix, as in `estimate`.
            bit_depth: How many bits of the target's 16-bit files are in use, as in `estimate`.
        """
        state, rng = self._state, np.random.default_rng(checked_seed(seed))
        if "labels" not in state.task.options:
            raise InputError(f"`choose` is for classifiers, and the model is a {state.task.noun}.")
        source = with_bit_depth(state.task.open_images(images), bit_depth)
        count = whole_number("count", count, 1, min(len(source), SIGNALS.cap))
        check_no_labels_lost(out)
        judged = judge(state, *self._run(source, class_prior))
        if judged.by_image is None or (sample := judged.images) is None:
            raise InputError("`choose` needs an estimator that judges single images, and there is none.")
        logged(*source.notices)
        places, stands_for = choose_by_strata(sample.values, min(count, len(sample.values)), rng)
        write_chosen(
            out, source, sample.indices[places], stands_for.tolist(), state.task.label_names(state.model)
        )

    def _run(
        self, source: ImageSource, class_prior: Any, signature_count: int = 0
    ) -> tuple[RealSet, Float[np.ndarray, " k"]]:
        """Runs the models on a whole target. Also returns its class mix, as given, assumed or estimated."""
        state = self._state
        seed_mix = np.array(state.record.seed_class_mix, np.float32)
        prior = given_prior(class_prior, seed_mix, state.model.class_names)
        estimator = partial(state.task.estimate_prior, state.representation_states)
        real = self._rows.in_order(
            source,
            sample_order(len(source)),
            "the target",
            prior,
            signature_count,
            estimator if asks_to_estimate(class_prior) else None,
        )
        return real, given_or(real.class_prior, prior)

    def save(self, path: PathLike) -> None:
        """Writes the evaluator to a file, which `load` opens.

        A model from `train` or `load_resnet` is stored in the file. Pass any other model to `load` again.
        The file holds no picture of your images, unless `fit` had `pictures=True`.

        Args:
            path: The file to write.
        """
        write_state(self._state, path)

    @property
    def metric(self) -> str:
        """What is estimated: "accuracy" or "dice"."""
        return self._state.task.metric.name

    @property
    def method(self) -> str:
        """The name of the estimator behind `Estimate.value`."""
        return self._state.record.method

    @property
    def validation_rmse(self) -> dict[str, float]:
        """Each estimator's RMSE on the validation sets. The error on real shifts is usually larger."""
        return dict(self._state.record.validation_rmse)

    @property
    def seed_accuracy(self) -> float:
        """The model's accuracy on the unshifted seed set. For a segmenter, the mean Dice of its labels."""
        return self._state.record.seed_accuracy

    @property
    def settings(self) -> dict[str, Any]:
        """The fit's `recipe`, `seed` and `set_size` as JSON values, ready to pass to `draw_set`."""
        record = self._state.record
        recipe = DescriptionWithOps(copy.deepcopy(record.recipe))
        recipe.ops = self._state.own_ops
        return {
            "recipe": recipe if recipe.ops else dict(recipe),
            "seed": record.seed,
            "set_size": record.set_size,
        }

    @property
    def metaset(self) -> Table:
        """The table of the sample sets' numbers, true accuracies and representations.

        It leaves out the unshifted sets and the large columns. `load_metaset` gives the full table.
        """
        return self._state.metaset

    @property
    def warnings(self) -> list[Notice]:
        """The warnings that `fit` gave. Each has a stable `code` and a `message`."""
        return list(self._state.notices)

    def __repr__(self) -> str:
        return f"<Evaluator: {len(self.metaset):,} sets, method {self.method}>"


def load(
    path: PathLike,
    *,
    model: Any = None,
    second_model: Any = None,
    representations: Sequence[Representation] = (),
    estimators: Sequence[Estimator | Any] = (),
    task: Task | None = None,
    encoder: Any = None,
    batch_size: int | None = None,
    ops: Sequence[Op] = (),
    mean: Any = None,
    std: Any = None,
) -> Evaluator:
    """Opens a saved evaluator.

    The file holds no code, so pass again any model, representation or estimator of your own.

    Args:
        path: The file that `Evaluator.save` or `autoeval fit` wrote.
        model: The model, as in `fit`. It is checked to be the same one. The path of an ONNX file is opened
            with the options that it had in `fit`. A model from `train` or `load_resnet` is in the file
            already, and one that `fit` got as "hf:NAME" or "timm:NAME" is opened again by that name.
        second_model: The second model, if `fit` had one.
        representations: The representations that you passed to `fit`.
        estimators: The estimators that you passed to `fit`.
        task: The task, if it is not a built-in one.
        encoder: The encoder's function, if it was your own. For DINOv2, a folder with the same weights, if
            they cannot be had from where `fit` got them.
        batch_size: How many images the model gets at once, as in `fit`.
        ops: Your own ops in the recipe. They are needed only to draw its sets again from `settings`.
        mean: A PyTorch module's mean, as in `fit`. By default, the one that it had there.
        std: Likewise, its standard deviation.

    Returns:
        The evaluator, which gives the same estimates as before it was saved.
    """
    methods = own_methods(representations, estimators)
    state = read_state(path, model, second_model, encoder, methods, task, batch_size, mean, std)
    return Evaluator(replace(state, own_ops=tuple(ops)))
