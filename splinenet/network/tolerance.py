"""The default tolerance, from the fit's standard errors."""

import math

import numpy as np

from splinenet.fitting.fit import Fit

# Relative differences below this are float64's rounding, in the fit as much as in a network.
RELATIVE_ROUNDING = 1e-13


def _compute_predictor_tolerance(fit: Fit, index: int) -> tuple[float, float]:
    """`compute_default_tolerance` from the information on a constant in one linear predictor."""
    posterior, terms = fit.posterior, fit.design.predictors[index].active_terms
    estimate, edf, information = posterior.joint or posterior, 0.0, 0.0
    for component in (each for term in terms for each in term.components):
        edf += posterior.get_edf(component)
        span = estimate.reparameterization.get_span(fit.design.components.index(component))
        if not component.term.keys or component.term.indicator_key:
            information = max(information, estimate.hessian.gram_diagonal[span].sum())
    # Without a constant, the response's range is the unit of a location, and 1 that of a log.
    unit = np.ptp(fit.data_summary.response) if fit.family.is_location and not index else 1.0
    error = information**-0.5 if information else 0.1 * unit / math.sqrt(fit.nobs)
    error = min(max(error, 1e-7 * unit), unit)
    return error / 100, error * math.sqrt(max(edf, 1)) / 4


def compute_default_tolerance(fit: Fit, index: int = 0) -> tuple[float, float]:
    """Return the target tolerance, and the loosest acceptable one if rounding prevents that.

    The target is a hundredth of the overall mean's standard error, which is the smallest that a
    prediction has. The limit is a quarter of a typical prediction's, sqrt(edf) times as large.
    A fit without noise has neither, and is measured against the range of its response.
    """
    family, data_summary = fit.family, fit.data_summary
    if family.is_distributional:
        return _compute_predictor_tolerance(fit, index)
    low, high = data_summary.response
    slope = variance = 1.0
    if low < high and not family.is_least_squares:
        # The link's slope at the mean carries the response's units to the linear predictor's.
        mean = np.array([data_summary.weighted_response / data_summary.weight])
        slope = 1 / abs(
            float(np.ravel(family.link.compute_slope(family.link.compute_linear(mean), mean))[0])
        )
        variance = float(family.compute_variance(mean)[0]) / family.weight_multiplier
    spread, rounding = slope * (high - low), slope * RELATIVE_ROUNDING * max(-low, high)
    if not spread > rounding:
        return 0.0, math.inf
    mean_error = slope * math.sqrt(fit.scale * variance / data_summary.weight)
    typical_error = mean_error * math.sqrt(max(fit.edf, 1))
    limit = typical_error / 4 if typical_error > 1e-5 * spread else spread / 1000
    return max(mean_error / 100, 1e-9 * spread), max(limit, rounding)
