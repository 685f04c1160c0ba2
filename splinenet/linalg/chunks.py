"""A chunk of rows of the design matrix, defined by its matrix products."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.compiled import make_read_only
from splinenet.splines import kernels
from splinenet.splines.kernels import LANES

_TILE_ROWS = 2_000  # rows whose pairs of segments are multiplied together
_MAX_STRIDED_COLUMNS = 700


def pad_columns(array: Floats) -> Floats:
    """Return a vector or square matrix with the zero padding that `DesignChunk` requires."""
    padded = np.zeros([length + LANES for length in array.shape])
    padded[tuple(map(slice, array.shape))] = array
    return padded


def _align_vector(flat: Floats) -> Floats:
    """Drop `LANES` entries of a vector, so that the rest is aligned for SIMD access."""
    skip = -(flat.ctypes.data // 8) % LANES
    return flat[skip : skip - LANES]


def allocate_segments(segment_count: int, row_count: int) -> tuple[Ints, Floats]:
    """Return uninitialized `starts` and `values` arrays for a `DesignChunk`."""
    size = segment_count * row_count * LANES
    values = _align_vector(np.empty(size + LANES)) if row_count > _TILE_ROWS else np.empty(size)
    starts = np.empty((segment_count, row_count), np.int32)
    return starts, values.reshape(segment_count, row_count, LANES)


@dataclass(frozen=True, eq=False)
class DesignChunk:
    """Rows X of a design, as the segments that `splinenet.splines.kernels` describes.

    The first `scalar_count` segments hold one entry each, and with `has_intercept` segment 0 is a
    column of ones at index 0. Every vector or matrix indexed by design column must have `LANES`
    padding entries along that axis: see `pad_columns`.
    """

    starts: Ints
    values: Floats
    scalar_count: int = 0
    has_intercept: bool = False

    @property
    def size(self) -> int:
        return self.starts.shape[1]

    def take_rows(self, indices: Ints) -> DesignChunk:
        return replace(
            self, starts=self.starts.take(indices, 1), values=self.values.take(indices, 1)
        )

    def to_dense(self, column_count: int) -> Floats:
        """Return X as a matrix: the sums of X'1 with each row in a group of its own."""
        matrix = np.zeros((self.size, column_count + LANES))
        self.add_transposed(np.ones(self.size), matrix, np.arange(self.size, dtype=np.int32))
        return matrix[:, :column_count]

    def to_sparse(self, column_count: int) -> Any:
        """Return X as a compressed sparse row array."""
        from scipy import sparse

        values = self.values.transpose(1, 0, 2)
        is_stored = values != 0
        columns = (self.starts.T[..., None] + np.arange(LANES, dtype=np.int32))[is_stored]
        bounds = np.append(0, is_stored.sum(axis=(1, 2)).cumsum())
        matrix = sparse.csr_array((values[is_stored], columns, bounds), (self.size, column_count))
        matrix.sum_duplicates()
        return matrix

    def multiply_vector(self, vector: Floats) -> Floats:
        """Return X b."""
        out = np.empty(self.size)
        kernels.multiply_vector(self.starts, self.values, vector, out)
        return out

    def compute_quadratic(self, matrix: Floats) -> Floats:
        """Return the diagonal of X V X', for a symmetric V."""
        out = np.empty(self.size)
        kernels.compute_quadratic(self.starts, self.values, matrix, out)
        return out

    def compute_lagged_gram(self, r: Floats, span: int, column_count: int) -> Floats:
        """Return X'RKRX, for R = diag(r) and K_ij = max(0, 1 - |i - j| / span)."""
        height, width = column_count + LANES + 2, (column_count + 2 * LANES - 2) // LANES * LANES
        upper = _align_vector(np.zeros(height * width + LANES)).reshape(height, width)
        kernels.add_lagged(
            self.starts, self.values, self.scalar_count, make_read_only(r), span, upper
        )
        upper = upper[:column_count, :column_count]
        return np.triu(upper) + np.triu(upper, 1).T

    def add_transposed(self, r: Floats, out: Floats, groups: Ints | None = None) -> None:
        """Add X'r to the vector `out`, or with int32 `groups` to each group's row of a matrix."""
        if groups is None:
            groups, out = np.zeros(self.size, np.int32), out[None]
        kernels.add_transposed(
            self.starts, self.values, make_read_only(r), make_read_only(groups), out
        )


type RowForm = Callable[[DesignChunk], Floats]  # returns x'Vx for each row x, for some matrix V


class CrossProducts:
    """Accumulates X'WX and X'r over chunks with about `product_count` segment pairs in total.

    If that amortizes the larger buffer, segments that start at different columns get separate
    entries. Their stores are then aligned and never partially overlap, which halves the time.
    """

    def __init__(self, column_count: int, product_count: int) -> None:
        size = column_count + LANES
        stride = LANES if size**2 < min(product_count / 2, _MAX_STRIDED_COLUMNS**2) else 1
        self._half = _align_vector(np.zeros(size * size * stride + LANES)).reshape(size, -1)
        self._offsets = np.zeros(_TILE_ROWS + 1, np.int32)

    def add_chunk(self, rows: DesignChunk, weights: Floats, r: Floats) -> None:
        layout = rows.starts, rows.values, rows.scalar_count, rows.has_intercept
        kernels.add_gram(
            *layout, make_read_only(weights), make_read_only(r), self._half, self._offsets
        )

    def get_totals(self) -> tuple[Floats, Floats]:
        """Return X'WX and X'r, without padding."""
        half, size = self._half.T, len(self._half) - LANES
        if len(half) > size + LANES:
            strided, half = self._half, self._half[:, ::LANES].copy()
            for lane in range(1, LANES):
                half[lane:] += strided[:-lane, lane::LANES]
        return half[:size, :size] + half[:size, :size].T, half[:size, -1].copy()
