"""A quadratic model of the deviance, and its penalized minimizer."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from splinenet.arrays import Floats, Mask
from splinenet.design.reparameterization import CorrelatedEffects, Reparameterization
from splinenet.linalg.elimination import factorize_gram
from splinenet.linalg.factorization import Factorization

# Relative to the Gram matrix's diagonal. A penalized coordinate with no data and almost no
# penalty, as in the gap before an outlier, would otherwise be determined by rounding.
_RIDGE = 1e-12
INFINITE_PENALTY = 1e200  # above any information, which `MAX_MAGNITUDE` limits


def compute_ridge(gram: Floats, penalized: Mask) -> Floats:
    return _RIDGE * np.abs(gram.diagonal()) * penalized


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    """D(b) = deviance - 2 score'd + d' gram d, for d = b - anchor.

    Attributes
    ----------
    gram
        An array, or a `BlockGram`.
    penalties
        Row j is the diagonal of the penalty that the smoothing parameter lambda_j multiplies.
    scale
        The dispersion, or None to profile it out.
    floor
        A deviance below this is rounding error.
    weight_gradient
        The derivative of the criterion in b that comes from the dependence of `gram` on b.
    floor_gram
        What the Laplace approximation adds to `gram`: see `splinenet.fitting.passes.apply_floor`.
    is_restricted
        Whether the likelihood integrates over the unpenalized coordinates, or else maximizes.
    coordinates
        The coordinates of b, or None for a model that is derived from another.
    """

    gram: Any
    score: Floats
    deviance: float
    anchor: Floats
    penalties: Floats
    row_count: int
    scale: float | None = None
    floor: float = 0.0
    weight_gradient: Floats | None = None
    floor_gram: Any = None
    coordinates: Reparameterization | None = None
    is_restricted: bool = True

    @property
    def integrated_count(self) -> int:
        """The number of unpenalized coordinates that the likelihood integrates over."""
        return int((~self.penalized).sum()) * self.is_restricted

    @property
    def correlated(self) -> list[CorrelatedEffects]:
        return [] if self.coordinates is None else self.coordinates.correlated

    def get_coordinates(self) -> Reparameterization:
        assert self.coordinates is not None
        return self.coordinates

    @cached_property
    def laplace_gram(self) -> Any:
        return self.gram if self.floor_gram is None else self.gram + self.floor_gram

    @cached_property
    def penalized(self) -> Mask:
        return self.penalties.sum(axis=0) > 0

    @cached_property
    def ridge(self) -> Floats:
        return compute_ridge(self.gram, self.penalized)

    @cached_property
    def base(self) -> Floats:
        """The anchor's unpenalized part. Solving for b less this keeps a large mean exact."""
        return self.anchor * ~self.penalized

    @cached_property
    def right_side(self) -> Floats:
        change = self.anchor - self.base
        return self.score + self.gram @ change if change.any() else self.score

    def compute_deviance(self, coef: Floats) -> float:
        change = coef - self.anchor
        return float(self.deviance + change @ (self.gram @ change - 2 * self.score))


class Solution:
    """The minimizer `coef` of D(b) + b'Sb at the given log smoothing parameters.

    `penalty` is the diagonal of S, and `hessian` is G + S, factored. It reuses what is unchanged
    in `last`.
    """

    def __init__(
        self, model: QuadraticModel, log_lambdas: Floats, last: Solution | None = None
    ) -> None:
        self.model, self.log_lambdas, self.lambdas = model, log_lambdas, np.exp(log_lambdas)
        self.penalty = self.lambdas @ model.penalties + model.ridge
        self.hessian: Factorization = factorize_gram(
            model.gram, self.penalty, last.hessian if last else None
        )
        self._last_laplace = vars(last).get("laplace_hessian") if last else None

    @cached_property
    def coef(self) -> Floats:
        return self.model.base + self.hessian.solve(self.model.right_side)

    @cached_property
    def deviance(self) -> float:
        return self.model.compute_deviance(self.coef)

    @cached_property
    def laplace_hessian(self) -> Factorization:
        """The Hessian whose determinant is in the restricted likelihood."""
        model = self.model
        if model.floor_gram is None and model.is_restricted:
            return self.hessian
        last, self._last_laplace, penalty = self._last_laplace, None, self.penalty
        if not model.is_restricted:  # this adds a constant to the determinant of the other block
            penalty = np.where(model.penalized, penalty, INFINITE_PENALTY)
        return factorize_gram(model.laplace_gram, penalty, last)

    @cached_property
    def penalty_edf(self) -> Floats:
        """The degrees of freedom that each penalty could still remove."""
        model = self.model
        shares = self.laplace_hessian.unclipped_edf / np.where(model.penalized, self.penalty, 1.0)
        return self.lambdas * (model.penalties @ shares)

    @cached_property
    def dense_penalties(self) -> Floats:
        """Row j is the diagonal of lambda_j S_j, without the eliminated coordinates."""
        return self.lambdas[:, None] * self.model.penalties[:, self.hessian.dense_indices]

    @cached_property
    def dense_rows(self) -> Mask:
        """Marks the penalties that are not those of the eliminated factor."""
        return self.dense_penalties.any(axis=1) | (self.hessian.elimination is None)

    def eliminate_levels(self) -> Solution:
        """Return the solution in the dense coordinates, with the levels' penalties held fixed."""
        model, hessian, dense = self.model, self.hessian, self.hessian.dense_indices
        if (elimination := hessian.elimination) is None:
            return self
        shrinkage = self.penalty * model.anchor
        shrinkage[dense] = 0.0
        score = model.score - shrinkage
        gradient, laplace = model.weight_gradient, self.laplace_hessian
        marginal = QuadraticModel(
            elimination.complement,
            elimination.restrict_rows(score),
            model.deviance + shrinkage @ model.anchor - score @ elimination.solve_levels(score),
            model.anchor[dense],
            model.penalties[:, dense][self.dense_rows],
            model.row_count - int(np.sum(elimination.penalty == 0)) * model.is_restricted,
            model.scale,
            model.floor,
            None if gradient is None else elimination.restrict_rows(gradient),
            None if laplace is hessian else laplace.marginal.gram - elimination.complement,
            is_restricted=model.is_restricted,
        )
        return Solution(marginal, self.log_lambdas[self.dense_rows])

    def replace_dense_smoothing(self, marginal: Solution) -> Solution:
        """Invert `eliminate_levels`, for a solution of its model at other smoothing parameters."""
        log_lambdas = self.log_lambdas.copy()
        log_lambdas[self.dense_rows] = marginal.log_lambdas
        return Solution(self.model, log_lambdas, self)

    def with_scale(self, scale: float | None) -> Solution:
        """Return this solution for another dispersion, which changes only its criterion."""
        solution = copy.copy(self)
        solution.model = copy.copy(self.model)
        vars(solution.model)["scale"] = scale
        return solution
