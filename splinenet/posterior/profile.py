"""The information on some coordinates after all the others have been profiled out.

Every test starts here. For a family other than the Gaussian, the data are the weighted
least-squares problem of the last iteration.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.linalg.rank import WHITENING_TOLERANCE, compute_whitening, decompose_rank
from splinenet.posterior.estimate import Adjustment, Estimate
from splinenet.splines.penalty import compute_roughness_root, diagonalize_root
from splinenet.terms import Component

_LOG_STEP = 0.1
_SINGULAR_TOLERANCE = 1e-12  # a smaller singular value, relative to the largest, is rounding error


def _decompose_scaled(matrix: Floats, squares: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """Return the non-zero eigenvalues of D matrix D, largest first, and D times the eigenvectors.

    D is the diagonal matrix of `scales`, and `squares` is as for `compute_whitening`.
    """
    if len(scales) and scales.min() == scales.max():
        values, vectors = np.linalg.eigh(matrix * scales[0] ** 2)
        order = np.flatnonzero(values > WHITENING_TOLERANCE * squares.max() * scales[0] ** 2)[::-1]
    else:
        # With uneven knots, the eigenvalues are accurate only as singular values of a root.
        root = scales[:, None] * (matrix @ compute_whitening(matrix, squares))
        vectors, singular, _ = np.linalg.svd(root, full_matrices=False)
        values, order = (
            singular**2,
            np.flatnonzero(singular > _SINGULAR_TOLERANCE * singular.max(initial=0)),
        )
    return values[order], vectors[:, order] * scales[:, None]


def _get_block(posterior: Estimate, component: Component, indices: Ints) -> Floats:
    block = posterior.reparameterization.get_block(posterior.design.components.index(component))
    return block[:, posterior.get_indices(component).searchsorted(indices)]


class Spectrum(NamedTuple):
    """Uncorrelated directions of unit information, the `free_count` unpenalized ones first.

    The others run from smooth to rough, and a prior variance tau retains the share
    tau g / (1 + tau g) of each, for g in `gains`.
    """

    directions: Floats
    free_count: int
    gains: Floats


def scan_penalties(squares: Floats, gains: Floats) -> tuple[Floats, Floats]:
    """Return tau g for penalties evenly spaced in log tau, and twice each log likelihood ratio.

    `squares` are the squared standardized scores of the penalized directions, and the ratio is
    against an infinite penalty.
    """
    least = np.log(0.01 / np.linalg.norm(gains))
    greatest = np.log((squares.max() + 10) / gains[-1])
    step = max(_LOG_STEP, (greatest - least) / 1000)
    odds = np.exp(np.arange(least, greatest + step, step))[:, None] * gains
    return odds, odds / (1 + odds) @ squares - np.log1p(odds).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Profile[E: Estimate]:
    """The coordinates at `indices`, unpenalized, beside others that keep `penalty`.

    `projection` removes from a score what the other coordinates account for.
    """

    posterior: E
    indices: Ints
    projection: Floats
    penalty: Floats

    @classmethod
    def from_indices(cls, posterior: E, indices: Ints) -> Profile[E]:
        """Leave the other coordinates penalized as in the fit."""
        rows, penalty = posterior.hessian.get_inverse_block(indices), posterior.penalty.copy()
        units = 1 / np.sqrt(rows[:, indices].diagonal())[:, None]
        projection = units * np.linalg.solve(rows[:, indices] * units * units.T, rows * units)
        penalty[indices] = 0.0
        return cls(posterior, indices, projection, penalty)

    @property
    def edf(self) -> float:
        return float(self.posterior.edf[self.indices].sum())

    def get_block(self, component: Component) -> Floats:
        """Return the B-spline coefficients of the coordinates, which belong to `component`."""
        return _get_block(self.posterior, component, self.indices)

    @cached_property
    def gram(self) -> Floats:
        """The information that these coordinates would have alone."""
        return self.posterior.hessian.get_gram_block(self.indices, self.indices)

    @cached_property
    def information(self) -> Floats:
        information = self.projection @ self.posterior.hessian.get_gram_block(self.indices).T
        return (information + information.T) / 2

    @cached_property
    def fitted_score(self) -> Floats:
        """The score at the fitted coefficients."""
        return self.projection @ (self.posterior.score - self.penalty * self.posterior.coef)

    @cached_property
    def score(self) -> Floats:
        """The score at zero."""
        return self.information @ self.posterior.coef[self.indices] + self.fitted_score

    @cached_property
    def ordered_directions(self) -> Floats:
        """Uncorrelated directions of unit information, each adding a more penalized coordinate."""
        order = np.argsort(self.posterior.penalty[self.indices], kind="stable")
        information, squares = self.information[order[:, None], order], self.gram.diagonal()[order]
        rank = decompose_rank(information, WHITENING_TOLERANCE, squares=squares)
        return rank.compute_whitening()[np.argsort(order)]

    def compute_scores(self, directions: Floats) -> Floats:
        """Return the score along directions of unit information, with rounding error as zero."""
        scores = self.score @ directions
        return scores * (np.abs(scores) > self.posterior.score_rounding)

    def expand_directions(self, directions: Floats) -> Floats:
        """Return the design's coefficients of directions, less their projection on the others."""
        return self.posterior.reparameterization.expand_rows(self.projection.T @ directions)

    def adjust_test(self, directions: Floats) -> Adjustment:
        """Return the adjustment of the model's test along `directions`."""
        return self.posterior.adjust_solved(self.projection.T @ directions)

    def compute_robust_covariance(self, directions: Floats) -> Floats | None:
        """Return the sandwich covariance of the score along some directions, if there is one."""
        if (sandwich := self.posterior.sandwich) is None:
            return None
        rows = directions.T @ self.projection
        bias = (
            self.posterior.scale
            * (rows * self.penalty + rows @ self.posterior.level_penalty)
            @ rows.T
        )
        return rows @ sandwich.meat @ rows.T * sandwich.small_sample_correction + bias

    def extend_directions(self, directions: Floats, more: Floats) -> Floats:
        """Return the uncorrelated directions of unit information that `more` adds."""
        squares = np.vecdot(more.T, more.T @ self.gram)
        more = more - directions @ (directions.T @ self.information @ more)
        return more @ compute_whitening(more.T @ self.information @ more, squares)

    def _iter_plain_penalties(self, rough: Ints) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Diagonalize the plain penalty of each curve whose own penalty was fitted to the data.

        Yield the positions in `rough` of its coordinates, their rotation and the diagonal.
        """
        posterior, indices = self.posterior, self.indices[rough]
        owners = posterior.reparameterization.component_indices[indices]
        for index in np.unique(owners):
            component = posterior.design.components[index]
            if len(bases := component.term.bases) == 1 and bases[0].prior is not None:
                positions = np.flatnonzero(owners == index)
                block = _get_block(posterior, component, indices[positions])
                yield positions, *diagonalize_root(compute_roughness_root(bases[0]) @ block)

    @cached_property
    def spectrum(self) -> Spectrum:
        """The Demmler-Reinsch basis of the plain penalties, which the response has no part in."""
        reparameterization, information = self.posterior.reparameterization, self.information
        roughness = reparameterization.roughness[self.indices]
        free, rough = roughness == 0, np.flatnonzero(roughness)
        lines = self.extend_directions(np.empty((len(free), 0)), np.eye(len(free))[:, free])
        shared = lines.T @ information[:, rough]
        residual = information[rough[:, None], rough] - shared.T @ shared
        # Each component gets the same weight, whatever the units of its penalty.
        components = reparameterization.component_indices[self.indices[rough]]
        variances, squares = 1 / roughness[rough], self.gram.diagonal()[rough]
        plain_penalties = list(self._iter_plain_penalties(rough))
        for at, axes, diagonal in plain_penalties:
            residual[at] = axes.T @ residual[at]
            residual[:, at] = residual[:, at] @ axes
            gram = self.gram[np.ix_(rough[at], rough[at])]
            variances[at], squares[at] = 1 / diagonal, np.sum(axes * (gram @ axes), axis=0)
        totals = np.bincount(components, variances * squares)[components]
        scales = np.sqrt(variances / np.where(totals > 0, totals, np.inf))
        gains, rotation = _decompose_scaled(residual, squares, scales)
        for at, axes, _ in plain_penalties:
            rotation[at] = axes @ rotation[at]
        curves = -lines @ (shared @ rotation)
        curves[rough] += rotation
        return Spectrum(np.hstack([lines, curves / np.sqrt(gains)]), lines.shape[1], gains)

    def compute_concurvity(self, baseline: Floats) -> float:
        """Return the share of the component's sum of squares that the others could supply.

        Sums of squares are taken about the columns of `baseline`, which are combinations of the
        coordinates: under the working weights, a centered smooth is correlated with a constant.
        """
        coef = self.posterior.coef[self.indices]
        coef = coef / (np.abs(coef).max(initial=0) or 1)
        products = self.posterior.hessian.multiply_gram(baseline)
        explained = coef @ products[self.indices] @ compute_whitening(baseline.T @ products)
        total = coef @ self.gram @ coef - explained @ explained
        return (
            float(np.clip(1 - coef @ self.information @ coef / total, 0, 1)) if total > 0 else 0.0
        )
