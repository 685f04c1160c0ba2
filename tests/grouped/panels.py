"""Simulated repeated measures."""

from unittest.mock import patch

import numpy as np
import pandas as pd

import splinenet as sn


def simulate_panel(group_count=40, seed=0, mean_size=7):
    """Return unbalanced groups with correlated intercepts and slopes in t, and a skewed x."""
    rng = np.random.default_rng(seed)
    codes = rng.permutation(
        np.repeat(np.arange(group_count), rng.geometric(1 / mean_size, group_count))
    )
    size, effects = len(codes), rng.normal(size=(group_count, 2)) @ [[0.8, 0.3], [0, 0.4]]
    data = pd.DataFrame(
        {
            "g": [f"g{code:03}" for code in codes],
            "h": rng.choice(list("pqrstuvw"), size),
            "t": rng.uniform(0, 2, size),
            "x": rng.lognormal(0, 0.5, size),
            "z": rng.normal(size=size),
            "between": rng.normal(size=group_count)[codes],
            "w": rng.uniform(0.5, 2, size),
        }
    )
    linear = np.sin(2 * data.x) + 0.3 * data.z + effects[codes, 0] + effects[codes, 1] * data.t
    return data.assign(
        y=linear + rng.normal(0, 0.5, size),
        count=rng.poisson(np.exp(linear / 2 + 1)),
        event=rng.random(size) < 1 / (1 + np.exp(-linear)),
        amount=rng.gamma(8, np.exp(linear / 2) / 8),
    )


def fit_grouped(formula, data, *, is_eliminated, family="gaussian", weights=None, **options):
    """Fit with the largest factor eliminated whatever its size, or with no factor eliminated."""
    with patch("splinenet.fitting.grouping.MIN_ELIMINATED_SIZE", 4 if is_eliminated else 10**9):
        results = sn.gam(formula, data, family=family, weights=weights).fit(**options)
    assert (results._fit.posterior.joint is not None) == is_eliminated
    return results
