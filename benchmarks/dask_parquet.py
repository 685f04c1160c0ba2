"""Fit four smooths to Parquet files through Dask, against reading their columns once.

Both run on Dask's local threads, in a new process whose peak resident size is
the memory reported. That is read from /proc, so this script needs Linux.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import dask.dataframe as dd

from benchmarks.common import CACHE_DIRECTORY, format_seconds, measure_min_time, print_table
from benchmarks.scaling import read_status_megabytes, run_in_subprocess
from benchmarks.speed.models import ADDITIVE
from splinenet import gam

FILE_ROWS = 1_000_000


def write_files(output_directory, rows):
    """Return the paths of files with `rows` rows in total, and write the missing ones."""
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, start in enumerate(range(0, rows, FILE_ROWS)):
        size = min(FILE_ROWS, rows - start)
        paths.append(path := output_directory / f"{index:05}-{size}.parquet")
        if not path.exists():
            temporary_path = path.with_suffix(".partial")
            ADDITIVE.simulate_data(size, seed=index).to_parquet(temporary_path, index=False)
            temporary_path.rename(path)
    return [str(path) for path in paths]


def measure_fit(paths, model, budget):
    """Return the read time and the fit time in seconds, and the peak memory in megabytes."""
    gam(
        model.formula, dd.from_pandas(model.simulate_data(30_000), npartitions=2)
    ).fit()  # Compiles.
    frame = dd.read_parquet(paths)
    # Reading a value prevents Dask from computing the result from Parquet metadata.
    read = frame.map_partitions(lambda part: part.tail(1).copy()).compute
    read()  # Fills the page cache for both.
    read_seconds = measure_min_time(read, budget)
    fit_seconds = measure_min_time(lambda: gam(model.formula, frame).fit(), budget)
    return read_seconds, fit_seconds, read_status_megabytes("VmHWM")


def format_row(paths, rows, k, budget):
    read_seconds, fit_seconds, peak_megabytes = run_in_subprocess(
        measure_fit, paths, replace(ADDITIVE, k=k or None), budget
    )
    times = [
        format_seconds(read_seconds),
        format_seconds(fit_seconds),
        f"{fit_seconds / read_seconds:.1f}x",
    ]
    return [f"{rows:,}", k or "default", *times, f"{peak_megabytes:,.0f} MB"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000, help="41 bytes of disk each")
    parser.add_argument(
        "--output-directory",
        type=Path,
        default=CACHE_DIRECTORY / "parquet",
        help="reused across runs",
    )
    parser.add_argument("--k", type=int, nargs="+", default=[20, 0], help="0 is the default size")
    parser.add_argument("--budget", type=float, default=10, help="seconds to repeat each timing")
    options = parser.parse_args()
    paths = write_files(options.output_directory, options.rows)
    header = ["rows", "k", "reading once", "fit", "fit over reading", "peak memory"]
    print_table(header, (format_row(paths, options.rows, k, options.budget) for k in options.k))


if __name__ == "__main__":
    main()
