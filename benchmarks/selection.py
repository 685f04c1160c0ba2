"""The support recovery rate of `select`, and the size of its selection-adjusted tests.

python -m benchmarks.selection [recovery] [pvalues] [--replications 200] [--seed 0]
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np

import splinenet as sn
from benchmarks.common import print_table
from benchmarks.selection_designs import simulate_design

RECOVERY_CASES = [
    ("A, t = 0", 200),
    ("A, t = 0", 400),
    ("A, t = 1", 400),
    ("B, t = 0", 400),
    ("B, t = 1", 400),
    ("H", 400),
    ("A, t = 0, 1% missing", 400),
    ("log-normal columns", 400),
    ("Gaussian noise", 50),
    ("Gaussian noise", 200),
    ("Gaussian noise", 400),
    ("t(3) noise", 50),
    ("t(3) noise", 200),
    ("t(3) noise", 400),
    ("t(3) noise, Poisson columns", 400),
    ("t(3) noise, columns 95% zero", 400),
]
NULL_CASES = [("Gaussian noise", 100), ("Gaussian noise", 400), ("t(3) noise", 400)]


def iter_recovery_rows(replications: int, seed: int, criterion: str) -> Iterator[list[object]]:
    for case_index, (name, n) in enumerate(RECOVERY_CASES):
        scores = []
        for replication in range(replications):
            frame, truth = simulate_design(name, n, 1000, [seed, case_index, replication])
            selected = set(sn.select("y ~ .", frame, criterion=criterion, progress=False).selected)
            scores.append([selected == truth, len(selected & truth), len(selected - truth)])
        exact, true_count, false_count = np.mean(scores, axis=0)
        recovered = f"{true_count:.2f} of {len(truth)}" if truth else ""
        yield [name, n, f"{exact:.1%}", recovered, f"{false_count:.2f}"]


def iter_pvalue_rows(replications: int, seed: int) -> Iterator[list[object]]:
    """Fit the best of 2,000 noise columns, with and without the selection adjustment."""
    for case_index, (name, n) in enumerate(NULL_CASES):
        pvalues = []
        for replication in range(replications):
            frame, _ = simulate_design(
                name, n, 2000, [seed, len(RECOVERY_CASES) + case_index, replication]
            )
            best = sn.select("y ~ .", frame, progress=False).at(1)
            fits = best.fit(), sn.gam(best.formula, frame).fit()
            pvalues.append([fit.term_table()["pvalue"].iloc[-1] for fit in fits])
        yield [name, n, *(f"{rate:.1%}" for rate in np.mean(np.less(pvalues, 0.05), axis=0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["recovery", "pvalues"])
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--criterion", default="ebic")
    args = parser.parse_args()
    warnings.simplefilter("ignore", sn.SplineNetWarning)
    if "recovery" in args.tables:
        header = ["design", "n", "exactly right", "true columns", "false columns"]
        print_table(header, iter_recovery_rows(args.replications, args.seed, args.criterion))
    if "pvalues" in args.tables:
        header = ["design", "n", "p < 0.05 in `found.fit()`", "p < 0.05 in a plain `gam`"]
        print_table(header, iter_pvalue_rows(args.replications, args.seed))


if __name__ == "__main__":
    main()
