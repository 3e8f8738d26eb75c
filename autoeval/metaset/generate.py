"""Builds the meta-set table in pieces. It reuses stored pieces, and shares new ones among the processes."""

import logging
import os
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain, islice

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from autoeval.core.cluster import from_all
from autoeval.core.progress import track
from autoeval.core.storage import Content
from autoeval.metaset.bank import BankRowMaker
from autoeval.metaset.host_rows import HostRowMaker
from autoeval.metaset.rows import RowMaker
from autoeval.metaset.store import Store
from autoeval.metaset.table import Table, assembled, described_by, merged, pack_table, unpack_table
from autoeval.metrics.base import Scorer
from autoeval.models.named import Models
from autoeval.representations.streaming import Reducer
from autoeval.shifts.sampler import Sampler

# One small batch cannot fill several cores, so sets run side by side. On an accelerator, the same
# threads overlap one set's step on the host with the next set's work on the device.
_MOST_THREADS = 16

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
    """Chooses the way of making rows that suits the recipe and the models."""
    if sampler.recipe.shifts:
        return BankRowMaker(sampler, models, scorer, reducer, set_size, store)
    kind = HostRowMaker if any(model.on_host for model in models.values()) else RowMaker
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
    local, devices = numbers[jax.process_index() :: jax.process_count()], jax.local_device_count()
    _ = make_rows.program  # compiled once, before the threads need it
    pool = ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1))
    try:
        # Idle BLAS threads spin, and would take the cores from the compiled program.
        with threadpool_limits(1, "blas"):
            made = pool.map(
                make_rows, (local[start : start + devices] for start in range(0, len(local), devices))
            )
            rows = iter(track(chain.from_iterable(made), "Generating sample sets", total=len(local)))
            left, size = len(numbers), 1
            while left:
                shares = from_all(partial(_take, rows, size))
                piece = merged([unpack_table(share) for share in shares if share.arrays])
                left, size = left - len(piece), shares[0].description["next size"]
                yield piece
            next(rows, None)  # ends the progress bar
    finally:
        pool.shutdown(cancel_futures=True)


def _take(rows: Iterator[Table], size: int) -> Content:
    """Takes `size` rows, and works out from their timing how many the next piece should have."""
    start = time.perf_counter()
    taken = list(islice(rows, size))
    growth = min(_FASTEST_GROWTH, _PIECE_SECONDS / (time.perf_counter() - start))
    description, arrays = pack_table(merged(taken)) if taken else Content({}, {})
    return Content({**description, "next size": max(1, int(size * growth))}, arrays)
