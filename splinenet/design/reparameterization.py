"""The solver's coordinates, in which the smooths are centered and every penalty is diagonal.

The change of coordinates acts on the Gram matrix, after the pass over the rows, so the design
stays sparse.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from splinenet.arrays import Floats, Ints, Mask
from splinenet.design.design import Design
from splinenet.linalg.block_gram import BlockCoordinates, BlockGram, BlockSums, multiply_blocks
from splinenet.linalg.levels import LevelLayout


def _multiply_levels(matrix: Floats | None, array: Floats) -> Floats:
    """Multiply by the block-diagonal matrix that repeats `matrix`; None is the identity."""
    if matrix is None or matrix.shape[1] == len(array):
        return array if matrix is None else matrix @ array
    if array.size == len(array):
        return (array.reshape(-1, matrix.shape[1]) @ matrix.T).reshape(-1, *array.shape[1:])
    levels = array.reshape(count := len(array) // matrix.shape[1], matrix.shape[1], array.shape[1])
    return multiply_blocks(matrix, levels).reshape(count * len(matrix), array.shape[1])


def restrict_blocks(
    columns: Iterable[slice], maps: Iterable[Floats | None], array: Floats
) -> Floats:
    """Return T' a, where T has one of `maps` for each range of `columns`; None is the identity."""
    parts = [_multiply_levels(m if m is None else m.T, array[c]) for c, m in zip(columns, maps)]
    return np.concatenate(parts) if parts else array


class CorrelatedEffects(NamedTuple):
    """Random effects whose covariance is diagonal only after an estimated rotation.

    They are the columns `slots` of the map of component `component_index`. `indices` has their
    coordinates in a row for each level, and `penalty_rows` the penalty of each of its columns.
    """

    component_index: int
    slots: slice
    indices: Ints
    penalty_rows: Ints


@dataclass(frozen=True, eq=False)
class Reparameterization:
    """The map T from the solver's coordinates to the design's coefficients.

    T is the `retained_indices` columns of a block diagonal matrix, whose block for component i is
    `maps[i]`, or the identity where that is None. A map with fewer rows than its component is that
    of one level, and is repeated. Row j of `penalties` is the diagonal of the penalty named
    `labels[j]`. `layout` is the design's, and `correlated_slots` has the first two fields of each
    of `correlated`. The penalties at `selection_rows` are those of null spaces.
    """

    columns: tuple[slice, ...]
    maps: tuple[Floats | None, ...]
    retained_indices: Ints
    penalties: Floats
    labels: tuple[str, ...]
    layout: LevelLayout | None = None
    correlated_slots: tuple[tuple[int, slice], ...] = ()
    selection_rows: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return len(self.retained_indices)

    @cached_property
    def _widths(self) -> list[int]:
        return [*map(count_coordinates, self.columns, self.maps)]

    @cached_property
    def component_indices(self) -> Ints:
        """Each coordinate's index in `Design.components`."""
        return np.repeat(np.arange(len(self.maps)), self._widths)[self.retained_indices]

    @property
    def unpenalized(self) -> Mask:
        return self.penalties.sum(axis=0) == 0

    @cached_property
    def roughness(self) -> Floats:
        """The sum of the penalties, without those of null spaces."""
        return np.delete(self.penalties, self.selection_rows, axis=0).sum(axis=0)

    def get_block(self, index: int) -> Floats:
        """Return the block of T for one component, without its dropped coordinates."""
        indices = self.retained_indices[self.component_indices == index] - sum(self._widths[:index])
        matrix = self.maps[index]
        if matrix is None or matrix.shape[1] < self._widths[index]:
            matrix = _multiply_levels(matrix, np.eye(self._widths[index]))
        return matrix[:, indices]

    def get_span(self, index: int) -> slice:
        """Return the coordinates of one component."""
        offsets = np.cumsum([sum(self._widths[:index]), self._widths[index]])
        return slice(*np.searchsorted(self.retained_indices, offsets).tolist())

    @cached_property
    def correlated(self) -> list[CorrelatedEffects]:
        found = []
        for index, slots in self.correlated_slots:
            span, width = self.get_span(index), np.asarray(self.maps[index]).shape[1]
            indices = np.arange(span.start, span.stop).reshape(-1, width)[:, slots]
            rows = self.penalties[:, indices[0]].argmax(axis=0)
            found.append(CorrelatedEffects(index, slots, indices, rows))
        return found

    def transform_correlated(self, matrices: Iterable[Floats]) -> Reparameterization:
        """Return the coordinates with each of `correlated` multiplied by one of `matrices`."""
        maps = list(self.maps)
        for (index, slots), matrix in zip(self.correlated_slots, matrices):
            maps[index] = level_map = np.array(maps[index])
            level_map[:, slots] = level_map[:, slots] @ matrix
        result = replace(self, maps=tuple(maps))
        shared = vars(self).keys() & {"correlated", "solver_layout", "component_indices"}
        vars(result).update({name: vars(self)[name] for name in shared})
        return result

    @cached_property
    def _is_eliminated(self) -> list[bool]:
        return [self.layout is not None and c in self.layout.spans for c in self.columns]

    @cached_property
    def solver_layout(self) -> LevelLayout | None:
        """The coordinates of the eliminated factor."""
        spans = tuple(self.get_span(int(i)) for i in np.flatnonzero(self._is_eliminated))
        return self.layout and LevelLayout(self.size, self.layout.level_count, spans)

    def drop_levels(self) -> Reparameterization:
        """Return the coordinates that are not eliminated."""
        if self.solver_layout is None:
            return self
        return self.drop_coordinates(self.solver_layout.level_indices.ravel())

    @cached_property
    def dense_map(self) -> Reparameterization:
        """The map from the coordinates to the design's columns, both without the eliminated."""
        if (layout := self.solver_layout) is None:
            return self
        kept = np.flatnonzero(np.logical_not(self._is_eliminated))
        sizes = [self.columns[i].stop - self.columns[i].start for i in kept]
        columns = tuple(slice(*ends) for ends in pairwise(accumulate(sizes, initial=0)))
        retained = self.retained_indices[layout.dense_indices]
        shifts = np.cumsum(np.multiply(self._widths, self._is_eliminated))
        retained -= shifts[np.searchsorted(np.cumsum(self._widths), retained, "right")]
        penalties = self.penalties[:, layout.dense_indices]
        maps = tuple(self.maps[i] for i in kept)
        return Reparameterization(
            columns, maps, retained, penalties, self.labels, selection_rows=self.selection_rows
        )

    @property
    def _block_coordinates(self) -> BlockCoordinates:
        assert self.layout and self.solver_layout
        count = self.layout.level_count
        maps = [
            np.eye(self._widths[i] // count) if self.maps[i] is None else self.maps[i]
            for i in np.flatnonzero(self._is_eliminated)
        ]
        return BlockCoordinates(self.solver_layout, self, self.dense_map, block_diag(*maps))

    def drop_coordinates(self, dropped: Ints) -> Reparameterization:
        """Return the coordinates that remain when some are fixed at zero."""
        retained, penalties = (
            np.delete(self.retained_indices, dropped),
            np.delete(self.penalties, dropped, 1),
        )
        return replace(self, retained_indices=retained, penalties=penalties)

    def restrict_rows(self, array: Floats) -> Floats:
        """Return T' a, for a vector or a matrix."""
        full = restrict_blocks(self.columns, self.maps, array)
        return full if len(full) == self.size else full[self.retained_indices]

    def restrict_matrix(self, matrix: Any) -> Any:
        """Return T' A T, for a symmetric A. `BlockSums` give a `BlockGram`."""
        if isinstance(matrix, BlockSums):
            return BlockGram(matrix, self._block_coordinates)
        return self.restrict_rows(self.restrict_rows(matrix).T)

    def expand_rows(self, array: Floats) -> Floats:
        """Return T a, for a vector or a matrix."""
        full, start = array, 0
        if len(array) < sum(self._widths):
            full = np.zeros((sum(self._widths), *array.shape[1:]))
            full[self.retained_indices] = array
        result = np.empty((self.columns[-1].stop if self.columns else 0, *array.shape[1:]))
        for columns, matrix, width in zip(self.columns, self.maps, self._widths):
            result[columns] = _multiply_levels(matrix, full[start : (start := start + width)])
        return result

    def expand_matrix(self, matrix: Floats) -> Floats:
        """Return T A T', for a symmetric A."""
        return self.expand_rows(self.expand_rows(matrix).T)


def count_coordinates(columns: slice, matrix: Floats | None) -> int:
    """Return the number of coordinates of a component with these `columns` and this map."""
    size = columns.stop - columns.start
    return size if matrix is None else size // len(matrix) * matrix.shape[1]


def make_reparameterization(
    design: Design, totals: Floats, *, penalized: bool
) -> Reparameterization:
    """Return the coordinates of a design whose columns sum to `totals` over the rows."""
    maps, correlated = list[Floats | None](), list[tuple[int, slice]]()
    diagonals, size, selection_rows = dict[tuple[int, int, str], Floats](), 0, []
    is_split = len(design.predictors) > 1
    for term in design.terms:
        siblings = design.predictors[term.predictor].active_terms if is_split else design.terms
        found = term.make_coordinates(totals[term.columns], siblings, penalized)
        for component in term.components:
            correlated += [(len(maps), slots) for slots in term.correlated_slots]
            maps.append(found.matrix)
            start, size = size, size + count_coordinates(component.columns, found.matrix)
            for suffix, diagonal in found.penalties.items():
                if diagonal.any():
                    diagonals[start, size, component.label + suffix] = diagonal
            if term.shrinks and (is_free := sum(found.penalties.values()) == 0).any():  # type: ignore[union-attr]
                selection_rows.append(len(diagonals))
                diagonals[start, size, f"{component.label} null space"] = 1.0 * np.array(is_free)
    stacked = np.zeros((len(diagonals), size))
    for row, ((start, stop, _), diagonal) in zip(stacked, diagonals.items()):
        row[start:stop].reshape(-1, len(diagonal))[:] = diagonal
    columns, labels = tuple(c.columns for c in design.components), tuple(k[2] for k in diagonals)
    return Reparameterization(
        columns,
        tuple(maps),
        np.arange(size),
        stacked,
        labels,
        design.layout,
        tuple(correlated),
        tuple(selection_rows),
    )
