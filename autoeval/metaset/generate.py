"""Builds the meta-set table in pieces. It reuses stored pieces, and shares new ones among the processes."""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from threadpoolctl import threadpool_limits

from autoeval.core.cluster import from_all
from autoeval.core.devices import tuned_jit
from autoeval.core.loops import prefetched, track
from autoeval.core.storage import Content
from autoeval.metaset.reducer import Reducer
from autoeval.metaset.store import Store
from autoeval.metaset.summarise import THREADS, Bank, QueuedRowMaker, RowMaker, SetTotals
from autoeval.metaset.table import Table, assembled, described_by, merged, pack_table, unpack_table
from autoeval.metrics.metric import Scorer
from autoeval.models.model import Models
from autoeval.models.outputs import Outputs, pack_outputs, unpack_outputs
from autoeval.shifts.sampler import UNSHIFTED, Sampler, drawn_numbers


@dataclass(frozen=True, eq=False)
class RemixRowMaker(RowMaker):
    """For a recipe with `shifts`: the models run on a few drawn sets, and all sets are remixed from those.

    With a `store`, an interrupted run resumes from the outputs that it holds.
    """

    store: Store | None = None

    def prepare(self) -> None:
        _ = self._program

    def rows(self, numbers: Sequence[int]) -> Generator[Table, None, None]:
        self.prepare()
        return prefetched(
            lambda pair: self._row(*pair), zip(numbers, self._places(numbers), strict=True), THREADS
        )

    def bank(self, numbers: Sequence[int]) -> Bank:
        return Bank(jax.device_get(self._drawn[0]), self._places(numbers))

    def _places(self, numbers: Sequence[int]) -> Int[np.ndarray, "sets n"]:
        remixes = self.sampler.remixes(np.array(numbers, np.int32), self.set_size)
        parent, place = np.divmod(np.asarray(remixes.places), self.set_size)
        drawn = np.take_along_axis(np.asarray(remixes.parents), parent, axis=1) - UNSHIFTED
        return (drawn * self.set_size + place).astype(np.int32)

    def _row(self, number: int, places: Int[np.ndarray, " n"]) -> Table:
        return self._finish(number, jax.device_get(self._program(places)))

    @cached_property
    def _program(self) -> Callable[[Int[np.ndarray, " n"]], SetTotals]:
        positions, empty = np.arange(self.set_size, dtype=np.int32), self._empty()

        def remixed(drawn: tuple[Outputs, Array], places: Int[Array, " n"]) -> SetTotals:
            outputs, labels = jax.tree.map(itemgetter(places), drawn)
            return self._close(
                self._add(jax.tree.map(jnp.asarray, empty), outputs, labels, jnp.asarray(positions))
            )

        program = partial(tuned_jit(remixed), self._drawn)
        program(positions)  # so that threads do not each compile it
        return program

    @cached_property
    def _drawn(self) -> tuple[Outputs, Int[Array, " images *pixels"]]:
        """The outputs and labels of the drawn sets. The processes take those that are not stored in turn."""
        numbers, processes = drawn_numbers(self.sampler.recipe), jax.process_count()
        made = self.store.outputs() if self.store else {}
        missing = [number for number in numbers if number not in made]
        for start in track(range(0, len(missing), processes), "Running the models on shifted images"):
            turn = missing[start : start + processes]
            for number, (_, arrays) in zip(turn, from_all(partial(self._run_models, turn)), strict=False):
                made[number] = arrays
                if self.store:
                    self.store.add_outputs(number, arrays)
        joined = {name: np.concatenate([made[n][name] for n in numbers]) for name in made[UNSHIFTED]}
        return jax.device_put((unpack_outputs(joined), joined["labels"]))

    def _run_models(self, turn: Sequence[int]) -> Content | None:
        if jax.process_index() >= len(turn):
            return None
        outputs, labels = self._outputs_of_set(turn[jax.process_index()])
        return Content({}, {**pack_outputs(outputs), "labels": np.asarray(labels)})


# A piece takes about this long to make, which is the most work that an interruption loses.
_PIECE_SECONDS = 3.0

# Pieces start with one set and grow by at most this factor, since the first sets say little about the pace.
_FASTEST_GROWTH = 4

_log = logging.getLogger("autoeval")


def row_maker(
    sampler: Sampler,
    models: Models,
    scorer: Scorer,
    reducer: Reducer,
    set_size: int,
    store: Store | None = None,
) -> RowMaker:
    """Chooses the way of making rows that suits the recipe."""
    if sampler.recipe.shifts:
        return RemixRowMaker(sampler, models, scorer, reducer, set_size, store)
    return QueuedRowMaker(sampler, models, scorer, reducer, set_size)


def generate_table(make_rows: RowMaker, numbers: Sequence[int], store: Store | None = None) -> Table:
    def pieces() -> Iterator[Table]:
        missing = set(numbers)
        for piece in store.pieces() if store else ():
            missing -= set(piece.numbers.tolist())
            yield piece
        if reused := sum(number >= 0 for number in set(numbers) - missing):
            _log.info(f"Reusing {reused:,} stored sets of {sum(number >= 0 for number in numbers):,}.")
        if missing:
            if jax.device_count() > 1:
                _log.info(f"Making {sum(n >= 0 for n in missing):,} sets on {jax.device_count()} devices.")
            with closing(_new_pieces(make_rows, sorted(missing))) as new:
                for piece in new:
                    if store:
                        store.add(piece)
                    yield piece

    return described_by(assembled(pieces(), np.array(numbers)), make_rows.reducer.representations)


def _new_pieces(make_rows: RowMaker, numbers: Sequence[int]) -> Generator[Table, None, None]:
    """Generates the sets in pieces. Each process makes its share of a piece, and receives the whole piece."""
    local = numbers[jax.process_index() :: jax.process_count()]
    make_rows.prepare()
    # Idle BLAS threads spin, and would take the cores from the compiled program.
    with threadpool_limits(1, "blas"), closing(make_rows.rows(local)) as made:
        rows = iter(track(made, "Generating sample sets", total=len(local)))
        left, size = len(numbers), 1
        while left:
            shares = from_all(partial(_take, rows, size))
            piece = merged([unpack_table(share) for share in shares if share.arrays])
            left, size = left - len(piece), shares[0].description["next size"]
            yield piece
        next(rows, None)  # ends the progress bar


def _take(rows: Iterator[Table], size: int) -> Content:
    """Takes `size` rows, and works out from their timing how many the next piece should have."""
    start = time.perf_counter()
    taken = list(islice(rows, size))
    growth = min(_FASTEST_GROWTH, _PIECE_SECONDS / (time.perf_counter() - start))
    description, arrays = pack_table(merged(taken)) if taken else Content({}, {})
    return Content({**description, "next size": max(1, int(size * growth))}, arrays)
