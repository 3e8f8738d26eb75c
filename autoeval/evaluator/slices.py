"""Estimates parts of a target: those that the user names, or those on which the model probably fails."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from autoeval.core.defaults import AUTO
from autoeval.core.loops import track
from autoeval.data.duplicates import PerceptualHashes, distinct_images
from autoeval.data.images import Indices
from autoeval.data.subjects import Subjects
from autoeval.data.thumbnails import IMAGES_IN_A_STRIP, appearance_of, differences, strip_of
from autoeval.evaluator.alerts import baseline_of
from autoeval.evaluator.estimating import Judged, judge, with_class_scores
from autoeval.evaluator.results import Slice
from autoeval.evaluator.state import EvaluatorState
from autoeval.evaluator.streamed import KeptOutputs
from autoeval.io.slice_names import Names, known_groupings
from autoeval.io.sources import ImageSource
from autoeval.metaset.reducer import Reducer
from autoeval.metaset.targets import Prior, PriorEstimator, RealSet, Summariser
from autoeval.methods.builtin import Methods, needed_for
from autoeval.methods.class_mix import FLOOR, Shares, with_mix
from autoeval.methods.ensemble import JOINT
from autoeval.methods.joint import JointTable
from autoeval.methods.paper import FRECHET_DISTANCE
from autoeval.methods.signals import MOST_JUDGED
from autoeval.methods.slice_discovery import Points, new_cluster, novelty, residuals
from autoeval.models.outputs import Outputs
from autoeval.opinions.panel import for_a_part, networks_of, seed_counts
from autoeval.shifts.sampler import SMALL_DRAW
from autoeval.tasks.class_checks import check_unknown_classes

THE_REST = "the rest"
MOST_DESCRIBED = 5
_MOST_CLUSTERS, _SMALLEST_DROP = 3, 0.05
_IMAGES_LOOKED_AT = 32
# A slice's lead over guessing was 0.4 or more for degraded photographs, and up to 0.13 for other subjects.
_LEAST_LEAD = 0.25

# A subfolder or a value is named as a slice's origin from these shares of its images up. It must also be
# this many times as rare among the other images.
_HOW_MANY, _RARER = {1.0: "all", 0.85: "nearly all", 0.6: "most"}, 1.5


def can_find_slices(state: EvaluatorState) -> bool:
    """Whether the evaluator knows some network's features on the seed set."""
    return any(name.endswith("class_means") for name in state.task.panel(state.representation_states))


def with_usual_slicing(state: EvaluatorState, settings: dict[str, Any]) -> dict[str, Any]:
    """A command's report and the monitor look for slices, unless the `settings` of `estimate` name some."""
    return {"by": AUTO if can_find_slices(state) else None} | settings


@dataclass(frozen=True, eq=False)
class Slicer:
    """Judges parts of a target as targets of their own, from the outputs that one pass has kept.

    Summing the whole's chances over a part would be far less exact, since those assume one shift for all.
    A part is given by its images' places in `whole.indices`, whose first images have the `phashes` and
    are in the whole's `table`.
    """

    state: EvaluatorState
    source: ImageSource
    whole: RealSet
    table: JointTable | None
    prior: Prior | PriorEstimator
    subjects: Subjects | None
    phashes: PerceptualHashes
    # Found slices need only the whole's sample.
    outputs: KeptOutputs | None

    def named(self, names: Names) -> dict[str, Slice]:
        """`names` has one for each of the source's images."""
        assert self.outputs is not None
        kept = np.flatnonzero(self.outputs.has(self.whole.indices))
        own = names[self.whole.indices]
        parts = {name: kept[own[kept] == name] for name in sorted(set(own[kept]))}
        members = {name: np.flatnonzero(own == name) for name in parts}
        return self._described(self._judged(parts, members, len(own)), is_found=False)

    @cached_property
    def found(self) -> dict[str, Slice]:
        """The new clusters that are worse than the rest and than the seed set, and that rest."""
        searched, clusters = self._new_clusters()
        while clusters:
            parts = {str(number): places for number, places in enumerate(clusters)}
            parts[THE_REST] = np.setdiff1d(np.arange(searched), np.concatenate(clusters))
            *judged, rest = self._judged(parts, parts, searched).values()
            usual = min(rest.value, self.state.record.seed_accuracy)
            if all(fails := [usual - part.value > _SMALLEST_DROP for part in judged]):
                judged.sort(key=lambda part: part.value)
                named = {f"slice {n}": replace(part, has_dropped=True) for n, part in enumerate(judged, 1)}
                return self._described(named | {THE_REST: replace(rest, has_dropped=False)}, is_found=True)
            clusters = list(compress(clusters, fails))
        return {}

    def without_false_unknowns(self) -> RealSet | None:
        """Returns the whole with its slices' own rows, if some that seem unknown have only been degraded.

        A dark camera's images are far less like the seed images than the others are, as a new class's are.
        But the networks still agree on their classes, far more often than by guessing.
        """
        seem_unknown = (
            self.table and self.table.doubt and any(check_unknown_classes(self.table.doubt.unknown))
        )
        slices = list(self.found.values()) if seem_unknown and can_find_slices(self.state) else []
        if not any(part.has_dropped and _is_of_known_classes(part) for part in slices):
            return None
        parts = [np.flatnonzero(np.isin(self.whole.indices, part.indices)) for part in slices]
        columns = {
            method.name: self.whole.table.columns[method.name].copy()
            for method in self._for_the_value.methods.representations
            if method.by_image and len(self.whole.row[method.name]) == len(self._points)
        }
        with_priors = zip(parts, self._priors(parts, list(map(len, parts))), strict=True)
        for places, prior in compress(with_priors, map(_is_of_known_classes, slices)):
            row = self._summarised(places, prior)[1].row
            for name, column in columns.items():
                column[0, places] = row[name]
        return self.whole._replace(
            table=replace(self.whole.table, columns=self.whole.table.columns | columns)
        )

    def _new_clusters(self) -> tuple[int, list[Indices]]:
        """Returns the sample's size and its clusters. After each, the other images' classes are read anew."""
        left, clusters = np.arange(searched := len(self._points)), list[Indices]()
        while len(clusters) < _MOST_CLUSTERS:
            points = self._residuals(left, self._judge(left, None).table) if clusters else self._points
            if (members := new_cluster(points, self._seed_counts.sum())) is None:
                break
            clusters, left = [*clusters, left[members]], left[~members]
        return searched, clusters

    @cached_property
    def _seed_counts(self) -> Shares:
        return seed_counts(self.state.task.panel(self.state.representation_states))

    @cached_property
    def _points(self) -> Points:
        """The residuals of the whole target's sample."""
        assert self.whole.sample is not None
        return self._residuals(np.arange(min(len(self.whole.sample.logits), MOST_JUDGED)), self.table)

    @cached_property
    def _in_missing_classes(self) -> Float[np.ndarray, " n"]:
        """Each sampled image's probability of being in a class that the seed set lacks."""
        if self.table is None:
            return np.zeros(len(self._points))
        return self.table.probabilities @ (self._seed_counts[self.table.classes] == 0)

    def _residuals(self, places: Indices, table: JointTable | None) -> Points:
        task, counts = self.state.task, self._seed_counts
        classes = _over_all_classes(table, len(counts)) if table else counts[None] / counts.sum()
        panel = task.panel(self.state.representation_states)
        return residuals(networks_of(task.opinions, panel, self._sample(places)), classes)

    def _judged(
        self, parts: Mapping[str, Indices], members: Mapping[str, Indices], total: int
    ) -> dict[str, Slice]:
        """The `parts` are those of the `members` whose outputs are kept. Shares are of `total` images."""
        priors = self._priors(list(parts.values()), list(map(len, members.values())))
        judged = list(map(self._judge, track(parts.values(), "Judging slices"), priors))
        state, slices = self.state, {}
        # The estimator's bias and scatter are known only for sets of the fit's size.
        baseline = replace(baseline_of(state), usual=state.record.seed_accuracy, scatter=0)
        for name, (result, _, table, _) in zip(parts, judged, strict=True):
            if table:
                names = state.task.label_names(state.model)
                result = with_class_scores(result, table, names, result.method, state.record.tuning)
            indices = np.sort(self.whole.indices[members[name]])
            slices[name] = Slice(
                **vars(replace(result, representations={}, images=len(indices))),
                indices=indices,
                share=len(indices) / total,
                has_dropped=baseline.has_dropped(result),
            )
        return slices

    def _priors(self, parts: Sequence[Indices], sizes: Sequence[int]) -> Sequence[Prior | PriorEstimator]:
        if not isinstance(self.prior, np.ndarray):
            return [self.prior] * len(parts)
        return _priors_within(self.prior, [self._judge(places, None) for places in parts], sizes)

    def _judge(self, places: Indices, prior: Prior | PriorEstimator) -> Judged:
        state, real = self._summarised(places, prior)
        distinct = distinct_images(self.phashes[places[places < len(self.phashes)]], len(places))
        return judge(
            state, real, self.subjects[real.indices].subject_ids if self.subjects else None, distinct
        )

    def _summarised(self, places: Indices, prior: Prior | PriorEstimator) -> tuple[EvaluatorState, RealSet]:
        """Also returns the state for this part, in which only the new share of its style counts."""
        state, order = self._for_the_value, self.whole.indices[places]
        if can_find_slices(state):
            sampled, states = places[places < len(self._points)], state.representation_states
            new = novelty(self._points, sampled, self._seed_counts.sum())
            missing = self._in_missing_classes[sampled].sum() / max(len(sampled), 1)
            state = replace(
                state, representation_states=states | {JOINT: for_a_part(states[JOINT], new, missing)}
            )
        summariser = Summariser(Reducer(state.methods.representations, state.representation_states))
        is_kept = self.outputs and self.outputs.has(order).all()
        blocks = (
            self.outputs.of(order)
            if self.outputs and is_kept
            else summariser.blocks([(order, self._sample(places))])
        )
        return state, summariser.reduce(blocks, len(order), "a slice", prior)

    def _sample(self, places: Indices) -> Outputs:
        return jax.tree.map(itemgetter(places), self.whole.sample)

    @cached_property
    def _for_the_value(self) -> EvaluatorState:
        """Leaves out the other estimators, since some take seconds for a set however small it is."""
        state, (representations, estimators) = self.state, self.state.methods
        wanted = [method for method in estimators if method.name in (state.record.method, state.task.method)]
        read = {method.name for method in needed_for(wanted, representations)}
        read |= set(state.task.essential_columns) - {FRECHET_DISTANCE.name}
        kept = tuple(method for method in representations if method.name in read)
        return replace(state, methods=Methods(kept, tuple(wanted)))

    def _described(self, slices: Mapping[str, Slice], is_found: bool) -> dict[str, Slice]:
        """Puts the worst first, and says how those that have dropped look and where they come from."""
        ordered = dict(sorted(slices.items(), key=lambda pair: pair[1].value))
        dropped = [name for name, part in ordered.items() if part.has_dropped][:MOST_DESCRIBED]
        order, convert = self.whole.indices, self.state.model.preprocessing.sparse()
        order, gallery = order[self.source.has_pixels(order)], self.state.gallery
        groupings = list(known_groupings(self.source)) if is_found else []
        for name in dropped:
            inside = np.isin(order, ordered[name].indices)
            if not inside.any():
                continue
            own, others = (
                self.source.read(order[rows][:_IMAGES_LOOKED_AT], convert) for rows in (inside, ~inside)
            )
            looks = appearance_of(own.images)
            # The evaluator has the seed images' mean appearance. The other images stand in for its scatter.
            usual = appearance_of(others.images) if len(others.images) > 1 else looks
            seed = gallery and usual._replace(means=gallery.appearances[0], images=SMALL_DRAW)
            ordered[name] = replace(
                ordered[name],
                differences=differences(looks, seed) if seed else [],
                origin=_origin(groupings, order[inside], order[~inside]),
                examples=list(map(self.source.name, own.indices[:IMAGES_IN_A_STRIP].tolist())),
                _strip=strip_of(own.images[:IMAGES_IN_A_STRIP]),
            )
        return ordered


def _is_of_known_classes(part: Slice) -> bool:
    if part.confusion is None:
        return False
    shares = part.confusion / part.confusion.sum()
    return bool(shares.trace() - shares.sum(axis=0) @ shares.sum(axis=1) > _LEAST_LEAD)


def _over_all_classes(table: JointTable, classes: int) -> np.ndarray:
    probabilities = np.zeros((len(table.indices), classes), np.float32)
    probabilities[:, table.classes] = table.probabilities
    return probabilities


def _priors_within(prior: np.ndarray, parts: Sequence[Judged], sizes: Sequence[int]) -> list[np.ndarray]:
    """Shares out a class mix among the parts, or each share that is given for independent labels."""
    if tables := [part.table for part in parts if part.table]:
        return _mixes_within(prior, tables, sizes)
    priors = np.tile(prior, (len(parts), 1))
    for label, of_label in enumerate(zip(*(part.tables_by_label for part in parts), strict=True)):
        if not np.isnan(share := prior[label]):
            priors[:, label] = np.array(_mixes_within(np.array([1 - share, share]), of_label, sizes))[:, 1]
    return list(priors)


def _mixes_within(prior: np.ndarray, tables: Sequence[JointTable], sizes: Sequence[int]) -> list[np.ndarray]:
    """Returns class mixes for the parts that add up to the whole's. The least sure images give way most."""
    # A table has a sample of a large part, so each takes rows in proportion to its size.
    scale = min(len(table.indices) / size for table, size in zip(tables, sizes, strict=True))
    counts = [max(1, round(scale * size)) for size in sizes]
    rows = [_over_all_classes(table, len(prior))[:count] for table, count in zip(tables, counts, strict=True)]
    held = with_mix(np.concatenate(rows) + FLOOR, prior)
    return [part.mean(axis=0) for part in np.split(held, np.cumsum(counts)[:-1])]


def _origin(groupings: Iterable[tuple[str, Sequence[str]]], inside: Indices, outside: Indices) -> str:
    """Names the subfolder or the value that best tells a slice from the other images, if any does."""
    best, origin = 0.0, ""
    for words, values in groupings:
        value, count = Counter(values[index] for index in inside).most_common(1)[0]
        share, elsewhere = count / len(inside), np.mean([values[index] == value for index in outside] or 1)
        if value and share >= max(min(_HOW_MANY), _RARER * elsewhere) and share - elsewhere > best:
            how_many = next(text for least, text in _HOW_MANY.items() if share >= least)
            best, origin = float(share - elsewhere), f"{how_many} {words} {value}"
    return origin
