"""Time the same cases with this checkout's splinenet and with a baseline checkout's.

Each checkout has one persistent worker process. A worker imports this module before
`use_checkout` sets its import path, so this module must not import splinenet.
"""

import math
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.common import BENCHMARK_DIRECTORY
from benchmarks.speed.timers import Job


def use_checkout(checkout):
    """Make this process import splinenet and its plugins from the directory `checkout`."""
    if "splinenet" in sys.modules:
        raise RuntimeError(f"splinenet was imported before {checkout} was added to sys.path")
    sys.path[:0] = [str(checkout), str(checkout / "plugins")]


def time_case(case_name, row_count):
    """Return the time in seconds of a case's splinenet call in this process."""
    from benchmarks.speed.groups import GROUPS  # Imports splinenet: see the module docstring.

    (case,) = (case for group in GROUPS.values() for case in group if case.name == case_name)
    with tempfile.TemporaryDirectory() as directory:
        job = Job(case.model, case.model.simulate_data(row_count), Path(directory), math.inf)
        return case.timer.measure_time(job)


def start_worker(checkout):
    return ProcessPoolExecutor(1, get_context("spawn"), use_checkout, (checkout.resolve(),))


class BaselineComparison:
    """A context manager that owns the workers of the current and the baseline checkout."""

    def __init__(self, baseline_directory, round_count):
        self.current = start_worker(BENCHMARK_DIRECTORY.parent)
        self.baseline = start_worker(baseline_directory)
        self.round_count = round_count

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.current.shutdown()
        self.baseline.shutdown()

    def measure_times(self, case_name, row_count):
        """Return the minimum times of the current checkout and of the baseline, in seconds.

        The workers alternate, so that a change in machine load affects both. If the baseline
        raises, the exception is returned in place of its time.
        """
        current_times, baseline_times, baseline_error = [], [], None
        for _ in range(self.round_count):
            current_times.append(self.current.submit(time_case, case_name, row_count).result())
            if baseline_error is None:
                future = self.baseline.submit(time_case, case_name, row_count)
                if (baseline_error := future.exception()) is None:
                    baseline_times.append(future.result())
        return min(current_times), baseline_error or min(baseline_times)
