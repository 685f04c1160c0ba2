"""The likelihood of a fit, and the deviance of the model with no terms."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source
from splinenet.design.design import Design
from splinenet.families import RowState
from splinenet.fitting.fit import Fit
from splinenet.fitting.solver import fit_design
from splinenet.formula.batch import Batch
from splinenet.terms.parametric import INTERCEPT

_LOG_EXCESS_STEP, _GAIN_TOLERANCE, _MAX_PASSES = 0.05, 0.1, 10
_NULL_DESIGN = Design((INTERCEPT,), (), np.ones(1))


class GoodnessOfFit(NamedTuple):
    """Measures of fit that need a pass over the rows.

    The information criteria use `predictive_llf` and `extra_df`, which is added to the edf. That
    likelihood differs from `llf` for overdispersed counts, where it includes the dispersion.
    """

    llf: float
    null_deviance: float
    predictive_llf: float
    extra_df: float


def _compute_null_deviance(fit: Fit, source: Source) -> float:
    family, data_summary = fit.family, fit.data_summary
    level = float(family.guess_linear(np.array(family.response_mean)))
    if family.is_least_squares:  # without a constant, it is uncentered, as in statsmodels
        level = (level - data_summary.weighted_offset / data_summary.weight) * (
            fit.design.constant is not None
        )
    elif fit.encoding.offsets or "offset" in fit.encoding.arguments:
        fixed = family.replace_parameters(None)
        return fit_design(fit.encoding, _NULL_DESIGN, source, fixed, "ls", 1.0).deviance
    elif data_summary.response[0] == data_summary.response[1]:
        return 0.0

    def sum_deviance(batch: Batch) -> float:
        linear = np.full(batch.size, level) if batch.offset is None else level + batch.offset
        return family.compute_deviance(family.evaluate_rows(batch, linear))

    return source.reduce(sum_deviance)


def _sum_log_densities(fit: Fit, source: Source, get_scales: Callable[[RowState], Any]) -> Floats:
    """Return the log-likelihood at each of some scales, which may vary by row."""

    def sum_batch(batch: Batch) -> Floats:
        totals = []
        for part, rows in fit.design.iter_chunks(batch):
            assert part.response is not None
            state = fit.evaluate_rows(part, rows)
            density = partial(fit.family.compute_log_density, part.response, state.mean)
            totals.append([density(scale, state.weights).sum() for scale in get_scales(state)])
        return np.sum(totals, axis=0)

    return source.reduce(sum_batch)


def _maximize_overdispersed_likelihood(fit: Fit, source: Source) -> float:
    """Return the negative binomial or beta-binomial log-likelihood of the fitted means.

    It is maximized over the excess dispersion, which is either constant or proportional to the
    size of the count. Pearson's estimate would add its own noise to a comparison of models.
    """
    family, offsets = fit.family, np.array([-_LOG_EXCESS_STEP, 0, _LOG_EXCESS_STEP])
    mean_weight = family.weight_multiplier * fit.data_summary.weight / fit.nobs
    mean_size = np.ravel(
        family.compute_overdispersion_size(np.array(family.response_mean), mean_weight)
    )[0]
    log_excess = np.log((fit.scale - 1) / np.array([[1.0], [max(mean_size, 1e-3)]]))

    def get_scales(state: RowState) -> list[Any]:
        sizes = 1.0, family.compute_overdispersion_size(state.mean, state.weights)
        return [1 + e * size for size, row in zip(sizes, np.exp(log_excess + offsets)) for e in row]

    for _ in range(_MAX_PASSES):
        below, values, above = _sum_log_densities(fit, source, get_scales).reshape(2, 3).T
        slopes = (above - below) / (2 * _LOG_EXCESS_STEP)
        curvatures = (2 * values - above - below) / _LOG_EXCESS_STEP**2
        steps = slopes / np.maximum(curvatures, np.abs(slopes) + 1e-300)
        gains, best = slopes * steps / 2, values.argmax()
        if (
            gains[best] < _GAIN_TOLERANCE
            and (values + 10 * gains - _GAIN_TOLERANCE <= values[best] + 10 * gains[best]).all()
        ):
            break
        log_excess = log_excess + steps[:, None]
    return float(values[best] + gains[best])


def compute_goodness(fit: Fit, source: Source) -> GoodnessOfFit:
    family, extra_df = fit.family, len(fit.family.free_parameters) + 1.0 * fit.uses_quasi_likelihood
    if family.is_least_squares:
        scale = fit.deviance / fit.nobs if fit.scale_estimated else fit.scale
        misfit = fit.nobs * np.log(2 * np.pi * scale) + fit.deviance / scale
        llf = predictive_llf = float(fit.data_summary.log_weight - misfit) / 2
    else:
        scales = {1.0 if family.has_unit_scale else fit.scale: None, fit.scale: None}
        llf, predictive_llf = _sum_log_densities(fit, source, lambda _: scales)[[0, -1]].tolist()
    if family.has_unit_scale and fit.scale_estimated:
        predictive_llf = _maximize_overdispersed_likelihood(fit, source)
        extra_df += fit.posterior.reference_df - fit.edf
    if (process := fit.autoregression) is not None:
        gain = process.compute_likelihood_gain(fit.nobs, None if fit.scale_estimated else fit.scale)
        llf, predictive_llf = llf + gain, predictive_llf + gain
        extra_df += len(process.params)
    return GoodnessOfFit(llf, _compute_null_deviance(fit, source), predictive_llf, extra_df)
