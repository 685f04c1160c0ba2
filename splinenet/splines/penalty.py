"""Roughness penalties and linear shape constraints of a spline."""

from functools import cache
from math import perm

import numpy as np
from scipy.linalg import lapack

from splinenet.arrays import Floats
from splinenet.splines.basis import Basis
from splinenet.splines.curvature import Curvature


@cache
def _compute_polynomial_root(degree: int, order: int) -> Floats:
    """Return Q such that |Q c|^2 integrates a squared derivative of sum c_j u^j over [0, 1]."""
    powers = np.arange(degree + 1 - order)
    moments = 1 / (powers[:, None] + powers + 1)
    root = np.linalg.cholesky(moments).T * [perm(power + order, order) for power in powers]
    return np.pad(root, ((0, 0), (order, 0)))


def _make_derivative_map(basis: Basis) -> Floats:
    """Return the map from a spline's coefficients to those of its derivative."""
    return np.diff(np.eye(basis.size), axis=0) / np.diff(basis.greville)[:, None]


def compute_derivative_root(basis: Basis, order: int) -> Floats:
    """Return R such that |R c|^2 integrates a squared derivative, with the range taken as [0, 1].

    A linear spline has no second derivative: each change of slope, divided by the mean width of
    the two adjacent knot intervals, approximates it.
    """
    span = basis.breaks[-1] - basis.breaks[0]
    widths = basis.widths / span
    if order > basis.degree:
        slopes = _make_derivative_map(basis) * span
        mean_widths = (widths + np.roll(widths, 1))[:, None] / 2
        slope_changes = (slopes - np.roll(slopes, 1, axis=0)) / np.sqrt(mean_widths)
        return slope_changes if basis.periodic else slope_changes[1:]
    local = _compute_polynomial_root(basis.degree, order) @ basis.polynomials
    local *= widths[:, None, None] ** (0.5 - order)
    intervals = np.arange(basis.interval_count)[:, None]
    root = np.zeros((basis.interval_count, basis.size, local.shape[1]))
    root[intervals, intervals + np.arange(basis.degree + 1)] = local.transpose(0, 2, 1)
    return root.transpose(0, 2, 1).reshape(-1, basis.size)


def compute_roughness_root(basis: Basis) -> Floats:
    """Return the root of the basis's plain penalty."""
    return compute_derivative_root(basis, basis.penalty_order)


def compute_penalty_root(basis: Basis) -> Floats:
    """Return R such that |R c|^2 is the penalty: that of ``basis.prior``, or the roughness."""
    if basis.prior is None:
        return compute_roughness_root(basis)
    return Curvature(basis).compute_penalty_root(basis.prior)


def diagonalize_root(root: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvectors and the increasing, positive eigenvalues of ``root.T @ root``.

    Singular values stay accurate over twice the range of eigenvalues, which uneven knots need.
    """
    _, singular, rotation, _ = lapack.dgesdd(root, full_matrices=0)
    return rotation[::-1].T, np.maximum(singular[::-1], 1e-16 * singular[0]) ** 2


def make_shape_conditions(basis: Basis, shape: str) -> Floats:
    """Return A such that A c >= 0 gives the spline `shape` on the whole real line."""
    slopes = _make_derivative_map(basis)
    conditions = slopes if shape in ("increasing", "decreasing") else np.diff(slopes, axis=0)
    return conditions if shape in ("increasing", "convex") else -conditions


def compute_derivative_jumps(basis: Basis) -> Floats:
    """Return J such that J c is, up to scale, the highest derivative's jump at each inner break."""
    intervals = np.arange(basis.interval_count)[:, None]
    highest = np.zeros((basis.interval_count, basis.size))
    widths = basis.widths / basis.widths.max()
    leading = basis.polynomials[:, -1] / widths[:, None] ** basis.degree
    highest[intervals, intervals + np.arange(basis.degree + 1)] = leading
    return highest[1:] - highest[:-1]
