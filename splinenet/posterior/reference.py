"""The reference distributions of intervals and tests. Degrees of freedom may be infinite."""

from numbers import Real

import numpy as np
from scipy import special

from splinenet.arrays import Floats
from splinenet.errors import OptionError

_MAX_FINITE_DF = 1e15  # the F distribution is the chi-square to rounding, and scipy may give NaN


def compute_critical_value(df: float, alpha: float) -> float:
    """Return the two-sided quantile of Student's distribution."""
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise OptionError(f"alpha must be between 0 and 1, got {alpha!r}.")
    return float(-special.ndtri(alpha / 2) if np.isinf(df) else -special.stdtrit(df, alpha / 2))


def compute_t_ratios(estimates: Floats, errors: Floats) -> Floats:
    """Divide by standard errors. An estimate that was fixed gets zero."""
    return np.divide(estimates, errors, out=np.zeros(len(errors)), where=errors > 0)


def compute_t_pvalues(ratios: Floats, df: Floats | float) -> Floats:
    """Return two-sided p-values."""
    negative = -np.abs(ratios)
    return 2 * np.where(np.isinf(df), special.ndtr(negative), special.stdtr(df, negative))


def compute_f_pvalue(ratio: float, df: float, df_denominator: float) -> float:
    if ratio <= 0:
        return 1.0
    if df_denominator > _MAX_FINITE_DF:
        return float(special.chdtrc(df, df * ratio))
    return float(special.fdtrc(df, df_denominator, ratio))


def adjust_for_search(pvalue: float, search_count: float) -> float:
    """Return Sidak's p-value for the best of `search_count` tests."""
    if search_count <= 1 or pvalue >= 1:
        return pvalue
    return float(-np.expm1(search_count * np.log1p(-pvalue)))
