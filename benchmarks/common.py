"""Shared benchmark utilities: R execution, timing and Markdown tables."""

import hashlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

BENCHMARK_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = BENCHMARK_DIRECTORY / ".cache"
RSCRIPT = os.environ.get("RSCRIPT", "Rscript")


def run_r(
    script: Path | str,
    data: pd.DataFrame,
    settings: Mapping[str, Any] | None = None,
    *,
    cache: bool = False,
    blas_threads: int = 1,
    timeout: float | None = None,
) -> Any:
    """Run R code with mgcv attached, and return its last value through JSON.

    The code (a file, or the text itself) sees `data` as a data frame, in which
    every column that is not numeric is a factor, and `settings` as a list.
    With `cache`, the result is cached under a hash of the code, the data and the
    settings, so that a change to any of them invalidates it.
    """
    code = script.read_text() if isinstance(script, Path) else script
    numeric = data.select_dtypes(["number", "bool"]).columns
    factors = {name: pd.Categorical(data[name]) for name in data.columns if name not in numeric}
    codes = {name: factor.codes + 1 for name, factor in factors.items()}
    job = {
        "code": code,
        "settings": dict(settings or {}),
        "columns": list(data.columns),
        "levels": {name: list(map(str, factor.categories)) for name, factor in factors.items()},
    }
    # Raw doubles: R receives identical bits and does not parse text.
    values = data.assign(**codes).to_numpy("<f8").tobytes(order="F")
    job_json = json.dumps(job)
    cache_path = CACHE_DIRECTORY / f"{hashlib.sha256(job_json.encode() + values).hexdigest()}.json"
    if cache and cache_path.exists():
        return json.loads(cache_path.read_text())

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "job.json").write_text(job_json)
        (directory / "values").write_bytes(values)
        environment = os.environ | {"OPENBLAS_NUM_THREADS": str(blas_threads)}
        command = [RSCRIPT, BENCHMARK_DIRECTORY / "r" / "run.R", directory]
        subprocess.run(command, env=environment, timeout=timeout, check=True)
        result_json = (directory / "result.json").read_text()
    if cache:
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        cache_path.write_text(result_json)
    return json.loads(result_json)


def measure_min_time(call: Callable[[], object], budget: float = 1.0) -> float:
    """Return the minimum wall time of `call` in seconds, repeating it for `budget` seconds."""
    times: list[float] = []
    while not times or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def format_seconds(seconds: float) -> str:
    """Format a duration with three significant digits, in µs, ms or s."""
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.3g} µs"
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as `rows` yields it, then a blank line."""
    _print_row(header)
    _print_row(["---"] * len(header))
    for row in rows:
        _print_row(row)
    print()


def _print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
