"""Estimate the correlations of random effects by rotating their coordinates.

In the current coordinates a level's covariance is a diagonal D. A step multiplies it to F D F',
where F is the identity with a shear from each effect to each one of smaller variance, and then
rotates to the new principal axes. That is a pivoted Cholesky factor, so a singular covariance is
only an infinite smoothing parameter, and every penalty stays diagonal.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.design.reparameterization import CorrelatedEffects, Reparameterization
from splinenet.errors import DataError
from splinenet.fitting.quadratic import QuadraticModel, Solution
from splinenet.linalg.block_gram import BlockGram
from splinenet.linalg.rank import decompose_rank


class Shear(NamedTuple):
    """The parameter that adds a multiple of the effect `source` to the effect `target`."""

    effects: CorrelatedEffects
    source: int
    target: int

    @property
    def source_row(self) -> int:
        return int(self.effects.penalty_rows[self.source])


def list_shears(solution: Solution) -> list[Shear]:
    return [
        Shear(effects, *pair)
        for effects in solution.model.correlated
        for pair in combinations(solution.log_lambdas[effects.penalty_rows].argsort().tolist(), 2)
    ]


def whiten_correlated(coordinates: Reparameterization, design_gram: Any) -> Reparameterization:
    """Return coordinates in which the columns of correlated effects are orthonormal on average."""
    if not coordinates.correlated:
        return coordinates
    gram, matrices = coordinates.restrict_matrix(design_gram), []
    for effects in coordinates.correlated:
        indices, count = effects.indices, len(effects.indices)
        sums = np.zeros((coordinates.size, indices.shape[1]))
        sums[indices] = np.eye(indices.shape[1])
        rank = decompose_rank((gram @ sums)[indices].sum(axis=0) / count)
        if len(rank.dependent):
            label = coordinates.labels[effects.penalty_rows[rank.dependent[0]]]
            raise DataError(
                f"The column of the random slope {label} is constant, or a combination of the "
                "other slopes, to 11 digits; remove it, or center it if its mean is large."
            )
        matrices.append(rank.compute_whitening())
    return coordinates.transform_correlated(matrices)


def compute_shear_changes(solution: Solution) -> Floats:
    """Return for each shear the covariance's derivative times S b."""
    shears, coef, penalty = list_shears(solution), solution.coef, solution.penalty
    changes = np.zeros((len(shears), len(coef)))
    for change, (effects, source, target) in zip(changes, shears):
        sources, targets = effects.indices[:, source], effects.indices[:, target]
        change[targets] = coef[sources]
        change[sources] = coef[targets] * penalty[targets] / penalty[sources]
    return changes


def compute_shear_traces(solution: Solution) -> Floats:
    """Return the derivative of log|H| - log|S| in each shear."""
    traces, last, blocks = [], None, np.empty(0)
    for effects, source, target in list_shears(solution):
        if effects is not last:
            last, blocks = effects, solution.laplace_hessian.get_inverse_blocks(effects.indices)
        traces.append(-2 * solution.penalty[effects.indices[:, target]] @ blocks[:, source, target])
    return np.array(traces)


def add_boundary_curvature(solution: Solution, gradient: Floats, hessian: Floats) -> None:
    """Add to `hessian` the curvature that the shears have where a variance is held at zero.

    A shear k also adds k^2 times its source's variance to its target's, and at a boundary the
    criterion's derivative in that is not zero.
    """
    shears, first = list_shears(solution), len(solution.lambdas)
    for effects in solution.model.correlated:
        lambdas = solution.lambdas[effects.penalty_rows]
        own = [(first + i, s) for i, s in enumerate(shears) if s.effects is effects]
        slopes = np.diag(-lambdas * gradient[effects.penalty_rows])
        for index, (_, source, target) in own:
            slopes[source, target] = slopes[target, source] = lambdas[source] * gradient[index] / 2
        values, vectors = np.linalg.eigh(slopes)
        slopes = vectors * values.clip(0) @ vectors.T
        for row, (_, source, target) in own:
            for column, other in own:
                if other.source == source:
                    hessian[row, column] += 2 * slopes[target, other.target] / lambdas[source]


def rotate_model(model: QuadraticModel, target: Reparameterization) -> QuadraticModel:
    """Return a starting model, whose random effects are zero, in the rotations of `target`."""
    maps = model.get_coordinates().maps
    matrices = [
        np.linalg.solve(*(np.asarray(each[index])[slots, slots] for each in (maps, target.maps)))
        for index, slots, _, _ in model.correlated
    ]
    return _rotate_model(model, matrices) if matrices else model


def _rotate_model(model: QuadraticModel, rotations: Sequence[Floats]) -> QuadraticModel:
    coordinates = model.get_coordinates().transform_correlated(rotations)

    def rotate_rows(array: Any) -> Any:
        if array is not None:
            array = array.copy()
            for (_, _, indices, _), rotation in zip(model.correlated, rotations):
                part = array[indices]
                array[indices] = part @ rotation if part.ndim == 2 else rotation.T @ part
        return array

    def rotate_matrix(matrix: Any) -> Any:
        if isinstance(matrix, BlockGram):
            return coordinates.restrict_matrix(matrix.sums)
        return None if matrix is None else rotate_rows(rotate_rows(matrix).T)

    return replace(
        model,
        gram=rotate_matrix(model.gram),
        score=rotate_rows(model.score),
        anchor=rotate_rows(model.anchor),
        weight_gradient=rotate_rows(model.weight_gradient),
        floor_gram=rotate_matrix(model.floor_gram),
        coordinates=coordinates,
    )


def move_solution(
    solution: Solution, log_lambdas: Floats, amounts: Floats, bounds: tuple[Floats, Floats]
) -> Solution:
    """Return the solution at `log_lambdas`, after shears by `amounts`."""
    if not amounts.any():
        return Solution(solution.model, log_lambdas, solution)
    shears, rotations, log_lambdas = list_shears(solution), [], log_lambdas.copy()
    for effects in solution.model.correlated:
        factor, rows = np.eye(len(effects.penalty_rows)), effects.penalty_rows
        for shear, amount in zip(shears, amounts):
            if shear.effects is effects:
                factor[shear.target, shear.source] = amount
        # With the largest columns first, the smallest singular value keeps its relative accuracy.
        order = log_lambdas[rows].argsort()
        rotation, deviations, _ = np.linalg.svd((factor * np.exp(-log_lambdas[rows] / 2))[:, order])
        log_lambdas[rows[order]] = -2 * np.log(deviations.clip(1e-100))
        rotations.append(rotation[:, order.argsort()])
    return Solution(_rotate_model(solution.model, rotations), log_lambdas.clip(*bounds))
