"""A progress bar that leaves the global state of the process unchanged."""

import threading
from functools import cache
from typing import Any


@cache
def _define_bar_class() -> Any:
    from tqdm import tqdm

    class ProgressBar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the bar

    # tqdm's default lock is a multiprocessing one, whose creation fixes the start method.
    ProgressBar.set_lock(threading.RLock())
    return ProgressBar


def create_progress_bar(**options: Any) -> Any:
    """Return a tqdm bar; `options` are those of `tqdm`."""
    return _define_bar_class()(**options)
