"""A null model, and the directions along which a score test compares it with the fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import Source
from splinenet.fitting.fit import Fit
from splinenet.fitting.passes import LikelihoodPass
from splinenet.formula import Batch
from splinenet.inference.directions import order_directions
from splinenet.linalg.factorization import DenseCholesky
from splinenet.posterior.profile import Profile

_LINE_WEIGHT = 0.25  # relative to the smoothest function of the ranks
_MAX_PASSES = 20
_STEP_TOLERANCE = 0.1  # in squared standard errors; the test itself takes the last step


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """The coordinates of `profile` lie in the span of `null_space`, within that of `space`.

    The spans are given as columns. `sample` has the distribution of the covariates. With
    `includes_lines`, a penalized term's unpenalized functions are tested as directions of their
    own, because a straight line in a skewed covariate is not smooth in its ranks.
    """

    profile: Profile
    null_space: Floats
    space: Floats
    sample: Batch
    includes_lines: bool = False

    @classmethod
    def from_profile(cls, profile: Profile, sample: Batch) -> Hypothesis:
        """Return the hypothesis that all the coordinates are zero."""
        identity = np.eye(len(profile.indices))
        return cls(profile, identity[:, :0], identity, sample, includes_lines=True)

    @cached_property
    def null_directions(self) -> Floats:
        return self.profile.extend_directions(self.null_space[:, :0], self.null_space)

    @cached_property
    def weighted_directions(self) -> tuple[Floats, Floats]:
        """The tested directions, of unit information, and weights that favor the smooth ones."""
        profile = self.profile
        tested = profile.extend_directions(self.null_directions, self.space)
        directions, weights = order_directions(profile, tested, self.sample)
        is_free = profile.posterior.reparameterization.roughness[profile.indices] == 0
        if not self.includes_lines or is_free.all():
            return directions, weights
        lines = profile.extend_directions(tested[:, :0], np.eye(len(is_free))[:, is_free])
        return np.hstack([lines, directions]), np.append([_LINE_WEIGHT] * lines.shape[1], weights)

    @property
    def is_empty(self) -> bool:
        """Whether the other terms leave no information on any tested direction."""
        return not len(self.weighted_directions[1])

    @cached_property
    def removed_coef(self) -> Floats:
        """The coordinates of the fit less those of the null model, by one Newton step."""
        profile, posterior, fixed = self.profile, self.profile.posterior, self.null_directions
        tested = posterior.unconstrained_coef[profile.indices] - fixed @ (profile.score @ fixed)
        return posterior.coef - posterior.unconstrained_coef + tested @ profile.projection

    @property
    def squared_step(self) -> float:
        """The weighted sum of squares of the change that `removed_coef` makes to the predictor."""
        step = self.removed_coef
        return float(step @ self.profile.posterior.hessian.multiply_gram(step))

    def compute_absorbed_squares(self, products: Floats) -> Floats:
        """Return a' H^-1 a for the null model's Hessian H, and each column a of `products`."""
        profile, posterior = self.profile, self.profile.posterior
        products = posterior.reparameterization.restrict_rows(products)
        solution, tested = posterior.hessian.solve(products), profile.projection @ products
        squares = np.einsum("ij,ij->j", products, solution)
        squares -= np.einsum("ij,ij->j", tested, solution[profile.indices])
        return squares + np.sum((self.null_directions.T @ tested) ** 2, axis=0)

    def refit_null(self, fit: Fit, source: Source) -> Hypothesis:
        """Return the hypothesis with the working weights of the null model, at the same smoothing.

        If the first step leaves the family's range, the weights stay those of the fit.
        """
        if fit.design.is_absorbed:
            return self
        current, posterior, indices = self, self.profile.posterior, self.profile.indices
        coordinates, penalty = posterior.reparameterization, posterior.penalty
        least = np.inf
        coef = posterior.coef - self.removed_coef
        for _ in range(_MAX_PASSES):
            expanded = coordinates.expand_rows(coef)
            likelihood = LikelihoodPass(fit.design, fit.family, expanded, 1.0, False, expected=True)
            moments = likelihood.run_on(source).moments
            deviance = float(moments.rss + self.profile.penalty @ coef**2)
            if not (deviance < least and np.isfinite(moments.gram.trace())):
                if current is self:
                    break
                coef = (coef + current.profile.posterior.coef) / 2
                continue
            hessian = DenseCholesky(coordinates.restrict_matrix(moments.gram), penalty)
            step = hessian.solve(coordinates.restrict_rows(moments.score) - penalty * coef)
            moved = replace(posterior, coef=coef, unconstrained_coef=coef + step, hessian=hessian)
            current, least = replace(self, profile=Profile.from_indices(moved, indices)), deviance
            if current.squared_step < _STEP_TOLERANCE * posterior.scale:
                break
            coef = coef - current.removed_coef
        return current
