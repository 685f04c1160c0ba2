"""Tests of a term with many levels, by one more factorization with that term at zero."""

import numpy as np

from splinenet.fitting.quadratic import INFINITE_PENALTY
from splinenet.linalg.elimination import factorize_gram
from splinenet.posterior.posterior import Posterior
from splinenet.posterior.reference import compute_f_pvalue
from splinenet.terms import Component

_MAX_DECOMPOSED_LEVELS = 300


def needs_level_test(component: Component) -> bool:
    """Whether a component is too large for a spectrum, or has several variances to test."""
    term = component.term
    is_simple = term.indicator_key is not None and component.size < _MAX_DECOMPOSED_LEVELS
    return term.is_eliminated or (term.is_random and not is_simple)


def run_level_test(
    posterior: Posterior, component: Component, has_sandwich: bool
) -> tuple[float, float]:
    """Return the statistic and the p-value: F for a fixed factor, and else a likelihood ratio.

    The null value of k variance parameters is on the boundary, and the reference is the even
    mixture of chi-squares with k - 1 and k degrees of freedom. It is conservative if more than one
    of them is a variance. A fixed factor has no test under a sandwich, which omits its levels.
    """
    term, whole = component.term, posterior.restore_levels()
    if has_sandwich and not term.is_random:
        return np.nan, np.nan
    span = whole.reparameterization.get_span(whole.design.components.index(component))
    hessian, coef, penalty = whole.hessian, np.zeros(len(whole.coef)), whole.hessian.diagonal.copy()
    coef[span] = whole.unconstrained_coef[span]
    products = hessian.multiply_gram(coef) + penalty * coef
    penalty[span] = INFINITE_PENALTY
    null = factorize_gram(hessian.gram, penalty, hessian)
    gain = max(float(products @ (coef - null.solve(products))), 0.0) / whole.scale
    if not term.is_random:
        return gain / component.size, compute_f_pvalue(
            gain / component.size, component.size, whole.scale_df
        )
    if np.isfinite(whole.scale_df):
        df = whole.scale_df + whole.edf[whole.penalty > 0].sum()
        gain = df * np.log1p(gain / df)
    log_ratio = np.sum(np.log(INFINITE_PENALTY) - np.log(hessian.diagonal[span]))
    statistic = max(gain + null.log_determinant - log_ratio - hessian.log_determinant, 0.0)
    (count,) = (len(p.directions) for p in posterior.variance_model.priors if p.term is term)
    pvalues = [compute_f_pvalue(statistic / k, k, np.inf) for k in (count - 1, count) if k]
    return (statistic, sum(pvalues) / 2) if statistic > 1e-4 else (0.0, 1.0)
