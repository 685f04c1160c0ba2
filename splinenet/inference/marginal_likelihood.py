"""The likelihood with the penalized coefficients integrated out, and the test of two such."""

import numpy as np

from splinenet.fitting.fit import Fit
from splinenet.fitting.quadratic import INFINITE_PENALTY
from splinenet.linalg.elimination import factorize_gram
from splinenet.posterior.reference import compute_f_pvalue
from splinenet.threads import limit_blas_threads


def compute_marginal_llf(fit: Fit, llf: float) -> float:
    """Return the marginal log-likelihood, given the conditional one. It is exact for least squares.

    For another family it is Laplace's approximation, with the expected information.
    """
    whole = fit.posterior.restore_levels()
    penalty = np.where(whole.penalty > 0, whole.hessian.diagonal, INFINITE_PENALTY)
    with limit_blas_threads(fit.design.dense_size):
        hessian = factorize_gram(whole.hessian.gram, penalty, whole.hessian)
    value = llf - (hessian.log_determinant - np.log(penalty).sum()) / 2
    roughness = float(whole.coef**2 @ whole.penalty)
    if not (fit.family.is_least_squares and fit.scale_estimated):
        return float(value - roughness / (2 * fit.scale))
    deviance = fit.deviance if fit.autoregression is None else fit.autoregression.whitened_deviance
    return float(value - fit.nobs / 2 * np.log1p(roughness / deviance))


def compute_reml_criterion(fit: Fit, llf: float) -> float:
    """Return -2 times the log-likelihood with all coefficients integrated out, as lme4 does."""
    whole, scale = fit.posterior.restore_levels(), fit.scale
    is_penalized, roughness = whole.penalty > 0, float(whole.coef**2 @ whole.penalty)
    value = roughness / scale - 2 * llf - np.sum(~is_penalized) * np.log(2 * np.pi * scale)
    value += whole.hessian.log_determinant - np.log(whole.hessian.diagonal[is_penalized]).sum()
    if fit.family.is_least_squares and fit.scale_estimated:  # `llf` is at its own best scale
        process = fit.autoregression
        ratio = (fit.deviance if process is None else process.whitened_deviance) / fit.nobs / scale
        value += fit.nobs * (ratio - 1 - np.log(ratio or 1.0))
    return float(value)


def _count_parameters(fit: Fit) -> tuple[int, int]:
    """Return the numbers of unpenalized coefficients and of the random terms' parameters."""
    free_count = int((fit.posterior.joint or fit.posterior).reparameterization.unpenalized.sum())
    return free_count, sum(len(prior.directions) for prior in fit.posterior.variance_model.priors)


def can_compare_likelihoods(small: Fit, large: Fit) -> bool:
    """Whether nested fits have the same smooths, and are by ML or differ in their random terms."""
    smooths = [{term.signature for term in fit.design.smooths} for fit in (small, large)]
    free_count, variance_count = np.subtract(_count_parameters(large), _count_parameters(small))
    is_ml = small.method == large.method == "ml"
    return bool(
        smooths[0] == smooths[1]
        and (large.family.has_likelihood or not large.family.is_distributional)
        and min(free_count, variance_count) >= 0
        and (variance_count or (free_count and is_ml))
        and not any(f.test_posterior.sandwich or f.method == "gcv" for f in (small, large))
    )


def compare_likelihoods(small: Fit, large: Fit, gain: float) -> tuple[float, float]:
    """Return the likelihood ratio statistic for a `gain` in the log-likelihood, and its p-value.

    An added variance is on its boundary, so half the reference has one degree of freedom less.
    """
    free_count, variance_count = np.subtract(_count_parameters(large), _count_parameters(small))
    statistic, df = max(2 * gain, 0.0), int(free_count + variance_count)
    dfs = df, df - bool(variance_count)
    pvalues = [
        compute_f_pvalue(statistic / k, k, np.inf) if k else 1.0 * (not statistic) for k in dfs
    ]
    return statistic, sum(pvalues) / 2
