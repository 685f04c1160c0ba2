"""The residuals' correlation with those of earlier rows in the same series."""

from functools import partial

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch

MAX_LAG = 24


def _sum_lagged_products(fit: Fit, series_key: str | None, batch: Batch) -> Floats:
    """Return, by lag, the sum of the products and their count. No pair spans two batches."""
    state = fit.family.evaluate_rows(batch, fit.predict_linear(batch))
    residuals, sums = state.score / np.sqrt(state.information), np.zeros((2, MAX_LAG + 1))
    codes = batch.codes[series_key] if series_key else np.zeros(batch.size)
    for lag in range(min(MAX_LAG + 1, batch.size)):
        earlier = slice(batch.size - lag)
        is_pair = codes[lag:] == codes[earlier]
        sums[:, lag] = (residuals[lag:] * residuals[earlier]) @ is_pair, is_pair.sum()
    return sums


def compute_autocorrelations(
    fit: Fit, source: Source, series_key: str | None
) -> tuple[Floats, Floats]:
    """Return the correlation and the number of pairs at each lag from 1 that has any."""
    products, counts = source.reduce(partial(_sum_lagged_products, fit, series_key))
    means = products[counts > 0] / counts[counts > 0]
    return means[1:] / (means[0] or 1.0), counts[counts > 0][1:]
