"""Run a task graph on the active Dask scheduler, with a progress bar and Ctrl-C handling."""

import time
from collections.abc import Callable, Collection, Hashable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

from splinenet.progress import create_progress_bar

type Graph = dict[Hashable, Any]

_PROGRESS_DELAY_SECONDS = 2.0
_PROGRESS_RESET_SECONDS = 5.0  # a longer interval between two passes restarts the delay
_POLL_SECONDS = 0.05


@dataclass
class PassProgress:
    """One progress bar per pass, shown once consecutive passes have exceeded the delay."""

    start_time: float = 0.0
    end_time: float = -float("inf")
    pass_count: int = 0

    @contextmanager
    def show_pass(self, partition_count: int) -> Iterator[Callable[[], object]]:
        """Yield the function to call after each partition."""
        now = time.monotonic()
        if now - self.end_time > _PROGRESS_RESET_SECONDS:
            self.start_time, self.pass_count = now, 0
        self.pass_count += 1
        try:
            with create_progress_bar(
                total=partition_count,
                desc=f"splinenet, pass {self.pass_count}",
                unit=" partitions",
                leave=False,
                delay=max(0.0, self.start_time + _PROGRESS_DELAY_SECONDS - now),
            ) as bar:
                yield bar.update
        finally:
            self.end_time = time.monotonic()


def run_graph(
    graph: Graph, root: Hashable, leaves: Collection[Hashable], progress: PassProgress
) -> Any:
    """Compute `root`, and advance `progress` as each of `leaves` finishes."""
    from dask import threaded
    from dask.base import get_scheduler

    scheduler = get_scheduler() or threaded.get
    with progress.show_pass(len(leaves)) as advance:
        if client := getattr(scheduler, "__self__", None):
            return _run_on_cluster(client, graph, root, leaves, advance).result()
        return _run_locally(scheduler, graph, root, set(leaves), advance)


def _run_locally(
    scheduler: Callable[..., Any],
    graph: Graph,
    root: Hashable,
    leaves: set[Hashable],
    advance: Callable[[], object],
) -> Any:
    """Run the scheduler in another thread, and poll it.

    The scheduler waits without a timeout. Ctrl-C does not interrupt such a wait once a library,
    such as polars, has installed a SIGINT handler with SA_RESTART.
    """
    from dask.callbacks import Callback, normalize_callback

    is_cancelled = False

    def require_active(*_: object) -> None:
        if is_cancelled:
            raise CancelledError

    # A registered callback would be global, and shared with fits in other threads.
    callback = Callback(
        pretask=require_active, posttask=lambda key, *_: key in leaves and advance()
    )
    callbacks = [*Callback.active, normalize_callback(callback)]
    executor = ThreadPoolExecutor(1)
    try:
        future = executor.submit(copy_context().run, scheduler, graph, root, callbacks=callbacks)
        while not future.done():
            wait([future], _POLL_SECONDS)
        return future.result()
    finally:
        is_cancelled = True
        executor.shutdown(wait=False)


def _discard_result(_: object) -> None:
    return None


def _run_on_cluster(
    client: Any,
    graph: Graph,
    root: Hashable,
    leaves: Collection[Hashable],
    advance: Callable[[], object],
) -> Any:
    from dask.task_spec import Task, TaskRef
    from distributed import as_completed

    # A future of the leaf itself would keep its summary in memory until the client released it.
    markers = [
        Task((f"progress-{root}", i), _discard_result, TaskRef(key)) for i, key in enumerate(leaves)
    ]
    graph = graph | {marker.key: marker for marker in markers}
    futures = client.get(graph, [root, *(marker.key for marker in markers)], sync=False)
    try:
        for future in as_completed(futures, loop=client.loop):
            if future.status in ("error", "cancelled"):
                future.result()
            if future is not futures[0]:
                future.release()
                advance()
    except BaseException:
        client.cancel(futures)
        raise
    return futures[0]
