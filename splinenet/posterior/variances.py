"""The covariances of the random terms, and the restricted likelihood's information on them.

A level's covariance is the scale times a sum of phi_j D_j, for fixed symmetric D_j. With V the
inverse Hessian and S the penalty, P = S - S V S on the random coordinates. The expected information
is tr(P D_j P D_k) / 2, and tr(P D_j) / 2 with the log of the scale. It is regular where a variance
is zero. The smoothing parameters of the other terms are held fixed.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.linalg.rank import compute_whitening
from splinenet.posterior.estimate import Adjustment, Estimate
from splinenet.terms import Term

_MAX_ADJUSTED_LEVELS = 1_000  # estimating the variances of more adds under 0.5% to a variance


class LevelPrior(NamedTuple):
    """The prior of one level of a random term, in the solver's coordinates.

    `indices` has a row of coordinates for each level, and `level_map` gives a level's coefficients.
    `variances` are relative to the scale. `directions` has each D_j.
    """

    term: Term
    indices: Ints
    level_map: Floats
    variances: Floats
    directions: Floats

    def compute_covariance(self, scale: float) -> Floats:
        """Return the covariance of a level's coefficients."""
        return scale * (self.level_map * self.variances) @ self.level_map.T


def list_level_priors(posterior: Estimate) -> list[LevelPrior]:
    """Return the prior of each random term, with `indices` among all coordinates."""
    coordinates, priors = (posterior.joint or posterior).reparameterization, []
    for index, component in enumerate(posterior.design.components):
        if not (term := component.term).is_random:
            continue
        span, level_map = coordinates.get_span(index), coordinates.maps[index]
        indices = np.arange(span.start, span.stop).reshape(term.level_count, -1)
        penalties, identity = coordinates.penalties[:, indices[0]], np.eye(indices.shape[1])
        own = penalties[penalties.any(axis=1)]
        directions = [np.diag((row > 0) / np.where(row > 0, row, 1.0)) for row in own]
        for slots in term.correlated_slots:
            pairs = combinations_with_replacement(identity[slots], 2)
            directions += [np.outer(a, b) + np.outer(b, a) for a, b in pairs if not a @ b]
        variances = 1 / (posterior.smoothing @ penalties)
        level_map = identity if level_map is None else level_map
        priors.append(LevelPrior(term, indices, level_map, variances, np.array(directions)))
    return priors


def _apply_direction(direction: Floats, array: Floats) -> Floats:
    """Multiply `array`, whose rows are the coordinates level by level, by the repeated D_j."""
    return (direction @ array.reshape(-1, len(direction), array.shape[1])).reshape(array.shape)


@dataclass(frozen=True, eq=False)
class VarianceModel:
    """The parameters phi of all `priors`, the eliminated ones first, and then the log scale."""

    posterior: Estimate

    @cached_property
    def priors(self) -> list[LevelPrior]:
        return sorted(list_level_priors(self.posterior), key=lambda p: not p.term.is_eliminated)

    @cached_property
    def _level_directions(self) -> Floats:
        """The D_j of the eliminated terms, in the coordinates of a whole level."""
        priors = [prior for prior in self.priors if prior.term.is_eliminated]
        width, start, padded = sum(len(prior.variances) for prior in priors), 0, []
        for prior in priors:
            ends = start, width - (start := start + len(prior.variances))
            padded.append(np.pad(prior.directions, [(0, 0), ends, ends]))
        return np.concatenate(padded) if padded else np.empty((0, 0, 0))

    @cached_property
    def _level_products(self) -> list[Floats]:
        """For each of those, the derivative of the Schur complement in phi_j, negated."""
        if not len(self._level_directions):
            return []
        assert self.posterior.joint is not None
        elimination = self.posterior.joint.hessian.elimination
        squares = elimination.penalty[:, :, None] * elimination.penalty[:, None]
        return [elimination.sum_products(squares * each) for each in self._level_directions]

    @cached_property
    def _dense_priors(self) -> list[tuple[Ints, Floats]]:
        """The dense coordinates and the `directions` of each term that is not eliminated."""
        posterior, priors = self.posterior, [p for p in self.priors if not p.term.is_eliminated]
        return [(posterior.get_indices(p.term.components[0]), p.directions) for p in priors]

    def _compute_level_information(self) -> tuple[Floats, Floats]:
        """Return twice the eliminated parameters' information with themselves and the scale."""
        assert self.posterior.joint is not None
        hessian, directions = self.posterior.joint.hessian, self._level_directions
        elimination, marginal = hessian.elimination, self.posterior.hessian
        penalty, width = elimination.penalty[:, :, None], directions.shape[1]
        own = penalty * (elimination.inverses @ elimination.gram.blocks)
        shared = penalty * hessian.shared_blocks * penalty.mT  # type: ignore[attr-defined]
        products = own.reshape(len(own), -1).T @ (own - 2 * shared).reshape(len(own), -1)
        products = products.reshape((width,) * 4)
        information = np.einsum("abcd,jbc,kda->jk", products, directions, directions, optimize=True)
        solved = np.array([marginal.solve(each) for each in self._level_products])
        information += np.einsum("jab,kba->jk", solved, solved, optimize=True)
        return information, np.tensordot(directions, (own - shared).sum(axis=0))

    @cached_property
    def information(self) -> Floats:
        posterior, hessian, first = (
            self.posterior,
            self.posterior.hessian,
            len(self._level_products),
        )
        count = sum(len(prior.directions) for prior in self.priors)
        doubled, weighted, start = np.zeros((count + 1, count + 1)), [], first
        if first:
            doubled[:first, :first], doubled[:first, -1] = self._compute_level_information()
        for indices, directions in self._dense_priors:
            rows = posterior.penalty[indices, None] * hessian.get_inverse_block(indices)
            projection = hessian.compute_projection(indices)
            crossed = [rows @ each @ rows.T for each in self._level_products]
            for index, direction in enumerate(directions, start):
                weighted.append((indices, own := _apply_direction(direction, projection)))
                doubled[index, -1] = own[:, indices].trace()
                doubled[:first, index] = [_apply_direction(direction, c).trace() for c in crossed]
                doubled[first : index + 1, index] = [
                    np.sum(own[:, others] * other[:, indices].T) for others, other in weighted
                ]
            start += len(directions)
        random_edf = sum(posterior.get_edf(prior.term.components[0]) for prior in self.priors)
        doubled[-1, -1] = posterior.scale_df + random_edf
        return (np.triu(doubled) + np.triu(doubled, 1).T) / 2

    @cached_property
    def root(self) -> Floats:
        """A root of the parameters' covariance. A fixed scale has none."""
        size = len(self.information) - bool(np.isinf(self.posterior.scale_df))
        root = compute_whitening(self.information[:size, :size])
        return np.pad(root, [(0, len(self.information) - size), (0, 0)])

    def _differentiate_covariance(self, solved: Floats, subscripts: str) -> list[Floats]:
        """Return the derivatives of c'Vc in each phi_j, given V c as the columns of `solved`."""
        pairs = [(solved, each @ solved) for each in self._level_products]
        for indices, directions in self._dense_priors:
            scores = self.posterior.penalty[indices, None] * solved[indices]
            pairs += [(scores, _apply_direction(each, scores)) for each in directions]
        return [np.einsum(subscripts, *pair, optimize=True) for pair in pairs]

    def _compute_inflations(self, solved: Floats) -> Floats:
        """Return the variance that estimating phi adds to each c'b, given V c as columns.

        This is Kenward and Roger's adjustment, which is zero in a balanced design.
        """
        hessian, priors, start = (
            self.posterior.hessian,
            self._dense_priors,
            len(self._level_products),
        )
        joint = self.posterior.joint
        if joint and len(joint.hessian.elimination.penalty) <= _MAX_ADJUSTED_LEVELS:
            hessian, solved = joint.hessian, joint.hessian.elimination.expand_rows(solved)
            priors, start = [(p.indices.ravel(), p.directions) for p in self.priors], 0
        if not (priors and solved.size):
            return np.zeros(solved.shape[1])
        changes = np.zeros((len(solved), solved.shape[1], self.root.shape[1]))
        for indices, directions in priors:
            scores = hessian.diagonal[indices, None] * solved[indices]
            parts = [_apply_direction(each, scores) for each in directions]
            roots = self.root[start : (start := start + len(parts))]
            changes[indices] = np.tensordot(parts, roots, (0, 0))
        flat = changes.reshape(len(changes), -1)
        projected = hessian.diagonal[:, None] * hessian.solve(hessian.multiply_gram(flat))
        return 2 * np.sum(changes * projected.reshape(changes.shape), axis=(0, 2)).clip(0)

    def _limit_df(self, numerator: Floats | float, noise: Floats | float) -> Floats:
        return np.clip(numerator / np.maximum(noise, 1e-300), 1, self.information[-1, -1] * 2)

    def adjust_each(self, contrasts: Floats) -> Adjustment:
        """Return the factor and Satterthwaite's df of each column, in the dense coordinates."""
        solved = self.posterior.hessian.solve(contrasts)
        variances = np.einsum("ij,ij->j", contrasts, solved)
        gradients = np.array([*self._differentiate_covariance(solved, "ij,ij->j"), variances])
        units = np.where(variances > 0, variances, 1.0)
        dfs = self._limit_df(2, np.sum((self.root.T @ gradients / units) ** 2, axis=0))
        return Adjustment(1 + self._compute_inflations(solved) / units, dfs)

    def adjust_joint(self, solved: Floats) -> Adjustment:
        """Return the mean factor and the denominator's df of an F test, given V c for whitened c.

        The df is the leading term of Kenward and Roger's, which depends only on the columns' span.
        """
        identity = np.eye(rank := solved.shape[1])
        gradients = np.array([*self._differentiate_covariance(solved, "ij,ik->jk"), identity])
        df = self._limit_df(2 * rank, np.sum(np.tensordot(self.root.T, gradients, 1) ** 2))
        return Adjustment(1 + float(self._compute_inflations(solved).mean()), float(df))
