"""The minimax rates of Theorems 1 and 2, as log-log slopes of the paper's network's own risk.

The true function is a lacunary series, which has smoothness exactly beta at every scale, so that
the rate holds for this function and not only for the worst case of its class. The fit is least
squares on uniform knots with ``tune_for="estimation"``. The risk is that of the network's layers.
"""

import argparse
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

import splinenet as sn
from benchmarks.common import print_table

# At this standard deviation the squared bias about equals the variance, as in the theorems.
NOISE_SD = 2.0
GRID_SIZE = 1 << 16
TEST_ROW_COUNT = 1000


class Case(NamedTuple):
    """A model with `axis_count` covariates, of which `dimension` enter each term."""

    theorem: int
    axis_count: int
    dimension: int
    smoothness: float
    interval_counts: tuple[int, ...]

    @property
    def rate(self) -> float:
        return -2 * self.smoothness / (2 * self.smoothness + self.dimension)

    @property
    def formula(self) -> str:
        names = [f"x{j}" for j in range(self.axis_count)]
        # Quadratics: the theorems need an order above the smoothness.
        options = "degree=2, knots='uniform'"
        if self.dimension == 1:
            return "y ~ " + " + ".join(f"s({name}, {options})" for name in names)
        return f"y ~ te({', '.join(names)}, {options})"


CASES = [
    Case(1, 1, 1, 2.0, (5, 7, 10, 14, 20)),
    Case(1, 1, 1, 1.5, (8, 12, 18, 27, 40)),
    Case(1, 2, 2, 2.0, (4, 5, 7, 9, 12)),
    Case(1, 2, 2, 1.5, (5, 7, 10, 14, 20)),
    Case(2, 4, 1, 2.0, (5, 7, 10, 14, 20)),
    Case(2, 4, 1, 1.5, (8, 12, 18, 27, 40)),
]


def draw_lacunary_series(case: Case, rng: np.random.Generator) -> np.ndarray:
    """Return, per axis and on a fine grid, the sum of f^-beta cos(2 pi f x + phase), f = 1.5^j."""
    frequencies = 1.5 ** np.arange(16)
    phases = rng.uniform(0, 2 * np.pi, (case.axis_count, 1, len(frequencies)))
    cosines = np.cos(2 * np.pi * np.outer(np.arange(GRID_SIZE) / GRID_SIZE, frequencies) + phases)
    return cosines @ frequencies**-case.smoothness


def draw_data(
    case: Case, row_count: int, curves: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Return uniform covariates with the true mean: the curves' sum, or their product."""
    x = rng.random((case.axis_count, row_count))
    values = np.take_along_axis(curves, (x * GRID_SIZE).astype(int), axis=1)
    mean = values.sum(axis=0) if case.dimension == 1 else values.prod(axis=0)
    return pd.DataFrame({f"x{j}": column for j, column in enumerate(x)} | {"mean": mean})


def compute_risks(case: Case, row_count: int, rng: np.random.Generator) -> tuple[float, float, int]:
    """Return the mean squared errors of one network and of its spline, and the network's depth."""
    curves = draw_lacunary_series(case, rng)
    data, new = (
        draw_data(case, row_count, curves, rng),
        draw_data(case, TEST_ROW_COUNT, curves, rng),
    )
    data["y"] = data["mean"] + rng.normal(0, NOISE_SD, row_count)
    res = sn.gam(case.formula, data).fit("ls", smoothness=case.smoothness, tune_for="estimation")
    # The theorems ask for a depth that grows as log n; this m makes 4^-m about 1 / n.
    net = res.to_network(construction="paper", m=math.ceil(math.log(row_count, 4)) + 1)
    network, spline = (((model.predict(new) - new["mean"]) ** 2).mean() for model in (net, res))
    return network, spline, net.depth


def iter_rate_rows(repeats: int, seed: int) -> Iterator[list[object]]:
    rng = np.random.default_rng(seed)
    for case in CASES:
        # At these sizes the rule for the number of knot intervals needs no rounding.
        sizes = [
            int(count ** (2 * case.smoothness + case.dimension)) for count in case.interval_counts
        ]
        runs = np.array([[compute_risks(case, n, rng) for n in sizes] for _ in range(repeats)])
        network, spline = np.polyfit(np.log(sizes), np.log(runs.mean(axis=0)[:, :2]), 1)[0]
        slopes = np.polyfit(np.log(sizes), np.log(runs[:, :, 0].T), 1)[0]
        yield [
            case.theorem,
            "additive" if case.theorem == 2 else "tensor" if case.axis_count > 1 else "curve",
            case.axis_count,
            case.smoothness,
            f"{sizes[0]:,} to {sizes[-1]:,}",
            f"{runs[0, 0, 2]:.0f} to {runs[0, -1, 2]:.0f}",
            f"{case.rate:.2f}",
            f"{network:.2f} ± {slopes.std(ddof=1) / math.sqrt(repeats):.2f}",
            f"{spline:.2f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    header = ["theorem", "model", "d", "beta", "rows", "depth", "theory", "network", "spline"]
    print_table(header, iter_rate_rows(options.repeats, options.seed))


if __name__ == "__main__":
    main()
