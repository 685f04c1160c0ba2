"""The marginal likelihood of a curve's `CurvaturePrior`, with no pass over the rows.

After the other coordinates are profiled out, a component's data are y = A z + e, for the
coefficients z of its second derivative and standard normal e. With the prior covariance C of z,
y is normal with the covariance I + A C A'.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from splinenet.arrays import Floats, Mask
from splinenet.linalg.factorization import DenseCholesky
from splinenet.posterior.profile import Profile
from splinenet.splines.basis import CurvaturePrior
from splinenet.splines.curvature import Curvature
from splinenet.terms import Component

# The hyperprior. The log standard deviation of f'' is a random walk along the knots, whose k-th
# cosine has the standard deviation _WALK_SCALE / k. The log correlation length is normal.
_SERIES_LENGTH, _WALK_SCALE = 12, 1.8
_LENGTH_CENTER, _LOG_LENGTH_SD = 0.1, 1.5
_LENGTH_PER_EDF = 0.8  # a curve with d degrees of freedom has about d such lengths
_LOG_AMPLITUDE_SD = 30.0  # only keeps the Newton step defined where a curve is a line
MIN_CURVED_EDF, _MIN_COEFFICIENT_COUNT = 0.5, 4
_MAX_SIGNAL_TO_NOISE = 1e10  # above this, the noise is lost to rounding in I + A C A'
_MAX_ITERATIONS, _MAX_HALVINGS, _MAX_STEP, _GAIN_TOLERANCE = 30, 5, 1.5, 0.03
_MAX_GAIN_RATIO = 6.0  # of the gain that remains to the gain that the score predicts


class CurveData(NamedTuple):
    """One component's A and y, and the log amplitude and the penalized edf of its fit.

    `to_coordinates` maps z to the profile's coordinates.
    """

    loadings: Floats
    observations: Floats
    to_coordinates: Floats
    log_amplitude: float
    edf: float

    @classmethod
    def from_profile(
        cls, profile: Profile, component: Component, curvature: Curvature
    ) -> CurveData:
        """`profile` has the penalized coordinates of `component`."""
        posterior, projection = profile.posterior, curvature.projection
        operator = curvature.operator[: len(projection)] @ profile.get_block(component)
        units = 1 / np.linalg.norm(operator, axis=1, keepdims=True)
        to_coordinates = np.linalg.solve(units * operator, units * projection)
        directions = profile.ordered_directions
        scores = profile.score @ directions
        noise = max(posterior.scale, scores @ scores / _MAX_SIGNAL_TO_NOISE) ** 0.5
        loadings = directions.T @ profile.information @ to_coordinates
        smoothing = posterior.smoothing[posterior.reparameterization.labels.index(component.label)]
        log_amplitude = float(np.log(posterior.scale / smoothing)) / 2
        return cls(loadings / noise, scores / noise, to_coordinates, log_amplitude, profile.edf)

    def inflate_noise(self, ratio: float) -> CurveData:
        unit = ratio**0.5
        return self._replace(loadings=self.loadings / unit, observations=self.observations / unit)


def is_curved(profile: Profile, component: Component) -> bool:
    """Whether the component is a curve that bends enough for the form of its prior to matter."""
    is_curve = len(component.term.bases) == 1 and len(profile.indices) >= _MIN_COEFFICIENT_COUNT
    return is_curve and profile.edf > MIN_CURVED_EDF


class Point(NamedTuple):
    """Hyperparameters, with their log posterior density, its gradient and its information."""

    parameters: Floats
    value: float
    gradient: Floats
    information: Floats


class Mode(NamedTuple):
    """A point, the log marginal likelihood given its amplitudes, and the next scoring step."""

    point: Point
    free: Mask
    log_evidence: float
    step: Floats


class Evidence:
    """The posterior of the hyperparameters that the components of one term share.

    The parameters are the log correlation length, which may be minus infinity, the cosine series,
    and each component's log amplitude: the standard deviation that multiplies the prior.
    """

    def __init__(self, curvature: Curvature, curves: Sequence[CurveData]) -> None:
        self._curvature, self._curves = curvature, curves
        self._prior = curvature.basis.prior or CurvaturePrior()
        count = min(_SERIES_LENGTH, curvature.size - 1)
        self.series = slice(1, 1 + count)
        self._functions = np.column_stack(
            [curvature.evaluate_series(count), np.ones(curvature.size)]
        )
        self._gap_scales = curvature.compute_gap_scales(self._prior.gap_width)
        orders = np.arange(count) // 2 * 2 + 2 if curvature.basis.periodic else np.arange(count) + 1
        amplitudes = [_LOG_AMPLITUDE_SD] * len(curves)
        self._deviations = np.array([_LOG_LENGTH_SD, *_WALK_SCALE / orders, *amplitudes])

    def evaluate_fitted(self) -> Mode:
        """Return the prior and the amplitudes of the fit, with the parameters that it has free."""
        (length, fitted, *_), series = self._prior, np.zeros(self.series.stop - 1)
        series[: len(fitted)] = fitted[: len(series)]
        amplitudes = (curve.log_amplitude for curve in self._curves)
        parameters = np.array([np.log(length) if length else -np.inf, *series, *amplitudes])
        free = self._mark_free(length > 0, bool(fitted))
        return self._integrate_point(self.evaluate_point(parameters), free)

    def find_plain(self, other: Mode) -> Mode:
        """Find the amplitudes of the plain prior, starting from those of an `other`."""
        parameters = other.point.parameters.copy()
        parameters[0], parameters[self.series] = -np.inf, 0.0
        return self.find_mode(self.evaluate_point(parameters), self._mark_free(False, False))

    def find_correlated(self, plain: Mode, target: float = -np.inf) -> Mode:
        """Free the correlation length of a `plain` prior. `target` is as for `find_mode`."""
        parameters, edf = plain.point.parameters.copy(), max(curve.edf for curve in self._curves)
        parameters[0] = np.log(_LENGTH_PER_EDF / (2 + edf))
        parameters[self.series.stop :] += 0.3
        return self.find_mode(self.evaluate_point(parameters), self._mark_free(True, False), target)

    def find_adaptive(self, correlated: Mode, target: float = -np.inf) -> Mode:
        """Free the cosine series of a `correlated` prior."""
        return self.find_mode(correlated.point, self._mark_free(True, True), target)

    def unpack_parameters(self, parameters: Floats) -> tuple[CurvaturePrior, Floats]:
        series = tuple(parameters[self.series].tolist()) if parameters[self.series].any() else ()
        prior = CurvaturePrior(float(np.exp(parameters[0])), series, self._prior.gap_width)
        return prior, parameters[self.series.stop :]

    @np.errstate(all="ignore")  # knots of extreme widths can give a density of minus infinity
    def evaluate_point(self, parameters: Floats) -> Point:
        """Return the density, less a constant that does not depend on which parameters are free."""
        series, has_length = self.series, np.isfinite(parameters[0])
        deviations = parameters / self._deviations
        deviations[0] = has_length and (parameters[0] - np.log(_LENGTH_CENTER)) / _LOG_LENGTH_SD
        deviations[series.stop :] = 0.0
        value, gradient = -deviations @ deviations / 2, -deviations / self._deviations
        information, functions = np.diag(self._deviations**-2), self._functions
        kernel, slopes = self._curvature.compute_kernel(float(np.exp(parameters[0])))
        shared_scales = self._gap_scales * np.exp(functions[:, :-1] @ parameters[series])
        for index, (loadings, observations, *_) in enumerate(self._curves, series.stop):
            loadings = loadings * (shared_scales * np.exp(parameters[index]))
            covariance = loadings @ kernel @ loadings.T
            covariance.flat[:: len(covariance) + 1] += 1
            lower, failure = lapack.dpotrf(covariance.T, lower=1, overwrite_a=1)
            if failure or not np.isfinite(lower[-1, -1]):
                return Point(parameters, -np.inf, gradient, information)
            whitening = lapack.dtrtri(lower, lower=1)[0]
            loadings, residuals = whitening @ loadings, whitening @ observations
            value -= residuals @ residuals / 2 + np.log(lower.diagonal()).sum()
            scores, precision = residuals @ loadings, loadings.T @ loadings
            hat, rows = precision @ kernel, np.append(np.arange(1, series.stop), index)
            gradient[rows] += (scores * (kernel @ scores) - hat.diagonal()) @ functions
            pairs = hat * hat.T + precision * (kernel @ hat)
            information[rows[:, None], rows] += functions.T @ pairs @ functions
            if has_length:
                change = precision @ slopes
                gradient[0] += (scores @ slopes @ scores - change.trace()) / 2
                information[0, 0] += np.vdot(change, change.T) / 2
                information[0, rows] += np.vecdot(change, hat.T) @ functions
        information[:, 0] = information[0]
        return Point(parameters, float(value), gradient, information)

    def _condition_prior(self, parameters: Floats, index: int) -> tuple[Floats, Floats, Floats]:
        """Return a component's prior covariance C, a root of A' (I + A C A')^-1 A, and C^-1 E z."""
        prior, log_amplitudes = self.unpack_parameters(parameters)
        covariance = np.exp(2 * log_amplitudes[index]) * self._curvature.compute_covariance(prior)
        loadings, observations, *_ = self._curves[index]
        marginal = DenseCholesky(loadings @ covariance @ loadings.T, np.ones(len(loadings)))
        whitening = lapack.dtrtri(marginal.lower, lower=1)[0]
        loadings = whitening @ loadings
        return covariance, loadings, whitening @ observations @ loadings

    def compute_mean(self, parameters: Floats, index: int) -> Floats:
        """Return a component's posterior mean, in its profile's coordinates."""
        covariance, _, scores = self._condition_prior(parameters, index)
        return self._curves[index].to_coordinates @ (covariance @ scores)

    def compute_error_root(self, mode: Mode, estimate: Floats) -> Floats:
        """Return a root of the mean squared error of the only component's `estimate`, near `mode`.

        To the posterior covariance it adds the squared distance of the mean, and the variance of
        the mean that the free parameters cause, to first order.
        """
        parameters, free = mode.point.parameters, mode.free
        loadings, _, to_coordinates, *_ = self._curves[0]
        covariance, whitened, scores = self._condition_prior(parameters, 0)
        mean, functions = covariance @ scores, self._functions
        kernel, slopes = self._curvature.compute_kernel(float(np.exp(parameters[0])))
        scales = np.sqrt(covariance.diagonal() / kernel.diagonal())
        changes = np.column_stack(
            [
                scales * (slopes @ (scales * scores)),
                functions * mean[:, None] + covariance @ (functions * scores[:, None]),
            ]
        )[:, free]
        changes -= covariance @ (whitened.T @ (whitened @ changes))
        information = DenseCholesky(mode.point.information[free][:, free], np.zeros(free.sum()))
        prior_root = np.linalg.cholesky(covariance)
        loadings = loadings @ prior_root
        precision = DenseCholesky(loadings.T @ loadings, np.ones(len(mean)))
        roots = [
            prior_root @ precision.transform_normals(np.eye(len(mean))),
            changes @ information.transform_normals(np.eye(free.sum())),
        ]
        return np.column_stack(
            [to_coordinates @ np.hstack(roots), to_coordinates @ mean - estimate]
        )

    def _mark_free(self, has_length: bool, has_series: bool) -> Mask:
        free = np.ones(len(self._deviations), bool)
        free[0], free[self.series] = has_length, has_series
        return free

    def _integrate_point(self, point: Point, free: Mask) -> Mode:
        """Return Laplace's approximation in the `free` parameters, as if `point` were the mode."""
        scaled = point.information * self._deviations * self._deviations[:, None]
        lower = lapack.dpotrf(scaled[free][:, free], lower=1)[0]
        step = np.zeros(len(free))
        step[free] = lapack.dpotrs(lower, (point.gradient * self._deviations)[free], lower=1)[0]
        log_determinant = np.log(lower.diagonal()[: -len(self._curves)]).sum()
        return Mode(point, free, point.value - float(log_determinant), step * self._deviations)

    def find_mode(self, point: Point, free: Mask, target: float = -np.inf) -> Mode:
        """Ascend by Fisher scoring. Stop early if a score test shows `target` out of reach."""
        for _ in range(_MAX_ITERATIONS):
            mode = self._integrate_point(point, free)
            gain = mode.step @ point.gradient / 2
            if not gain > max(_GAIN_TOLERANCE, (target - mode.log_evidence) / _MAX_GAIN_RATIO):
                break
            step = mode.step * min(1.0, _MAX_STEP / np.abs(mode.step).max())
            for count in range(_MAX_HALVINGS):
                trial = self.evaluate_point(point.parameters + step / 3**count)
                if trial.value > point.value:
                    break
            else:
                break
            point = trial
        return mode
