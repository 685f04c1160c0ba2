"""A stationary autoregressive process, and the filter that makes its values independent."""

from dataclasses import dataclass

import numpy as np

from splinenet.arrays import Floats
from splinenet.formula.serial import SerialSpec

_MIN_INNOVATION_VARIANCE = 1e-12  # of the marginal one; reached only by nearly equal times


def convert_partial_correlations(partials: Floats) -> Floats:
    """Return the coefficients with these partial autocorrelations, by Levinson's recursion."""
    params = np.empty(0)
    for value in partials:
        params = np.append(params - value * params[::-1], value)
    return params


def compute_autocorrelations(params: Floats, lags: Floats) -> Floats:
    """Return the correlations at whole numbers of steps."""
    order = len(params)
    # The Yule-Walker equations give lags 1 to `order`, and the companion matrix all later ones.
    system, indices = np.eye(order + 1), np.arange(1, order + 1)
    np.subtract.at(system, (indices[:, None], np.abs(indices[:, None] - indices)), params)
    first = np.linalg.solve(system, np.eye(order + 1)[0])[:order]
    companion = np.vstack([np.eye(order)[1:], params[::-1]])
    distinct, positions = np.unique(lags.astype(np.int64), return_inverse=True)
    states = np.tile(first, (len(distinct), 1))
    for bit in range(int(distinct.max(initial=0)).bit_length()):
        states = np.where(distinct[:, None] >> bit & 1, states @ companion.T, states)
        companion = companion @ companion
    return states[:, 0][positions].reshape(lags.shape)


def _regress_on_lags(params: Floats, steps: Floats) -> Floats:
    """`compute_filter` for any order, from the covariance of each row with its lags."""
    times = np.vstack([np.zeros(steps.shape[1]), steps.cumsum(axis=0)]).T
    is_present = np.vstack([np.ones(steps.shape[1], bool), steps > 0]).T
    covariances = compute_autocorrelations(params, np.abs(times[:, None] - times[:, :, None]))
    identity = np.eye(len(steps) + 1)
    covariances = np.where(is_present[:, None] & is_present[:, :, None], covariances, identity)
    precisions = np.linalg.solve(covariances + _MIN_INNOVATION_VARIANCE * identity, identity[0]).T
    return precisions / np.sqrt(precisions[0])


def compute_filter(params: Floats, steps: Floats) -> Floats:
    """Return the multipliers of each row and its lags that give an innovation of variance 1.

    `steps` is from `splinenet.data.series.count_steps`. The errors have a variance of 1, so the log
    determinant of their correlation matrix is -2 times the sum of the logs of row 0.
    """
    others = np.flatnonzero((steps != 1).any(axis=0))
    distinct = np.column_stack([np.ones(len(steps)), steps[:, others]])
    if len(params) == 1:
        correlations = params[0] ** distinct[0] * (distinct[0] > 0)
        leading = np.maximum(1 - correlations**2, _MIN_INNOVATION_VARIANCE) ** -0.5
        columns = np.array([leading, -correlations * leading])
    else:
        distinct, positions = np.unique(distinct, axis=1, return_inverse=True)
        columns = _regress_on_lags(params, distinct)[:, positions]
    multipliers = columns[:, :1].repeat(steps.shape[1], axis=1)
    multipliers[:, others] = columns[:, 1:]
    return multipliers


@dataclass(frozen=True, eq=False)
class Autoregression:
    """The errors' process, whose marginal variance is the fit's scale.

    Attributes
    ----------
    params
        The coefficients for a time of `step`. For irregular times, the correlation over that time.
    is_grid, lag_count
        As in `splinenet.data.series.TimeSeries`.
    log_determinant
        That of the errors' correlation matrix.
    pearson, whitened_deviance
        The sum of squares of the Pearson residuals, before and after whitening.
    """

    spec: SerialSpec
    params: Floats
    step: float
    is_grid: bool
    lag_count: int
    log_determinant: float = 0.0
    pearson: float = 0.0
    whitened_deviance: float = 0.0

    def compute_likelihood_gain(self, row_count: int, scale: float | None) -> float:
        """Return the Gaussian log-likelihood of the Pearson residuals, less that of independence.

        A `scale` of None is profiled out.
        """
        if scale is not None:
            misfit = (self.whitened_deviance - self.pearson) / scale
        else:
            misfit = (
                row_count * np.log(self.whitened_deviance / self.pearson) if self.pearson else 0
            )
        return -float(misfit + self.log_determinant) / 2
