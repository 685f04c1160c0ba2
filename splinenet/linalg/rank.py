"""Rank detection: the one place that decides which columns of a Gram matrix are independent."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from splinenet.arrays import Floats, Ints

# Tolerances are shares of a column's sum of squares that the columns before it do not explain.
ALIASING_TOLERANCE = 1e-11
WHITENING_TOLERANCE = 1e-9


class RankDecomposition(NamedTuple):
    """A rank-revealing Cholesky factorization of a Gram matrix G.

    With D = diag(`scales`), the columns `independent` of D G D equal ``factor @ L.T``, where the
    lower triangle L is ``factor[independent]``.
    """

    independent: Ints
    dependent: Ints
    factor: Floats
    scales: Floats

    def compute_null_basis(self) -> Floats:
        """Return, for each dependent column, that column less its projection on the others."""
        basis = np.zeros((len(self.scales), len(self.dependent)))
        basis[self.dependent, np.arange(len(self.dependent))] = 1.0
        if len(self.independent) and len(self.dependent):
            lower, rows = self.factor[self.independent], self.factor[self.dependent]
            weights = solve_triangular(lower, rows.T, lower=True, trans=1)
            ratios = self.scales[self.independent, None] / self.scales[self.dependent]
            basis[self.independent] = -weights * ratios
        return basis

    def compute_whitening(self) -> Floats:
        """Return W, with one column per independent column, such that W' G W = I."""
        return _invert_factor(self.factor[self.independent], self.independent, self.scales)


def _invert_factor(lower: Floats, independent: Ints, scales: Floats) -> Floats:
    whitening = np.zeros((len(scales), len(independent)))
    if len(independent):
        whitening[independent] = lapack.dtrtri(lower, lower=1)[0].T
    return whitening * scales[:, None]


def _scale_gram(gram: Floats, squares: Floats) -> tuple[Floats, Floats]:
    """Return D G D and the diagonal of D, which makes `squares` 1. Columns without any are 0."""
    scales = 1 / np.sqrt(np.where(is_positive := squares > 0, squares, 1.0))
    return gram * (units := scales * is_positive) * units[:, None], scales


def _factor_pivoted(matrix: Floats, tolerance: float) -> tuple[Floats, Ints]:
    """Return the columns of a pivoted Cholesky factor above `tolerance`, and its row order."""
    if not len(matrix) or matrix.diagonal().max() <= tolerance:  # LAPACK takes any first pivot
        return np.empty((len(matrix), 0)), np.arange(len(matrix))
    lower, order, rank, _ = lapack.dpstrf(matrix, tol=tolerance, lower=1)
    return (lower * np.tri(len(lower)))[:, :rank], order - 1


def decompose_rank(
    gram: Floats,
    tolerances: Floats | float = ALIASING_TOLERANCE,
    ordered_count: int | None = None,
    squares: Floats | None = None,
) -> RankDecomposition:
    """Split the columns into independent and dependent ones.

    Among the first `ordered_count` columns (by default all), the later of two aliased columns is
    the dependent one. The remaining columns are pivoted. `tolerances` are relative to `squares`,
    by default the diagonal.
    """
    size, squares = len(gram), gram.diagonal() if squares is None else squares
    ordered_count = size if ordered_count is None else ordered_count
    scaled, scales = _scale_gram(gram, squares)
    tolerances, factor, start = np.broadcast_to(tolerances, size), np.zeros((size, size)), 0
    if ordered_count:
        # LAPACK factors the leading columns, up to the first dependent one.
        lower, failure = lapack.dpotrf(scaled[:ordered_count, :ordered_count], lower=1)
        count = failure - 1 if failure else ordered_count
        start = int(np.append(lower.diagonal()[:count] ** 2 > tolerances[:count], False).argmin())
        if start == size:
            return RankDecomposition(np.arange(size), np.arange(0), lower, scales)
    if start:
        factor[:start, :start] = lower = lapack.dpotrf(scaled[:start, :start], lower=1)[0]
        factor[start:, :start] = solve_triangular(lower, scaled[:start, start:], lower=True).T
    independent = list(range(start))
    for j in range(start, ordered_count):
        rank = len(independent)
        if scaled[j, j] - factor[j, :rank] @ factor[j, :rank] > tolerances[j]:
            column = scaled[j:, j] - factor[j:, :rank] @ factor[j, :rank]
            factor[j:, rank] = column / np.sqrt(column[0])
            independent.append(j)
    rank, rest = len(independent), slice(ordered_count, size)
    schur = scaled[rest, rest] - factor[rest, :rank] @ factor[rest, :rank].T
    if len(schur):
        lower, order = _factor_pivoted(schur, tolerances[-1])
        factor[order + ordered_count, rank : rank + lower.shape[1]] = lower
        independent += (order[: lower.shape[1]] + ordered_count).tolist()
    indices = np.array(independent, int)
    dependent = np.delete(np.arange(size), indices)
    return RankDecomposition(indices, dependent, factor[:, : len(indices)], scales)


def compute_whitening(matrix: Floats, squares: Floats | None = None) -> Floats:
    """Return W, with as many columns as `matrix` has rank, such that W' matrix W = I."""
    scaled, scales = _scale_gram(matrix, matrix.diagonal() if squares is None else squares)
    lower, order = _factor_pivoted(scaled, WHITENING_TOLERANCE)
    rank = lower.shape[1]
    return _invert_factor(lower[:rank], order[:rank], scales)


def complete_orthonormal_basis(vectors: Floats) -> Floats:
    """Return a square orthogonal matrix whose leading columns span `vectors`, in order."""
    padded = np.zeros((len(vectors), len(vectors)), order="F")
    padded[:, : vectors.shape[1]], scales, _, _ = lapack.dgeqrf(vectors)
    return lapack.dorgqr(padded, scales)[0]
