"""Warn of new rows at which a smooth is too uncertain to be of use."""

from typing import Any

import numpy as np

from splinenet.arrays import Floats, Mask
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch, EncodedRows
from splinenet.formula.diagnosis import warn_user

_SUSPECT_MARGIN = 0.1  # in training ranges beyond the nearer end
_MIN_SPREAD_SHARE = 0.05  # of the response's range


def _estimate_spread(fit: Fit) -> float:
    """Return the response's standard deviation, from the noise, smooths and random effects."""
    posterior, summary, family = fit.posterior, fit.data_summary, fit.family
    squares = fit.nobs * fit.scale
    for component in (each for term in fit.design.smooths for each in term.components):
        coef = posterior.coef[indices := posterior.get_indices(component)]
        squares += float(coef @ posterior.hessian.get_gram_block(indices, indices) @ coef)
    information = (posterior.joint or posterior).hessian.gram_diagonal
    for prior in posterior.variance_model.priors:
        squares += fit.scale * float(information[prior.indices].sum(axis=0) @ prior.variances)
    variance = family.compute_variance(np.array(family.response_mean)) * squares / summary.weight
    return max(float(variance) ** 0.5, _MIN_SPREAD_SHARE * float(np.ptp(summary.response)))


def _remove_offset(fit: Fit, batch: Batch, linear: Floats) -> Floats:
    """Return the linear predictor at the mean offset of the training rows."""
    if batch.offset is None:
        return linear
    return linear - batch.offset + fit.data_summary.weighted_offset / fit.data_summary.weight


def _mark_suspects(fit: Fit, batch: Batch, linear: Floats) -> Mask:
    """Mark the rows in a gap, beyond a covariate's range, or predicted outside the response's."""
    (low, high), marks = fit.data_summary.response, np.zeros(batch.size, bool)
    extremes = fit.family.compute_mean(np.array([linear.min(), linear.max()]))
    if extremes.min() < low or extremes.max() > high:
        means = fit.family.compute_mean(linear)
        marks |= (means < low) | (means > high)
    for term in fit.design.smooths:
        for key, basis in zip(term.keys, term.bases):
            if basis.periodic:
                continue
            values, low, high = batch.numeric[key], basis.breaks[0], basis.breaks[-1]
            margin = _SUSPECT_MARGIN * (high - low)
            marks |= (values < low - margin) | (values > high + margin)
            if basis.prior and basis.prior.gap_width < np.inf:
                for index in np.flatnonzero(basis.widths > basis.prior.gap_width * (high - low)):
                    marks |= (basis.breaks[index] < values) & (values < basis.breaks[index + 1])
    return marks


def warn_uncertain(
    fit: Fit, encoded: EncodedRows, linear: Floats, errors: Floats | None = None
) -> None:
    """Warn of rows whose standard error exceeds the response's standard deviation.

    Without the linear predictor's standard `errors`, they are computed for the suspect rows only.
    """
    batch, family = encoded.batch, fit.family
    if not (batch.size and fit.design.smooths) or np.isfinite(family.mean_range).all():
        return
    rows: Any = slice(None)
    linear = _remove_offset(fit, batch, linear)
    # Autocorrelated errors can leave the mean that uncertain among the training rows.
    if errors is None or fit.autoregression is not None:
        if not len(rows := np.flatnonzero(_mark_suspects(fit, batch, linear))):
            return
        compute_variance = fit.posterior.make_variance_function()
        variances = fit.design.map_chunks(batch.take(rows), lambda _, x: compute_variance(x))
        errors = np.sqrt(variances)
    lower, upper = family.compute_mean_limits(linear[rows], errors)
    errors, spread = upper / 2 - lower / 2, _estimate_spread(fit)
    if 0 < spread < errors.max():
        row = int(np.arange(batch.size)[rows][errors.argmax()])
        warn_user(
            f"The standard error exceeds the spread of {fit.encoding.response}, {spread:.3g}, in "
            f"{np.sum(errors > spread):,} of {batch.size:,} rows, and is {errors.max():.3g} at "
            f"{encoded.describe_row(row)}: few training rows are near there."
        )
