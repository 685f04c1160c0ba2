"""Find the smooths' arguments that index time, and look at the residuals along them, cheaply."""

from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.linalg import toeplitz

from splinenet.arrays import Floats
from splinenet.data.quantiles import compute_quantile_sketches
from splinenet.data.series import find_grid_step
from splinenet.data.source import SAMPLE_SIZE, Source
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch, ModelSpec
from splinenet.formula.batch import concatenate_batches
from splinenet.splines.sketch import QuantileSketch

_MIN_ROW_COUNT = 30  # fewer rows cannot tell a correlation from a trend
_WINDOW_COUNT = 16
# A smooth of time lowers the residuals' lag-1 correlation by tr(2H - HH) / n, about this times edf.
_TRACE_PER_EDF = 1.25
# Over the root mean square of the first differences. For any noise it is of the order of 1.
_MIN_THIRD_DIFFERENCE = 0.05
_JUMP_KURTOSIS = 10.0
_TURN_VARIANCE = 16 / 90  # per row, of the number of turning points in white noise
_MIN_SPECTRUM_LEVEL, _LOW_SPECTRUM_LEVEL = 1e-3, 0.6  # relative to that of AR(1) noise
_PEAK_WIDTH, _MIN_PEAK_RATIO = 3, 40.0  # in periodogram values on each side; over their neighbors
_TAPER_INFLATION = 35 / 18  # of the variance of a mean of periodogram values, for Hann's taper


def _is_time_index(sketch: QuantileSketch, is_date: bool) -> bool:
    """Judge from the gaps between bins, which with many rows are a sample of all the gaps."""
    counts, widths = sketch.counts, sketch.highs - sketch.lows
    if ((counts > 1) & (widths == 0)).any():
        return False
    if (step := find_grid_step(sketch.lows[1:] - sketch.highs[:-1])) is None:
        return is_date
    return bool((counts < 1.1 * widths / step + 2).all())


def list_time_keys(encoding: ModelSpec, source: Source) -> list[str]:
    """Return the arguments of non-periodic smooths that may be dates or a grid, with no repeats."""
    if source.data_summary.size < _MIN_ROW_COUNT:
        return []
    dates = {each.key for each in encoding.variables if each.kind and each.kind.name == "date"}
    return [
        key
        for (key, period), sketch in compute_quantile_sketches(source, encoding.smooths).items()
        if period is None and _is_time_index(sketch, key in dates)
    ]


def correct_correlation(correlation: float, fit: Fit) -> float:
    """Add to a lag-1 correlation of residuals the most that the fit can have removed."""
    return correlation + _TRACE_PER_EDF * fit.edf / fit.nobs


class ResidualSeries(NamedTuple):
    """The Pearson residuals of some windows in time order, and which pairs of them are adjacent."""

    values: Floats
    is_adjacent: np.ndarray

    @property
    def pair_count(self) -> int:
        return int(np.count_nonzero(self.is_adjacent))

    @property
    def correlation(self) -> float:
        earlier, later = self.values[:-1][self.is_adjacent], self.values[1:][self.is_adjacent]
        return float(earlier @ later / (np.linalg.norm(earlier) * np.linalg.norm(later) or 1.0))

    def is_signal(self, correlation: float) -> bool:
        """Whether the residuals are noise-free or have jumps, unlike noise with `correlation`."""
        changes = np.diff(self.values)
        if np.median(np.abs(np.diff(changes, 2))) <= _MIN_THIRD_DIFFERENCE * changes.std():
            return True  # piecewise smooth, so the response has no noise
        # A jump or a spike correlates the residuals, but most rows still alternate as white noise.
        has_jumps = np.mean(changes**4) > _JUMP_KURTOSIS * np.mean(changes**2) ** 2
        return self._measure_floor()[0] < _MIN_SPECTRUM_LEVEL or any(
            self._score_turns(correlation, order) > max(2.5, -self._score_turns(0, order))
            for order in ((1, 2) if has_jumps else ())
        )

    def _score_turns(self, correlation: float, order: int) -> float:
        """Return in standard errors the differences' excess sign changes over AR(1) noise's."""
        changes, weights = np.diff(self.values, order), np.diff(np.eye(order + 2), order, axis=0)
        covariance = weights @ toeplitz(correlation ** np.arange(order + 2)) @ weights.T
        expected = np.arccos(covariance[0, 1] / covariance[0, 0]) / np.pi
        excess = np.mean(changes[1:] * changes[:-1] < 0) - expected
        return float(excess * (len(changes) / _TURN_VARIANCE) ** 0.5)

    def _compute_spectrum(self) -> tuple[Floats, Floats]:
        """Return the tapered periodogram, and the cosines of its frequencies."""
        taper = np.hanning(len(self.values))
        spectrum = np.abs(np.fft.rfft(taper * self.values)) ** 2 / (taper @ taper)
        return spectrum, np.cos(2 * np.pi * np.fft.rfftfreq(len(taper)))

    def remove_cycle(self, max_cycle_count: float) -> float | None:
        """Return the correlation without a cycle that dominates the residuals, if there is one."""
        spectrum, cosines = self._compute_spectrum()
        distances = np.abs(np.arange(len(spectrum)) - (peak := int(spectrum.argmax())))
        others = np.where(distances > _PEAK_WIDTH, spectrum, 0.0)
        neighbors = spectrum[(distances > _PEAK_WIDTH) & (distances <= 4 * _PEAK_WIDTH)]
        is_line = spectrum[peak] > _MIN_PEAK_RATIO * neighbors.mean()
        if peak > max_cycle_count or not is_line or others.sum() > spectrum.sum() / 2:
            return None
        return float(others @ cosines / others.sum())

    @property
    def has_noise_floor(self) -> bool:
        """Whether the residuals are white noise beside an oscillation too rapid for the basis."""
        level, slope, error = self._measure_floor()
        return bool(level < min(_LOW_SPECTRUM_LEVEL, np.exp(-3 * error)) and slope < 2.5 * error)

    def _measure_floor(self) -> tuple[float, float, float]:
        """Describe the spectrum at periods of 2 to 4 rows.

        Return its level over that of AR(1) noise, its relative slope, and their standard error.
        """
        values, rho, (spectrum, cosines) = self.values, self.correlation, self._compute_spectrum()
        spectrum, cosines = spectrum[cosines < 0], cosines[cosines < 0]
        expected = values.var() * (1 - rho**2) / (1 + rho**2 - 2 * rho * cosines)
        level, error = np.mean(spectrum / expected), (_TAPER_INFLATION / len(spectrum)) ** 0.5
        slope = np.mean(spectrum * (cosines - cosines.mean())) / (spectrum.mean() * cosines.std())
        return float(level), float(slope), error


def _select_windows(
    key: str, bounds: tuple[float, float], share: float, batch: Batch
) -> list[Batch]:
    positions = (batch.numeric[key] - bounds[0]) * (_WINDOW_COUNT / (bounds[1] - bounds[0]))
    return [batch.take(np.flatnonzero(positions - np.floor(positions) < share))]


def draw_residual_series(fit: Fit, source: Source, key: str) -> ResidualSeries | None:
    """Return about `SAMPLE_SIZE` residuals without sorting all rows; None if a time repeats."""
    if fit.nobs <= SAMPLE_SIZE:
        rows = source.draw_sample(SAMPLE_SIZE)
    else:
        select = partial(_select_windows, key, fit.data_summary.ranges[key], SAMPLE_SIZE / fit.nobs)
        rows = concatenate_batches(*source.reduce(select, add))
    order = rows.numeric[key].argsort(stable=True)
    gaps = np.diff(rows.numeric[key][order])
    if rows.size < _MIN_ROW_COUNT or not gaps.all():
        return None
    state = fit.family.evaluate_rows(rows, fit.predict_linear(rows))
    residuals = state.score / np.sqrt(np.maximum(state.information, 1e-300))
    return ResidualSeries(
        residuals[order], gaps < 1.5 * np.partition(gaps, len(gaps) // 2)[len(gaps) // 2]
    )
