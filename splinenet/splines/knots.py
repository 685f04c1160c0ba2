"""Knot placement rules."""

import numpy as np

from splinenet.arrays import Floats
from splinenet.splines.sketch import QuantileSketch

_QUANTILE_WEIGHT = 0.5
_MIN_RELATIVE_WIDTH = 1e-45  # the penalty of a narrower knot interval would overflow


def _make_unit_grid(interval_count: int) -> Floats:
    """Return a uniform grid on [0, 1]. Unlike `numpy.linspace`, nested grids agree bit for bit."""
    return np.arange(interval_count + 1) / interval_count


def _clip_steps(steps: Floats, interval_count: int) -> Floats:
    """Clip the largest `steps` so that none exceeds their sum divided by `interval_count`."""
    if steps.max() * interval_count <= steps.sum():
        return steps
    if len(steps) <= interval_count:
        return np.ones_like(steps)
    # With the j largest steps at the cap, the others share interval_count - j intervals.
    partial_sums = np.cumsum(np.sort(steps))[: -interval_count - 1 : -1]
    return np.minimum(steps, np.min(partial_sums / np.arange(interval_count, 0, -1)))


def _place_mixed_breaks(
    sketch: QuantileSketch, end: float, interval_count: int, quantile_weight: float
) -> Floats:
    """Return equally spaced quantiles of a mixture of the empirical and uniform distributions.

    A tied value or a gap gets at most one knot interval, so knots neither coincide at a frequent
    value nor fill the empty range before an outlier.
    """
    points, counts = (sketch.lows + sketch.highs) / 2, sketch.counts
    points[0] = sketch.lows[0]
    if end > sketch.highs[-1]:
        points, counts = np.append(points, end), np.append(counts, counts[0])
    points[-1] = end
    masses, lengths = counts[1:] + counts[:-1], points[1:] - points[:-1]
    steps = masses * (quantile_weight / masses.sum())
    steps += lengths * ((1 - quantile_weight) / (end - points[0]))
    cdf = np.zeros(len(points))
    np.cumsum(_clip_steps(steps, interval_count), out=cdf[1:])
    return np.interp(_make_unit_grid(interval_count) * cdf[-1], cdf, points)


def place_breaks(
    sketch: QuantileSketch, interval_count: int, rule: str | None, end: float
) -> Floats:
    """Return the breaks of `interval_count` knot intervals from the minimum of `sketch` to `end`.

    `rule` is "uniform", "quantile", or None for an equal mixture of the two.
    """
    if rule == "uniform":
        breaks = sketch.lows[0] + _make_unit_grid(interval_count) * (end - sketch.lows[0])
    elif rule == "quantile":
        breaks = sketch.compute_quantiles(_make_unit_grid(interval_count))
        if np.any(breaks[1:] <= breaks[:-1]):
            breaks = _place_mixed_breaks(sketch, end, interval_count, 1.0)
    else:
        breaks = _place_mixed_breaks(sketch, end, interval_count, _QUANTILE_WEIGHT)
    breaks[-1] = end
    # Breaks that are equal up to rounding would give degenerate intervals, and are dropped.
    is_wide = np.diff(breaks) > _MIN_RELATIVE_WIDTH * (end - breaks[0])
    return breaks if is_wide.all() else np.append(breaks[0], [*breaks[1:][is_wide][:-1], end])
