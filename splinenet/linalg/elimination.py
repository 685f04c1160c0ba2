"""The factorization that eliminates a block-diagonal factor, and factors the rest densely.

With A_i the block of level i in H, C_i its rows in the dense columns and D the dense part, the
Schur complement is D - sum of C_i' A_i^-1 C_i. Its inverse W is the dense part of H^-1, and the
diagonal blocks of H^-1 are A_i^-1 + A_i^-1 C_i W C_i' A_i^-1. No other part is ever formed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.linalg import level_kernels as kernels
from splinenet.linalg.block_gram import BlockGram, multiply_blocks, transform_blocks
from splinenet.linalg.factorization import DenseCholesky, Factorization


@dataclass(frozen=True, eq=False)
class Elimination:
    """The part of the factorization that depends only on the levels' own `penalty`, (levels, q).

    L is the matrix that extends a change of the dense coordinates by the levels' response to it.
    """

    gram: BlockGram
    penalty: Floats

    @cached_property
    def _factors(self) -> tuple[Floats, float]:
        roots = np.empty_like(blocks := self.gram.blocks)
        return roots, kernels.invert_blocks(blocks, np.array(self.penalty, order="C"), roots)

    @property
    def roots(self) -> Floats:
        """Each R_i with R_i R_i' = A_i^-1."""
        return self._factors[0]

    @property
    def log_determinant(self) -> float:
        return self._factors[1]

    @cached_property
    def inverses(self) -> Floats:
        return multiply_blocks(self.roots, self.roots.mT)

    @cached_property
    def loadings(self) -> Floats:
        """Each map from a level's score in the design's columns to its coordinates."""
        count, width = self.penalty.shape
        level = self.gram.coordinates.level
        return (self.inverses.reshape(-1, width) @ level.T).reshape(count, width, -1)

    @cached_property
    def complement(self) -> Floats:
        """The Schur complement, without the dense coordinates' penalty."""
        sums, coordinates = self.gram.sums, self.gram.coordinates
        roots = multiply_blocks(coordinates.level, self.roots)
        matrix = sums.levels.sum_products(roots, roots, len(sums.dense))
        return coordinates.dense.restrict_matrix(np.subtract(sums.dense, matrix, out=matrix))

    @property
    def is_dominant(self) -> bool:
        """Whether eliminating the levels costs more than several dense factorizations."""
        sums = self.gram.sums
        return len(sums.levels.indices) ** 2 > len(self.penalty) * len(sums.dense) ** 3

    def sum_products(self, matrices: Floats) -> Floats:
        """Return L' M L, for the block-diagonal M that has `matrices` on the levels."""
        sums, left = self.gram.sums, self.loadings.mT
        products = sums.levels.sum_products(left, multiply_blocks(left, matrices), len(sums.dense))
        return self.gram.coordinates.dense.restrict_matrix(products)

    def solve_levels(self, right: Floats) -> Floats:
        """Return the solution for `right` with the dense coordinates held at zero."""
        layout, columns = self.gram.coordinates.layout, right.reshape(len(right), -1)
        dense = np.zeros((len(layout.dense_indices), columns.shape[1]))
        levels = multiply_blocks(self.inverses, layout.take_levels(columns))
        return layout.join_parts(dense, levels).reshape(right.shape)

    def restrict_rows(self, array: Floats) -> Floats:
        """Return L' a."""
        (layout, _, dense, _), sums = self.gram.coordinates, self.gram.sums
        columns = array.reshape(len(array), -1)
        result = columns[layout.dense_indices]
        if (levels := layout.take_levels(columns)).any():
            products = sums.levels.multiply_transposed(
                multiply_blocks(self.loadings.mT, levels), len(sums.dense)
            )
            result -= dense.restrict_rows(products)
        return result.reshape(len(result), *array.shape[1:])

    def expand_rows(self, array: Floats) -> Floats:
        """Return L a."""
        layout, _, dense, _ = self.gram.coordinates
        columns = array if array.ndim == 2 else array[:, None]
        products = self.gram.sums.levels.multiply_columns(dense.expand_rows(-columns))
        result = layout.join_parts(columns, multiply_blocks(self.loadings, products))
        return result.reshape(len(result), *array.shape[1:])


class BlockCholesky(Factorization):
    """H with its levels eliminated. `marginal` factors the Schur complement."""

    def __init__(
        self, gram: BlockGram, diagonal: Floats, elimination: Elimination | None = None
    ) -> None:
        """`elimination` is reused if it has the same Gram matrix and penalty."""
        super().__init__(gram, diagonal)
        self.layout = layout = gram.coordinates.layout
        penalty = layout.take_levels(diagonal)
        if not (
            elimination and elimination.gram is gram and (elimination.penalty == penalty).all()
        ):
            elimination = Elimination(gram, penalty)
        self.elimination, self.dense_indices = elimination, layout.dense_indices
        self._marginal = DenseCholesky(elimination.complement, diagonal[layout.dense_indices])
        self.log_determinant = elimination.log_determinant + self.marginal.log_determinant

    @property
    def marginal(self) -> Factorization:
        return self._marginal

    def solve(self, right: Floats) -> Floats:
        elimination = self.elimination
        dense = self.marginal.solve(elimination.restrict_rows(right))
        return elimination.expand_rows(dense) + elimination.solve_levels(right)

    def transform_normals(self, normals: Floats) -> Floats:
        elimination, indices = self.elimination, self.layout.level_indices
        draws = elimination.expand_rows(
            self.marginal.transform_normals(normals[self.dense_indices])
        )
        draws[indices] += elimination.roots @ normals[indices]
        return draws

    def _invert(self) -> Floats:
        return self.solve(np.eye(len(self.diagonal)))

    @cached_property
    def design_inverse(self) -> Floats:
        """W in the design's dense columns."""
        return self.gram.coordinates.dense.expand_matrix(self.marginal.inverse)

    @cached_property
    def quadratics(self) -> Floats:
        """Each C_i W C_i', in the design's columns."""
        return self.gram.sums.levels.compute_quadratics(self.design_inverse)

    @cached_property
    def shared_blocks(self) -> Floats:
        """The part of each diagonal block of H^-1 that comes from the dense coordinates."""
        inverses = self.elimination.inverses
        quadratics = transform_blocks(self.quadratics, self.gram.coordinates.level)
        return multiply_blocks(multiply_blocks(inverses, quadratics), inverses)

    @cached_property
    def inverse_diagonal(self) -> Floats:
        blocks = self.elimination.inverses + self.shared_blocks
        return self.layout.join_parts(self.marginal.inverse_diagonal, blocks.diagonal(0, 1, 2))

    @cached_property
    def unclipped_edf(self) -> Floats:
        # 1 - s / (B + s) would lose a tiny edf to rounding, in each of a million levels.
        elimination = self.elimination
        levels = np.einsum("iab,iab->ia", elimination.inverses, self.gram.blocks)
        levels -= self.shared_blocks.diagonal(0, 1, 2) * elimination.penalty
        return self.layout.join_parts(self.marginal.unclipped_edf, levels)

    def get_inverse_blocks(self, indices: Ints) -> Floats:
        if (positions := self.layout.positions[indices[0]]).min() >= 0:
            return self.marginal.get_inverse_blocks(self.layout.positions[indices])
        blocks = self.elimination.inverses + self.shared_blocks
        return blocks[:, ~positions[:, None], ~positions]


def factorize_gram(gram: Any, diagonal: Floats, last: Factorization | None = None) -> Factorization:
    """Factor ``gram + diag(diagonal)``, and reuse what is unchanged in `last`."""
    if isinstance(gram, BlockGram):
        return BlockCholesky(gram, diagonal, last.elimination if last else None)
    return DenseCholesky(gram, diagonal)
