"""Histograms that need no range in advance, so the first pass over the rows can compute them.

The bins are the intervals [i w, (i + 1) w) for the smallest power of two w that covers the values
with at most `MAX_BIN_COUNT` bins. Each bin is a union of the bins of any narrower w, so the merged
histogram is exactly that of all values, for any row order and partitioning.

A sketch has one row for each non-empty bin: its count, minimum and maximum.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from splinenet.arrays import Floats
from splinenet.compiled import compile_kernel, make_read_only
from splinenet.data.source import AxisSketches, SmoothAxis, Source
from splinenet.formula.batch import Batch
from splinenet.splines.basis import wrap_periodic
from splinenet.splines.sketch import QuantileSketch, merge_histograms

MAX_BIN_COUNT = 4096
_MIN_EXPONENT = -1000  # 1 / w must not overflow
_EMPTY_BINS = np.tile([0.0, np.inf, -np.inf], (MAX_BIN_COUNT, 1))


def _allocate_bins(low: float, high: float) -> tuple[Floats, float, int]:
    """Return empty bins that cover [low, high], 1 / w, and the index i of the first bin."""
    # Bins near the float64 spacing separate nothing, and their indices would be inexact.
    spacing = 4 * math.ulp(max(abs(low), abs(high)))
    exponent = max(math.frexp(max((high - low) / MAX_BIN_COUNT, spacing))[1] - 1, _MIN_EXPONENT)
    width = 2.0**exponent
    while int(high // width) - int(low // width) >= MAX_BIN_COUNT:
        width *= 2
    return _EMPTY_BINS.copy(), 1 / width, int(low // width)


@register_jitable
def _compute_bin_index(value: Any, scale: float) -> Any:
    """Return floor(value * scale), also where a negative product underflows to zero."""
    scaled = value * scale
    return np.int64(np.floor(scaled)) - ((value < 0) & (scaled == 0))


@compile_kernel
def _update_bins(values: Floats, scale: float, first_index: int, bins: Floats) -> None:
    flat = bins.flat
    for i in range(values.shape[0]):
        value = values[i]
        offset = np.uintp(3 * (_compute_bin_index(value, scale) - first_index))
        count, low, high = flat[offset], flat[offset + np.uintp(1)], flat[offset + np.uintp(2)]
        flat[offset] = count + 1.0
        flat[offset + np.uintp(1)] = value if value < low else low
        flat[offset + np.uintp(2)] = value if value > high else high


def _count_bins(values: Floats, low: float, high: float) -> Floats:
    bins, scale, first_index = _allocate_bins(low, high)
    _update_bins(make_read_only(values), scale, first_index, bins)
    return bins


def _drop_empty_bins(bins: Floats) -> Floats:
    return bins.compress(bins[:, 0] > 0, axis=0)


def compute_sketch(values: Floats, low: float, high: float) -> Floats:
    """Return the sketch of finite `values`, whose minimum and maximum are `low` and `high`."""
    return _drop_empty_bins(_count_bins(values, low, high))


def merge_sketches(left: Floats, right: Floats) -> Floats:
    """Return the sketch of the union of two sets of values."""
    counts, lows, highs = np.concatenate([left, right]).T
    bins, scale, first_index = _allocate_bins(float(lows.min()), float(highs.max()))
    indices = _compute_bin_index(lows, scale) - first_index
    np.add.at(bins[:, 0], indices, counts)
    np.minimum.at(bins[:, 1], indices, lows)
    np.maximum.at(bins[:, 2], indices, highs)
    return _drop_empty_bins(bins)


def compute_axis_sketches(
    source: Source, axes: list[SmoothAxis], unwrapped: list[Floats] | None
) -> AxisSketches:
    """Return the coarsest histogram of each axis.

    `unwrapped` has the sketch of each axis's column from an earlier pass. It replaces the pass
    over `source` unless a column spans a full period and has to be wrapped.
    """
    ranges = source.data_summary.ranges
    periods = [
        period if period and ranges[key][1] - ranges[key][0] >= period else None
        for key, period in axes
    ]

    def count_axis(batch: Batch, key: str, period: float | None) -> Floats:
        values, (low, high) = batch.numeric[key], ranges[key]
        if period:
            return _count_bins(wrap_periodic(values, low, period), low, low + period)
        return _count_bins(values, low, high)

    sketches = unwrapped
    if sketches is None or any(periods):
        # With the range known, all chunks have the same bins, which merge faster than sketches.
        histograms = source.reduce(
            lambda batch: [count_axis(batch, key, p) for (key, _), p in zip(axes, periods)],
            lambda left, right: list(map(merge_histograms, left, right)),
            summary_size=200 * MAX_BIN_COUNT,
        )
        sketches = list(map(_drop_empty_bins, histograms))
    return {axis: QuantileSketch(*sketch.T) for axis, sketch in zip(axes, sketches)}
