"""A Gram matrix whose largest factor is block diagonal, in memory linear in the levels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from splinenet.arrays import Floats
from splinenet.compiled import make_read_only
from splinenet.linalg import level_kernels
from splinenet.linalg.chunks import CrossProducts, DesignChunk
from splinenet.linalg.levels import LevelLayout, LevelSums
from splinenet.splines.kernels import LANES

_MAX_TINY_SIZE = 4
_MAX_RUNS_PER_LEVEL = 2  # more runs are merged, so that memory does not grow with the rows


class LinearMap(Protocol):
    """A matrix T, by the products T' a, T a, T' A T and T A T'."""

    def restrict_rows(self, array: Floats) -> Floats: ...
    def expand_rows(self, array: Floats) -> Floats: ...
    def restrict_matrix(self, matrix: Floats) -> Floats: ...
    def expand_matrix(self, matrix: Floats) -> Floats: ...


def multiply_blocks(left: Floats, right: Floats) -> Floats:
    """Return ``left @ right`` for a stack `right`. For tiny matrices numpy is many times slower."""
    if right.shape[1] > _MAX_TINY_SIZE:
        return left @ right
    left = np.array(left, copy=None, order="C", ndmin=3)
    out = np.empty((len(right), left.shape[1], right.shape[2]))
    level_kernels.multiply_blocks(
        make_read_only(left), make_read_only(np.ascontiguousarray(right)), out
    )
    return out


def transform_blocks(blocks: Floats, matrix: Floats) -> Floats:
    """Return M' B M for each symmetric block B."""
    count, (height, width) = len(blocks), matrix.shape
    halves = (blocks.reshape(-1, height) @ matrix).reshape(count, height, width)
    return (halves.mT.reshape(-1, height) @ matrix).reshape(count, width, width)


@dataclass(eq=False)
class BlockSums:
    """X'WX in the design's columns: the `dense` columns' own part, and the sums of the levels."""

    layout: LevelLayout
    dense: Floats
    parts: tuple[LevelSums, ...]

    __array_ufunc__ = None  # numpy defers to the reflected operators

    @property
    def levels(self) -> LevelSums:
        """The merged sums, which replace the parts."""
        parts, count = self.parts, self.layout.level_count
        if parts[1:] or len(parts[0].levels) < count:
            self.parts = parts = (LevelSums.merge_runs(parts, count, len(self.dense)),)
        return parts[0]

    def __add__(self, other: BlockSums | float) -> BlockSums:
        """Add the sums of other rows, or the number 0."""
        if not isinstance(other, BlockSums):
            return self
        total = BlockSums(self.layout, self.dense + other.dense, self.parts + other.parts)
        total.limit_runs()
        return total

    __radd__ = __add__

    def __mul__(self, factor: float) -> BlockSums:
        sums = self.levels
        scaled = sums._replace(values=factor * sums.values, blocks=factor * sums.blocks)
        return BlockSums(self.layout, factor * self.dense, (scaled,))

    __rmul__ = __mul__

    def limit_runs(self) -> None:
        if sum(len(p.levels) for p in self.parts) > _MAX_RUNS_PER_LEVEL * self.layout.level_count:
            self.parts = (self.levels,)

    def __matmul__(self, right: Floats) -> Floats:
        layout, sums, columns = self.layout, self.levels, right.reshape(len(right), -1)
        dense, levels = columns[layout.dense_indices], layout.take_levels(columns)
        products = self.dense @ dense + sums.multiply_transposed(levels, len(dense))
        level_products = multiply_blocks(sums.blocks, levels) + sums.multiply_columns(dense)
        return layout.join_parts(products, level_products).reshape(right.shape)

    def diagonal(self) -> Floats:
        return self.layout.join_parts(self.dense.diagonal(), self.levels.blocks.diagonal(0, 1, 2))

    def trace(self) -> float:
        return float(self.diagonal().sum())


class BlockCoordinates(NamedTuple):
    """Coordinates with their own `layout`: the map of all, of the dense ones and of one level's."""

    layout: LevelLayout
    whole: LinearMap
    dense: LinearMap
    level: Floats


@dataclass(frozen=True, eq=False)
class BlockGram:
    """T' `sums` T. The map T is applied after each product, since it would fill the zeros."""

    sums: BlockSums
    coordinates: BlockCoordinates

    @cached_property
    def blocks(self) -> Floats:
        return transform_blocks(self.sums.levels.blocks, self.coordinates.level)

    @cached_property
    def dense(self) -> Floats:
        return self.coordinates.dense.restrict_matrix(self.sums.dense)

    def __len__(self) -> int:
        return self.coordinates.layout.size

    def __add__(self, other: BlockGram) -> BlockGram:
        return replace(self, sums=self.sums + other.sums)

    def __matmul__(self, right: Floats) -> Floats:
        whole = self.coordinates.whole
        return whole.restrict_rows(self.sums @ whole.expand_rows(right))

    def diagonal(self) -> Floats:
        layout = self.coordinates.layout
        return layout.join_parts(self.dense.diagonal(), self.blocks.diagonal(0, 1, 2))

    def trace(self) -> float:
        return self.sums.trace()


class BlockProducts:
    """`CrossProducts` for a design with an eliminated factor."""

    def __init__(self, layout: LevelLayout, product_count: int) -> None:
        self._dense = CrossProducts(count := len(layout.dense_indices), product_count)
        self._sums = BlockSums(layout, np.empty((count, 0)), ())
        self._score = np.zeros(layout.size + LANES)

    def add_chunk(self, rows: DesignChunk, weights: Floats, r: Floats) -> None:
        split = self._sums.layout.split_chunk(rows)
        self._dense.add_chunk(split.dense, weights, r)
        self._sums.parts += (LevelSums.from_rows(split, weights, len(self._sums.dense)),)
        self._sums.limit_runs()
        rows.add_transposed(r, self._score)

    def get_totals(self) -> tuple[BlockSums, Floats]:
        """Return X'WX and X'r."""
        return replace(self._sums, dense=self._dense.get_totals()[0]), self._score[:-LANES]
