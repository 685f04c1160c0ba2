"""Simulated frames for selection. A, B and H are from Fan, Feng and Song (JASA 2011).

Each design maps a generator, n and p to the columns (p by n), the response and the number of
leading columns that are active.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

Draw = tuple[np.ndarray, np.ndarray, int]
Design = Callable[[np.random.Generator, int, int], Draw]


def _evaluate_effects(x: np.ndarray) -> np.ndarray:
    """Evaluate g1 to g4 at the four rows of x."""
    s, c = np.sin(2 * np.pi * x), np.cos(2 * np.pi * x)
    g4 = 0.1 * s[3] + 0.2 * c[3] + 0.3 * s[3] ** 2 + 0.4 * c[3] ** 3 + 0.5 * s[3] ** 3
    return np.array([x[0], (2 * x[1] - 1) ** 2, s[2] / (2 - s[2]), g4])


def _draw_uniform(rng: np.random.Generator, n: int, p: int, t: float) -> np.ndarray:
    x = rng.random((p, n))
    x += t * rng.random(n)
    x /= 1 + t
    return x


def draw_design_a(rng: np.random.Generator, n: int, p: int, t: float = 0) -> Draw:
    x = _draw_uniform(rng, n, p, t)
    return x, [5, 3, 4, 6] @ _evaluate_effects(x[:4]) + 1.74**0.5 * rng.normal(size=n), 4


def draw_design_b(rng: np.random.Generator, n: int, p: int, t: float = 0) -> Draw:
    x = _draw_uniform(rng, n, p, t)
    signal = [1, 1.5, 2] @ np.array(
        [_evaluate_effects(block).sum(axis=0) for block in np.split(x[:12], 3)]
    )
    return x, signal + 0.72 * rng.normal(size=n), 12


def draw_design_h(rng: np.random.Generator, n: int, p: int) -> Draw:
    shared = rng.normal(size=n)
    x = (rng.normal(size=(p, n)) + shared) / 2**0.5
    x[3] = shared
    return x, 2 * x[:3].sum(axis=0) - 3 * 2**0.5 * shared + rng.normal(size=n), 4


def draw_lognormal(rng: np.random.Generator, n: int, p: int) -> Draw:
    """Draw correlated log-normal columns with two strong linear effects and a weak log effect."""
    x = np.exp((rng.normal(size=(p, n)) + rng.normal(size=n)) / 2**0.5)
    return x, 2 * x[0] + 2 * x[1] + 0.5 * np.log(x[2]) + rng.normal(size=n), 3


def draw_with_missing(rng: np.random.Generator, n: int, p: int) -> Draw:
    """Draw design A with 1% missing values."""
    x, y, active_count = draw_design_a(rng, n, p)
    x[rng.random((p, n)) < 0.01] = np.nan
    return x, y, active_count


def draw_gaussian_noise(rng: np.random.Generator, n: int, p: int) -> Draw:
    return rng.normal(size=(p, n)), rng.normal(size=n), 0


def draw_t_noise(rng: np.random.Generator, n: int, p: int) -> Draw:
    return rng.normal(size=(p, n)), rng.standard_t(3, n), 0


def draw_t_noise_on_counts(rng: np.random.Generator, n: int, p: int) -> Draw:
    return rng.poisson(1, (p, n)).astype(float), rng.standard_t(3, n), 0


def draw_t_noise_on_sparse(rng: np.random.Generator, n: int, p: int) -> Draw:
    return rng.random((p, n)) * (rng.random((p, n)) < 0.05), rng.standard_t(3, n), 0


DESIGNS: dict[str, Design] = {
    "A, t = 0": draw_design_a,
    "A, t = 1": partial(draw_design_a, t=1),
    "B, t = 0": draw_design_b,
    "B, t = 1": partial(draw_design_b, t=1),
    "H": draw_design_h,
    "A, t = 0, 1% missing": draw_with_missing,
    "log-normal columns": draw_lognormal,
    "Gaussian noise": draw_gaussian_noise,
    "t(3) noise": draw_t_noise,
    "t(3) noise, Poisson columns": draw_t_noise_on_counts,
    "t(3) noise, columns 95% zero": draw_t_noise_on_sparse,
}


def simulate_design(
    name: str, n: int, p: int, seed: int | list[int]
) -> tuple[pd.DataFrame, set[str]]:
    """Return a frame of y and x1 to xp, and the names of the active columns."""
    x, y, active_count = DESIGNS[name](np.random.default_rng(seed), n, p)
    names = [f"x{j + 1}" for j in range(p)]
    frame = pd.DataFrame(x.T, columns=names, copy=False)
    frame.insert(0, "y", y)
    return frame, set(names[:active_count])
