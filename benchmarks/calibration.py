"""The size of each test at the 5% level, and the coverage of each 95% interval.

Every replication draws new covariates. Only x has an effect, and z is correlated with it. Rows in a
cluster share half the variance of their noise and of each covariate.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, special

import splinenet as sn
from benchmarks.common import print_table

SIZES = (200, 2000)
LEVEL = 0.05
GROUP_COUNT = 50

Data = dict[str, np.ndarray]
Metrics = dict[str, float]


def evaluate_curve(x: np.ndarray) -> np.ndarray:
    """Evaluate Gu and Wahba's two-peak function, at the usual signal-to-noise ratio."""
    return (0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10) / 2


def evaluate_surface(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return 2 * np.sin(3 * u) * np.cos(3 * v)


def make_autocorrelated(innovations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return AR(1) series of unit variance, with a lag-1 autocorrelation of 0.5."""
    return signal.lfilter([0.75**0.5], [1, -0.5], innovations)


def make_independent(innovations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return innovations


def make_clustered(innovations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shared = rng.normal(size=(len(innovations), GROUP_COUNT)).repeat(
        innovations.shape[1] // GROUP_COUNT, axis=1
    )
    return (innovations + shared) / 2**0.5


@dataclass(frozen=True)
class Scenario:
    """A data-generating process, and the family and options with which it is fitted."""

    draw_response: Callable[[np.ndarray, Data, np.random.Generator], np.ndarray]
    family: str = "gaussian"
    effect: Callable[[np.ndarray], np.ndarray] = evaluate_curve
    options: dict[str, Any] = field(default_factory=dict)
    dependence: Callable[[np.ndarray, np.random.Generator], np.ndarray] = make_independent

    def draw_data(self, n: int, rng: np.random.Generator) -> Data:
        x, z, u, v, g, noise = self.dependence(rng.normal(size=(6, n)), rng)
        data = dict(zip("xzuv", special.ndtr([x, 0.5 * x + 0.75**0.5 * z, u, v])))
        data |= {
            "g": pd.Categorical.from_codes((4 * special.ndtr(g)).astype(int), list("abcd")),
            "noise": noise,
        }
        data |= {"id": np.arange(n) * GROUP_COUNT // n, "trials": np.full(n, 10)}
        data["linear"] = self.effect(data["x"])
        return data | {"y": self.draw_response(data["linear"], data, rng)}

    def fit(self, formula: str, data: Data, method: str = "reml") -> sn.Results:
        weights = "trials" if self.family == "binomial" and data["y"].dtype == float else None
        return sn.gam(formula, data, family=self.family, weights=weights).fit(
            method, **self.options
        )


def draw_additive(linear: np.ndarray, data: Data, rng: np.random.Generator) -> np.ndarray:
    return linear + data["noise"]


def draw_beta_binomial(linear: np.ndarray, data: Data, rng: np.random.Generator) -> np.ndarray:
    probabilities = rng.beta(5 * special.expit(linear), 5 * special.expit(-linear))
    return rng.binomial(data["trials"], probabilities) / data["trials"]


def draw_heteroscedastic(linear: np.ndarray, data: Data, rng: np.random.Generator) -> np.ndarray:
    return linear + data["noise"] * (0.2 + 2 * data["z"] * data["u"] + data["z"] ** 2)


def draw_negative_binomial(linear: np.ndarray, data: Data, rng: np.random.Generator) -> np.ndarray:
    return rng.poisson(np.exp(linear) * rng.gamma(2, 0.5, len(linear)))


def evaluate_halved_curve(x: np.ndarray) -> np.ndarray:
    return evaluate_curve(x) / 2


def evaluate_centered_curve(x: np.ndarray) -> np.ndarray:
    return evaluate_curve(x) - 1.7


NOISE_SCENARIOS = {
    "Gaussian": Scenario(draw_additive),
    "skewed": Scenario(lambda f, data, rng: f + rng.exponential(size=len(f)) - 1),
    "unequal, HC3": Scenario(draw_heteroscedastic, options={"cov_type": "HC3"}),
    "clustered": Scenario(
        draw_additive, options={"cov_type": "cluster", "groups": "id"}, dependence=make_clustered
    ),
}
OTHER_SCENARIOS = {
    "AR(1), HAC": Scenario(
        draw_additive, options={"cov_type": "HAC"}, dependence=make_autocorrelated
    ),
    "binary": Scenario(
        lambda f, _, rng: rng.binomial(1, special.expit(f)), "binomial", evaluate_centered_curve
    ),
    "Poisson": Scenario(lambda f, _, rng: rng.poisson(np.exp(f)), "poisson", evaluate_halved_curve),
    "overdispersed counts": Scenario(draw_negative_binomial, "poisson", evaluate_halved_curve),
    "overdispersed binomial": Scenario(draw_beta_binomial, "binomial", evaluate_centered_curve),
}
SCENARIOS = NOISE_SCENARIOS | OTHER_SCENARIOS


def is_covered(lower: Any, upper: Any, truth: Any) -> np.ndarray:
    return (np.asarray(lower) <= truth) & (truth <= np.asarray(upper))


def mark_rejections(pvalues: Mapping[str, float]) -> Metrics:
    return {name: p < LEVEL for name, p in pvalues.items()}


def measure_bands(res: sn.Results, truths: Data, at: pd.DataFrame, *, joint: bool) -> Metrics:
    """Return each pointwise band's coverage at `at` and, if `joint`, the simultaneous one's."""
    metrics = {}
    for term, truth in truths.items():
        for simultaneous in [False, True][: 1 + joint]:
            band = res.effect(term, at, simultaneous=simultaneous)
            inside = is_covered(band.lower, band.upper, truth - truth.mean())
            metrics[term + " band" * simultaneous] = inside.all() if simultaneous else inside.mean()
    return metrics


def measure_predictions(res: sn.Results, linear: np.ndarray, new_y: np.ndarray) -> Metrics:
    table, mean = res.get_prediction().summary_frame(), res.family.link.inverse(linear)
    return {
        "mean": is_covered(table.mean_ci_lower, table.mean_ci_upper, mean).mean(),
        "new y": is_covered(table.obs_ci_lower, table.obs_ci_upper, new_y).mean(),
    }


def measure_curves(scenario: Scenario, n: int, rng: np.random.Generator) -> Metrics:
    """Measure the tests and intervals of a nonzero smooth, a null smooth and a null factor."""
    data = scenario.draw_data(n, rng)
    res = scenario.fit("y ~ s(x) + s(z) + g", data)
    pvalues = res.term_table().pvalue.drop("s(x)").add_prefix("test ").to_dict()
    pvalues["minimax"] = res.minimax_test("s(z)").pvalue
    if scenario in NOISE_SCENARIOS.values():
        pvalues["linear"] = res.minimax_test("s(z)", null="linear").pvalue
        pvalues["adaptive"] = res.minimax_test("s(z)", adaptive=True).pvalue
        pvalues["t_test"] = res.t_test([0, 1, -1] + [0] * (len(res.params) - 3)).pvalue
        pvalues["f_test"] = res.f_test(np.eye(3, len(res.params), 1)).pvalue
    new_y = scenario.draw_response(data["linear"], data | {"noise": rng.normal(size=n)}, rng)
    metrics, is_gaussian = (
        measure_predictions(res, data["linear"], new_y),
        scenario is NOISE_SCENARIOS["Gaussian"],
    )
    truths = {"s(x)": data["linear"]} | ({"s(z)": np.zeros(n)} if is_gaussian else {})
    at = pd.DataFrame({key: data[key] for key in "xz"})
    return mark_rejections(pvalues) | metrics | measure_bands(res, truths, at, joint=is_gaussian)


def measure_null_tensor(scenario: Scenario, n: int, rng: np.random.Generator) -> Metrics:
    """Measure the tests of a null tensor and of a null model, with y shifted and rescaled."""
    data = scenario.draw_data(n, rng)
    data["y"] = 1e6 + 1e-3 * data["y"]
    res = scenario.fit("y ~ s(x) + te(u, v)", data)
    null_fit = scenario.fit(
        "y ~ s(x) + s(z)", data | {"y": data["y"] - 1e-3 * data["linear"]}, "ls"
    )
    pvalues = {
        "test te(u, v)": res.term_table().pvalue["te(u, v)"],
        "minimax te(u, v)": res.minimax_test("te(u, v)").pvalue,
        "ls: whole model": null_fit.minimax_test(null="constant").pvalue,
        "ls: test s(z)": null_fit.term_table().pvalue["s(z)"],
    }
    return mark_rejections(pvalues)


def measure_nonzero_tensor(scenario: Scenario, n: int, rng: np.random.Generator) -> Metrics:
    """Measure a nonzero tensor's intervals under REML and under least squares (Theorem 4)."""
    data = scenario.draw_data(n, rng)
    truth, at = (
        evaluate_surface(data["u"], data["v"]),
        pd.DataFrame({key: data[key] for key in "uv"}),
    )
    linear = data["linear"] + truth
    data["y"], new_y, metrics = data["y"] + truth, linear + rng.normal(size=n), {}
    for method in ("reml", "ls"):
        res = scenario.fit("y ~ s(x) + te(u, v)", data, method)
        coverages = measure_predictions(res, linear, new_y)
        coverages |= measure_bands(res, {"te(u, v)": truth}, at, joint=method == "reml")
        metrics |= {f"{method}: {name}": value for name, value in coverages.items()}
    return metrics


# Each table's measurement function, its scenarios, and its fraction of the replications.
TABLES = {
    "curves": (measure_curves, NOISE_SCENARIOS, 1.0),
    "real-tensor": (measure_nonzero_tensor, ["Gaussian"], 1.0),
    "null-tensor": (measure_null_tensor, NOISE_SCENARIOS, 1.0),
    "others": (measure_curves, OTHER_SCENARIOS, 0.5),
}


def iter_rate_rows(table: str, options: argparse.Namespace) -> Iterator[list[object]]:
    """Yield the header, then each scenario's row at each size."""
    measure, names, fraction = TABLES[table]
    header = None
    for name, n in product([name for name in names if name in options.responses], options.sizes):
        rng = np.random.default_rng([options.seed, n, list(SCENARIOS).index(name)])
        draws = range(round(fraction * options.replications))
        metrics = pd.DataFrame(measure(SCENARIOS[name], n, rng) for _ in draws).astype(float).mean()
        if header is None:
            yield ["response", "n", *(header := metrics.index)]
        yield [name, n, *(f"{100 * metrics[key]:.1f}" if key in metrics else "" for key in header)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--responses", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sn.SplineNetWarning)
    for table in options.tables:
        rows = iter_rate_rows(table, options)
        if header := next(rows, None):
            print_table(header, rows)


if __name__ == "__main__":
    main()
