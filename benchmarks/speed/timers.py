"""Timers for splinenet and its peers. Each returns the time of a `Job` in seconds."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from benchmarks.common import BENCHMARK_DIRECTORY, measure_min_time, run_r
from benchmarks.speed.models import Model
from benchmarks.speed.peers import EXIT_NOT_INSTALLED

TIME_BUDGET = 0.5  # Seconds of repeats for each timing.
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", sys.executable)


@dataclass(frozen=True)
class Job:
    model: Model
    data: pd.DataFrame
    directory: Path
    timeout: float


@dataclass(frozen=True)
class InProcessTimer:
    """A call in this process. `prepare` takes the job, is not timed, and returns the call.

    With `prepare_each_run`, `prepare` precedes every run, so that no cached value is timed.
    A timer with `is_reference` measures a different task, so is never the fastest peer.
    """

    name: str
    prepare: Callable[[Job], Callable[[], object]]
    prepare_each_run: bool = False
    is_reference: bool = False

    def measure_time(self, job):
        call = self.prepare(job)
        call()  # Warm-up: benchmarks.startup measures compilation and imports.
        if not self.prepare_each_run:
            return measure_min_time(call, TIME_BUDGET)
        times, deadline = [], time.perf_counter() + TIME_BUDGET
        while len(times) < 3 or time.perf_counter() < deadline:
            times.append(measure_min_time(self.prepare(job), 0))
        return min(times)


@dataclass(frozen=True)
class RTimer:
    """R code, run by benchmarks/r/speed.R. Loading the data is not timed."""

    name: str
    call: str
    setup: str = ""
    threaded: bool = False
    is_reference = False

    def measure_time(self, job):
        model = {"formula": job.model.mgcv_formula, "family": job.model.family}
        settings = asdict(self) | model | {"budget": TIME_BUDGET}
        return run_r(BENCHMARK_DIRECTORY / "r" / "speed.R", job.data, settings)


@dataclass(frozen=True)
class PythonPeerTimer:
    """A method of one of the classes in peers.py, run in a subprocess with `job.timeout`."""

    name: str
    call: str
    training_row_count: int | None = None
    is_reference = False

    def measure_time(self, job):
        task = (
            self.name,
            asdict(job.model),
            len(job.data),
            self.call,
            self.training_row_count,
            TIME_BUDGET,
        )
        (job.directory / "job").write_bytes(pickle.dumps(task))
        command = [PEERS_PYTHON, "-m", "benchmarks.speed.peers", job.directory]
        result_path = job.directory / "seconds"
        result_path.unlink(missing_ok=True)
        try:
            process = subprocess.run(
                command,
                cwd=BENCHMARK_DIRECTORY.parent,
                timeout=job.timeout,
                stdout=subprocess.DEVNULL,
            )
        except subprocess.TimeoutExpired:
            if not result_path.exists():
                raise
        else:
            if process.returncode == EXIT_NOT_INSTALLED:
                raise ModuleNotFoundError(self.name)
            process.check_returncode()
        return float(result_path.read_text())
