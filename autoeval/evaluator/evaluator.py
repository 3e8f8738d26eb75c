"""A fitted evaluator and its estimates."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool

from autoeval.core.defaults import is_auto, with_default
from autoeval.core.errors import InputError, Notice, check_int, checked_seed, logged
from autoeval.core.options import ModelOptions
from autoeval.core.storage import PathLike
from autoeval.data.duplicates import PerceptualHashes, distinct_images, find_copies, perceptual_hashes
from autoeval.data.labels import asks_to_estimate, checked_prior
from autoeval.evaluator.alerts import baseline_of, baselines_by_day
from autoeval.evaluator.details import gather_details
from autoeval.evaluator.estimating import check_distance, judge, with_class_scores, with_doubt_on_the_mix
from autoeval.evaluator.known_labels import (
    Labeller,
    check_no_labels_lost,
    name_or_number,
    read_known,
    with_labels,
    write_chosen,
)
from autoeval.evaluator.overlap import check_overlap
from autoeval.evaluator.results import Estimate
from autoeval.evaluator.slices import Slicer, can_find_slices
from autoeval.evaluator.state import EvaluatorState
from autoeval.evaluator.storage import read_state, write_state
from autoeval.evaluator.streamed import KeptOutputs, StreamedTarget
from autoeval.evaluator.target_run import TargetRun, summarise_target
from autoeval.io.labelled import read_subjects, subjects_beside
from autoeval.io.loaders import open_loader
from autoeval.io.slice_names import slice_names
from autoeval.io.sources import ImageSource, with_bit_depth
from autoeval.io.streams import StreamImages
from autoeval.metaset.reducer import Reducer
from autoeval.metaset.representation import Representation
from autoeval.metaset.table import Table
from autoeval.metaset.targets import Prior, PriorEstimator, RealSet, Summariser
from autoeval.methods.builtin import own_methods
from autoeval.methods.ensemble import JOINT
from autoeval.methods.estimator import Estimator
from autoeval.methods.few_labels import choose_by_strata
from autoeval.methods.signals import MOST_JUDGED
from autoeval.models.model import MAIN
from autoeval.shifts.ops.op import Op
from autoeval.shifts.recipe import settings_for_drawing
from autoeval.tasks.task import Target, Task

_CHECKED_FOR_OVERLAP = 10_000


class Evaluator:
    """Estimates one model's accuracy or Dice on unlabelled images. Get one from `fit` or `load`."""

    def __init__(self, state: EvaluatorState) -> None:
        self._state = state
        self._summariser = Summariser(Reducer(state.methods.representations, state.representation_states))

    def estimate(
        self,
        images: Any,
        *,
        class_prior: Any = None,
        labels: Any = None,
        groups: Any = None,
        by: Any = None,
        bit_depth: int | None = None,
    ) -> Estimate:
        """Estimates the model's accuracy or Dice on one target.

        Args:
            images: Images of any sizes: an array; any iterable of images, pairs, dicts or batches, which is
                read once; or the path or address of a folder, a CSV table, an array file, Parquet files or
                tar shards. Labels that come with them are not used.
            class_prior: The target's class mix. Give a weight for each class in the order of the logits, or a
                dict from classes to weights, in which a missing class has weight 0. By default, `ensemble`
                reads the mix from the images as far as it can. Otherwise it assumes the seed set's, or equal
                classes after a `balanced` fit, as `cot` and `cott` always do. With "estimate", all three
                believe the images. For classifiers only.
            labels: The labels of up to 10,000 images that were picked at random, as a dict from file names or
                image numbers to labels, or as a CSV table. Or the filled table from `choose`. They inform
                the class mix first, and then the accuracy. For classifiers only.
            groups: Each image's subject, as in `fit`. The interval then counts subjects, and not images.
            by: Also estimates parts of the target, as `Estimate.slices`. Give "folder" for its subfolders, a
                column's name, or each image's value in a list or a dict. With "auto", it looks for groups
                of images on which the model probably fails. The other figures stay the same.
            bit_depth: How many bits of the target's 16-bit files are in use. By default, as in `fit`.

        Returns:
            The estimate, with its interval and any warnings.
        """
        state, task, model = self._state, self._state.task, self._state.model
        task.require(class_prior=class_prior is not None, labels=labels is not None)
        if (finds := is_auto(by)) and not can_find_slices(state):
            raise InputError(
                'by="auto" needs a classifier with features, an encoder or a companion, and this evaluator '
                'has none. Give "folder", a column or a value for each image.'
            )
        given_prior, source = self._prior(class_prior), self._open(images, bit_depth)
        known = None if labels is None else read_known(source, labels, model)
        subjects = read_subjects(images, source, groups)
        parts = None if by is None or finds else slice_names(source, by)

        kept = (
            None if parts is None else source.outputs if isinstance(source, StreamedTarget) else KeptOutputs()
        )
        real, phashes = self._run(source, given_prior, _CHECKED_FOR_OVERLAP, kept)
        distinct = distinct_images(phashes, len(real.indices)) if JOINT in real.row else None
        in_order = subjects[real.indices].subject_ids if subjects else None
        judged, tuning = judge(state, real, in_order, distinct), state.record.tuning
        slicer = Slicer(state, source, real, judged.table, given_prior, subjects, phashes, kept)
        slices = slicer.named(parts) if parts is not None else slicer.found if finds else {}
        if by_parts := slicer.without_false_unknowns():
            real, judged = by_parts, judge(state, by_parts, in_order, distinct)
        run = TargetRun(state, self._summariser, source, real.same_prior)
        if known is not None:
            labelled = subjects or subjects_beside(labels, source)
            judged = with_labels(judged, known, run.judge, tuning, labelled.subject_ids if labelled else None)
        result, table, by_image = judged.result, judged.table, judged.images
        seed_mix = np.array(state.record.seed_class_mix, np.float32)
        prior = (
            table.mix_over(model.classes)
            if table and table.mix_source != "assumed"
            else with_default(real.class_prior, seed_mix)
        )
        if table:
            result = with_class_scores(result, table, task.label_names(model), self.method, tuning)
            result = replace(result, _images=run.image_table(table.images, real.indices))
        if known is None and table and judged.by_image:
            names = [name_or_number(source, index) for index in table.indices.tolist()]
            classes, subject_ids = model.label_space, subjects.subject_ids if subjects else None
            result = replace(
                result, _labeller=Labeller(judged.by_image, table, names, classes, subject_ids, tuning)
            )
        # A change of the class mix alone moves a target far from the sample sets, and does the table no harm.
        is_harmless = table and table.doubt and table.doubt.is_unshifted
        distance_warnings = [] if is_harmless else list(check_distance(state, real))
        target = Target(
            state.models,
            source,
            real.row,
            result.images,
            prior,
            seed_mix,
            state.learned,
            distance_warnings,
            by_image,
            real.prior_source,
            state.record.seed_recall,
            state.representation_states,
            bool(table and table.doubt),
        )
        overlaps = check_overlap(phashes, subjects, "target's images", state.overlap_keys)
        assessment = task.assess(target)
        warnings = [
            *source.notices,
            *overlaps,
            *with_doubt_on_the_mix(result, table, assessment.warnings),
            *result.warnings,
        ]
        return replace(
            result,
            **assessment._replace(warnings=warnings)._asdict(),
            slices=slices,
            sliced_by=by if by is None or isinstance(by, str) else "values",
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
        state.task.require("choose")
        check_no_labels_lost(out)
        prior, source = self._prior(class_prior), self._open(images, bit_depth)
        count = check_int("count", count, 1, min(len(source), MOST_JUDGED))
        judged = judge(state, self._run(source, prior)[0])
        if judged.by_image is None or (sample := judged.images) is None:
            raise InputError("`choose` needs an evaluator of accuracy.")
        logged(*source.notices)
        places, sampling_weights = choose_by_strata(sample.values, min(count, len(sample.values)), rng)
        write_chosen(
            out,
            source,
            sample.indices[places],
            sampling_weights.tolist(),
            state.task.label_names(state.model),
        )

    def alerts(self, days: Iterable[Estimate]) -> list[bool]:
        """Says which estimates lie further below the usual level than chance explains, as `monitor` does.

        Args:
            days: This evaluator's estimates, in order of time. The first ones without a drop refine that
                level.

        Returns:
            Whether each has dropped.
        """
        days = list(days)
        if any(day.metric != self.metric for day in days):
            raise InputError(f"The estimates must be this evaluator's, whose metric is {self.metric}.")
        baselines = baselines_by_day(baseline_of(self._state), days)
        return [baseline.has_dropped(day) for baseline, day in zip(baselines, days, strict=True)]

    def duplicates(self, images: Any) -> Bool[np.ndarray, " n"]:
        """Finds the images that are copies of seed or training images, of which `estimate` only warns.

        Args:
            images: The images, as in `estimate`. An unreadable one counts as no copy.

        Returns:
            Whether each is an exact or near-duplicate, in the order of the images or of the files' names.
        """
        state = self._state
        if not any(keys.images.values.size for keys in state.overlap_keys.values()):
            raise InputError("This evaluator holds no hashes of its images. Fit again to get them.")
        loader, copies = open_loader(images, "images"), list[int]()
        source = StreamImages(loader, most_kept=0) if loader else state.task.open_images(images)
        for indices, block in source.blocks(source.in_turn(), state.model.preprocessing):
            if len(indices):
                phashes = perceptual_hashes(block)
                for keys in state.overlap_keys.values():
                    copies += indices[find_copies(phashes, keys.images)[:, 1]].tolist()
        return np.isin(np.arange(len(source)), copies)

    def _open(self, images: Any, bit_depth: int | None) -> ImageSource:
        """A target that comes as records is read here, once, and the models run on it as it comes."""
        if (loader := open_loader(images, "images")) is None:
            return with_bit_depth(self._state.task.open_images(images), bit_depth)
        with_bit_depth(stream := StreamedTarget(loader), bit_depth)
        return stream.read_by(self._state.models, self._summariser)

    def _prior(self, class_prior: Any) -> Prior | PriorEstimator:
        """Returns a target's class mix as given, assumed or estimated."""
        state = self._state
        if asks_to_estimate(class_prior):
            return partial(state.task.estimate_mix, state.representation_states, state.record.tuning)
        return None if class_prior is None else checked_prior(class_prior, state.model.label_space)

    def _run(
        self,
        source: ImageSource,
        prior: Prior | PriorEstimator,
        hashed: int = 0,
        kept: KeptOutputs | None = None,
    ) -> tuple[RealSet, PerceptualHashes]:
        return summarise_target(
            self._state, self._summariser, source, source.at_random(), prior, hashed, kept
        )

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
    def held_out_rmse(self) -> dict[str, float]:
        """Each estimator's RMSE on the shifts that it had not seen, from which its interval is calibrated."""
        return dict(self._state.record.held_out_rmse)

    @property
    def seed_accuracy(self) -> float:
        """The model's accuracy on the unshifted seed set. For a segmenter, the mean Dice of its labels."""
        return self._state.record.seed_accuracy

    @property
    def settings(self) -> dict[str, Any]:
        """The fit's `recipe`, `seed` and `set_size` as JSON values, ready to pass to `draw_set`."""
        record = self._state.record
        return settings_for_drawing(record.recipe, self._state.own_ops, record.seed, record.set_size)

    @property
    def tuning(self) -> dict[str, Any]:
        """The tuned constants that it was fitted with, and still estimates with."""
        return asdict(self._state.record.tuning)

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
    given = {MAIN: model, "second_model": second_model, "encoder": encoder}
    state = read_state(path, given, methods, task, ModelOptions(batch_size=batch_size, mean=mean, std=std))
    return Evaluator(replace(state, own_ops=tuple(ops)))
