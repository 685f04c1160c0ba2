"""Slice positions for surfaces of 3 or 4 margins, and the mask of grid points near the data."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from splinenet.arrays import Floats, Mask

_MAX_DISTANCE = 0.07  # as a fraction of each axis range
_QUANTILES = {3: (0.1, 0.5, 0.9), 4: (0.2, 0.8)}


def _compute_marginal(intensities: np.ndarray, axis: int) -> Floats:
    others = tuple(other for other in range(intensities.ndim) if other != axis)
    return (intensities.astype(float) ** 2).sum(axis=others)


def find_slice_bins(intensities: np.ndarray) -> list[list[int]]:
    """Return, for each axis after the second, the bin indices of the `_QUANTILES` of the data."""
    indices = []
    for axis in range(2, intensities.ndim):
        cumulative = np.cumsum(_compute_marginal(intensities, axis))
        bins = np.searchsorted(cumulative, cumulative[-1] * np.array(_QUANTILES[intensities.ndim]))
        indices.append(sorted(set(bins.tolist())))
    return indices


def mask_near_data(intensities: np.ndarray, slice_bins: Sequence[int], grid_size: int) -> Mask:
    """Return the mask of the points near data, on a square grid in the slice at `slice_bins`.

    The radius along an axis covers its typical gap, so that a column with few distinct values
    does not produce stripes.
    """
    if not intensities.any():
        return np.zeros((grid_size, grid_size), bool)
    radii = []
    for axis, bin_count in enumerate(intensities.shape):
        gaps = np.diff(np.flatnonzero(_compute_marginal(intensities, axis)))
        typical_gap = min(gaps.max(), 2 * np.median(gaps)) if len(gaps) else 0
        radii.append(max(_MAX_DISTANCE * bin_count, 1.6, 0.8 * typical_gap))
    distances = ndimage.distance_transform_edt(intensities == 0, 1 / np.array(radii))
    distances = distances[:, :, *slice_bins]
    positions = [np.linspace(-0.5, bin_count - 0.5, grid_size) for bin_count in distances.shape]
    grid = np.meshgrid(*positions, indexing="ij")
    return ndimage.map_coordinates(distances, grid, order=1, mode="nearest") <= 1
