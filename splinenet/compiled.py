"""Helpers that declare numba kernels and normalize their arguments."""

from collections.abc import Callable
from typing import Any

import numba
from numpy.typing import NDArray


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, to run without the GIL, and cache it on disk.

    Kernels run on the package's own thread pool: numba's ``parallel=True`` is neither fork-safe
    nor thread-safe.
    """
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no cache directory is writable
        return numba.njit(**options)(function)


def make_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view, so that writable and read-only inputs share one kernel signature."""
    view = array.view()
    view.flags.writeable = False
    return view
