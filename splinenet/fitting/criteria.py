"""The criteria that the optimizer minimizes, with two derivatives in the log smoothing parameters.

Write V for the inverse of X'WX + S, s_j for the diagonal of lambda_j S_j, and B_j = s_j * b.
Then db / d log lambda_j = -V B_j, and every trace is an elementwise product. The parameters of
`splinenet.fitting.correlations` follow the log smoothing parameters.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.fitting import correlations
from splinenet.fitting.quadratic import Solution
from splinenet.linalg.chunks import RowForm
from splinenet.posterior.covariances import Covariance, expand_inverse

# Near a variance of zero, the average information vanishes sooner than the gradient.
_MAX_APPROXIMATE_STEP = 4.0

type Derivatives = tuple[Floats, Floats]  # a gradient and a Hessian


class _Outer(NamedTuple):
    """A scalar function's value, its slope, and its second derivative divided by its slope."""

    value: float
    slope: float
    relative_curvature: float = 0.0

    def apply_chain_rule(self, gradient: Floats, hessian: Floats) -> Derivatives:
        outer_product = (self.relative_curvature * gradient)[:, None] * gradient
        return self.slope * gradient, self.slope * (hessian + outer_product)


class _Directions(NamedTuple):
    """For each parameter, a row of B, of B V, and of the dense part of the penalty's derivative.

    The Hessian's rows at `approximate` are from the average information, which needs no block of V
    between two levels. `changes` has t_j with B_j = -S t_j for those, and their `penalties` are 0.
    """

    penalty_gradients: Floats
    coef_gradients: Floats
    penalties: Floats
    approximate: Ints
    changes: Floats

    @classmethod
    def from_solution(cls, solution: Solution) -> _Directions:
        model, penalties = solution.model, solution.dense_penalties
        gradients = solution.lambdas[:, None] * model.penalties * solution.coef
        approximate, changes = np.empty(0, int), gradients[:0]
        if model.correlated or not solution.dense_rows.all():
            shears = correlations.compute_shear_changes(solution)
            is_exact = np.append(solution.dense_rows, np.zeros(len(shears), bool))
            for effects in model.correlated:
                is_exact[effects.penalty_rows] = False
            approximate = np.flatnonzero(~is_exact)
            gradients = np.vstack([gradients, -solution.penalty * shears])
            changes = -gradients[approximate] / np.where(model.penalized, solution.penalty, 1.0)
            penalties = np.pad(penalties, [(0, len(shears)), (0, 0)]) * is_exact[:, None]
        coef_gradients = solution.hessian.solve(gradients.T).T
        return cls(gradients, coef_gradients, penalties, approximate, changes)

    def replace_approximate(self, hessian: Floats, columns: Floats | float) -> Floats:
        if len(self.approximate):
            hessian[:, self.approximate] = hessian.T[:, self.approximate] = columns
        return hessian


def _differentiate_linear(solution: Solution, u: Floats, directions: _Directions) -> Derivatives:
    """Differentiate u'b for a fixed u."""
    gradient, dense = -directions.coef_gradients @ u, solution.hessian.dense_indices
    weighted = directions.penalties * solution.hessian.solve(u)[dense]
    cross = weighted @ directions.coef_gradients[:, dense].T
    return gradient, directions.replace_approximate(cross + cross.T + np.diag(gradient), 0.0)


def _compute_misfit(solution: Solution, deviance: float, df: float) -> _Outer:
    """Return a deviance's contribution to a criterion, with the scale given or profiled out."""
    model = solution.model
    if model.scale is not None:
        return _Outer(deviance / (2 * model.scale), 1 / (2 * model.scale))
    deviance = max(deviance, 0.0) + model.floor
    return _Outer(df / 2 * np.log(deviance), df / (2 * deviance), -1 / deviance)


class Criterion(ABC):
    """A function of a `Solution` on the scale of a negative log-likelihood."""

    @abstractmethod
    def _compute_value(self, solution: Solution) -> float: ...

    @abstractmethod
    def _compute_derivatives(self, solution: Solution, directions: _Directions) -> Derivatives: ...

    @abstractmethod
    def make_weight_sensitivity(self, solution: Solution) -> RowForm:
        """Return the function that gives the derivative in each row's working weight."""

    def compute_value(self, solution: Solution) -> float:
        model, value = solution.model, self._compute_value(solution)
        if model.weight_gradient is None:
            return value
        return value + float(model.weight_gradient @ (solution.coef - model.anchor))

    def compute_derivatives(self, solution: Solution) -> Derivatives:
        directions = _Directions.from_solution(solution)
        gradient, hessian = self._compute_derivatives(solution, directions)
        if solution.model.weight_gradient is not None:
            extra = _differentiate_linear(solution, solution.model.weight_gradient, directions)
            gradient, hessian = gradient + extra[0], hessian + extra[1]
        if len(rows := directions.approximate):
            correlations.add_boundary_curvature(solution, gradient, hessian)
            least = np.abs(gradient[rows]) / _MAX_APPROXIMATE_STEP
            hessian[rows, rows] = np.maximum(hessian[rows, rows], least)
        return gradient, hessian


class Reml(Criterion):
    """The negative log restricted likelihood: the misfit, plus (log|H| - log|S|+) / 2.

    Without `QuadraticModel.is_restricted`, H is that of the penalized coordinates alone. A model
    without a penalty has the plain likelihood, as in a GLM.
    """

    def _compute_misfit(self, solution: Solution) -> _Outer:
        model, deviance = (
            solution.model,
            solution.deviance + float(solution.coef**2 @ solution.penalty),
        )
        return _compute_misfit(solution, deviance, model.row_count - model.integrated_count)

    def _compute_value(self, solution: Solution) -> float:
        value, penalty = self._compute_misfit(solution).value, solution.penalty
        if len(solution.log_lambdas):
            log_penalty = np.log(penalty[solution.model.penalized]).sum()
            value += (solution.laplace_hessian.log_determinant - log_penalty) / 2
        return float(value)

    def _compute_derivatives(self, solution: Solution, directions: _Directions) -> Derivatives:
        penalty_gradients, coef_gradients, penalties, approximate, changes = directions
        roughness, traces = penalty_gradients @ solution.coef, -solution.penalty_edf
        curvature = np.diag(roughness) - 2 * coef_gradients @ penalty_gradients.T
        if len(approximate):
            traces = np.append(traces, correlations.compute_shear_traces(solution))
            information = -coef_gradients @ (solution.model.gram @ changes.T)
            directions.replace_approximate(curvature, information)
        gradient, hessian = self._compute_misfit(solution).apply_chain_rule(roughness, curvature)
        marginal = solution.laplace_hessian.marginal
        shares = penalties / np.where(marginal.diagonal > 0, marginal.diagonal, 1.0)
        squares = shares @ shares.T - penalties @ (marginal.inverse**2) @ penalties.T
        squares = directions.replace_approximate(np.diag(traces) + squares, 0.0)
        return gradient + traces / 2, hessian + squares / 2

    def make_weight_sensitivity(self, solution: Solution) -> RowForm:
        hessian = solution.laplace_hessian
        return expand_inverse(solution.model.get_coordinates(), hessian, 0.5).compute_row_variances


class Gcv(Criterion):
    """n / 2 times the log of RSS / (n - edf)^2, or Mallows' criterion when the scale is given."""

    def _compute_complexity(self, solution: Solution) -> _Outer:
        edf, row_count = float(solution.hessian.edf.sum()), solution.model.row_count
        if solution.model.scale is not None:
            return _Outer(edf, 1.0)
        df = max(row_count - edf, 1e-8)
        return _Outer(-row_count * np.log(df), row_count / df, 1 / df)

    def _compute_value(self, solution: Solution) -> float:
        misfit = _compute_misfit(solution, solution.deviance, solution.model.row_count)
        return float(misfit.value + self._compute_complexity(solution).value)

    def _compute_derivatives(self, solution: Solution, directions: _Directions) -> Derivatives:
        model, penalties = solution.model, directions.penalties
        coef_gradients = directions.coef_gradients
        inverse, score = solution.hessian.inverse, solution.penalty * solution.coef
        gradient, hessian = _differentiate_linear(solution, -2 * score, directions)
        hessian += 2 * coef_gradients @ model.gram @ coef_gradients.T
        misfit = _compute_misfit(solution, solution.deviance, model.row_count)
        gradient, hessian = misfit.apply_chain_rule(gradient, hessian)
        sandwich = inverse - solution.hessian.compute_sandwich(solution.penalty)  # V X'WX V
        edf_gradient = -penalties @ sandwich.diagonal()
        edf_hessian = np.diag(edf_gradient) + 2 * penalties @ (inverse * sandwich) @ penalties.T
        extra = self._compute_complexity(solution).apply_chain_rule(edf_gradient, edf_hessian)
        return gradient + extra[0], hessian + extra[1]

    def make_weight_sensitivity(self, solution: Solution) -> RowForm:
        sandwich = solution.hessian.compute_sandwich(solution.penalty)
        return Covariance(
            solution.model.get_coordinates().expand_matrix(sandwich)
        ).compute_row_variances
