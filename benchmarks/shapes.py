"""The error, coverage and test of smooths with `shape=`, beside the unconstrained smooth."""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

import splinenet as sn
from benchmarks.common import print_table
from splinenet.arrays import Floats

TRUTHS: dict[str, tuple[str, Callable[[Floats], Floats]]] = {
    "line": ("increasing", lambda u: u),
    "flat, then rising": ("increasing", lambda u: 3 * np.maximum(u - 0.5, 0)),
    "sigmoid": ("increasing", lambda u: 1.5 * special.expit(30 * (u - 0.5))),
    "saturating": ("increasing", lambda u: -2 * np.exp(-8 * u)),
    "flat valley": ("convex", lambda u: 20 * np.maximum(np.abs(u - 0.5) - 0.2, 0) ** 2),
    "hinge": ("convex", lambda u: 4 * np.maximum(u - 0.6, 0)),
}


def iter_accuracy_rows(replications: int) -> Iterator[list[str]]:
    for name, (shape, truth) in TRUTHS.items():
        for row_count in (100, 1000):
            rng, measures = np.random.default_rng(row_count), []
            for _ in range(replications):
                mean = truth(x := rng.uniform(size=row_count))
                data = {"x": x, "y": rng.normal(mean, 0.5)}
                for term in (f"s(x, shape='{shape}')", "s(x)"):
                    frame = sn.gam(f"y ~ {term}", data).fit().get_prediction().summary_frame()
                    lower, upper = frame.mean_ci_lower, frame.mean_ci_upper
                    covered, errors = (lower <= mean) & (mean <= upper), frame["mean"] - mean
                    measures.append([np.mean(errors**2), covered.mean(), np.mean(upper - lower)])
            shaped, free = np.reshape(measures, (-1, 2, 3)).mean(axis=0)
            ratios = f"{(shaped[0] / free[0]) ** 0.5:.3f}", f"{shaped[2] / free[2]:.2f}"
            yield [name, shape, str(row_count), *ratios, f"{100 * shaped[1]:.1f}"]


def compute_pvalue(rng: np.random.Generator, term: str, case: str) -> float:
    """Return the p-value of a smooth of a log-normal `x`, beside a correlated smooth."""
    latent, groups = rng.normal(size=200), np.arange(200) // 5
    noise, family, options = rng.normal(size=200), "gaussian", {}
    if case == "clustered":
        latent, noise = (
            0.5 * latent + rng.normal(size=40)[groups],
            noise + rng.normal(size=40)[groups],
        )
        options = {"cov_type": "cluster", "groups": "g"}
    elif case == "unequal, HC3":
        noise, options = noise * np.exp(latent / 2), {"cov_type": "HC3"}
    z = special.ndtr(0.5 * latent + rng.normal(size=200))
    y = np.sin(6 * z) + noise + (case == "effect") * 0.6 * special.expit(3 * latent)
    if case == "binary":
        y, family = rng.binomial(1, special.expit(np.sin(6 * z))), "binomial"
    elif case == "Poisson":
        y, family = rng.poisson(np.exp(np.sin(6 * z))), "poisson"
    data = {"x": np.exp(latent), "z": z, "g": groups, "y": y}
    return (
        sn.gam(f"y ~ {term} + s(z)", data, family=family).fit(**options).term_table().pvalue.iloc[0]
    )


def iter_test_rows(replications: int) -> Iterator[list[str]]:
    for case in ("Gaussian", "binary", "Poisson", "unequal, HC3", "clustered", "effect"):
        rates = []
        for term in ("s(x, shape='increasing')", "s(x, shape='concave')", "s(x)"):
            rng = np.random.default_rng(0)
            rates.append(
                np.mean([compute_pvalue(rng, term, case) < 0.05 for _ in range(replications)])
            )
        yield [case, *(f"{100 * rate:.1f}" for rate in rates)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=200)
    replications = parser.parse_args().replications
    header = ["truth", "shape", "n", "RMSE ratio", "width ratio", "coverage"]
    print_table(header, iter_accuracy_rows(replications))
    print_table(["response", "increasing", "concave", "no shape"], iter_test_rows(replications))


if __name__ == "__main__":
    main()
