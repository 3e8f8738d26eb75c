"""Builds the meta-set table in pieces. It reuses stored pieces, and shares new ones among the processes."""

import logging
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from autoeval.core.cluster import from_all
from autoeval.core.devices import on_cpu
from autoeval.core.progress import track
from autoeval.core.storage import Content
from autoeval.metaset.bank import BankRowMaker
from autoeval.metaset.fused_rows import FusedRowMaker
from autoeval.metaset.queued_rows import QueuedRowMaker
from autoeval.metaset.rows import RowMaker
from autoeval.metaset.store import Store
from autoeval.metaset.table import Table, assembled, described_by, merged, pack_table, unpack_table
from autoeval.metrics.base import Scorer
from autoeval.models.named import Models
from autoeval.representations.streaming import Reducer
from autoeval.shifts.sampler import Sampler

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
    """Chooses the way of making rows that suits the recipe, the models and the device."""
    if sampler.recipe.shifts:
        return BankRowMaker(sampler, models, scorer, reducer, set_size, store)
    needs_the_host = sampler.feeds_from_host or any(model.on_host for model in models.values())
    kind = FusedRowMaker if on_cpu() and not needs_the_host else QueuedRowMaker
    return kind(sampler, models, scorer, reducer, set_size)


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
