"""Fit time and memory as functions of the row count, the term count and k.

Each configuration runs in a new process. Memory is the peak resident set size
during the first fit, minus the size before it, with the frame built and the kernels
loaded. It is read from /proc, so this script requires Linux.
"""

import argparse
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.common import format_seconds, measure_min_time, print_table
from benchmarks.speed.fits import fit_gam
from benchmarks.speed.models import ADDITIVE, Model


def read_status_megabytes(field):
    """Return `field` of /proc/self/status in megabytes."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_fit(model, row_count):
    """Return the fit time in seconds, and the peak megabytes in addition to the frame."""
    fit_gam(ADDITIVE, ADDITIVE.simulate_data(1_000))
    data = model.simulate_data(row_count)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the current size.
    before = read_status_megabytes("VmRSS")
    fit_gam(model, data)
    extra_megabytes = read_status_megabytes("VmHWM") - before
    return measure_min_time(lambda: fit_gam(model, data), 2), extra_megabytes


def iter_scaling_rows(configurations):
    previous = None
    for model, row_count in configurations:
        seconds, extra_megabytes = run_in_subprocess(measure_fit, model, row_count)
        growth = f"{seconds / previous:.1f}x" if previous else ""
        sizes = [f"{row_count:,}", model.smooth_count, model.k or "default"]
        yield [*sizes, format_seconds(seconds), growth, f"{extra_megabytes:.0f} MB"]
        previous = seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-rows", type=int, default=10_000_000)
    options = parser.parse_args()
    sizes = [10**power for power in range(3, 10) if 10**power <= options.max_rows]
    row_count = min(options.max_rows, 1_000_000)
    header = ["rows", "smooths", "k", "time", "over the line above", "memory beyond the frame"]
    for configurations in (
        [(ADDITIVE, size) for size in sizes],
        [(Model(k=None), size) for size in sizes],
        [(Model(term_count, term_count), row_count) for term_count in (1, 2, 4, 8, 16, 32)],
        [(Model(k=k), row_count) for k in (10, 20, 40, 80, 160)],
    ):
        print_table(header, iter_scaling_rows(configurations))


if __name__ == "__main__":
    main()
