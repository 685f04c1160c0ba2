"""The default fit's error and coverage, against mgcv at its best basis size.

Both packages fit the same simulated data. A case is a test function, a
distribution of x and a sample size. Its reference is the minimum mean squared
error, against the true function at the observed x, that mgcv's REML fit reaches on
average with k = 10, 20, 40 or 80: an oracle choice of k. Peaks and skewed x are also
compared with mgcv's adaptive smooth.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import splinenet as sn
from benchmarks.common import BENCHMARK_DIRECTORY, print_table, run_r

REPLICATIONS = {100: 40, 1_000: 30, 20_000: 10}
BASIS_SIZES = [10, 20, 40, 80]
MIN_ADAPTIVE_ROWS = 1_000
NOISE_SD = 0.5  # Each function is scaled to unit standard deviation.


def evaluate_gaussian(x, center, width):
    return np.exp(-0.5 * ((x - center) / width) ** 2)


def evaluate_doppler(x):
    x = np.clip(x, 0, 1)
    return np.sqrt(x * (1 - x)) * np.sin(2.5 * np.pi / (x + 0.25))


FUNCTIONS = {
    "straight": lambda x: x,
    "parabola": lambda x: (x - 0.4) ** 2,
    "sine": lambda x: np.sin(2 * np.pi * x),
    "saturating": lambda x: np.arcsinh(20 * x),
    "ramp": lambda x: np.tanh(15 * (x - 0.35)),
    "wiggly": lambda x: np.sin(10 * np.pi * x),
    "doppler": evaluate_doppler,
    "peak": lambda x: x + 2 * evaluate_gaussian(x, 0.4, 0.025),
    "two peaks": lambda x: (
        evaluate_gaussian(x, 0.25, 0.04) + 0.7 * evaluate_gaussian(x, 0.65, 0.12)
    ),
    "kink": lambda x: np.abs(x - 0.4),
    "plateau": lambda x: np.clip(x, 0.25, 0.55),
}
DISTRIBUTIONS = {
    "uniform": lambda rng, n: rng.uniform(size=n),
    "normal": lambda rng, n: rng.normal(0.5, 0.17, n),
    "skewed": lambda rng, n: 0.2 * rng.lognormal(0, 0.75, n),
}


def simulate_data(distribution, n, seed):
    """Return every replication's x, with each function's true values and noise."""
    rng = np.random.default_rng([seed, n, list(DISTRIBUTIONS).index(distribution)])
    samples = []
    for replication in range(REPLICATIONS[n]):
        x = DISTRIBUTIONS[distribution](rng, n)
        columns = {"replication": replication, "x": x}
        for name, function in FUNCTIONS.items():
            columns[name] = function(x) / function(x).std()
            columns[f"{name} noise"] = rng.normal(0, NOISE_SD, n)
        samples.append(pd.DataFrame(columns))
    return pd.concat(samples, ignore_index=True)


def score_best_mgcv_fit(data):
    """Return, per function, mgcv's k with the minimum mean error, that error and its coverage."""
    settings = {"k": BASIS_SIZES, "functions": list(FUNCTIONS)}
    scores = pd.DataFrame(
        run_r(BENCHMARK_DIRECTORY / "r" / "accuracy.R", data, settings, cache=True)
    )
    means = scores.groupby(["function", "k"], as_index=False).mean()
    return means.loc[means.groupby("function")["mse"].idxmin()].set_index("function")


def score_adaptive_mgcv_fit(data, distribution, n):
    """Return the mean error of mgcv's `bs="ad"`, for the peaks and for skewed x."""
    names = [name for name in FUNCTIONS if "peak" in name or distribution == "skewed"]
    if n < MIN_ADAPTIVE_ROWS:
        return {}
    script = BENCHMARK_DIRECTORY / "r" / "adaptive.R"
    scores = pd.DataFrame(run_r(script, data, {"functions": names}, cache=True))
    return scores.groupby("function")["mse"].mean().to_dict()


def score_default_fit(data, name):
    """Return the mean squared error, coverage and edf, averaged over the replications."""
    scores = []
    for _, sample in data.groupby("replication"):
        truth = sample[name]
        frame = pd.DataFrame({"x": sample["x"], "y": truth + sample[f"{name} noise"]})
        result = sn.gam("y ~ s(x)", frame).fit()
        table = result.get_prediction(frame).summary_frame()
        covered = truth.between(table["mean_ci_lower"], table["mean_ci_upper"])
        scores.append([((table["mean"] - truth) ** 2).mean(), covered.mean(), result.edf])
    return np.mean(scores, axis=0)


def iter_comparisons(n, seed):
    for distribution in DISTRIBUTIONS:
        data = simulate_data(distribution, n, seed)
        mgcv, adaptive = score_best_mgcv_fit(data), score_adaptive_mgcv_fit(data, distribution, n)
        for name in FUNCTIONS:
            mse, coverage, edf = score_default_fit(data, name)
            ratio = mse / mgcv.at[name, "mse"]
            yield {
                "n": n,
                "x": distribution,
                "function": name,
                "RMSE ratio": np.sqrt(ratio),
                "over bs=ad": np.sqrt(mse / adaptive.get(name, np.nan)),
                "coverage": coverage,
                "edf": edf,
                "mgcv's best k": mgcv.at[name, "k"],
                "mgcv's coverage": mgcv.at[name, "coverage"],
            }


def summarize_cases(cases):
    worst = cases.loc[cases["RMSE ratio"].idxmax()]
    return {
        "n": worst["n"],
        "mean RMSE ratio": np.exp(np.log(cases["RMSE ratio"]).mean()),
        # In a few cases the tail of x dominates mgcv's error, which lowers the mean ratio.
        "median RMSE ratio": cases["RMSE ratio"].median(),
        "worst RMSE ratio": worst["RMSE ratio"],
        "worst case": f"{worst['function']}, {worst['x']}",
        "mean over bs=ad": np.exp(np.log(cases["over bs=ad"]).mean()),
        "worst over bs=ad": cases["over bs=ad"].max(),
        "coverage": cases["coverage"].mean(),
        "mgcv's coverage": cases["mgcv's coverage"].mean(),
    }


def print_records(rows):
    table = pd.DataFrame(rows).map(
        lambda value: f"{value:.3f}" if isinstance(value, float) else value
    )
    print_table(table.columns, table.to_numpy())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = list(REPLICATIONS)
    parser.add_argument("--seed", type=int, default=0, help="random seed of the data")
    parser.add_argument("--sizes", type=int, nargs="+", choices=sizes, default=sizes)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sn.SplineNetWarning)

    cases = pd.DataFrame(case for n in options.sizes for case in iter_comparisons(n, options.seed))
    print_records(cases)
    print_records(summarize_cases(group) for _, group in cases.groupby("n"))
    print(f"mean RMSE ratio of all cases: {np.exp(np.log(cases['RMSE ratio']).mean()):.3f}")
    print("Ratios are splinenet's error over mgcv's best; their means are geometric.")


if __name__ == "__main__":
    main()
