"""Decide whether the errors along a time index are clearly autocorrelated.

A joint estimate of the correlation and the smoothing can take a rapid signal for noise. It is
therefore checked against the estimate from a large basis with no penalty, which removes any signal
that a smooth could follow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.series import TimeSeries, read_series, sort_series
from splinenet.data.source import TableSource
from splinenet.design.design import Design
from splinenet.fitting.fit import Fit
from splinenet.fitting.serial import SerialFitter
from splinenet.fitting.serial_likelihood import Parameterization, SerialEstimate, SerialLikelihood
from splinenet.fitting.solver import FitRequest, fit_design
from splinenet.fitting.whitened_moments import WhitenedMoments
from splinenet.fitting.whitening import linearize_source
from splinenet.formula.serial import SerialSpec
from splinenet.inference.resolutions import resize_design
from splinenet.inference.time_index import ResidualSeries, correct_correlation, draw_residual_series

_MIN_CORRELATION = 0.1  # a smaller one widens no interval by more than a tenth
_ZERO_CORRELATION = 1e-20
_MAX_CORRELATION_TIME = 0.25  # of the series' length; slower noise cannot be told from a trend
# In standard errors of the residuals' lag-1 correlation, with and without `correct_correlation`.
_SCREENING_SCORE, _CLEAR_SCORE = 2.25, 2.0
# Twice the log likelihood ratios. The first is 2.5 standard errors, as for overdispersion. At the
# second, the large basis decides alone. Those and the margin were chosen by simulation.
_PENALIZED_RATIO, _UNPENALIZED_RATIO = 6.25, 12.0
_MODERATE_CORRELATION, _MARGIN_PER_CORRELATION, _MARGIN_PER_SCORE = 0.65, 15.0, 2.0
_ROWS_PER_KNOT, _MAX_INTERVAL_COUNT = 4, 300
_KNOTS_PER_CYCLE = 3
_MAX_COLUMN_SHARE = 0.7  # of the rows


def _count_intervals(fit: Fit) -> int:
    return min(fit.nobs // _ROWS_PER_KNOT, _MAX_INTERVAL_COUNT)


def _enlarge_design(fit: Fit, key: str, *, only_defaults: bool) -> Design:
    """Return the design with many knots for the curves of `key`."""
    curves = [t for t in fit.design.smooths if t.keys[:1] == (key,) and len(t.bases) == 1]
    curves = [term for term in curves if not term.bases[0].periodic and not term.is_random]
    count = _count_intervals(fit) // max(sum(len(term.components) for term in curves), 1)
    curves = [term for term in curves if term.margins[0].has_default_size or not only_defaults]
    return resize_design(
        fit, {term.label: (count,) for term in curves if count > term.bases[0].interval_count}
    )


class _Detection(NamedTuple):
    """The coordinate of the process, its bounds, and the design to fit.

    Without a design, the correlation comes from a cycle that a larger basis may yet follow.
    """

    values: Floats
    bounds: tuple[float, float]
    design: Design | None


class _CorrelationTest:
    """The test of an independent fit's working residuals."""

    def __init__(self, fit: Fit, series: TimeSeries, residuals: ResidualSeries) -> None:
        model = fit.design, fit.posterior.design_coef, fit.family
        working, self._family = linearize_source(series.source, *model)
        self._fit, self._series, self._residuals = fit, replace(series, source=working), residuals
        self._parameterization = Parameterization(series)
        greatest = np.exp(-1 / (_MAX_CORRELATION_TIME * fit.nobs))
        self._zero, most = map(
            self._parameterization.convert_correlation, (_ZERO_CORRELATION, greatest)
        )
        self._bounds = float(self._zero[0]), float(most[0])

    def _make_likelihood(self, design: Design, method: str) -> SerialLikelihood:
        moments = WhitenedMoments.from_family(design, self._series, self._family)
        return SerialLikelihood(design, moments, self._family, method, None)

    def _get_correlation(self, estimate: SerialEstimate) -> float:
        return self._parameterization.get_correlation(estimate.values)

    def _handle_cycle(self, joint: SerialEstimate, correlation: float) -> _Detection:
        """Let the smooth follow a cycle, if the errors have the `correlation` without it."""
        error = self._residuals.pair_count**-0.5
        if correlation < _MIN_CORRELATION + 2 * _CLEAR_SCORE * error:
            return _Detection(joint.values, self._bounds, None)
        values = self._parameterization.convert_correlation(correlation)
        large = _enlarge_design(self._fit, self._series.spec.time_key, only_defaults=True)
        return _Detection(values, (self._bounds[0], float(values[0])), large)

    def detect_correlation(self) -> _Detection | None:
        fit, residuals, key = self._fit, self._residuals, self._series.spec.time_key
        penalized = self._make_likelihood(fit.design, "reml")
        joint = penalized.find_minimum(None, None, self._bounds)
        if (correlation := self._get_correlation(joint)) < _MIN_CORRELATION:
            return None
        if penalized.compute_ratio(joint, self._zero, fit.posterior.smoothing) < _PENALIZED_RATIO:
            return None
        # Ties at a bound of the response would pass for a lack of noise.
        if not fit.family.attains_bounds and residuals.is_signal(correlation):
            return None
        if not fit.family.attains_bounds and residuals.has_noise_floor:
            return self._handle_cycle(joint, 0.0)
        remainder = residuals.remove_cycle(_count_intervals(fit) / _KNOTS_PER_CYCLE)
        if remainder is not None:
            return self._handle_cycle(joint, remainder)

        large = _enlarge_design(fit, key, only_defaults=False)
        if sum(len(t.names) for t in large.terms if not t.is_random) > _MAX_COLUMN_SHARE * fit.nobs:
            return None
        unpenalized = self._make_likelihood(large, "ls")
        check = unpenalized.find_minimum(joint.values, None, self._bounds)
        ratio, objection = (unpenalized.compute_ratio(check, x) for x in (self._zero, joint.values))
        is_confirmed = (
            ratio > _UNPENALIZED_RATIO and self._get_correlation(check) > _MIN_CORRELATION
        )
        score = residuals.correlation * residuals.pair_count**0.5
        is_clear = score > _CLEAR_SCORE
        detection = _Detection(joint.values, self._bounds, fit.design)
        if objection < _PENALIZED_RATIO or check.values > joint.values:
            # A strong correlation can hide more signal, so the check must favor it more, unless
            # it is plain in the residuals.
            margin = _MARGIN_PER_CORRELATION * (correlation - _MODERATE_CORRELATION)
            margin -= _MARGIN_PER_SCORE * max(score - _CLEAR_SCORE - 1, 0)
            return detection if is_confirmed or (is_clear and ratio - objection > margin) else None

        # Either the model's basis is too small for the signal, or the noise is not AR(1).
        is_moderate = is_clear and correlation < _MODERATE_CORRELATION
        if not (is_confirmed or is_moderate):
            return None
        penalized = self._make_likelihood(large, "reml")
        finer = penalized.find_minimum(check.values, None, self._bounds)
        if finer.values > (check.values + joint.values) / 2:
            return detection
        if is_moderate:
            rival = penalized.find_minimum(joint.values, None, self._bounds)
            if 2 * (finer.criterion - rival.criterion) > _PENALIZED_RATIO:
                return detection
        large = _enlarge_design(fit, key, only_defaults=True)
        return _Detection(finer.values, self._bounds, large) if is_confirmed else None


def _screen_residuals(
    fit: Fit, source: TableSource, keys: Sequence[str]
) -> tuple[str, ResidualSeries] | None:
    """Return the key along which the residuals are most correlated, if that merits a test."""
    if not fit.converged or fit.separated or fit.is_noise_free:
        return None
    drawn = {key: each for key in keys if (each := draw_residual_series(fit, source, key))}
    if not drawn:
        return None
    residuals = drawn[key := max(drawn, key=lambda key: drawn[key].correlation)]
    least = max(_SCREENING_SCORE / residuals.pair_count**0.5, _MIN_CORRELATION / 2)
    if correct_correlation(residuals.correlation, fit) < least:
        return None
    return key, residuals


@dataclass(eq=False)
class AutomaticFitter:
    """Fits designs with AR(1) errors along one of `keys`, if the first design shows them."""

    source: TableSource
    keys: Sequence[str]
    scale: float | None
    _serial: SerialFitter | None = None
    _deferred: tuple[SerialFitter, Fit] | None = None

    def get_serial_fitter(self, fit: Fit) -> SerialFitter | None:
        """Return the fitter that finalizes the chosen `fit`, unless its errors are independent.

        A cycle that the choice of a default basis has left in the residuals counts as noise.
        """
        if self._deferred is None:
            return self._serial
        serial, first = self._deferred
        margins = (margin for term in fit.design.smooths for margin in term.margins)
        may_grow = any(m.key == serial.series.spec.time and m.has_default_size for m in margins)
        return serial if may_grow and fit.deviance > first.deviance / 2 else None

    def fit_design(self, request: FitRequest) -> Fit:
        if self._serial is not None:
            return self._serial.fit_design(request)
        fit, keys, self.keys = request.fit_independent(), self.keys, ()
        if not keys or (screened := _screen_residuals(fit, self.source, keys)) is None:
            return fit
        spec = SerialSpec(screened[0], is_automatic=True)
        lagged, scan = sort_series(fit.encoding, spec, self.source)
        if scan.repeated_time is not None:
            return fit
        series = read_series(spec, lagged, scan)
        if (detection := _CorrelationTest(fit, series, screened[1]).detect_correlation()) is None:
            return fit
        serial = SerialFitter(fit.encoding, series, fit.method, self.scale, *detection[:2])
        if detection.design is None:
            self._deferred = serial, fit
            return fit
        self._serial = serial
        if detection.design is not fit.design and not fit.family.is_least_squares:
            model = detection.design, self.source, fit.family, fit.method, self.scale
            fit = fit_design(fit.encoding, *model)
        return serial.fit_design(FitRequest(detection.design, fit.family, None, lambda: fit))
