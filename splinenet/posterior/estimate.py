"""The solver's result, from which profiles and covariances are derived."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.design.design import Design
from splinenet.design.marginal import MarginalCoordinates
from splinenet.design.reparameterization import Reparameterization
from splinenet.linalg.factorization import Factorization
from splinenet.posterior.cones import Cone, make_cones
from splinenet.posterior.sandwich import Sandwich
from splinenet.terms import Component


class Adjustment(NamedTuple):
    """A test's variance factor and degrees of freedom, which allow for estimated random effects."""

    factor: Any
    df: Any


class JointEstimate(NamedTuple):
    """The attributes of an `Estimate` with the coordinates of its eliminated factor."""

    reparameterization: Reparameterization
    coef: Floats
    unconstrained_coef: Floats
    edf: Floats
    hessian: Factorization


@dataclass(frozen=True, eq=False)
class Estimate:
    """The penalized coefficients and their Hessian, in the coordinates of `reparameterization`.

    Attributes
    ----------
    coef, unconstrained_coef, edf
        Each coordinate's estimate, its value without any `shape=`, and its degrees of freedom.
    hessian
        X'WX + S, for the expected information W at a scale of 1.
    smoothing
        The smoothing parameters, named by ``reparameterization.labels``.
    scale, scale_df
        The dispersion, and its degrees of freedom, which are infinite if it is fixed.
    score_rounding
        A score of unit information that is smaller than this is rounding error.
    unsupported_root
        A root of the variance, in the design's columns, along directions that no row informs.
    sandwich
        If there is one, its meat replaces ``scale * X'WX`` in the covariance.
    is_constrained
        Whether the covariances and the tests allow for the terms' shapes.
    joint
        With an eliminated factor, the other attributes have only the dense coordinates, with the
        levels integrated out, and this has all.
    """

    design: Design
    reparameterization: Reparameterization
    coef: Floats
    unconstrained_coef: Floats
    edf: Floats
    hessian: Factorization
    smoothing: Floats
    scale: float
    scale_df: float
    score_rounding: float = 0.0
    unsupported_root: Floats | None = field(default=None, repr=False)
    sandwich: Sandwich | None = None
    is_constrained: bool = False
    joint: JointEstimate | None = None

    def eliminate_levels(self) -> Self:
        """Return the estimate in its dense coordinates, with the present ones as `joint`."""
        if (elimination := self.hessian.elimination) is None:
            return self
        joint = JointEstimate(*(getattr(self, name) for name in JointEstimate._fields))
        dense = self.hessian.dense_indices
        return replace(
            self,
            reparameterization=MarginalCoordinates.from_joint(self.reparameterization, elimination),
            coef=self.coef[dense],
            unconstrained_coef=self.unconstrained_coef[dense],
            edf=self.edf[dense],
            hessian=self.hessian.marginal,
            joint=joint,
        )

    def restore_levels(self) -> Self:
        """Invert `eliminate_levels`. A sandwich stays in the dense coordinates."""
        return self if self.joint is None else replace(self, joint=None, **self.joint._asdict())

    def expand_coef(self, coef: Floats) -> Floats:
        """Return the design's coefficients for `coef`, with the levels' estimates given those."""
        if (joint := self.joint) is None:
            return self.reparameterization.expand_rows(coef)
        change = joint.hessian.elimination.expand_rows(coef - self.coef)
        return joint.reparameterization.expand_rows(joint.coef + change)

    @cached_property
    def total_edf(self) -> float:
        return float((self.joint or self).edf.sum())

    @property
    def df(self) -> float:
        """The degrees of freedom of the covariance."""
        return self.scale_df if self.sandwich is None else self.sandwich.df

    @cached_property
    def penalty(self) -> Floats:
        """The diagonal of S."""
        return self.smoothing @ self.reparameterization.penalties

    @cached_property
    def level_penalty(self) -> Floats:
        """The part of the Gram matrix that comes from the penalty of an eliminated factor."""
        if self.joint is None:
            return np.zeros((len(self.coef),) * 2)
        elimination = self.joint.hessian.elimination
        identity = np.eye(elimination.penalty.shape[1])
        return elimination.sum_products(elimination.penalty[:, :, None] * identity)

    @cached_property
    def prior_information(self) -> Floats:
        """The part of the Hessian that no row supplies, which a sandwich therefore adds."""
        return np.diag(self.penalty) + self.level_penalty

    @cached_property
    def score(self) -> Floats:
        """X'W times the working residuals."""
        change = self.unconstrained_coef - self.coef
        return self.penalty * self.unconstrained_coef + self.hessian.multiply_gram(change)

    @property
    def reference_df(self) -> float:
        """tr(2F - FF), for the matrix F that shrinks the unpenalized coefficients."""
        penalized = np.flatnonzero(self.penalty)
        shrinkage = self.hessian.get_inverse_block(penalized, penalized) * self.penalty[penalized]
        df = float(len(self.coef) - np.sum(shrinkage * shrinkage.T))  # I - F is `shrinkage`
        if self.joint is None:
            return df
        levels = np.delete(self.joint.edf, self.joint.hessian.dense_indices)
        return df + float(levels @ (2 - levels))  # as if they were uncorrelated

    @cached_property
    def cones(self) -> dict[str, Cone]:
        """The constraints of each component that has a shape, by label."""
        return make_cones(self.design, self.reparameterization) if self.is_constrained else {}

    def adjust_solved(self, solved: Floats) -> Adjustment:
        """Return that of the model's F test, given H^-1 times its whitened contrasts."""
        return Adjustment(1.0, self.scale_df)

    def get_indices(self, component: Component) -> Ints:
        """Return the indices in `coef` that belong to a component."""
        index = self.design.components.index(component)
        return np.flatnonzero(self.reparameterization.component_indices == index)

    def get_edf(self, component: Component) -> float:
        estimate, index = self.joint or self, self.design.components.index(component)
        return float(estimate.edf[estimate.reparameterization.get_span(index)].sum())
