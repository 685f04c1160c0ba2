"""Standard errors, intervals and tests of functions of `params`, by the delta method."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from splinenet.arrays import Floats
from splinenet.data.source import select_sample_indices
from splinenet.fitting.fit import Fit
from splinenet.inference.coefficients import compute_error_factors
from splinenet.posterior.bands import simulate_critical_value
from splinenet.posterior.reference import (
    compute_critical_value,
    compute_t_pvalues,
    compute_t_ratios,
)
from splinenet.threads import limit_blas_threads

_BLOCK_ROWS, _MAX_DENSE_ENTRIES = 250, 4_000_000
_MAX_REFERENCE_ROWS, _MAX_COVERED_ROWS = 1_000, 1_000


class Estimates:
    """Values of functions of `params`, given the gradient of each as a row of a matrix."""

    def __init__(self, fit: Fit, values: Floats, gradients: Any) -> None:
        self._fit, self._gradients, self.values = fit, sparse.csr_array(gradients), values
        with limit_blas_threads(fit.design.dense_size):
            starts = range(0, len(values), _BLOCK_ROWS)
            blocks = (self._compute_covariance(slice(s, s + _BLOCK_ROWS)) for s in starts)
            variances = np.concatenate([np.empty(0), *(each.diagonal().copy() for each in blocks)])
            self.errors = np.where(np.isnan(values), np.nan, np.sqrt(variances.clip(0)))
            self._factors, self._dfs = self._compute_reference()

    def _compute_covariance(self, rows: Any) -> Floats:
        # Without a smooth, the reference alone allows for estimated variances, as in `t_test`.
        posterior, corrected = self._fit.posterior, bool(self._fit.design.smooths)
        return posterior.compute_moments(self._gradients[rows], corrected=corrected)[1]

    def _compute_reference(self) -> Floats:
        """Return `compute_error_factors`. Of very many rows, each has the median of a sample."""
        fit, count = self._fit, len(self.values)
        reference = np.tile([[1.0], [fit.posterior.df]], count)
        if fit.test_posterior.sandwich is None and not fit.encoding.random_effects:
            return reference
        varying = np.flatnonzero(self.errors > 0)
        rows = varying[select_sample_indices(len(varying), _MAX_REFERENCE_ROWS)]
        step = int(np.clip(_MAX_DENSE_ENTRIES // fit.design.size, 1, _BLOCK_ROWS))
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            reference[:, block] = compute_error_factors(fit, self._gradients[block].toarray())
        if len(rows) < len(varying):
            reference[:, varying] = np.nanmedian(reference[:, rows], axis=1, keepdims=True)
        return reference

    def _find_pointwise_alpha(self, alpha: float) -> float:
        """Return the level of each interval at which all of them hold together."""
        posterior, varying = self._fit.posterior, np.flatnonzero(self.errors > 0)
        if len(varying) < 2:
            return alpha
        rows = varying[select_sample_indices(len(varying), _MAX_COVERED_ROWS)]
        gradients = self._gradients[rows]
        with limit_blas_threads():
            if len(columns := np.unique(gradients.indices)) < len(rows):
                selection = sparse.eye_array(gradients.shape[1], format="csr")[columns]
                basis = gradients[:, columns].toarray()
                covariance = posterior.compute_moments(selection, corrected=True)[1]
            else:
                basis, covariance = np.diag(1 / self.errors[rows]), self._compute_covariance(rows)
            critical = simulate_critical_value(posterior, alpha, basis, covariance)
        return float(compute_t_pvalues(np.array(critical), posterior.df))

    def to_frame(self, index: Any, alpha: float, simultaneous: bool = False) -> pd.DataFrame:
        """Return `estimate`, `se`, `lower`, `upper`, and the `pvalue` for a value of zero."""
        compute_critical_value(np.inf, alpha)  # validates alpha
        tail = (self._find_pointwise_alpha(alpha) if simultaneous else alpha) / 2
        values, errors, dfs = self.values, self.errors * self._factors, self._dfs
        critical = -np.where(np.isinf(dfs), special.ndtri(tail), special.stdtrit(dfs, tail))
        pvalues = compute_t_pvalues(compute_t_ratios(values, errors), dfs)
        columns = {
            "estimate": values,
            "se": self.errors,
            "lower": values - critical * errors,
            "upper": values + critical * errors,
            "pvalue": np.where(np.isnan(errors), np.nan, pvalues),
        }
        return pd.DataFrame(columns, index)
