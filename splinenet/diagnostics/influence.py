"""Find the outliers that change the fit."""

from typing import NamedTuple

import numpy as np
from scipy import special

from splinenet.arrays import Floats
from splinenet.diagnostics.residuals import SIGNIFICANCE_LEVEL
from splinenet.fitting.fit import Fit

_MAX_LISTED_COUNT = 5
_MAX_OUTLIER_SHARE = 0.1  # of the residual degrees of freedom
_MIN_DFFITS = 2.0  # the change in a row's own fitted value, in standard errors
# A row without leverage acts through the scale. It must be beyond the tail of skewed noise, and
# add this share to the deviance of the other rows.
_MIN_STUDENTIZED_RESIDUAL, _MIN_DEVIANCE_SHARE = 8.0, 0.02
_SWAMPING_FACTOR = 9.0  # on a squared residual; allows for the pull of three adjacent outliers


class InfluentialRows(NamedTuple):
    """Their count, the first few's indices among the complete rows, and their share of deviance."""

    row_count: int
    indices: tuple[int, ...]
    deviance_share: float


def find_influential_rows(fit: Fit, candidates: Floats) -> InfluentialRows | None:
    """Return the influential rows among `RowScan.candidates`, largest residual first.

    As in Rosner's generalized ESD test, each row is studentized by the deviance that remains
    without it and all larger ones, so that several outliers do not mask each other.
    """
    count = min(max(int(_MAX_OUTLIER_SHARE * fit.df_resid), 1), int(fit.df_resid) - 2)
    squares, leverages, indices = candidates[:, : max(count, 0)]
    total, df = fit.deviance / fit.scale, fit.df_resid - np.arange(1, len(squares) + 1)
    deviances = squares * (1 - leverages)
    # Deleting a row refits the others; the reductions of several rows are not additive.
    remaining = total - deviances.cumsum() - (squares - deviances)[:1].sum()
    remaining = np.where(remaining > 0, remaining, total - deviances.cumsum())
    scales = np.maximum(remaining / df, 1e-12)
    if fit.family.has_unit_scale or not fit.scale_estimated:
        scales = np.maximum(scales, 1 / fit.scale if fit.scale_estimated else 1.0)
    pvalues = 2 * fit.nobs * special.stdtr(df, -np.sqrt(squares / scales))
    if not len(outliers := np.flatnonzero(pvalues < SIGNIFICANCE_LEVEL)):
        return None
    last = outliers[-1]
    studentized, leverages = squares[: last + 1] / scales[last], leverages[: last + 1]
    squared_dffits = studentized * leverages / (1 - leverages)
    moves_mean = squared_dffits > _MIN_DFFITS**2
    moves_scale = studentized > max(_MIN_STUDENTIZED_RESIDUAL**2, _MIN_DEVIANCE_SHARE * df[last])
    # An outlier i pulls the fit away from its neighbours: it adds up to sqrt(h_i h_j) / (1 - h_i)
    # times its own residual to that of a row j. Such a row is not reported.
    squared_dffits = np.maximum.accumulate(np.append(0, squared_dffits[:-1]))
    is_independent = studentized * (1 - leverages) > _SWAMPING_FACTOR * leverages * squared_dffits
    if not len(rows := np.flatnonzero((moves_mean | moves_scale) & is_independent)):
        return None
    listed = tuple(int(index) for index in indices[rows[:_MAX_LISTED_COUNT]])
    return InfluentialRows(len(rows), listed, min(float(deviances[rows].sum() / total), 1.0))
