"""Time `select` against abess and grpreg on design A, and measure its memory (Linux).

python -m benchmarks.selection_speed [grpreg] [abess] [memory]

abess comes from PyPI and grpreg from CRAN or conda-forge. Each peer gets the same number of cubic
B-splines per column, and abess gets as many threads as `select`.
"""

import re
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

import splinenet as sn
from benchmarks.common import format_seconds, measure_min_time, print_table, run_r
from benchmarks.selection_designs import simulate_design
from splinenet.selection.tables import compute_block_size
from splinenet.threads import get_thread_count

DESIGN = "A, t = 0"
GRPREG = """
library(grpreg)
set.seed(1)
x <- as.matrix(data[-1])
system.time(
  cv.grpreg(expand_spline(x, df = settings$size, type = "bs"), data$y, penalty = "grMCP")
)[["elapsed"]]
"""
select = partial(sn.select, "y ~ .", progress=False)


def time_select(frame: pd.DataFrame) -> float:
    select(frame.iloc[:, :10])  # compile
    return measure_min_time(lambda: select(frame), budget=3)


def build_abess_basis(frame: pd.DataFrame) -> np.ndarray:
    """Return B-splines on quantile knots, without each column's first basis function."""
    x, size = frame.drop(columns="y").to_numpy().T, compute_block_size(len(frame))
    knots = np.quantile(x, np.r_[0, 0, 0, np.linspace(0, 1, size - 1), 1, 1, 1], axis=1).T.copy()
    basis, coefficients = np.empty((len(x), size, len(frame))), np.eye(size + 1)[:, 1:].copy()
    for j, column in enumerate(x):
        basis[j] = BSpline.construct_fast(knots[j], coefficients, 3)(column).T
    return basis.reshape(-1, len(frame)).T


def run_abess(frame: pd.DataFrame) -> None:
    """Search as many model sizes as `select` visits here: the four columns and ten more."""
    import abess

    groups = np.repeat(np.arange(frame.shape[1] - 1), compute_block_size(len(frame)))
    options = {"ic_type": "gic", "support_size": range(15), "thread": get_thread_count()}
    abess.LinearRegression(group=groups, **options).fit(
        build_abess_basis(frame), frame["y"].to_numpy()
    )


def iter_timing_rows(peers: list[str]) -> Iterator[list[object]]:
    for peer, p in [("grpreg", 1000), ("abess", 1000), ("abess", 100_000)]:
        if peer in peers:
            frame, _ = simulate_design(DESIGN, 400, p, 0)
            seconds = time_select(frame)
            if peer == "grpreg":
                peer_seconds = run_r(GRPREG, frame, {"size": compute_block_size(400)})
            else:
                peer_seconds = measure_min_time(partial(run_abess, frame), budget=3)
            times = format_seconds(seconds), format_seconds(peer_seconds)
            yield [f"{p:,}", peer, *times, f"{peer_seconds / seconds:.1f}x"]


def read_status_bytes(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert match is not None
    return 1024 * int(match[1])


def measure_memory(n: int, p: int) -> list[object]:
    """Return the rise in peak resident memory during a search, and the frame's size."""
    frame, truth = simulate_design(DESIGN, n, p, 0)
    select(frame.iloc[:, :10])  # compile
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, results = read_status_bytes("VmRSS"), []
    seconds = measure_min_time(lambda: results.append(select(frame)), budget=0)
    extra, size = read_status_bytes("VmHWM") - before, 8 * frame.size
    assert truth <= set(results[0].selected)
    sizes = f"{size / 1e6:.0f} MB", f"{extra / 1e6:.0f} MB", f"{extra / size:.2f}"
    return [f"{n:,}", f"{p:,}", format_seconds(seconds), *sizes]


def main() -> None:
    requested = sys.argv[1:] or ["grpreg", "abess", "memory"]
    if requested != ["memory"]:
        print_table(["p", "peer", "`select`", "peer's time", "ratio"], iter_timing_rows(requested))
    if "memory" in requested:
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            rows = pool.map(measure_memory, [400, 5000], [100_000, 20_000])
            print_table(["n", "p", "time", "frame", "extra memory", "ratio"], rows)


if __name__ == "__main__":
    main()
