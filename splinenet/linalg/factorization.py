"""The `Factorization` interface: all that is done with a Gram matrix G and H = G + diag(s)."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from splinenet.arrays import Floats, Ints
from splinenet.errors import DataError

# Relative amounts added to the diagonal, in turn, when rounding has made H indefinite.
_JITTERS = (0.0, 1e-14, 1e-12, 1e-9, 1e-6)

type Indices = Ints | slice


class Factorization(ABC):
    """H = G + diag(`diagonal`), factored. Only the solver reads `gram` and `inverse` directly.

    `marginal` factors the Hessian of the coordinates at `dense_indices`, with the others, which
    `elimination` describes, integrated out.
    """

    log_determinant: float
    dense_indices: Indices = slice(None)
    elimination: Any = None

    def __init__(self, gram: Any, diagonal: Floats) -> None:
        self.gram, self.diagonal = gram, diagonal

    @abstractmethod
    def solve(self, right: Floats) -> Floats:
        """Return H^-1 `right`, for a vector or a matrix."""

    @abstractmethod
    def transform_normals(self, normals: Floats) -> Floats:
        """Map columns of standard normal draws to draws with the covariance H^-1."""

    @abstractmethod
    def _invert(self) -> Floats: ...

    @cached_property
    def inverse(self) -> Floats:
        return self._invert()

    @property
    def marginal(self) -> Factorization:
        return self

    @property
    def inverse_diagonal(self) -> Floats:
        return self.inverse.diagonal()

    @property
    def gram_diagonal(self) -> Floats:
        return self.gram.diagonal()

    @property
    def unclipped_edf(self) -> Floats:
        return 1 - self.inverse_diagonal * self.diagonal

    @cached_property
    def edf(self) -> Floats:
        """Each coordinate's effective degrees of freedom: the diagonal of H^-1 G."""
        return self.unclipped_edf.clip(0, 1)

    def get_inverse_blocks(self, indices: Ints) -> Floats:
        """Return the diagonal block of H^-1 for each row of `indices`."""
        return self.inverse[indices[:, :, None], indices[:, None, :]]

    def get_inverse_block(self, rows: Indices, columns: Indices = slice(None)) -> Floats:
        return self.inverse[rows][:, columns]

    def get_gram_block(self, rows: Indices, columns: Indices = slice(None)) -> Floats:
        return self.gram[rows][:, columns]

    def multiply_gram(self, right: Floats) -> Floats:
        """Return G `right`."""
        return self.gram @ right

    def compute_projection(self, indices: Ints) -> Floats:
        """Return the rows `indices` of S - S H^-1 S, for the diagonal S, without cancellation."""
        penalty, inverse = self.diagonal[indices, None], self.get_inverse_block(indices)
        rows = -penalty * inverse * self.diagonal
        own = np.einsum("ij,ij->i", inverse, self.get_gram_block(indices))
        rows[np.arange(len(indices)), indices] = penalty[:, 0] * own
        return rows

    def compute_sandwich(self, meat: Floats) -> Floats:
        """Return H^-1 M H^-1. A vector `meat` is the diagonal of M."""
        return (self.inverse * meat if meat.ndim == 1 else self.inverse @ meat) @ self.inverse


class DenseCholesky(Factorization):
    """H = L L', with L in `lower`."""

    def __init__(self, gram: Floats, diagonal: Floats) -> None:
        super().__init__(gram, diagonal)
        if not len(gram):  # a model whose only term is eliminated
            self.lower = self.inverse = gram
            self.log_determinant = 0.0
            return
        for jitter in _JITTERS:
            matrix = gram.copy()
            diagonal = self.diagonal
            if jitter:
                sizes = np.abs(gram.diagonal())
                diagonal = diagonal + jitter * (sizes + jitter * sizes.max())
            matrix.flat[:: len(gram) + 1] += diagonal
            self.lower, failure = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1)
            if not failure:
                self.log_determinant = 2 * float(np.log(self.lower.diagonal()).sum())
                return
        raise DataError(
            "The model's sums of squares overflow or lose all precision; rescale the response, "
            "the weights and any column whose values are beyond 1e100."
        )

    def solve(self, right: Floats) -> Floats:
        return lapack.dpotrs(self.lower, right, lower=1)[0] if right.size else right

    def transform_normals(self, normals: Floats) -> Floats:
        return lapack.dtrtrs(self.lower, normals, lower=1, trans=1)[0] if normals.size else normals

    def _invert(self) -> Floats:
        lower = lapack.dpotri(self.lower, lower=1)[0]
        inverse = lower + lower.T
        inverse.flat[:: len(lower) + 1] = lower.diagonal()
        return inverse
