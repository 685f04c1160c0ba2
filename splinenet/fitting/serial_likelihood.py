"""Estimate autoregressive coefficients for a least-squares problem, by restricted likelihood.

The smoothing parameters are profiled out. At their optimum the profile's gradient is the partial
one, so finite differences need no further search. The curvature starts as the partial one too, and
BFGS updates correct it.
"""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.series import TimeSeries
from splinenet.design.design import Design
from splinenet.design.whitened import WhitenedDesign
from splinenet.families import Family
from splinenet.fitting.autoregression import Autoregression, convert_partial_correlations
from splinenet.fitting.criteria import Reml
from splinenet.fitting.least_squares import LeastSquaresObjective
from splinenet.fitting.moment_cache import MomentCache
from splinenet.fitting.moments import Moments
from splinenet.fitting.quadratic import QuadraticModel, Solution
from splinenet.fitting.smoothing import compute_newton_step, guess_log_lambdas, select_smoothing
from splinenet.fitting.whitened_moments import WhitenedMoments
from splinenet.fitting.whitening import whiten_source

_DIFFERENCE_STEP = 2e-3
_MAX_STEP = 1.0
_MAX_ITERATIONS, _MAX_HALVINGS = 60, 8
_ROUGH_TOLERANCE, _TOLERANCE = 0.1, 1e-7  # on twice the gain that a step predicts
_LOG_LAMBDA_RANGE = (-25.0, 100.0)  # around the first guess
_MAX_CORRELATION_TIME = 10.0  # in lengths of the data; the likelihood is flat beyond it
_ROWS_PER_COEFFICIENT = 500  # with more, the residuals' own correlation is a good start
_MIN_IRREGULAR = -4.0  # a correlation of 2e-24 over the median gap
# Irregular times report the correlation per unit of time if their median gap is in this range.
_NATURAL_GAPS = (0.05, 1e3)


@dataclass(frozen=True)
class Parameterization:
    """Unbounded coordinates of a stationary process.

    On a grid they are the inverse tanh of the partial autocorrelations. For irregular times, the
    one coordinate is the log of the correlation time, in median gaps.
    """

    series: TimeSeries

    @property
    def bounds(self) -> tuple[float, float]:
        time = _MAX_CORRELATION_TIME * self.series.source.data_summary.size
        limit = float(np.log(2 * time) / 2)
        return (-limit, limit) if self.series.is_grid else (_MIN_IRREGULAR, float(np.log(time)))

    def convert_correlation(self, correlation: float) -> Floats:
        """Return the coordinates of AR(1) errors with `correlation` over one step."""
        if not self.series.is_grid:
            return -np.log(-np.log([correlation]))
        return np.arctanh(correlation) * np.eye(self.series.spec.order)[0]

    def get_correlation(self, values: Floats) -> float:
        """Return the sum of the coefficients for one step, or for the median gap."""
        if not self.series.is_grid:
            return float(np.exp(-np.exp(-values[0])))
        return float(1 - np.prod(1 - np.tanh(values)))

    def make_process(self, values: Floats) -> Autoregression:
        series, step = self.series, self.series.step
        if series.is_grid:
            params = convert_partial_correlations(np.tanh(values))
        else:
            step = 1.0 if _NATURAL_GAPS[0] <= step <= _NATURAL_GAPS[1] else step
            params = np.exp(-np.exp(-values) * step / series.step)
        return Autoregression(series.spec, params, step, series.is_grid, series.lag_count)


@dataclass(eq=False)
class _KnownMoments(MomentCache):
    moments: Moments | None = None

    def get_moments(self, design: Design, start: Floats) -> Moments:
        assert self.moments is not None
        return self.moments


class WhitenedObjective(LeastSquaresObjective):
    """The sum of squares of whitened rows, whose first pass is in `moments`."""

    def __init__(
        self,
        design: Design,
        moments: WhitenedMoments,
        process: Autoregression,
        family: Family,
        method: str,
        scale: float | None,
    ) -> None:
        design = WhitenedDesign.from_design(design, process.lag_count)
        source = whiten_source(moments.series.source, process)
        cache = _KnownMoments(source, moments=moments.compute_moments(process).moments)
        super().__init__(design, cache, family, method, scale)


class _Point(NamedTuple):
    """The coordinates of the process, the solution there, and the criterion."""

    values: Floats
    solution: Solution
    criterion: float


class SerialEstimate(NamedTuple):
    """The minimum of the negative log restricted likelihood, with its partial Hessian."""

    values: Floats
    smoothing: Floats
    criterion: float
    hessian: Floats
    converged: bool


class SerialLikelihood:
    """The criterion of one design, as a function of the coordinates of `Parameterization`."""

    def __init__(
        self,
        design: Design,
        moments: WhitenedMoments,
        family: Family,
        method: str,
        scale: float | None,
    ) -> None:
        self._moments, self.parameterization = moments, Parameterization(moments.series)
        process = self.parameterization.make_process(self.parameterization.convert_correlation(0.5))
        objective = WhitenedObjective(design, moments, process, family, method, scale)
        self._model = objective.evaluate_start().model
        self._shift = objective.reparameterization.expand_rows(self._model.anchor) - moments.start
        self._design, self._family = design, family
        self._guess = guess_log_lambdas(self._model)

    def remove_penalties(self) -> SerialLikelihood:
        """Return the criterion of the same columns, with only the random effects penalized."""
        return SerialLikelihood(self._design, self._moments, self._family, "ls", self._model.scale)

    def evaluate_point(
        self, values: Floats, origin: QuadraticModel, log_lambdas: Floats, is_profiled: bool
    ) -> _Point:
        """Evaluate the criterion at `log_lambdas` or, if `is_profiled`, at its minimum in them.

        `origin` has the coordinates, which hold the correlations of any random effects.
        """
        process = self.parameterization.make_process(values)
        moments, determinant = self._moments.compute_moments(process)
        gram, score, rss, _ = moments.shift_coef(self._shift)
        coordinates = origin.get_coordinates()
        gram, score = coordinates.restrict_matrix(gram), coordinates.restrict_rows(score)
        model = replace(origin, gram=gram, score=score, deviance=rss)
        solution = Solution(model, log_lambdas)
        if is_profiled:
            bounds = (self._guess + distance for distance in _LOG_LAMBDA_RANGE)
            solution = select_smoothing(solution, Reml(), *bounds)[0]
        if model.is_restricted and not len(
            log_lambdas
        ):  # `Reml` omits this term where it is otherwise constant
            determinant += solution.hessian.log_determinant
        return _Point(values, solution, Reml().compute_value(solution) + determinant / 2)

    def _differentiate(self, point: _Point) -> tuple[Floats, Floats]:
        """Return the gradient and the Hessian at fixed smoothing parameters."""

        def compute_increase(shift: Floats) -> float:
            shifted = self.evaluate_point(
                point.values + shift, point.solution.model, point.solution.log_lambdas, False
            )
            return shifted.criterion - point.criterion

        shifts = _DIFFERENCE_STEP * np.eye(len(point.values))
        above, below = (np.array([*map(compute_increase, sign * shifts)]) for sign in (1, -1))
        hessian = np.diag(above + below)
        for j, k in combinations(range(len(shifts)), 2):
            both = compute_increase(shifts[j] + shifts[k])
            hessian[j, k] = hessian[k, j] = both - above[j] - above[k]
        return (above - below) / (2 * _DIFFERENCE_STEP), hessian / _DIFFERENCE_STEP**2

    def _descend(
        self, point: _Point, bounds: tuple[float, float], is_profiled: bool, tolerance: float
    ) -> SerialEstimate:
        last: tuple[Floats, Floats, Floats] | None = None
        for _ in range(_MAX_ITERATIONS):
            (gradient, partial), values = self._differentiate(point), point.values
            hessian = partial
            if is_profiled and last is not None:
                hessian = _update_hessian(last[2], values - last[0], gradient - last[1])
            last, step = (values, gradient, hessian), compute_newton_step(gradient, hessian)
            step *= _MAX_STEP / max(np.abs(step).max(), _MAX_STEP)
            step = (values + step).clip(*bounds) - values
            if converged := bool(abs(gradient @ step) < tolerance):
                values = values + step
                break
            for power in range(_MAX_HALVINGS):
                target = values + step / 2**power
                trial = self.evaluate_point(
                    target, point.solution.model, point.solution.log_lambdas, is_profiled
                )
                if trial.criterion < point.criterion:
                    point = trial
                    break
            else:
                converged = True  # within rounding
                break
        smoothing = np.exp(point.solution.log_lambdas)
        return SerialEstimate(values, smoothing, point.criterion, partial, converged)

    def compute_long_run_variance(self, estimate: SerialEstimate) -> float:
        """Return the sampling variance of the log of the errors' spectral density at zero."""
        values, correlate = estimate.values, self.parameterization.get_correlation
        shifted = [correlate(values + shift) for shift in _DIFFERENCE_STEP * np.eye(len(values))]
        slopes = 2 * np.log((1 - correlate(values)) / np.subtract(1, shifted)) / _DIFFERENCE_STEP
        return float(-slopes @ compute_newton_step(slopes, estimate.hessian))

    def compute_ratio(
        self, estimate: SerialEstimate, values: Floats, smoothing: Floats | None = None
    ) -> float:
        """Return twice the log likelihood ratio of `estimate` to the process at `values`.

        The search there starts from `smoothing`, by default that of `estimate`.
        """
        log_lambdas = np.log(estimate.smoothing if smoothing is None else smoothing)
        point = self.evaluate_point(values, self._model, log_lambdas, len(log_lambdas) > 0)
        return 2 * (point.criterion - estimate.criterion)

    def _choose_start(self, log_lambdas: Floats, bounds: tuple[float, float]) -> Floats:
        """Return the estimate for rough smooths, which take no signal for noise."""
        model, convert = self._model, self.parameterization.convert_correlation
        if model.row_count > _ROWS_PER_COEFFICIENT * len(model.anchor):
            coef = model.get_coordinates().expand_rows(Solution(model, log_lambdas).coef)
            if (correlation := self._moments.guess_correlation(coef)) and abs(correlation) < 1:
                return convert(correlation).clip(*bounds)
        start = convert(0.5).clip(*bounds)
        # With many series, each evaluation is costly and no smooth can compete with the errors.
        if not len(log_lambdas) or self._moments.design.layout is not None:
            return start
        point = self.evaluate_point(start, model, log_lambdas, False)
        return self._descend(point, bounds, False, _ROUGH_TOLERANCE).values

    def find_minimum(
        self, start: Floats | None, smoothing: Floats | None, bounds: tuple[float, float] | None
    ) -> SerialEstimate:
        """Descend within `bounds` from `start` and `smoothing`."""
        bounds = bounds or self.parameterization.bounds
        log_lambdas = self._guess if smoothing is None else np.log(smoothing)
        is_profiled, tolerance = len(log_lambdas) > 0, _TOLERANCE
        tolerance *= max(self._model.row_count / 1000, 1) ** 2
        start = self._choose_start(log_lambdas, bounds) if start is None else start
        point = self.evaluate_point(start, self._model, log_lambdas, is_profiled)
        return self._descend(point, bounds, is_profiled, min(tolerance, _ROUGH_TOLERANCE))


def _update_hessian(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """Return the BFGS update. Where the gradient did not rise, lengthen the next step."""
    product = hessian @ step
    if min(step @ change, step @ product) <= 0:
        return hessian / 2
    added = np.outer(change, change) / (step @ change)
    return hessian + added - np.outer(product, product) / (step @ product)
