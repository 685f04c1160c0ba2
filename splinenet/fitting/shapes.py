"""Minimize a quadratic model, and its smoothing criterion, under the terms' shape constraints."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space, solve_triangular

from splinenet.arrays import Floats, Mask
from splinenet.fitting.criteria import Criterion
from splinenet.fitting.quadratic import QuadraticModel, Solution
from splinenet.fitting.smoothing import select_smoothing
from splinenet.linalg.factorization import DenseCholesky, Factorization
from splinenet.posterior.cones import Cone, compute_multipliers

_MAX_FACE_COUNT = 10


def _make_face_basis(rows: Floats, penalty: Floats) -> Floats:
    """Return an orthonormal basis of the null space of `rows` in which `penalty` is diagonal."""
    lines = np.eye(len(penalty))[:, penalty == 0]
    if lines.size and rows.size:
        lines = lines @ null_space(rows @ lines)
    curves = null_space(np.vstack([rows / np.linalg.norm(rows, axis=1)[:, None], lines.T]))
    if curves.size:
        curves = curves @ np.linalg.svd(np.sqrt(penalty)[:, None] * curves)[2].T
    return np.hstack([lines, curves])


class _Face(NamedTuple):
    """A block-diagonal basis T. Each block has its rows, and its matrix or None for I."""

    blocks: list[tuple[slice, Floats | None]]

    def restrict_rows(self, values: Floats, power: int = 1) -> Floats:
        """Return T' `values`. With a `power` of 2, that maps the diagonal of a penalty."""
        return np.concatenate(
            [values[i] if b is None else b.T**power @ values[i] for i, b in self.blocks]
        )

    def restrict_matrix(self, matrix: Floats) -> Floats:
        return self.restrict_rows(self.restrict_rows(matrix).T)

    def distribute_values(self, values: Floats) -> Floats:
        """Map a value per column of T to values per row, with the same sum in each block."""
        sizes = [i.stop - i.start if b is None else b.shape[1] for i, b in self.blocks]
        parts = zip(self.blocks, np.split(values, np.cumsum(sizes)))
        return np.concatenate([part if b is None else b**2 @ part for (_, b), part in parts])


class ShapeConstraints:
    """The constraints ``matrix @ coef >= 0`` of all `cones`, on the dense coordinates.

    A face is the subspace in which the active constraints are equalities. Near the constrained
    estimate, the fit is an ordinary penalized one within its face.
    """

    def __init__(self, cones: Iterable[Cone], penalties: Floats) -> None:
        self._cones, self._penalty = list(cones), penalties.sum(axis=0)
        self._owners = np.repeat(range(len(self._cones)), [len(c.matrix) for c in self._cones])
        self.matrix = np.zeros((len(self._owners), penalties.shape[1]))
        for index, cone in enumerate(self._cones):
            self.matrix[np.ix_(self._owners == index, cone.indices)] = cone.matrix

    def project_solution(self, solution: Solution) -> tuple[Floats, Mask]:
        """Return the constrained minimizer, and the mask of the active constraints.

        With H = L L' and z = L'b, the problem is to project z on a cone.
        """
        hessian, coef = solution.hessian, solution.coef[solution.hessian.dense_indices]
        if (self.matrix @ coef >= 0).all():
            return solution.coef, np.zeros(len(self.matrix), bool)
        factor = DenseCholesky(hessian.marginal.gram, hessian.marginal.diagonal).lower
        normals = solve_triangular(factor, self.matrix.T, lower=True)
        normals /= np.linalg.norm(normals, axis=0)
        point = factor.T @ (coef * self.matrix.any(axis=0))
        multipliers = compute_multipliers(normals, point)
        step = solve_triangular(factor, normals @ multipliers, lower=True, trans=1)
        if hessian.elimination is not None:
            step = hessian.elimination.expand_rows(step)
        return solution.coef + step, multipliers > 0

    def _make_face(self, active: Mask) -> _Face:
        face, start = _Face([]), 0
        for index, (indices, matrix, _) in enumerate(self._cones):
            if len(rows := matrix[active[self._owners == index]]):
                face.blocks.append((slice(start, indices[0]), None))
                basis, start = _make_face_basis(rows, self._penalty[indices]), indices[-1] + 1
                face.blocks.append((slice(indices[0], start), basis))
        face.blocks.append((slice(start, len(self._penalty)), None))
        return face

    def compute_edf(self, hessian: Factorization, active: Mask) -> Floats:
        """Return the degrees of freedom within the face, distributed over the coordinates."""
        if not active.any():
            return hessian.edf
        face, marginal, edf = self._make_face(active), hessian.marginal, hessian.edf.copy()
        penalty = face.restrict_rows(marginal.diagonal, 2)
        restricted = DenseCholesky(face.restrict_matrix(marginal.gram), penalty)
        edf[hessian.dense_indices] = face.distribute_values(restricted.edf)
        return edf

    def _restrict_model(self, model: QuadraticModel, coef: Floats, active: Mask) -> QuadraticModel:
        """Return `model` within a face that contains `coef`."""
        face = self._make_face(active)
        return replace(
            model,
            gram=face.restrict_matrix(model.gram),
            score=face.restrict_rows(model.score - model.gram @ (coef - model.anchor)),
            deviance=model.compute_deviance(coef),
            anchor=face.restrict_rows(coef),
            penalties=face.restrict_rows(model.penalties.T, 2).T,
            weight_gradient=None,
            floor_gram=None if model.floor_gram is None else face.restrict_matrix(model.floor_gram),
            coordinates=None,
        )

    def select_smoothing(
        self, solution: Solution, criterion: Criterion, lower: Floats, upper: Floats
    ) -> Solution:
        """Minimize the criterion within the face, and update the face, until one repeats.

        The variances of an eliminated factor stay those of the unconstrained fit.
        """
        joint, solution, visited = solution, solution.eliminate_levels(), set[bytes]()
        lower, upper = lower[joint.dense_rows], upper[joint.dense_rows]
        for _ in range(_MAX_FACE_COUNT):
            coef, active = self.project_solution(solution)
            if active.tobytes() in visited:
                break
            visited.add(active.tobytes())
            if not (model := self._restrict_model(solution.model, coef, active)).penalized.any():
                break
            start = Solution(model, solution.log_lambdas)
            best = select_smoothing(start, criterion, lower, upper)[0]
            solution = Solution(solution.model, best.log_lambdas)
        return joint.replace_dense_smoothing(solution)
