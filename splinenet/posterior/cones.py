"""The cone of coefficients that `shape=` allows, and the variance of an estimate within it."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from splinenet.arrays import Floats, Ints
from splinenet.design.design import Design
from splinenet.design.reparameterization import Reparameterization

_DRAW_COUNT, _MIN_DRAW_COUNT, _DRAW_BUDGET = 400, 20, 5e7  # the budget is draws times rank^3
_JITTER = 1e-8  # added to the constraints' correlation matrix, which a large penalty makes singular


class Cone(NamedTuple):
    """The constraints ``matrix @ coef[indices] >= 0`` of one component.

    `row_scales` times the rows are the term's own conditions, which have one common unit.
    """

    indices: Ints
    matrix: Floats
    row_scales: Floats


def make_cones(design: Design, reparameterization: Reparameterization) -> dict[str, Cone]:
    """Return the cone of each component that has a shape, by label, in the solver's coordinates."""
    cones = {}
    for index, component in enumerate(design.components):
        if (conditions := component.term.make_constraints()) is None:
            continue
        scales = np.abs(conditions).max(axis=1, initial=0)
        indices = np.flatnonzero(reparameterization.component_indices == index)
        matrix = conditions / scales[:, None] @ reparameterization.get_block(index)
        matrix[np.abs(matrix) < 1e-13] = 0.0  # a straight line meets convexity exactly
        if (used := matrix.any(axis=1)).any():
            cones[component.label] = Cone(indices, matrix[used], scales[used])
    return cones


def compute_multipliers(normals: Floats, point: Floats) -> Floats:
    """Return m >= 0 such that ``point + normals @ m`` is the nearest z with normals' z >= 0.

    By Moreau's decomposition, that is `point` less its projection on the polar cone, which is a
    non-negative least-squares problem. The columns of `normals` have unit length.
    """
    if (point @ normals >= 0).all():
        return np.zeros(normals.shape[1])
    from scipy.optimize import nnls

    length = np.linalg.norm(point)
    return length * nnls(normals, -point / length, maxiter=50 * normals.shape[1])[0]


def _whiten_cone(covariance: Floats, cone: Cone) -> tuple[Floats, Floats, Floats]:
    """Return the constraints with unit variance, their Cholesky factor, and their loadings.

    The loadings are the covariances of the whitened constraints with the coefficients.
    """
    cross = cone.matrix @ covariance[cone.indices]
    variances = np.vecdot(cross[:, cone.indices], cone.matrix)
    used = variances > 0
    matrix, cross = (each[used] / np.sqrt(variances[used, None]) for each in (cone.matrix, cross))
    correlation = cross[:, cone.indices] @ matrix.T
    jitter = _JITTER - 2 * np.linalg.eigvalsh(correlation).min(initial=0)
    factor = np.linalg.cholesky(correlation + jitter * np.eye(len(matrix)))
    return matrix, factor, solve_triangular(factor, cross, lower=True)


def project_draws(draws: Floats, covariance: Floats, cones: Collection[Cone]) -> Floats:
    """Move each column of `draws` to the nearest point of all cones, in their own metric."""
    indices = np.concatenate([cone.indices for cone in cones])
    joint = Cone(indices, block_diag(*(cone.matrix for cone in cones)), np.empty(0))
    matrix, factor, loadings = _whiten_cone(covariance, joint)
    points = solve_triangular(factor, matrix @ draws[indices], lower=True)
    multipliers = np.array([compute_multipliers(factor.T, point) for point in points.T])
    draws = draws + (multipliers @ factor @ loadings).T
    for cone in cones:  # the jitter leaves small violations
        normals = cone.matrix.T / np.linalg.norm(cone.matrix, axis=1)
        multipliers = np.array([compute_multipliers(normals, x) for x in draws[cone.indices].T])
        draws[cone.indices] += normals @ multipliers.T
    return draws


def constrain_covariance(covariance: Floats, coef: Floats, cone: Cone) -> Floats:
    """Return the mean squared error of the constrained estimate, if the truth is `coef`.

    Errors with the unconstrained `covariance` are added to `coef`, and projected on `cone`. The
    draws have a fixed seed. About half of them leave an active constraint, so the variance does
    not vanish there.
    """
    matrix, factor, loadings = _whiten_cone(covariance, cone)
    if not (rank := len(matrix)):
        return covariance
    center = solve_triangular(factor, (matrix @ coef[cone.indices]).clip(0), lower=True)
    count = int(np.clip(_DRAW_BUDGET / rank**3, _MIN_DRAW_COUNT, _DRAW_COUNT))
    draws = np.random.default_rng(0).standard_normal((count // 2, rank))
    draws = np.vstack([draws, -draws])
    errors = draws + np.array([compute_multipliers(factor.T, center + z) for z in draws]) @ factor
    # Regressing the errors on the draws replaces the draws' sample covariance by the identity.
    shifts = errors - draws
    slopes = np.linalg.solve(draws.T @ draws + rank * np.eye(rank), draws.T @ shifts)
    remainders, gains = shifts - draws @ slopes, np.eye(rank) + slopes
    change = gains.T @ gains + remainders.T @ remainders / len(draws) - np.eye(rank)
    return covariance + loadings.T @ change @ loadings
