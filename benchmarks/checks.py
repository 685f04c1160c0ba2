"""The share of fits whose summary has a note from a residual check, with and without a defect."""

import argparse
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import signal, special

import splinenet as sn
from benchmarks.common import print_table
from splinenet.arrays import Floats

NOTES = {
    "basis": "basis may be too small",
    "variance": "noise level",
    "dependence": "are correlated ",
    "influence": "Influential",
}
RESPONSES: dict[str, Callable[[np.random.Generator, Floats], Floats]] = {
    "gaussian": lambda rng, linear: rng.normal(linear, 0.5),
    "binomial": lambda rng, linear: rng.binomial(1, special.expit(linear - 1)),
    "poisson": lambda rng, linear: rng.poisson(np.exp(linear)),
    "negative_binomial": lambda rng, linear: rng.poisson(
        np.exp(linear) * rng.gamma(2, 1.5, len(linear))
    ),
    "gamma": lambda rng, linear: rng.gamma(1.5, np.exp(linear)),
    "inverse_gaussian": lambda rng, linear: rng.wald(np.exp(linear), 5),
}


def simulate_clean(rng: np.random.Generator, family: str, row_count: int) -> pd.DataFrame:
    """Return a log-normal `x`, a tied, zero-heavy `z`, a uniform `v` and an unbalanced `g`."""
    x, z = rng.lognormal(size=row_count), rng.poisson(rng.gamma(0.7, 8, row_count))
    v, g = (
        rng.uniform(size=row_count),
        rng.choice(list("abcde"), row_count, p=[0.5, 0.3, 0.1, 0.05, 0.05]),
    )
    linear = 2 * x / (1 + x) - 1 + 0.5 * np.sin(6 * v) + 0.4 * (g == "b")
    return pd.DataFrame({"x": x, "z": z, "v": v, "g": g, "y": RESPONSES[family](rng, linear)})


def simulate_defect(rng: np.random.Generator, defect: str) -> pd.DataFrame:
    """Return 200 rows of one sine wave, with noise that has `defect`."""
    x, noise = np.linspace(0, 1, 200), rng.normal(0, 0.5, 200)
    if defect == "s.d. triples along x":
        noise *= 0.5 + x
    elif defect == "one y of -999":
        noise[rng.integers(200)] = -999
    elif defect == "40 groups that share x":
        x, noise = np.repeat(rng.uniform(size=40), 5), noise + np.repeat(noise[::5][::-1], 5)
    else:
        noise = signal.lfilter([1], [1, -float(defect.split()[-1])], noise)
    return pd.DataFrame({"x": x, "y": np.sin(6 * x) + noise})


def format_rates(models: Iterator[sn.Model]) -> list[str]:
    texts = [" ".join(str(model.fit().summary()).split()) for model in models]
    found = np.array([[phrase in text for phrase in NOTES.values()] for text in texts])
    return [f"{100 * rate:.1f}" for rate in (*found.mean(axis=0), found.any(axis=1).mean())]


def iter_rows(replications: range) -> Iterator[list[str]]:
    rng = np.random.default_rng(1)
    for family in RESPONSES:
        frames = (simulate_clean(rng, family, (100, 1000)[i % 2]) for i in replications)
        models = (sn.gam("y ~ s(x) + s(z) + s(v) + g", frame, family=family) for frame in frames)
        yield [f"clean, {family}", *format_rates(models)]
    defects = "s.d. triples along x", "one y of -999", "40 groups that share x"
    for defect in (*defects, "AR(1) of 0.5", "AR(1) of 0.8"):
        models = (sn.gam("y ~ s(x)", simulate_defect(rng, defect)) for _ in replications)
        yield [defect, *format_rates(models)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=300)
    warnings.simplefilter("ignore", sn.SplineNetWarning)
    print_table(["data", *NOTES, "any"], iter_rows(range(parser.parse_args().replications)))


if __name__ == "__main__":
    main()
