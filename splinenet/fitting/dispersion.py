"""Estimate the dispersion from sums over the rows."""

from typing import NamedTuple

import numpy as np

from splinenet.data.source import DataSummary
from splinenet.families import Family, RowState

_RELIABLE_COUNT_VARIANCE = 0.5  # a count with less is downweighted in the Pearson statistic
_OVERDISPERSION_THRESHOLD = 2.5  # standard errors of the Pearson statistic above its expectation


class DispersionSums(NamedTuple):
    """Weighted sums of squared Pearson residuals, and `Family.compute_deviance_df`.

    Counts downweight rows with a tiny variance, where one event would dominate the sum and no
    event carries no information. `farrington` is Farrington's form of the sum, whose variance
    without overdispersion is twice `squared_weight`, however small the counts.
    """

    pearson: float = 0.0
    weight: float = 0.0
    farrington: float = 0.0
    squared_weight: float = 0.0
    deviance_df: float = 0.0


def sum_dispersion(family: Family, state: RowState, scale: float) -> DispersionSums:
    residuals = state.response - state.mean
    ratios = residuals / state.variance
    squares = state.weights * residuals * ratios
    if not family.has_unit_scale:
        df = family.compute_deviance_df(state, scale)
        return DispersionSums(float(squares.sum()), len(squares), deviance_df=df)
    weights = np.minimum(state.weights * state.variance / _RELIABLE_COUNT_VARIANCE, 1.0)
    pearson, skew = (
        weights @ squares,
        weights @ (ratios * family.compute_variance_slope(state.mean)),
    )
    return DispersionSums(pearson, weights.sum(), pearson - skew, weights @ weights)


class DispersionEstimator:
    """The dispersion during a fit.

    `scale` is Pearson's estimate, which the results report. `criterion_scale` minimizes the
    criterion where the family has a likelihood for it, and otherwise follows `scale`.
    """

    def __init__(self, family: Family, data_summary: DataSummary, scale: float | None) -> None:
        self.is_estimated = scale is None and family.estimates_scale
        self.scale = self.criterion_scale = scale or 1.0
        self.minimum = family.compute_min_scale(data_summary.weight / data_summary.size)
        self._row_count, self._has_unit_scale = data_summary.size, family.has_unit_scale
        self._residual_share, self._step_size, self._last_step = 1.0, 1.0, 0.0

    def update_pearson(self, sums: DispersionSums, edf: float) -> None:
        if self.is_estimated:
            self._residual_share = max(1 - edf / self._row_count, 1e-8)
            self.scale = max(sums.pearson / (sums.weight * self._residual_share), self.minimum)

    def update_criterion_scale(self, sums: DispersionSums, deviance: float, df: float) -> None:
        """Solve for the scale, given the criterion's deviance and the df that the model uses."""
        if not self.is_estimated:
            return
        target = self.scale
        if sums.deviance_df:
            target = max(deviance / max(sums.deviance_df - df, 1e-8), self.minimum)
        step = np.log(target / self.criterion_scale)
        # An oscillation that does not decay is damped.
        is_oscillating = step * self._last_step < -0.7 * self._last_step**2 and abs(step) < 3
        self._step_size = self._step_size / 2 if is_oscillating else min(1.3 * self._step_size, 1)
        self.criterion_scale *= float(np.exp(self._step_size * step))
        self._last_step = step

    def drop_if_insignificant(self, sums: DispersionSums) -> bool:
        """Fix a count's scale at 1 unless it is clearly more. Return whether that changes it."""
        if not (self.is_estimated and self._has_unit_scale):
            return False
        excess = sums.farrington - sums.weight * self._residual_share
        error = np.sqrt(2 * sums.squared_weight * self._residual_share)
        if self.scale > 1 and excess > _OVERDISPERSION_THRESHOLD * error:
            return False
        has_changed = self.criterion_scale > 1
        self.is_estimated, self.scale, self.criterion_scale = False, 1.0, 1.0
        return has_changed
