"""Run one function on many items: in this process, on local processes, or on a Dask cluster."""

import importlib.util
import logging
import os
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast
lazy import asyncio
lazy from multiprocessing import Pipe
lazy from multiprocessing.connection import Connection

import polars as pl
lazy import distributed
lazy import loky

from trackassess.core.errors import AssessError, LimitError, SettingsError
from trackassess.core.progress import report_progress
from trackassess.core.termination import remove_directory
from trackassess.io.formats import bind_external_formats
from trackassess.study.cache import hash_source_code

TASKS_PER_WORKER = 3  # enough that no worker is idle, and few enough that results do not accumulate
CONNECT_TIMEOUT_SECONDS = 10
POLL_SECONDS = 1  # between checks for workers that joined a cluster
MAX_CRASHING_ITEMS = 5  # beyond this many, the cause is the workers and not the items


class _Pool[T, R](NamedTuple):
    submit: Callable[[T], Future[R]]
    get_worker_count: Callable[[], int]  # a cluster can change size
    worker_loss_error: type[BaseException]  # what a future raises if its worker died


def map_unordered[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    worker_count: int,
    scheduler: str | None,
    plural_noun: str,
    describe_item: Callable[[T], str] | None = None,
) -> Iterator[tuple[int, R]]:
    """Yield the index and the result of each item once, in the order of completion.

    Args:
        function: What to call on each item.
        items: The arguments of `function`.
        worker_count: The number of local processes. With 1, everything runs in this process.
        scheduler: The address of a Dask scheduler, or None.
        plural_noun: What progress messages call the items.
        describe_item: Names an item in an error message.

    Raises:
        LimitError: An item's worker died, and so did the worker that retried it. The other items finish first.
    """
    if worker_count < 1:
        raise SettingsError(f"jobs is {worker_count}. Give 1 or more.")
    if scheduler and worker_count > 1:
        raise SettingsError("Give --jobs or --scheduler, not both. A cluster's workers decide how many run.")
    remote_function = bind_external_formats(function)
    results: Iterator[tuple[int, R]]
    if scheduler:
        results = _run_in_pool(items, lambda: _open_cluster_pool(remote_function, scheduler), describe_item)
    elif (process_count := min(worker_count, len(items))) > 1:
        results = _run_in_pool(items, lambda: _open_process_pool(remote_function, process_count), describe_item)
    else:
        results = enumerate(map(function, items))
    for finished_count, result in enumerate(results, 1):
        if len(items) > 1:
            report_progress(f"Finished {finished_count:,} of {len(items):,} {plural_noun}")
        yield result


def _run_in_pool[T, R](
    items: Sequence[T],
    open_pool: Callable[[], AbstractContextManager[_Pool[T, R]]],
    describe_item: Callable[[T], str] | None,
) -> Iterator[tuple[int, R]]:
    pending_queue = deque(range(len(items)))
    retry_queue: deque[int] = deque()  # were running when a worker died; they run last, one at a time
    crashing_indices: list[int] = []
    while (pending_queue or retry_queue) and len(crashing_indices) < MAX_CRASHING_ITEMS:
        with open_pool() as pool:
            running: dict[Future[R], int] = {}
            is_broken = False
            while running or (not is_broken and (pending_queue or retry_queue)):
                if not running:
                    queue = pending_queue or retry_queue
                capacity = pool.get_worker_count() * TASKS_PER_WORKER
                try:
                    while queue and len(running) < (capacity if queue is pending_queue else 1) and not is_broken:
                        running[pool.submit(items[queue[0]])] = queue[0]
                        queue.popleft()
                except BrokenExecutor:
                    is_broken = True
                for future in wait(running, timeout=POLL_SECONDS, return_when=FIRST_COMPLETED).done:
                    index = running.pop(future)
                    if isinstance(future.exception(), pool.worker_loss_error):
                        (retry_queue if queue is pending_queue else crashing_indices).append(index)
                        is_broken = True
                    else:
                        yield index, future.result()
    if crashing_indices:
        index, *other_indices = crashing_indices
        name = describe_item(items[index]) if describe_item else f"run {index + 1}"
        others = f" So did {len(other_indices)} more." if other_indices else ""
        raise LimitError(f"The worker died each time it took {name}, most likely for lack of memory.{others}")


@contextmanager
def _open_process_pool[T, R](function: Callable[[T], R], worker_count: int) -> Iterator[_Pool[T, R]]:
    # Unlike multiprocessing, loky neither forks, which polars forbids, nor runs the user's script again.
    thread_count = str(max(1, pl.thread_pool_size() // worker_count))
    environment = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"), thread_count)
    # By default loky takes 300 MB of growth for a leak, and restarts the worker. One large job needs more.
    environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(2**62)
    with ExitStack() as cleanup:
        # Workers are killed and cannot remove their own temporary files.
        scratch_directory = Path(tempfile.mkdtemp(prefix="tat-"))
        cleanup.callback(remove_directory, scratch_directory)
        reader, _writer = map(cleanup.enter_context, Pipe(duplex=False))
        executor = loky.ProcessPoolExecutor(
            worker_count, env=environment, initializer=_prepare_worker, initargs=(reader, scratch_directory)
        )
        cleanup.callback(executor.shutdown, kill_workers=True)
        yield _Pool(partial(executor.submit, function), lambda: worker_count, BrokenExecutor)


def _prepare_worker(parent_pipe: Connection, scratch_directory: Path) -> None:
    """Make this worker use `scratch_directory`, and exit when the other end of `parent_pipe` closes.

    The operating system closes that end when the parent dies. Polling `os.getppid` would not do: on
    Windows it keeps returning the id of the dead process.
    """

    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            parent_pipe.recv_bytes()
        remove_directory(scratch_directory)
        os._exit(1)

    tempfile.tempdir = str(scratch_directory)
    # The parent handles Ctrl-C. Unlike SIG_IGN, a handler is not inherited by the programs that we start.
    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def _open_cluster_pool[T, R](function: Callable[[T], R], address: str) -> Iterator[_Pool[T, R]]:
    try:
        # A client that fails on a malformed address cannot close itself, so the address is parsed first.
        distributed.comm.addressing.get_address_host_port(address)
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError:
        raise SettingsError("--scheduler needs Dask: install trackassess with its 'cluster' extra.") from None
    except OSError, ValueError:
        raise SettingsError(f"No Dask scheduler answers at {address}. `dask scheduler` starts one.") from None
    run_item = partial(_run_if_same_version, hash_source_code(), function)
    query_time, thread_count = 0.0, 0

    def submit_item(item: T) -> Future[R]:
        # `client.get_executor()` is not used: its future never completes if fetching the result fails.
        event_loop = cast(Any, client.loop).asyncio_loop  # a running client has a loop
        return asyncio.run_coroutine_threadsafe(_await_result(client.submit(run_item, item, pure=False)), event_loop)

    def get_worker_count() -> int:
        nonlocal query_time, thread_count
        if client.status != "running":
            raise ConnectionError(f"the client is {client.status}")
        if time.monotonic() > query_time + POLL_SECONDS:
            query_time, thread_count = time.monotonic(), sum(client.nthreads().values())
        if not thread_count:
            report_progress(f"Waiting for a worker: `dask worker {address}` starts one")
        return max(1, thread_count)

    # Dask logs a lost scheduler as pages of traceback.
    handlers = list(logging.getLogger("distributed").handlers)
    for handler in handlers:
        handler.addFilter(_has_no_traceback)
    try:
        with client:
            if not _is_package_installed(client):
                raise SettingsError(
                    f"The Dask scheduler at {address}, or one of its workers, cannot import trackassess. "
                    "Install the same version of trackassess on the scheduler and on every worker."
                )
            yield _Pool(submit_item, get_worker_count, distributed.KilledWorker)
    except (OSError, CancelledError, distributed.client.ClosedClientError) as error:
        raise AssessError(
            f"The scheduler at {address} was lost. Run the command again: with --out, finished jobs are kept."
        ) from error
    finally:
        for handler in handlers:
            handler.removeFilter(_has_no_traceback)


async def _await_result[R](task: Awaitable[R]) -> R:
    return await task


def _is_package_installed(client: distributed.Client) -> bool:
    """Return whether the scheduler, which unpickles every task, and each connected worker have trackassess."""
    # A function of the standard library unpickles where trackassess is missing, and returns None there.
    search = importlib.util.find_spec, "trackassess"
    return all([client.run_on_scheduler(*search), *client.run(*search).values()])


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


def _run_if_same_version[T, R](expected_hash: str, function: Callable[[T], R], item: T) -> R:
    if hash_source_code() != expected_hash:
        raise SettingsError("A worker has another version of trackassess. Install the same version on every machine.")
    return function(item)
