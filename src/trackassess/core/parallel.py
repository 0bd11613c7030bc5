"""Run independent parts of one large job in threads. numpy, polars and the kernels release the GIL."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import polars as pl

ROWS_PER_THREAD = 50_000  # below this, starting a thread costs more than it saves


def get_thread_count(row_count: int) -> int:
    """Return the number of threads to use for `row_count` rows. POLARS_MAX_THREADS is the upper bound."""
    return max(1, min(pl.thread_pool_size(), row_count // ROWS_PER_THREAD))


def map_parallel[T, R](function: Callable[[T], R], items: Iterable[T], row_count: int) -> list[R]:
    """Apply `function` to `items`, in threads if their total `row_count` is large."""
    thread_count = get_thread_count(row_count)
    if thread_count == 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(function, items))


def run_concurrently[T, R](first: Callable[[], T], second: Callable[[], R], row_count: int) -> tuple[T, R]:
    """Call `first` and `second`, in two threads if their total `row_count` is large."""
    if get_thread_count(row_count) == 1:
        return first(), second()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(second)
        return first(), future.result()
