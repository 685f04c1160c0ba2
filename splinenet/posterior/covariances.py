"""A covariance of the design's coefficients, by its operations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from splinenet.arrays import Floats
from splinenet.design.reparameterization import Reparameterization
from splinenet.errors import LimitError
from splinenet.formula.limits import MAX_COEFFICIENTS
from splinenet.linalg.chunks import DesignChunk, pad_columns
from splinenet.linalg.elimination import Elimination


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance V that is held as a `matrix`."""

    matrix: Floats

    @cached_property
    def _padded(self) -> Floats:
        return pad_columns(self.matrix)

    def compute_variances(self) -> Floats:
        return self.matrix.diagonal()

    def compute_row_variances(self, chunk: DesignChunk) -> Floats:
        """Return x'Vx for each row x."""
        return chunk.compute_quadratic(self._padded)

    def multiply_vector(self, vector: Floats) -> Floats:
        return self.matrix @ vector

    def transform_contrasts(self, contrasts: Any) -> Floats:
        """Return C V C', for a dense or sparse C."""
        return contrasts @ (contrasts @ self.matrix).T

    def to_dense(self) -> Floats:
        return self.matrix


@dataclass(frozen=True, eq=False)
class BlockCovariance(Covariance):
    """A covariance with an eliminated factor; `matrix` is that of the dense columns.

    Given the dense coefficients b, the levels are independent. Level i has the mean -K_i C_i b
    plus a constant, and the covariance `scale` K_i, for K_i its inverse block of the Hessian.
    """

    elimination: Elimination
    scale: float
    known_quadratics: Floats | None = None  # each C_i `matrix` C_i'

    @cached_property
    def _inverses(self) -> Floats:
        return self.elimination.gram.coordinates.level @ self.elimination.loadings

    @cached_property
    def blocks(self) -> Floats:
        """The covariance of each level's coefficients."""
        if (quadratics := self.known_quadratics) is None:
            quadratics = self.elimination.gram.sums.levels.compute_quadratics(self.matrix)
        return self.scale * self._inverses + self._inverses @ quadratics @ self._inverses

    def compute_variances(self) -> Floats:
        layout = self.elimination.gram.sums.layout
        return layout.join_parts(self.matrix.diagonal(), self.blocks.diagonal(0, 1, 2))

    def compute_row_variances(self, chunk: DesignChunk) -> Floats:
        sums = self.elimination.gram.sums
        dense, levels, entries = rows = sums.layout.split_chunk(chunk)
        weighted = np.einsum("iab,ib->ia", self._inverses.take(levels, 0), entries)
        cross = sums.levels.compute_row_products(self._padded, rows._replace(entries=weighted))
        own = np.einsum("iab,ia,ib->i", self.blocks.take(levels, 0), entries, entries)
        return dense.compute_quadratic(self._padded) - 2 * cross + own

    def multiply_vector(self, vector: Floats) -> Floats:
        sums, column = self.elimination.gram.sums, vector[:, None]
        own = self._inverses @ sums.layout.take_levels(column)
        shared = sums.levels.multiply_transposed(own, len(self.matrix))
        dense = self.matrix @ (column[sums.layout.dense_indices] - shared)
        levels = self.scale * own - self._inverses @ sums.levels.multiply_columns(dense)
        return sums.layout.join_parts(dense, levels)[:, 0]

    def transform_contrasts(self, contrasts: Any) -> Floats:
        from scipy import sparse

        sums, contrasts = self.elimination.gram.sums, sparse.csr_array(contrasts)
        layout, width = sums.layout, self._inverses.shape[1]
        positions = layout.positions[contrasts.indices]
        levels = np.unique(~positions[positions < 0] // width)
        own = contrasts[:, layout.level_indices[levels].ravel()]
        blocks = self._inverses[levels], np.arange(len(levels)), np.arange(len(levels) + 1)
        weighted = own @ sparse.bsr_array(blocks, (own.shape[1],) * 2, blocksize=(width, width))
        dense = contrasts[:, layout.dense_indices].toarray()
        dense -= (weighted @ sums.levels.to_sparse(levels, len(self.matrix))).toarray()
        return dense @ self.matrix @ dense.T + self.scale * (weighted @ own.T).toarray()

    def to_dense(self) -> Floats:
        from scipy import sparse

        if (size := self.elimination.gram.sums.layout.size) > MAX_COEFFICIENTS:
            raise LimitError(
                f"The covariance of {size:,} coefficients is above the limit of "
                f"{MAX_COEFFICIENTS:,}; use bse, or t_test() for the combinations that you need."
            )
        return self.transform_contrasts(sparse.eye_array(size))


def expand_inverse(
    coordinates: Reparameterization, hessian: Any, multiplier: float = 1.0
) -> Covariance:
    """Return `multiplier` times the inverse of a `Factorization`, in the design's columns."""
    if hessian.elimination is None:
        inverse = coordinates.expand_matrix(hessian.get_inverse_block(slice(None)))
        return Covariance(multiplier * inverse)
    matrix, quadratics = multiplier * hessian.design_inverse, multiplier * hessian.quadratics
    return BlockCovariance(matrix, hessian.elimination, multiplier, quadratics)
