"""Simulated time series, and dense generalized least squares."""

import numpy as np
import pandas as pd
from scipy import signal
from statsmodels.tsa.arima_process import arma_acf


def simulate_noise(rng, size, rho):
    """Return stationary AR(1) noise of variance 1 along the last axis."""
    innovations = rng.normal(size=size)
    innovations[..., 1:] *= (1 - rho**2) ** 0.5
    return signal.lfilter([1], [1, -rho], innovations)


def simulate_panel(series_count=4, length=60, rho=0.6, seed=0):
    """Return series g at the times t, sorted, with responses of several families."""
    rng, size = np.random.default_rng(seed), series_count * length
    data = pd.DataFrame(
        {
            "g": np.repeat([f"series {i}" for i in range(series_count)], length),
            "t": np.tile(np.arange(length), series_count),
            "x": rng.uniform(size=size),
            "z": rng.normal(size=size),
            "w": rng.uniform(0.5, 2, size),
            "exposure": rng.uniform(-0.3, 0.3, size),
        }
    )
    truth = np.sin(4 * data.x) + 0.3 * data.z
    linear = truth + 0.6 * simulate_noise(rng, (series_count, length), rho).ravel()
    return data.assign(
        truth=truth,
        y=linear,
        count=rng.poisson(np.exp(2 + linear)),
        yes=rng.random(size) < 1 / (1 + np.exp(-linear)),
        amount=rng.gamma(20, np.exp(linear) / 20),
    )


def build_correlation(data, params):
    """Return the correlation matrix of a panel's errors."""
    gaps = np.abs(np.subtract.outer(*[data.t.to_numpy()] * 2))
    if len(params) == 1:
        correlations = params[0] ** gaps
    else:
        correlations = arma_acf(np.append(1, -params), [1], gaps.max() + 1)[gaps]
    return correlations * np.equal.outer(*[data.g.to_numpy()] * 2)


def whiten_columns(data, params, *arrays):
    """Multiply arrays by the inverse Cholesky factor of a sorted panel's correlation matrix."""
    factor = np.linalg.cholesky(build_correlation(data, params))
    return [np.linalg.solve(factor, each) for each in arrays]
