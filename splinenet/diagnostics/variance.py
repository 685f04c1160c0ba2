"""Checks that the residuals have the family's variance everywhere."""

import numpy as np
from scipy import special

from splinenet.arrays import Floats, Ints
from splinenet.diagnostics.residuals import Residuals, VarianceCheck, assign_bins
from splinenet.families import Family

_BIN_COUNT = 5
_MIN_BIN_SIZE = 10
_MIN_COUNT_VARIANCE = 0.3  # below it, a count's squared residual says little about its variance


def _compute_rank_scores(values: Floats) -> Floats:
    """Return Fligner and Killeen's half-normal scores. Values that agree to 1e-8 are tied."""
    _, inverse, counts = np.unique(values.round(8), return_inverse=True, return_counts=True)
    ranks = counts.cumsum() - (counts - 1) / 2
    return special.ndtri(0.5 + ranks / (2 * len(values) + 2))[inverse]


class VarianceChecker:
    """Compares the size of the residuals between bins of rows.

    A continuous family's deviance residuals share one distribution, so their ranks are compared:
    squares would lose their power to the largest residuals. The distribution of a count changes
    with its mean, and only the expectation of its squared Pearson residual is constant.
    """

    def __init__(self, family: Family, residuals: Residuals) -> None:
        self._squares = residuals.squares
        if family.has_unit_scale:
            self._squares[residuals.information < _MIN_COUNT_VARIANCE] = np.nan
        self._scores, self._has_ranks = self._squares.copy(), not family.has_unit_scale
        if self._has_ranks:
            known, deviances = np.isfinite(self._squares), residuals.deviances
            self._scores[known] = _compute_rank_scores((deviances * residuals.inflations)[known])

    def check_covariates(self, covariates: list[Floats], rows: slice | Ints) -> VarianceCheck:
        """Compare quantile bins of `covariates`, which are the values at `rows`."""
        if len(covariates[0]) < 2 * _MIN_BIN_SIZE:
            return VarianceCheck()
        count = max(2, round(_BIN_COUNT ** (1 / len(covariates)) + 0.4))
        count = min(count, len(covariates[0]) // _MIN_BIN_SIZE)
        bins = assign_bins(covariates, [count] * len(covariates))
        return self.check_bins(bins, rows, is_ordered=len(covariates) == 1)

    def check_bins(
        self, bins: Ints, rows: slice | Ints = slice(None), *, is_ordered: bool = False
    ) -> VarianceCheck:
        """Return the largest over the smallest s.d. of a bin, and the p-value of any difference.

        With `is_ordered`, a linear trend over the bins is tested as well.
        """
        known = np.isfinite(self._squares[rows])
        bins, squares, scores = bins[known], self._squares[rows][known], self._scores[rows][known]
        counts = np.bincount(bins)
        if (used := counts >= _MIN_BIN_SIZE).sum() < 2 or not np.ptp(scores):
            return VarianceCheck()
        variances, means, moments = (
            np.bincount(bins, values)[used] / counts[used]
            for values in (squares, scores, scores**2)
        )
        # Heavy tails within a bin must not look like a difference between bins.
        spreads = 0.0 if self._has_ranks else moments - means**2
        precisions = counts[used] / np.maximum(spreads, scores.var())
        deviations = means - np.average(means, weights=precisions)
        pvalue = special.chdtrc(len(means) - 1, precisions @ deviations**2)
        if is_ordered and len(means) > 2:
            trend = np.arange(len(means)) - np.average(np.arange(len(means)), weights=precisions)
            statistic = (precisions * trend @ deviations) ** 2 / (precisions @ trend**2)
            pvalue = min(2 * pvalue, 2 * special.chdtrc(1, statistic), 1.0)
        ratio = np.sqrt(variances.max() / max(variances.min(), 1e-6 * variances.max(), 1e-300))
        return VarianceCheck(max(float(ratio), 1.0), float(pvalue))
