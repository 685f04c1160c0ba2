"""The thread pool that runs the kernels, and a limit on the number of BLAS threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numba
from threadpoolctl import OpenBLASController, ThreadpoolController

_THREAD_NAME_PREFIX = "splinenet"
_MAX_SERIAL_MATRIX_SIZE = 1_500


def get_thread_count() -> int:
    """Return the number of worker threads: the usable cores, or ``NUMBA_NUM_THREADS``."""
    return int(numba.config.NUMBA_NUM_THREADS)


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_thread_count(), _THREAD_NAME_PREFIX)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Yield ``function(item)`` in order, computing a few items ahead on the pool."""
    nested = threading.current_thread().name.startswith(_THREAD_NAME_PREFIX)
    if len(items) < 2 or get_thread_count() == 1 or nested:
        return map(function, items)
    return _get_pool().map(function, items, buffersize=2 * get_thread_count())


@cache
def _find_blas_libraries() -> list[OpenBLASController]:
    """Return the OpenBLAS libraries with a process-wide thread pool, as in PyPI's wheels."""
    import scipy.linalg  # noqa: F401  (the controller sees only the libraries already loaded)

    libraries = ThreadpoolController().select(internal_api="openblas").lib_controllers
    return [library for library in libraries if library.threading_layer != "openmp"]


def _set_blas_threads(counts: Sequence[int]) -> None:
    for library, count in zip(_find_blas_libraries(), counts):
        library.set_num_threads(count)
    # threadpoolctl would otherwise ignore every other thread's requests from now on.
    OpenBLASController.clear_controlling_thread()


class _BlasLimit:
    """The state of the process-wide, reference-counted BLAS thread limit."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reference_count = 0
        self.original_counts: list[int] = []


_limit = _BlasLimit()


@contextmanager
def limit_blas_threads(matrix_size: int = 0) -> Iterator[None]:
    """Limit BLAS to one thread, unless `matrix_size` exceeds `_MAX_SERIAL_MATRIX_SIZE`.

    numpy and scipy each load a BLAS whose idle threads busy-wait. On small matrices they slow each
    other and the kernels by a factor of several.
    """
    if matrix_size > _MAX_SERIAL_MATRIX_SIZE:
        yield
        return
    with _limit.lock:
        if not _limit.reference_count:
            _limit.original_counts = [library.num_threads for library in _find_blas_libraries()]
            _set_blas_threads([1] * len(_limit.original_counts))
        _limit.reference_count += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.reference_count -= 1
            if not _limit.reference_count:
                _set_blas_threads(_limit.original_counts)


def _reset_after_fork() -> None:
    _get_pool.cache_clear()
    _limit.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
