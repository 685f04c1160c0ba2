"""Coverage, test size, error and speed with autocorrelated or clustered errors.

``coverage``: a default ``y ~ s(t)`` on AR(1) noise. ``independent``: the cost of that default on
independent noise, for the functions of `benchmarks.accuracy` at evenly spaced x. ``declared``:
smoothing under ``cov_type="cluster"`` and ``"HAC"``. ``speed``: a million rows against mgcv's
``bam``, which is given the correlation.
"""

import argparse

import numpy as np
import pandas as pd
from scipy import signal

import splinenet as sn
from benchmarks.accuracy import FUNCTIONS, NOISE_SD
from benchmarks.common import (
    BENCHMARK_DIRECTORY,
    format_seconds,
    measure_min_time,
    print_table,
    run_r,
)

WAVE_COUNTS = {"none": 0, "one wave": 1, "six waves": 6}


def simulate_noise(rng, size, rho):
    """Return stationary AR(1) noise of variance 1."""
    innovations = rng.normal(size=size)
    innovations[1:] *= (1 - rho**2) ** 0.5
    return signal.lfilter([1], [1, -rho], innovations)


def score_fit(results, data):
    """Return the mean squared error, the coverage, the rejection of the smooth, and the edf."""
    table = results.get_prediction(data).summary_frame()
    return {
        "mse": ((table["mean"] - data.truth) ** 2).mean(),
        "coverage": data.truth.between(table.mean_ci_lower, table.mean_ci_upper).mean(),
        "rejected": results.term_table().pvalue.iloc[-1] < 0.05,
        "edf": results.edf,
        "detected": len(results.ar_params),
    }


def format_scores(scores):
    means = pd.DataFrame(scores).mean()
    shares = (f"{means[name]:.3f}" for name in ("coverage", "rejected", "detected"))
    return [f"{means.mse**0.5:.3f}", *shares, f"{means.edf:.1f}"]


SCORE_NAMES = ["RMSE", "coverage", "rejected at 5%", "AR(1) fitted", "edf"]


def iter_coverage_rows(options):
    for size in options.sizes or (200, 1_000):
        for rho in 0.5, 0.8:
            for name in options.signals:
                rng, scores = np.random.default_rng([options.seed, size, int(10 * rho)]), []
                data = pd.DataFrame({"t": np.arange(size)})
                data["truth"] = np.sin(2 * np.pi * WAVE_COUNTS[name] * data.t / size)
                for _ in range(options.replications):
                    data["y"] = data.truth + simulate_noise(rng, size, rho)
                    scores.append(score_fit(sn.gam("y ~ s(t)", data).fit(), data))
                yield size, rho, name, *format_scores(scores)


def iter_independent_rows(options):
    """The fit without the default is the same unless AR(1) errors were fitted."""
    for size in options.sizes or (100, 1_000):
        x = np.linspace(0, 1, size)
        for index, (name, function) in enumerate(FUNCTIONS.items()):
            rng, truth = np.random.default_rng([options.seed, size, index]), function(x)
            truth, errors, detected_count = truth / truth.std(), np.zeros(2), 0
            for _ in range(options.replications):
                data = {"x": x, "y": truth + rng.normal(0, NOISE_SD, size)}
                default = plain = sn.gam("y ~ s(x)", data).fit()
                if len(default.ar_params):
                    plain = sn.gam("y ~ s(x) + ar(x, order=0)", data).fit()
                    detected_count += 1
                errors += [np.mean((each.fittedvalues - truth) ** 2) for each in (default, plain)]
            ratio = (errors[0] / errors[1]) ** 0.5
            yield size, name, f"{ratio:.3f}", f"{detected_count / options.replications:.3f}"


def simulate_people(rng, wave_count):
    """Return 100 people with 10 visits and a fixed x, a person effect and noise of variance 1."""
    x = rng.normal(size=100).repeat(10)
    truth = np.sin(wave_count * x) if wave_count else x
    y = truth + rng.normal(size=100).repeat(10) + rng.normal(size=1_000)
    return pd.DataFrame({"x": x, "person": np.arange(100).repeat(10), "truth": truth, "y": y})


def simulate_irregular(rng, wave_count):
    """Return 1,000 rows at random times, with a correlation of 0.8 between adjacent ones."""
    x = np.sort(rng.uniform(size=1_000))
    truth = np.sin(2 * np.pi * wave_count * x)
    return pd.DataFrame({"x": x, "truth": truth, "y": truth + simulate_noise(rng, 1_000, 0.8)})


def iter_declared_rows(options):
    cluster, hac = {"cov_type": "cluster", "groups": "person"}, {"cov_type": "HAC"}
    for name, simulate, wave_count, covariance in (
        ("people, a line", simulate_people, 0, cluster),
        ("people, sin 2x", simulate_people, 2, cluster),
        ("irregular times, no trend", simulate_irregular, 0, hac),
        ("irregular times, one wave", simulate_irregular, 1, hac),
    ):
        rng, scores = np.random.default_rng([options.seed, wave_count]), []
        for _ in range(options.replications):
            data = simulate(rng, wave_count)
            scores.append(score_fit(sn.gam("y ~ s(x)", data).fit(**covariance), data))
        yield name, covariance["cov_type"], *format_scores(scores)


def simulate_long_series(size, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"t": np.arange(size), "x": rng.random(size), "z": rng.random(size)})
    truth = np.sin(2 * np.pi * data.t / size) + np.sin(6 * data.x) + 4 * (data.z - 0.5) ** 2
    return data.assign(y=truth + simulate_noise(rng, size, 0.7))


def iter_speed_rows(options):
    """`bam` gets k=20, and the quicker of one thread and all of them."""
    data = simulate_long_series((options.sizes or [1_000_000])[0], options.seed)
    smooths = 'y ~ s(t, k = 20, bs = "cr") + s(x, k = 20, bs = "cr") + s(z, k = 20, bs = "cr")'
    peers = [
        run_r(
            BENCHMARK_DIRECTORY / "r" / "speed.R",
            data,
            {"setup": "NULL", "call": call, "threaded": "threads" in call, "budget": 1},
        )
        for call in (
            f"bam({smooths}, data = data, rho = 0.7)",
            f"bam({smooths}, data = data, rho = 0.7, discrete = TRUE, nthreads = threads)",
        )
    ]
    for formula in (
        "y ~ s(t, k=20) + s(x, k=20) + s(z, k=20) + ar(t)",
        "y ~ s(t) + s(x) + s(z) + ar(t)",
        "y ~ s(t) + s(x) + s(z)",
    ):
        seconds = measure_min_time(lambda formula=formula: sn.gam(formula, data).fit(), 2)
        ratios = (f"{format_seconds(peer)}, {peer / seconds:.1f}x" for peer in peers)
        yield f"`{formula}`", format_seconds(seconds), *ratios


TABLES = {
    "coverage": (["n", "rho", "signal", *SCORE_NAMES], iter_coverage_rows),
    "independent": (["n", "function", "RMSE ratio", "AR(1) fitted"], iter_independent_rows),
    "declared": (["data", "cov_type", *SCORE_NAMES], iter_declared_rows),
    "speed": (["formula", "splinenet", "bam", "bam, discrete"], iter_speed_rows),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES)
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--sizes", type=int, nargs="+")
    parser.add_argument("--signals", nargs="+", choices=WAVE_COUNTS, default=list(WAVE_COUNTS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.tables or TABLES:
        header, iter_rows = TABLES[name]
        print_table(header, iter_rows(options))


if __name__ == "__main__":
    main()
