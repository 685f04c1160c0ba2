"""The columns of an eliminated factor, and their sparse cross products with the other columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints, Mask
from splinenet.compiled import make_read_only
from splinenet.linalg import level_kernels as kernels
from splinenet.linalg.chunks import DesignChunk
from splinenet.splines.kernels import LANES
from splinenet.threads import map_threads

_MIN_TASK_ENTRIES = 100_000
_MAX_TASK_COUNT = 8


class LevelRows(NamedTuple):
    """A chunk's `dense` columns, each row's level or -1, and its `entries` in that level."""

    dense: DesignChunk
    levels: Ints
    entries: Floats


@dataclass(frozen=True, eq=False)
class LevelLayout:
    """The split of `size` columns into dense ones and those of a factor's levels.

    Each of `spans` is a term's columns, with equally many adjacent ones for each level. No row of
    the design has entries in two levels.
    """

    size: int
    level_count: int
    spans: tuple[slice, ...]

    @cached_property
    def level_indices(self) -> Ints:
        """The columns of each level, as a row."""
        ranges = (np.arange(span.start, span.stop) for span in self.spans)
        return np.hstack([each.reshape(self.level_count, -1) for each in ranges])

    @cached_property
    def dense_indices(self) -> Ints:
        bounds = [0, *(end for span in self.spans for end in (span.start, span.stop)), self.size]
        return np.concatenate([np.arange(*ends) for ends in zip(bounds[::2], bounds[1::2])])

    @cached_property
    def positions(self) -> Ints:
        """Each column's index in `dense_indices`, or the complement of that in `level_indices`."""
        positions = np.empty(self.size, np.int32)
        positions[self.dense_indices] = np.arange(len(self.dense_indices))
        positions[self.level_indices.ravel()] = ~np.arange(self.level_indices.size)
        return positions

    def __getstate__(self) -> dict[str, object]:
        return {"size": self.size, "level_count": self.level_count, "spans": self.spans}

    def _split_levels(self, array: Floats) -> Floats:
        return array.reshape(self.level_count, len(array) // self.level_count, *array.shape[1:])

    def join_parts(self, dense: Floats, levels: Floats) -> Floats:
        """Return the array with these rows at `dense_indices` and at `level_indices`."""
        result = np.empty((self.size, *dense.shape[1:]))
        result[self.dense_indices], start = dense, 0
        for span in self.spans:
            part = self._split_levels(result[span])
            part[:] = levels[:, start : (start := start + part.shape[1])]
        return result

    def take_levels(self, array: Floats) -> Floats:
        """Return ``array[level_indices]``, as a view if possible."""
        parts = [self._split_levels(array[span]) for span in self.spans]
        return np.concatenate(parts, axis=1) if parts[1:] else parts[0]

    def split_chunk(self, chunk: DesignChunk) -> LevelRows:
        is_dense = self.positions[chunk.starts[:, 0]] >= 0
        count = int(is_dense.sum())
        dense: slice | Mask = slice(count)
        others: slice | Mask = slice(count, None)
        if not is_dense[dense].all():
            dense, others = is_dense, ~is_dense
        levels = np.full(chunk.size, -1, np.int32)
        entries = np.zeros((chunk.size, self.level_indices.shape[1]))
        kernels.gather_levels(
            chunk.starts[others], chunk.values[others], self.positions, levels, entries
        )
        starts, scalar_count = chunk.starts[dense], int(is_dense[: chunk.scalar_count].sum())
        rest = self.positions.take(starts), chunk.values[dense], scalar_count, chunk.has_intercept
        return LevelRows(DesignChunk(*rest), levels, entries)


class LevelSums(NamedTuple):
    """Z'WX and Z'WZ for runs of rows of the `levels`, as `level_kernels` describes them.

    The products take merged sums, which have one run for every level, in order.
    """

    levels: Ints
    bounds: Ints
    indices: Ints
    values: Floats
    blocks: Floats

    @classmethod
    def from_rows(cls, rows: LevelRows, weights: Floats, column_count: int) -> LevelSums:
        (dense, levels, entries), size = rows, len(rows.levels)
        width, capacity = entries.shape[1], dense.starts.size * LANES
        outputs: tuple[Any, ...] = (
            np.empty(size, np.int32),
            np.empty(size + 1, np.int64),
            np.empty(capacity, np.int32),
            np.empty((capacity, width)),
            np.empty((size, width, width)),
        )
        count = kernels.sum_runs(
            *(dense.starts, dense.values, dense.scalar_count, make_read_only(weights)),
            *(levels, entries, np.argsort(levels, kind="stable"), np.full(column_count, -1)),
            *outputs,
        )
        lengths = count, count + 1, outputs[1][count], outputs[1][count], count
        return cls(*(array[:length].copy() for array, length in zip(outputs, lengths)))

    @classmethod
    def merge_runs(
        cls, parts: Sequence[LevelSums], level_count: int, column_count: int
    ) -> LevelSums:
        bounds, width = np.zeros(level_count + 1, np.int64), parts[0].values.shape[1]
        for part in parts:
            bounds[part.levels + 1] += np.diff(part.bounds)  # a part has a level at most once
        cursors = np.cumsum(bounds, out=bounds).copy()
        indices, values = np.empty(bounds[-1], np.int32), np.empty((bounds[-1], width))
        blocks = np.zeros((level_count, width, width))
        for part in parts:
            kernels.scatter_runs(*part, cursors, indices, values, blocks)
        kernels.merge_duplicates(bounds, indices, values, np.full(column_count, -1))
        indices.resize(bounds[-1], refcheck=False)
        values.resize((bounds[-1], width), refcheck=False)
        return cls(np.arange(level_count, dtype=np.int32), bounds, indices, values, blocks)

    def _map_ranges[Result](
        self, function: Callable[[slice, tuple[Ints, Ints, Floats]], Result], result_size: int = 0
    ) -> list[Result]:
        """Run `function` on ranges of levels, which do not depend on the thread count."""
        count = min(len(self.indices) // max(_MIN_TASK_ENTRIES, result_size), _MAX_TASK_COUNT) or 1
        ends = np.searchsorted(self.bounds, np.arange(count) * len(self.indices) // count)

        def run_range(levels: slice) -> Result:
            bounds = self.bounds[levels.start : levels.stop + 1]
            return function(levels, (bounds, self.indices, self.values))

        ranges = [slice(*pair) for pair in pairwise([*ends, len(self.levels)])]
        return list(map_threads(run_range, ranges))

    def multiply_columns(self, right: Floats) -> Floats:
        """Return each C_i `right`, with shape (levels, q, columns)."""
        rows = np.array(right.T, order="C")

        def multiply_range(levels: slice, cross: tuple[Ints, Ints, Floats]) -> Floats:
            out = np.empty((len(rows), levels.stop - levels.start, self.values.shape[1]))
            kernels.multiply_levels(*cross, rows, out)
            return out

        return np.concatenate(self._map_ranges(multiply_range), axis=1).transpose(1, 2, 0)

    def multiply_transposed(self, right: Floats, column_count: int) -> Floats:
        """Return the sum of C_i' ``right[i]``."""

        def sum_range(levels: slice, cross: tuple[Ints, Ints, Floats]) -> Floats:
            out = np.zeros((right.shape[2], column_count))
            rows = np.array(right[levels].transpose(2, 0, 1), order="C")
            kernels.add_transposed_levels(*cross, rows, out)
            return out

        return np.sum(self._map_ranges(sum_range), axis=0).T

    def sum_products(self, left: Floats, right: Floats, column_count: int) -> Floats:
        """Return the sum of C_i' L_i R_i' C_i, where each L_i R_i' is symmetric."""
        left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)

        def sum_range(levels: slice, cross: tuple[Ints, Ints, Floats]) -> Floats:
            half = np.zeros((column_count, column_count))
            kernels.add_level_products(*cross, left[levels], right[levels], half)
            return half

        half, *others = self._map_ranges(sum_range, column_count**2)
        half = sum(others, start=half)
        return half + half.T

    def compute_quadratics(self, matrix: Floats) -> Floats:
        """Return each C_i V C_i', for a symmetric V."""
        half, matrix = np.zeros_like(self.blocks), np.ascontiguousarray(matrix)
        self._map_ranges(
            lambda levels, cross: kernels.compute_level_quadratics(*cross, matrix, half[levels])
        )
        return half + half.mT

    def compute_row_products(self, matrix: Floats, rows: LevelRows) -> Floats:
        """Return z' C_i V x for each row, given a padded V."""
        out, dense = np.empty(len(rows.levels)), rows.dense
        cross = self.bounds, self.indices, self.values
        kernels.compute_row_products(*cross, matrix, dense.starts, dense.values, *rows[1:], out)
        return out

    def subtract_rows(self, levels: Ints, entries: Floats, out: Floats) -> None:
        """Subtract z' C_i from each row of `out`, for z in `entries` and i in `levels`."""
        kernels.subtract_level_rows(self.bounds, self.indices, self.values, levels, entries, out)

    def to_sparse(self, levels: Ints, column_count: int) -> Any:
        """Return C_i for each of `levels`, stacked as a sparse array."""
        from scipy import sparse

        counts = self.bounds[levels + 1] - self.bounds[levels]
        bounds = np.append(0, counts.cumsum())
        entries = np.arange(bounds[-1]) + np.repeat(self.bounds[levels] - bounds[:-1], counts)
        arrays = self.values[entries, :, None], self.indices[entries], bounds
        shape = len(levels) * self.values.shape[1], column_count
        return sparse.bsr_array(arrays, shape, blocksize=(self.values.shape[1], 1)).tocsr()
