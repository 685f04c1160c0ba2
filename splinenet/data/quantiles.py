"""Quantile sketches of the smooths' covariates, independent of row order and partitioning."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from splinenet.arrays import Floats, Mask
from splinenet.data.sketch import compute_axis_sketches
from splinenet.data.source import AxisSketches, SmoothAxis, Source
from splinenet.formula.batch import Batch
from splinenet.formula.terms import SmoothSpec
from splinenet.splines.basis import wrap_periodic
from splinenet.splines.sketch import QuantileSketch, compute_histogram, merge_histograms

type Ranges = Mapping[str, tuple[float, float]]

_MAX_SORTED_ROWS = 20_000
_BIN_COUNT = 4096
_MAX_BIN_FRACTION = 1 / 100  # a bin with a larger fraction of the rows is subdivided
_MAX_REFINEMENTS = 8


def list_smooth_axes(smooths: Iterable[SmoothSpec]) -> list[SmoothAxis]:
    """List the smooths' distinct margins."""
    return list(dict.fromkeys((m.key, m.period) for spec in smooths for m in spec.margins))


def _get_axis_values(batch: Batch, axis: SmoothAxis, ranges: Ranges) -> Floats:
    key, period = axis
    values = batch.numeric[key]
    return wrap_periodic(values, ranges[key][0], period) if period else values


@dataclass(frozen=True, eq=False)
class HistogramRefinement:
    """One pass that subdivides the bins of `sketches` selected by `masks`."""

    ranges: Ranges
    sketches: AxisSketches
    masks: dict[SmoothAxis, Mask]

    @classmethod
    def from_sketches(cls, ranges: Ranges, sketches: AxisSketches) -> HistogramRefinement:
        """Select the bins with more than `_MAX_BIN_FRACTION` of the rows and several values."""
        masks = {
            axis: (s.counts > _MAX_BIN_FRACTION * s.counts.sum()) & (s.highs > s.lows)
            for axis, s in sketches.items()
        }
        return cls(ranges, sketches, {axis: mask for axis, mask in masks.items() if mask.any()})

    def count_bins(self, batch: Batch) -> list[Floats]:
        """Return the histogram of `batch` for each axis in `masks`."""
        histograms = []
        for axis, mask in self.masks.items():
            lows, highs = self.sketches[axis].lows[mask], self.sketches[axis].highs[mask]
            values = _get_axis_values(batch, axis, self.ranges)
            histograms.append(compute_histogram(values, lows, highs, _BIN_COUNT // len(lows)))
        return histograms

    @staticmethod
    def merge_counts(left: list[Floats], right: list[Floats]) -> list[Floats]:
        """Return the combined histograms of two chunks."""
        return list(map(merge_histograms, left, right))

    def split_bins(self, histograms: list[Floats]) -> HistogramRefinement:
        """Return the next pass, given this pass's `histograms` of all rows."""
        sketches = dict(self.sketches)
        for (axis, mask), bins in zip(self.masks.items(), histograms):
            sketches[axis] = sketches[axis].replace_bins(mask, bins)
        return self.from_sketches(self.ranges, sketches)


def compute_quantile_sketches(
    source: Source, smooths: Iterable[SmoothSpec], precomputed: list[Floats] | None = None
) -> AxisSketches:
    """Return the quantile sketch of every margin.

    Columns of up to `_MAX_SORTED_ROWS` rows are sorted. Longer ones are binned, and the largest
    bins are subdivided, so skew and outliers cost extra passes but no resolution. `precomputed` has
    each column's sketch from an earlier pass, if there was one.
    """
    axes = list_smooth_axes(smooths)
    if missing := [axis for axis in axes if axis not in source.sketch_cache]:
        if source.data_summary.size <= _MAX_SORTED_ROWS:
            source.sketch_cache.update(_compute_exact(source, missing))
        else:
            initial = compute_axis_sketches(source, missing, precomputed)
            source.sketch_cache.update(_refine_sketches(source, initial))
    return {axis: source.sketch_cache[axis] for axis in axes}


def _compute_exact(source: Source, axes: list[SmoothAxis]) -> AxisSketches:
    ranges = source.data_summary.ranges
    columns = source.reduce(
        lambda batch: [_get_axis_values(batch, axis, ranges) for axis in axes],
        lambda left, right: list(map(np.append, left, right)),
    )
    return dict(zip(axes, map(QuantileSketch.from_values, columns)))


def _refine_sketches(source: Source, initial: AxisSketches) -> AxisSketches:
    step = HistogramRefinement.from_sketches(source.data_summary.ranges, initial)
    for _ in range(_MAX_REFINEMENTS):
        if not step.masks:
            break
        counts = source.reduce(step.count_bins, step.merge_counts, summary_size=200 * _BIN_COUNT)
        step = step.split_bins(counts)
    return step.sketches
