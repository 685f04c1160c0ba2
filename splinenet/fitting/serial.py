"""Fit a model with autoregressive errors.

Least squares is exact generalized least squares. Any other family takes the correlation on its
working residuals, and repeats that fit until they converge: penalized quasi-likelihood.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.series import TimeSeries
from splinenet.data.source import Source
from splinenet.design.design import Design
from splinenet.families import Family
from splinenet.fitting.dispersion import DispersionEstimator
from splinenet.fitting.fit import Fit
from splinenet.fitting.optimizer import Optimizer
from splinenet.fitting.passes import LikelihoodPass, PassTotals
from splinenet.fitting.serial_likelihood import (
    Parameterization,
    SerialEstimate,
    SerialLikelihood,
    WhitenedObjective,
)
from splinenet.fitting.smoothing import compute_newton_step
from splinenet.fitting.solver import FitRequest
from splinenet.fitting.whitened_moments import WhitenedMoments
from splinenet.fitting.whitening import linearize_source
from splinenet.formula import Batch, ModelSpec
from splinenet.formula.serial import SerialSpec
from splinenet.threads import limit_blas_threads

_MAX_ITERATIONS = 60
_TOLERANCE = 1e-7  # on a squared step in standard errors, for up to `_PRECISE_ROWS` rows
_PRECISE_ROWS = 1_000
_MAX_TOLERANCE = 1e-2
_SETTLED_ROWS = 20_000  # with more, another penalty does not move the estimate of the process
_HAUSMAN_SCORE = 2.5
_MIN_EFFECTIVE_ROWS = 50  # with fewer, that test rejects several times too often
_MIN_VARIANCE_SHARE = (
    0.2  # of the unpenalized estimate's variance, in its difference from the joint
)
_MIN_DF = 4.0  # with fewer, Satterthwaite's approximation gives needlessly wide intervals


def _sum_marginal(
    source: Source, design: Design, coef: Floats, family: Family, scale: float
) -> PassTotals:
    """Return the sums that the dispersion and the family's parameters need."""
    return LikelihoodPass(design, family, coef, scale, True).run_on(source).totals


def _has_trend(design: Design, spec: SerialSpec) -> bool:
    """Whether a smooth of time competes with the errors for the slow variation."""
    return any(
        margin.key == spec.time and margin.period is None
        for term in design.smooths
        for margin in term.margins
    )


def _bound_process(likelihood: SerialLikelihood, joint: SerialEstimate) -> float | None:
    """Return the estimate without penalties, if the `joint` one is above it by Hausman's test.

    The joint estimate has then taken a rapid signal for noise.
    """
    correlation = likelihood.parameterization.get_correlation(joint.values)
    row_count = likelihood.parameterization.series.source.data_summary.size
    if row_count * (1 - correlation) < _MIN_EFFECTIVE_ROWS * (1 + correlation):
        return None
    unpenalized = likelihood.remove_penalties()
    check = unpenalized.find_minimum(joint.values, None, None)
    information, joint_information = check.hessian.item(), joint.hessian.item()
    if check.values >= joint.values or min(information, joint_information) <= 0:
        return None
    share = max(1 - information / joint_information, _MIN_VARIANCE_SHARE)
    ratio = unpenalized.compute_ratio(check, joint.values)
    return float(check.values[0]) if ratio > _HAUSMAN_SCORE**2 * share else None


def _has_same_columns(first: Design, second: Design) -> bool:
    """Whether two designs of one model differ at most in their penalties."""
    pairs = (pair for a, b in zip(first.smooths, second.smooths) for pair in zip(a.bases, b.bases))
    return all(a.degree == b.degree and np.array_equal(a.breaks, b.breaks) for a, b in pairs)


@dataclass(eq=False)
class SerialFitter:
    """Fits the designs of one model.

    The process is estimated on the first design and then held, so that bases of different sizes
    are compared under the same errors. `values` are its coordinates, within `bounds`. The fits
    have the whitened deviance.
    """

    encoding: ModelSpec
    series: TimeSeries
    method: str
    scale: float | None
    values: Floats | None = None
    bounds: tuple[float, float] | None = None
    estimated_on: Design | None = None
    _is_checked: bool = False
    _long_run_variance: float = 0.0
    _moments: WhitenedMoments | None = None

    def fit_design(self, request: FitRequest) -> Fit:
        design, family, smoothing, fit_independent = request
        if self.estimated_on is None:
            self.estimated_on = design
        if family.is_least_squares:
            return self._fit_whitened(design, self.series.source, family, self.scale, smoothing)
        return self._fit_working(fit_independent())

    def finalize_fit(self, fit: Fit) -> Fit:
        """Estimate the process on the chosen design, and give the fit the ordinary deviance."""
        first = self.estimated_on
        is_settled = first and fit.nobs > _SETTLED_ROWS and _has_same_columns(first, fit.design)
        if fit.design is not first and not is_settled:
            self.estimated_on = None
            start = fit.posterior.smoothing if fit.autoregression else None
            with limit_blas_threads(fit.design.dense_size):
                fit = self.fit_design(FitRequest(fit.design, fit.family, start, lambda: fit))
        assert fit.autoregression is not None
        deviance, pearson = self._sum_residuals(fit)
        process = replace(fit.autoregression, whitened_deviance=fit.deviance, pearson=pearson)
        posterior = fit.posterior
        if fit.scale_estimated and _has_trend(fit.design, process.spec):
            df = 1 / (1 / posterior.scale_df + self._long_run_variance / 2)
            posterior = replace(posterior, scale_df=max(df, min(_MIN_DF, posterior.scale_df)))
        return replace(fit, posterior=posterior, deviance=deviance, autoregression=process)

    def _sum_residuals(self, fit: Fit) -> list[float]:
        """Return the deviance and Pearson's statistic."""
        moments, coef = self._moments, fit.posterior.design_coef
        if (
            moments
            and fit.family.is_least_squares
            and _has_same_columns(moments.design, fit.design)
            and (deviance := moments.compute_deviance(coef))
        ):
            return [deviance, deviance]
        sums = self.series.source.reduce(partial(_sum_residuals, fit.design, coef, fit.family))
        # Without any residual, the objective's bound on the rounding error applies.
        return [value if value > 0 else fit.deviance for value in sums.tolist()]

    def _may_lose_signal(self, design: Design) -> bool:
        """Whether this is the first estimate, of AR(1) errors that compete with a smooth."""
        row_count, spec = self.series.source.data_summary.size, self.series.spec
        return (
            not self._is_checked
            and self.method != "ls"
            and spec.order == 1
            and _has_trend(design, spec)
            and 2 * design.size < row_count <= _SETTLED_ROWS
        )

    def _fit_whitened(
        self,
        design: Design,
        source: Source,
        family: Family,
        scale: float | None,
        smoothing: Floats | None,
    ) -> Fit:
        moments, converged = self._moments, True
        if not (
            moments
            and moments.series.source is source
            and _has_same_columns(moments.design, design)
        ):
            series = replace(self.series, source=source)
            moments = self._moments = WhitenedMoments.from_family(design, series, family)
        if design is self.estimated_on:
            method = "reml" if self.method == "gcv" else self.method
            # Working residuals seldom have exactly a fixed scale, which would bias the correlation.
            known_scale = scale if source is self.series.source else None
            likelihood = SerialLikelihood(design, moments, family, method, known_scale)
            estimate = likelihood.find_minimum(self.values, smoothing, self.bounds)
            if self._may_lose_signal(design) and (bound := _bound_process(likelihood, estimate)):
                self.bounds = (self.bounds or likelihood.parameterization.bounds)[0], bound
                estimate = likelihood.find_minimum(np.array([bound]), None, self.bounds)
            self.values, converged, self._is_checked = estimate.values, estimate.converged, True
            self._long_run_variance = likelihood.compute_long_run_variance(estimate)
            smoothing = estimate.smoothing if method == self.method else smoothing
        assert self.values is not None
        process = Parameterization(self.series).make_process(self.values)
        objective = WhitenedObjective(design, moments, process, family, self.method, scale)
        fit = Optimizer(objective, smoothing).find_optimum(self.encoding)
        determinant = moments.compute_moments(process).log_determinant
        return replace(
            fit,
            posterior=replace(fit.posterior, design=design),
            converged=fit.converged and converged,
            autoregression=replace(process, log_determinant=determinant),
        )

    def _fit_working(self, start: Fit) -> Fit:
        source, summary = self.series.source, self.series.source.data_summary
        fit, design, family, coef = start, start.design, start.family, start.posterior.design_coef
        scale = self.scale or (None if family.estimates_scale else 1.0)
        tolerance = min(_TOLERANCE * max(summary.size / _PRECISE_ROWS, 1) ** 2, _MAX_TOLERANCE)
        step, length, fraction, smoothing = 0 * coef, np.inf, 1.0, None
        for _ in range(_MAX_ITERATIONS):
            working, gaussian = linearize_source(source, design, coef, family)
            if not np.isfinite(working.data_summary.weighted_response):
                coef = coef - (step := step / 2)
                continue
            fit = self._fit_whitened(design, working, gaussian, scale, smoothing)
            step, smoothing = fit.posterior.design_coef - coef, fit.posterior.smoothing
            last_length, length = length, _sum_squared_change(working, design, step) / fit.scale
            if len(values := family.free_parameters):
                totals = _sum_marginal(source, design, coef, family, 1.0)
                change = compute_newton_step(totals.parameter_gradient, totals.parameter_hessian)
                change = (values + change.clip(-1, 1)).clip(*family.parameter_bounds) - values
                family = family.replace_parameters(values + change)
                length += abs(float(change @ totals.parameter_gradient))
            if length < tolerance:
                break
            fraction = fraction / 2 if length > last_length else min(1.2 * fraction, 1.0)
            coef = coef + (step := fraction * step)
        if fit is start:
            raise family.make_range_error()
        fit = replace(
            fit,
            data_summary=summary,
            family=family,
            converged=fit.converged and length < _MAX_TOLERANCE,
            separated=start.separated,
        )
        return self._fix_unit_scale(fit)

    def _fix_unit_scale(self, fit: Fit) -> Fit:
        """Give a count the scale of 1 unless it is clearly overdispersed."""
        posterior, family = replace(fit.posterior, score_rounding=0.0), fit.family
        if family.has_unit_scale and fit.scale_estimated:
            coef, source = fit.posterior.design_coef, self.series.source
            sums = _sum_marginal(source, fit.design, coef, family, fit.scale).dispersion
            dispersion = DispersionEstimator(family, fit.data_summary, None)
            dispersion.update_pearson(sums, fit.edf)
            dispersion.drop_if_insignificant(sums)
            if not dispersion.is_estimated or fit.scale <= 1:
                posterior = replace(posterior, scale=1.0, scale_df=np.inf)
        return replace(fit, posterior=posterior)


def _sum_squared_change(source: Source, design: Design, step: Floats) -> float:
    def sum_batch(batch: Batch) -> float:
        assert batch.weights is not None
        return float(np.sum(design.multiply_vector(batch, step) ** 2 * batch.weights))

    return source.reduce(sum_batch)


def _sum_residuals(design: Design, coef: Floats, family: Family, batch: Batch) -> Floats:
    """Return the deviance and Pearson's statistic."""
    linear = design.multiply_vector(batch, coef)
    state = family.evaluate_rows(batch, linear if batch.offset is None else linear + batch.offset)
    deviance = family.compute_deviance(state)
    if family.is_least_squares:
        return np.array([deviance, deviance])
    return np.array([deviance, np.sum(state.score**2 / np.maximum(state.information, 1e-300))])
