"""Coordinates for one margin of a smooth, in which its penalty is diagonal.

A margin is rotated to the eigenvectors of its penalty. Products of those vectors diagonalize all
of a tensor's penalties at once, so the solver adds penalties as vectors, and a huge smoothing
parameter cannot swamp the unpenalized directions.
"""

from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.formula import MarginSpec
from splinenet.linalg.rank import complete_orthonormal_basis
from splinenet.splines.basis import Basis
from splinenet.splines.penalty import compute_penalty_root, diagonalize_root


class MarginCoordinates(NamedTuple):
    """The coordinates' B-spline coefficients as columns, and the roughness of each."""

    vectors: Floats
    roughness: Floats


def make_basis(margin: MarginSpec, breaks: Floats, degree: int) -> Basis:
    """Return the basis with a margin's options."""
    order = margin.m if margin.m <= degree else min(margin.m, 2)
    return Basis(
        breaks, degree, margin.period is not None, penalty_order=order, holds_ends=margin.holds_ends
    )


def _make_periodic_map(basis: Basis) -> Floats:
    """Return the map from a basis's free coefficients to one per B-spline."""
    return np.eye(basis.free_count)[np.arange(basis.size) % basis.free_count]


def diagonalize_penalty(basis: Basis, means: Floats | None) -> MarginCoordinates:
    """Return orthonormal coordinates, smoothest first: centered on `means`, or with a constant."""
    leading = np.ones(
        (basis.free_count, null_count := 1 if basis.periodic else basis.penalty_order)
    )
    if means is not None:
        leading[:, 0] = means @ _make_periodic_map(basis)
    if null_count > 1:
        powers = basis.compute_powers(null_count)[:, 1:]
        leading[:, 1:] = powers - (0 if means is None else means @ powers)
    vectors, roughness = complete_orthonormal_basis(leading), np.zeros(basis.free_count)
    if basis.periodic:
        vectors = _make_periodic_map(basis) @ vectors
    if basis.free_count > null_count:
        curved = vectors[:, null_count:]
        rotation, roughness[null_count:] = diagonalize_root(compute_penalty_root(basis) @ curved)
        vectors[:, null_count:] = curved @ rotation
    first = 0 if means is None else 1
    return MarginCoordinates(vectors[:, first:], roughness[first:])


def make_local_coordinates(basis: Basis, means: Floats | None) -> MarginCoordinates:
    """Return the B-splines themselves, which keep a nearly empty interval's information apart."""
    vectors = _make_periodic_map(basis)
    if means is not None:
        folded = means @ vectors
        vectors = np.delete(vectors - folded, folded.argmax(), axis=1)
    return MarginCoordinates(vectors, np.zeros(vectors.shape[1]))
