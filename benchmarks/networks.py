"""The size, error and speed of each network construction and backend."""

import argparse
import re
import time
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

import splinenet as sn
from benchmarks.common import format_seconds, measure_min_time, print_table

BACKENDS = ("numpy", "torch", "onnx")
# Cubic splines on equal knot intervals: 20 for each curve, and 10 or 5 for each margin.
FORMULAS = {
    "four curves": " + ".join(f"s(x{j}, k=23, knots='uniform')" for j in range(4)),
    "2-d surface": "te(x0, x1, k=13, knots='uniform')",
    "3-d surface": "te(x0, x1, x2, k=8, knots='uniform')",
}


class SizeCase(NamedTuple):
    """A fit, a tolerance relative to its range, and the maximum weight count in the tests."""

    name: str
    tolerance: float
    max_weights: float


SIZE_CASES = [
    SizeCase("four curves", 1e-3, 996),
    SizeCase("four curves", 1e-6, 2262),
    SizeCase("2-d surface", 1e-3, 1641),
    SizeCase("2-d surface", 1e-6, 2416),
    SizeCase("3-d surface", 1e-3, 4551),
    SizeCase("3-d surface", 1e-6, 7123),
]


@cache
def fit_case(name: str) -> tuple[sn.Results, pd.DataFrame]:
    """Return a default fit to a smooth function with noise, and its covariates."""
    rng = np.random.default_rng(0)
    x = rng.random((4, 4000))
    if name == "four curves":
        mean = sum(np.sin((2 + j / 2) * np.pi * x[j] + j) for j in range(4))
    else:
        mean = np.sin(2 * np.pi * x[0]) * np.cos(3 * x[1]) + (name == "3-d surface") * x[
            1
        ] * np.sin(4 * x[2])
    data = pd.DataFrame({f"x{j}": x[j] for j in range(4) if f"x{j}" in FORMULAS[name]})
    y = mean + rng.normal(0, 0.1, len(mean))
    return sn.gam(f"y ~ {FORMULAS[name]}", data.assign(y=y)).fit(), data


def get_training_domain(data: pd.DataFrame) -> dict[str, tuple[float, float]]:
    return {name: (data[name].min(), data[name].max()) for name in data}


def iter_size_rows() -> Iterator[list[object]]:
    for case in SIZE_CASES:
        res, data = fit_case(case.name)
        fitted_range = np.ptp(res.fittedvalues)
        for construction in ("compact", "paper"):
            start = time.perf_counter()
            net = res.to_network(
                tol=case.tolerance * fitted_range,
                construction=construction,
                domain=get_training_domain(data),
            )
            seconds = time.perf_counter() - start
            error = abs(net.predict(data) - res.fittedvalues).max()
            yield [
                case.name,
                f"{case.tolerance:.0e}",
                construction,
                net.depth,
                f"{net.width:,}",
                f"{net.n_weights:,}",
                f"{net.error_bound / fitted_range:.1e}",
                f"{error / fitted_range:.1e}",
                format_seconds(seconds),
            ]


def iter_speed_rows() -> Iterator[list[object]]:
    for case in SIZE_CASES:
        res, data = fit_case(case.name)
        options = {
            "tol": case.tolerance * np.ptp(res.fittedvalues),
            "domain": get_training_domain(data),
        }
        for construction, row_count in [("compact", 50_000), ("paper", 1000)]:
            new = data.sample(row_count, replace=True, random_state=0)
            rates = []
            for backend in BACKENDS:
                net = res.to_network(backend, construction=construction, **options)
                net.predict(new[:10])
                rate = row_count / measure_min_time(lambda net=net, new=new: net.predict(new), 0.5)
                rates.append(f"{float(f'{rate:.2g}'):,.0f}")
            yield [case.name, f"{case.tolerance:.0e}", construction, *rates]


def iter_min_tolerance_rows() -> Iterator[list[object]]:
    """Request tol=1e-20, and parse the smallest attainable tolerance from the error."""
    for name in FORMULAS:
        res, data = fit_case(name)
        min_tolerances = []
        for dtype in ("float64", "float32"):
            try:
                res.to_network(tol=1e-20, dtype=dtype, domain=get_training_domain(data))
            except sn.SplineNetError as error:
                (tol,) = re.findall(r"can reach tol=(\S+)\. ", str(error))
                min_tolerances.append(f"{float(tol) / np.ptp(res.fittedvalues):.0e}")
        yield [name, *min_tolerances]


def main() -> None:
    start = ["fit", "tol", "construction"]
    tables = {
        "size": (
            [*start, "depth", "width", "weights", "bound", "error", "converting"],
            iter_size_rows,
        ),
        "reach": (["fit", "float64", "float32"], iter_min_tolerance_rows),
        "speed": ([*start, *(f"{backend}, rows/s" for backend in BACKENDS)], iter_speed_rows),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    print("Tolerances, bounds and errors are relative to the range of the fitted values.\n")
    for name in parser.parse_args().tables:
        header, rows = tables[name]
        print_table(header, rows())


if __name__ == "__main__":
    main()
