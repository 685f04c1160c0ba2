"""Quantile sketches, and the mergeable histograms that they are built from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.compiled import compile_kernel, make_read_only

_TILE_ROWS = 500


@dataclass(frozen=True, eq=False)
class QuantileSketch:
    """Disjoint, sorted bins of a column's values: the count, minimum and maximum of each.

    It is used only for knot placement; the fit reads the exact values.
    """

    counts: Floats
    lows: Floats
    highs: Floats

    @classmethod
    def from_values(cls, values: Floats) -> QuantileSketch:
        """Return the sketch that has one bin per distinct value."""
        ordered = np.sort(values)
        bounds = np.ones(len(ordered) + 1, bool)
        bounds[1:-1] = ordered[1:] != ordered[:-1]
        indices = np.flatnonzero(bounds)
        distinct = ordered[indices[:-1]]
        return cls((indices[1:] - indices[:-1]).astype(float), distinct, distinct)

    @cached_property
    def distinct_count(self) -> int:
        """The number of distinct values, or a lower bound if a bin has more than two."""
        return len(self.counts) + int(np.count_nonzero(self.highs > self.lows))

    def compute_quantiles(self, probabilities: Floats) -> Floats:
        """Interpolate the order statistics, as `numpy.quantile` does."""
        last = np.cumsum(self.counts) - 1
        ranks = np.column_stack([last - self.counts + 1, last]).ravel()
        values = np.column_stack([self.lows, self.highs]).ravel()
        return np.interp(probabilities * last[-1], ranks, values)

    def replace_bins(self, mask: np.ndarray, bins: Floats) -> QuantileSketch:
        """Replace the bins in `mask` by the non-empty `bins` from `compute_histogram`."""
        retained = np.column_stack([self.counts, self.lows, self.highs])[~mask]
        merged = np.concatenate([retained, bins[bins[:, 0] > 0]])
        return QuantileSketch(*merged[np.argsort(merged[:, 1], kind="stable")].T)


@compile_kernel
def _update_histogram(
    x: Floats, lows: Floats, highs: Floats, scales: Floats, bins: Floats, offsets: Ints
) -> None:
    """Update `bins`, whose last row counts the values outside all intervals."""
    interval_count, overflow_bin, flat = lows.shape[0], bins.shape[0] - 1.0, bins.flat
    bin_count = overflow_bin // interval_count
    for tile in range(0, x.shape[0], offsets.shape[0]):
        tile_values = x[tile : tile + offsets.shape[0]]
        # With one interval this loop has no binary search, and is vectorized.
        for i in range(tile_values.shape[0]):
            value, interval, size = tile_values[i], 0, interval_count
            low, high, scale = lows[0], highs[0], scales[0]
            if interval_count > 1:
                while size > 1:
                    half = size >> 1
                    interval += half * (value >= lows[np.uintp(interval + half)])
                    size -= half
                at = np.uintp(interval)
                low, high, scale = lows[at], highs[at], scales[at]
            # The irrational shift keeps round numbers away from the bins' edges.
            index = np.floor((value - low) * scale + 0.3819660112501051) + interval * bin_count
            offsets[i] = np.int32(3 * (index if (low <= value) & (value <= high) else overflow_bin))
        for i in range(tile_values.shape[0]):
            value, offset = tile_values[i], np.uint32(offsets[i])
            count, minimum, maximum = flat[offset], flat[offset + 1], flat[offset + 2]
            flat[offset] = count + 1.0
            flat[offset + 1] = value if value < minimum else minimum
            flat[offset + 2] = value if value > maximum else maximum


def compute_histogram(x: Floats, lows: Floats, highs: Floats, bin_count: int) -> Floats:
    """Split each interval into `bin_count` bins; return each bin's count, minimum and maximum."""
    bins = np.empty((len(lows) * bin_count + 1, 3))
    bins[:] = 0.0, np.inf, -np.inf
    scales, offsets = (bin_count - 1) / (highs - lows), np.empty(_TILE_ROWS, np.int32)
    _update_histogram(make_read_only(x), lows, highs, scales, bins, offsets)
    return bins[:-1]


def merge_histograms(left: Floats, right: Floats) -> Floats:
    """Return the combined histogram of two chunks that have the same bins."""
    lows, highs = np.minimum(left[:, 1], right[:, 1]), np.maximum(left[:, 2], right[:, 2])
    return np.column_stack([left[:, 0] + right[:, 0], lows, highs])
