"""Power of the term tests, beside mgcv's and the robust ones, and of the adaptive test.

Each effect is scaled so that the power is near 0.5, where tests differ most.
"""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import stats

import splinenet as sn
from benchmarks.common import BENCHMARK_DIRECTORY, print_table, run_r

SIZES = (200, 2000)
LEVEL = 0.05

# By formula, each term's name, shape, and sum of squares in units of the noise variance.
MODELS = {
    "y ~ s(a) + s(b) + s(c) + s(d)": [
        ("straight line", lambda x: x.a, 6),
        ("arch", lambda x: np.sin(np.pi * x.b), 9),
        ("one wave", lambda x: np.sin(2 * np.pi * x.c), 10),
        ("narrow bump", lambda x: np.exp(-((x.d - 0.4) ** 2) / 0.01), 16),
    ],
    "y ~ s(a) + te(b, c)": [
        ("none", lambda x: x.a, 0),
        ("hill in a tensor", lambda x: np.exp(-((x.b - 0.4) ** 2 + (x.c - 0.6) ** 2) / 0.1), 16),
    ],
}
ALTERNATIVES = {
    "one wave": (lambda x: np.sin(2 * np.pi * x), 10),
    "ten waves": (lambda x: np.sin(20 * np.pi * x), 28),
}
FIXED_BASIS_SIZES = (4, 5, 7, 11, 19, 27, 35, 67)
COVARIANCES = {
    "nonrobust": {},
    "HC3": {"cov_type": "HC3"},
    "50 clusters": {"cov_type": "cluster", "groups": "group"},
}


def scale_effect(shape: np.ndarray, sum_squares: float) -> np.ndarray:
    """Center the values `shape` and scale them to `sum_squares`."""
    centered = np.asarray(shape) - np.mean(shape)
    return centered * np.sqrt(sum_squares / (centered @ centered))


def compute_powers(
    formula: str, x: pd.DataFrame, responses: np.ndarray, options: dict
) -> np.ndarray:
    """Return the rejection rate of each term of `formula`, over the rows of `responses`."""
    x = x.assign(group=np.arange(len(x)) % 50)
    fits = (sn.gam(formula, x.assign(y=y)).fit(**options) for y in responses)
    return np.mean([fit.term_table().pvalue.to_numpy() < LEVEL for fit in fits], axis=0)


def compare_with_mgcv(formula: str, x: pd.DataFrame, responses: np.ndarray) -> list[np.ndarray]:
    wide = x.join(pd.DataFrame(responses.T).add_prefix("y"))
    pvalues = run_r(BENCHMARK_DIRECTORY / "calibration.R", wide, {"formula": formula}, cache=True)
    mgcv_powers = np.mean(np.array(list(pvalues.values())) < LEVEL, axis=0)
    return [compute_powers(formula, x, responses, {}), mgcv_powers]


def compare_covariances(formula: str, x: pd.DataFrame, responses: np.ndarray) -> list[np.ndarray]:
    return [compute_powers(formula, x, responses, options) for options in COVARIANCES.values()]


def iter_term_rows(
    replication_count: int, compare: Callable[..., list[np.ndarray]]
) -> Iterator[list[object]]:
    for n in SIZES:
        for formula, terms in MODELS.items():
            rng = np.random.default_rng(n)
            x = pd.DataFrame(rng.uniform(size=(n, 4)), columns=list("abcd"))
            signal = sum(scale_effect(shape(x), sum_squares) for _, shape, sum_squares in terms)
            responses = signal + rng.normal(size=(replication_count, n))
            for (name, _, _), *powers in zip(terms, *compare(formula, x, responses)):
                yield [name, n, *(f"{power:.1%}" for power in powers)]


def iter_adaptive_rows(replication_count: int) -> Iterator[list[object]]:
    for n in SIZES:
        for name, (shape, sum_squares) in ALTERNATIVES.items():
            rng = np.random.default_rng(n)
            x = rng.uniform(size=n)
            signal = scale_effect(shape(x), sum_squares)
            # The non-central F gives the power at a fixed resolution. The approximation error of
            # the basis adds to the residual variance.
            fixed_powers = {}
            for k in FIXED_BASIS_SIZES:
                fitted = sn.gam(f"y ~ s(x, k={k})", {"x": x, "y": signal}).fit("ls").fittedvalues
                noncentrality = fitted @ fitted
                critical_value = stats.f.isf(LEVEL, k - 1, n - k) * (
                    1 + (sum_squares - noncentrality) / (n - k)
                )
                fixed_powers[k] = stats.ncf.sf(critical_value, k - 1, n - k, noncentrality)
            fits = (
                sn.gam("y ~ s(x)", {"x": x, "y": signal + rng.normal(size=n)}).fit("ls")
                for _ in range(replication_count)
            )
            power = np.mean([f.minimax_test("s(x)", adaptive=True).pvalue < LEVEL for f in fits])
            best_k = max(fixed_powers, key=fixed_powers.__getitem__)
            yield [name, n, f"{power:.1%}", f"{fixed_powers[best_k]:.1%}", best_k]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=2000)
    parser.add_argument("--only", choices=["terms", "robust", "adaptive"])
    options = parser.parse_args()
    if options.only in (None, "terms"):
        rows = iter_term_rows(options.replications, compare_with_mgcv)
        print_table(["effect", "n", "term_table", "mgcv"], rows)
    if options.only in (None, "robust"):
        rows = iter_term_rows(options.replications, compare_covariances)
        print_table(["effect", "n", *COVARIANCES], rows)
    if options.only in (None, "adaptive"):
        header = ["effect", "n", "adaptive", "best fixed", "its k"]
        print_table(header, iter_adaptive_rows(options.replications))


if __name__ == "__main__":
    main()
