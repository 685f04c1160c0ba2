"""Lookup tables from candidate codes to regressor values, with one row per direction."""

import math
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander

from splinenet.arrays import Floats
from splinenet.splines.basis import Basis


def compute_block_size(row_count: int) -> int:
    """Return the paper's m, the number of centered B-splines for each column.

    >>> compute_block_size(200), compute_block_size(400), compute_block_size(100_000)
    (5, 6, 12)
    """
    return math.ceil(row_count**0.2 - 1e-9) + 2


def build_rank_table(row_count: int) -> Floats:
    """Return the spline directions at every mid-rank, in the order of `kernels.encode_ranks`."""
    basis, coefficients = _build_nested_splines(compute_block_size(row_count))
    ranks = np.concatenate(
        [np.arange(row_count) + 0.5, np.arange(1.0, row_count)], dtype=np.float64
    )
    return _evaluate_splines(basis, coefficients, ranks / row_count)


def build_level_table(level_count: int) -> Floats:
    """Return a factor's indicator columns, without that of the first level."""
    return np.eye(level_count)[1:]


@cache
def _build_nested_splines(size: int) -> tuple[Basis, Floats]:
    """Return orthonormal cubic splines on [0, 1] that span, with 1, all `size + 1` B-splines.

    They are ordered by roughness: linear, quadratic, cubic, and then the projections of cosines
    of 4, 5, ... half-periods. Any prefix is therefore a basis of lower resolution.
    """
    basis = Basis(np.linspace(0.0, 1.0, size - 1))
    grid = (np.arange(64 * size) + 0.5) / (64 * size)
    splines = _evaluate_splines(basis, np.eye(size + 1), grid).T
    cosines = np.cos(np.pi * np.outer(grid, np.arange(4, size + 1)))
    projections = np.linalg.lstsq(splines, np.hstack([polyvander(grid - 0.5, 3), cosines]))[0]
    triangle = np.linalg.qr(splines @ projections / np.sqrt(len(grid)), mode="r")
    return basis, (projections @ np.linalg.inv(triangle))[:, 1:]


def _evaluate_splines(basis: Basis, coefficients: Floats, x: Floats) -> Floats:
    intervals, offsets = np.divmod(x * basis.interval_count, 1.0)
    values = np.empty((coefficients.shape[1], len(x)))
    for interval, pieces in enumerate(basis.polynomials):
        inside = np.flatnonzero(intervals == interval)
        values[:, inside] = polyval(offsets[inside], pieces @ coefficients[interval : interval + 4])
    return values
