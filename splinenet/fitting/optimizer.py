"""Minimize one criterion over the coefficients, smoothing parameters and family parameters.

Each pass over the rows gives a quadratic model, whose own optimum within a trust region is the
next trial point. A trial is accepted only if it does not raise the merit function: the criterion,
plus the error that comes from coefficients that have not yet converged. Usually that takes one
pass per iteration. Otherwise the trial's coefficients are refined, and if it is still worse, the
trust region shrinks.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.design.reparameterization import Reparameterization
from splinenet.families import Family
from splinenet.fitting.aliasing import scale_unsupported
from splinenet.fitting.correlations import rotate_model
from splinenet.fitting.criteria import Gcv, Reml
from splinenet.fitting.fit import Fit
from splinenet.fitting.objective import Evaluation, Objective
from splinenet.fitting.pinning import pin_smoothing
from splinenet.fitting.quadratic import Solution
from splinenet.fitting.rare_events import compute_min_log_lambdas
from splinenet.fitting.shapes import ShapeConstraints
from splinenet.fitting.smoothing import compute_newton_step, guess_log_lambdas, select_smoothing
from splinenet.fitting.start import estimate_by_moments, fit_levels_alone
from splinenet.formula import ModelSpec
from splinenet.linalg.factorization import Factorization
from splinenet.posterior.cones import make_cones
from splinenet.posterior.posterior import Posterior

_MAX_ITERATIONS = 200
_MAX_BACKTRACKS = 25
_MAX_REFINEMENTS = 40
_LOG_LAMBDA_RANGE = (-25.0, 100.0)  # around the first guess
_MAX_PARAMETER_STEP = 2.0
_MIN_RADIUS, _MAX_RADIUS = 0.01, 8.0  # of the trust region after a rejection, in log parameters
_STRICT_ITERATIONS = 25  # after them, `Objective.negligible_gain` applies
_UNSTRETCHED_ITERATIONS, _MAX_STRETCH = 4, 16.0
# Under shape constraints, a round selects the smoothing parameters and then refits. The active
# set changes in jumps, so the rounds end at a small change in the log smoothing parameters.
_MAX_SHAPE_ROUNDS, _SHAPE_TOLERANCE = 4, 0.05
_MAX_PINNING_ROUNDS, _PINNING_TOLERANCE = 15, 1e-4


class _Point(NamedTuple):
    """A pass, and the solution of its model at the smoothing parameters that led to it."""

    evaluation: Evaluation
    solution: Solution

    def align_evaluation(self, solution: Solution) -> Evaluation:
        """Return the pass in the coordinates of `solution`, which may have rotated them."""
        if solution.model.coordinates is self.evaluation.model.coordinates:
            return self.evaluation
        return replace(self.evaluation, model=solution.model)


def _is_repeated(step: Floats, last_step: Floats) -> bool:
    """Whether a short step has almost the direction and the length of the one before."""
    length = np.linalg.norm(step)
    return bool(np.linalg.norm(step - last_step) < 0.4 * length and length < 1)


class _Outcome(NamedTuple):
    solution: Solution
    coef: Floats
    edf: Floats
    family: Family
    converged: bool


class Optimizer:
    """The state of one fit."""

    def __init__(
        self, objective: Objective, smoothing: Floats | None, last: Reparameterization | None = None
    ) -> None:
        """`last` has the correlations of random effects that go with `smoothing`."""
        self._objective, self._criterion = objective, Gcv() if objective.method == "gcv" else Reml()
        evaluation = objective.evaluate_start()
        guess = guess_log_lambdas(evaluation.model)
        self._bounds = [guess + distance for distance in _LOG_LAMBDA_RANGE]
        minimum = compute_min_log_lambdas(objective.design, objective.reparameterization)
        self._bounds[0] = minimum.clip(*self._bounds)
        model, bounds = evaluation.model, self._bounds
        if smoothing is None:
            start = estimate_by_moments(objective.design, model, guess).clip(*bounds)
            solution = fit_levels_alone(model, start, bounds)
        else:
            model = model if last is None else rotate_model(model, last)
            solution = Solution(model, np.log(smoothing).clip(*bounds))
        self._point = _Point(replace(evaluation, model=solution.model), solution)
        self._constraints: ShapeConstraints | None = None

    def find_optimum(self, encoding: ModelSpec) -> Fit:
        objective, outcome = self._objective, self._iterate_steps()
        if any(term.shrinks or term.target_edf for term in objective.design.terms):
            outcome = self._iterate_pinned(outcome)
        dense = outcome.solution.model.get_coordinates().drop_levels()
        if cones := make_cones(objective.design, dense):
            constraints = ShapeConstraints(cones.values(), dense.penalties)
            if (
                constraints.matrix @ outcome.coef[outcome.solution.hessian.dense_indices] < 0
            ).any():
                outcome = self._iterate_constrained(outcome, constraints)
        solution, coef, edf, family, converged = outcome
        evaluation = self._point.align_evaluation(solution)
        if separated := objective.detect_separation(evaluation, solution.hessian):
            # Where weights have vanished, a step that the model calls small may be large.
            coef = evaluation.model.anchor
        final = objective.finalize_fit(evaluation, solution, coef, edf)
        if self._constraints is not None:
            final = final._replace(edf=self._apply_constraints(solution, final.hessian)[1])
        summary, identification = objective.source.data_summary, objective.identification
        posterior = Posterior(
            objective.design,
            solution.model.get_coordinates(),
            coef,
            solution.coef,
            final.edf,
            final.hessian,
            np.exp(solution.log_lambdas),
            final.scale,
            max(summary.size - float(final.edf.sum()), 1.0) if final.scale_estimated else np.inf,
            final.score_rounding,
            scale_unsupported(identification.unsupported, objective.design, summary, family),
            is_constrained=bool(cones),
        ).eliminate_levels()
        flags = converged or final.is_exact, separated, identification.aliased
        model = encoding, summary, objective.method, family
        return Fit(*model, posterior, final.deviance, *flags, identification.estimability)

    def _restart_at(self, solution: Solution) -> _Outcome:
        evaluation = self._point.align_evaluation(solution)
        self._point = _Point(replace(evaluation, is_comparable=False), solution)
        return self._iterate_steps()

    def _iterate_pinned(self, outcome: _Outcome) -> _Outcome:
        """Hold the parameters that `pin_smoothing` gives, and refit, until they stop changing."""
        for _ in range(_MAX_PINNING_ROUNDS):
            solution = outcome.solution
            pinned = pin_smoothing(self._objective.design, solution, self._criterion)
            log_lambdas = np.where(is_free := np.isnan(pinned), solution.log_lambdas, pinned)
            if np.abs(log_lambdas - solution.log_lambdas).max(initial=0) < _PINNING_TOLERANCE:
                break
            self._bounds = [np.where(is_free, bound, pinned) for bound in self._bounds]
            outcome = self._restart_at(Solution(solution.model, log_lambdas, solution))
        return outcome

    def _iterate_constrained(self, outcome: _Outcome, constraints: ShapeConstraints) -> _Outcome:
        """Continue from the unconstrained `outcome`, with fixed smoothing in each round."""
        (lower, upper), solution, converged = self._bounds, outcome.solution, outcome.converged
        self._constraints = constraints
        for count in range(_MAX_SHAPE_ROUNDS + 1):
            if count:
                solution = constraints.select_smoothing(solution, self._criterion, lower, upper)
                change = solution.log_lambdas - outcome.solution.log_lambdas
                if np.abs(change).max(initial=0) < _SHAPE_TOLERANCE:
                    break
            self._bounds = [solution.log_lambdas] * 2
            solution = (outcome := self._restart_at(solution)).solution
        return outcome._replace(converged=outcome.converged and converged)

    def _apply_constraints(
        self, solution: Solution, hessian: Factorization | None = None
    ) -> tuple[Floats, Floats]:
        """Return the coefficients under any constraints, and their edf for `hessian`."""
        if self._constraints is None:
            return solution.coef, solution.hessian.edf
        (coef, active), hessian = (
            self._constraints.project_solution(solution),
            hessian or solution.hessian,
        )
        return coef, self._constraints.compute_edf(hessian, active)

    def _iterate_steps(self) -> _Outcome:
        objective, criterion = self._objective, self._criterion
        radius, edf, is_accepted, stretch = objective.start_radius, np.zeros(0), True, 1.0
        last_step = np.zeros(len(self._bounds[0]))
        for iteration in range(_MAX_ITERATIONS):
            evaluation, current = self._point
            if is_accepted:
                current = current.with_scale(
                    objective.update_scale(evaluation, float(edf.sum()), current)
                )
                self._point = _Point(evaluation, current)
            lower = np.maximum(self._bounds[0], current.log_lambdas - radius)
            upper = np.minimum(self._bounds[1], current.log_lambdas + radius)
            proposal, is_minimum = select_smoothing(current, criterion, lower, upper)
            coef, edf = self._apply_constraints(proposal)
            family, coef, gain = self._step_parameters(proposal, coef, radius)
            parameter_step = family.free_parameters - evaluation.family.free_parameters
            step = np.append(proposal.log_lambdas - current.log_lambdas, parameter_step)
            is_limited = bool((np.abs(step) >= 0.999 * radius).any())
            drift = self._estimate_drift(self._point)
            evaluation = self._point.align_evaluation(proposal)
            if objective.has_converged(evaluation, coef, gain, drift) and not is_limited:
                return _Outcome(proposal, coef, edf, family, is_minimum)

            gain += criterion.compute_value(current) - criterion.compute_value(proposal)
            remainder = gain + self._estimate_error(self._point)
            if (
                iteration > _STRICT_ITERATIONS
                and remainder < objective.negligible_gain
                and not is_limited
            ):
                break
            # Under near-separation the model overestimates the curvature, and steps stay short.
            lambda_step = proposal.log_lambdas - current.log_lambdas
            is_steady = (
                is_accepted
                and iteration > _UNSTRETCHED_ITERATIONS
                and _is_repeated(lambda_step, last_step)
            )
            stretch, last_step = min(2 * stretch, _MAX_STRETCH) if is_steady else 1.0, lambda_step
            if is_steady:
                stretched = (current.log_lambdas + stretch * lambda_step).clip(lower, upper)
                proposal, step = Solution(proposal.model, stretched), stretch * step
                family, coef, _ = self._step_parameters(proposal, proposal.coef, radius)
            trial = self._search_trial(proposal, coef, family)
            is_accepted = trial is not None
            self._point = trial or self._refine_point(self._point, -np.inf)
            if is_accepted:
                radius *= 2 if is_limited else 1
            elif (radius := min(np.abs(step).max(initial=0), _MAX_RADIUS) / 3) < _MIN_RADIUS:
                remainder = gain + self._estimate_error(self._point)
                break
        # Only the coefficients of the last pass are known to be sound.
        (evaluation, solution), converged = self._point, remainder < objective.stalled_gain
        edf = self._apply_constraints(solution)[1]
        return _Outcome(solution, evaluation.model.anchor, edf, evaluation.family, converged)

    def _step_parameters(
        self, solution: Solution, coef: Floats, radius: float
    ) -> tuple[Family, Floats, float]:
        """Take a Newton step in the family's parameters; return them, `coef` and the gain."""
        evaluation, model = self._point.evaluation, solution.model
        if (derivatives := evaluation.parameter_derivatives) is None:
            return evaluation.family, coef, 0.0
        scores = model.get_coordinates().restrict_rows(derivatives.score_gradients.T)
        family, score_gradients = evaluation.family, scores.T / (model.scale or 1)
        coef_gradients = solution.hessian.solve(scores)
        coef_gradients *= self._constraints is None
        gradient = derivatives.gradient - score_gradients @ (coef - model.anchor)
        if model.weight_gradient is not None:
            gradient += model.weight_gradient @ coef_gradients
        step = compute_newton_step(gradient, derivatives.hessian - score_gradients @ coef_gradients)
        step *= min(1.0, min(radius, _MAX_PARAMETER_STEP) / (np.abs(step).max() or 1))
        values = (family.free_parameters + step).clip(*family.parameter_bounds)
        step = values - family.free_parameters
        return (
            family.replace_parameters(values),
            coef + coef_gradients @ step,
            abs(gradient @ step) / 2,
        )

    def _estimate_drift(self, point: _Point) -> float:
        """Return how much the next Newton step changes the criterion through the weights."""
        model = point.solution.model
        if model.weight_gradient is None:
            return 0.0
        return abs(float(model.weight_gradient @ (point.solution.coef - model.anchor)))

    def _estimate_error(self, point: _Point) -> float:
        """Return the size of the correction that the criterion has for unconverged coefficients."""
        solution, model = point.solution, point.solution.model
        constraints = self._constraints
        coef = solution.coef if constraints is None else constraints.project_solution(solution)[0]
        step = coef - model.anchor
        decrement = abs(float(step @ (model.score - solution.penalty * model.anchor)))
        return decrement / (2 * (model.scale or 1)) + self._estimate_drift(point)

    def _compute_merit(self, point: _Point) -> float:
        saturated = point.evaluation.saturated_likelihood / (point.solution.model.scale or 1)
        return (
            self._criterion.compute_value(point.solution) - saturated + self._estimate_error(point)
        )

    def _search_trial(self, proposal: Solution, coef: Floats, family: Family) -> _Point | None:
        """Return the point that follows from a proposal, or None if it is worse than `_point`."""
        trial = self._take_step(self._point.align_evaluation(proposal), proposal, coef, family)
        if self._objective.discard_start(self._point.evaluation, trial.evaluation):
            start = self._objective.evaluate_start()
            proposal = Solution(start.model, proposal.log_lambdas)
            return self._take_step(start, proposal, proposal.coef, family)
        if not self._point.evaluation.is_comparable or self._constraints is not None:
            return trial
        merit = self._compute_merit(self._point)
        limit = merit + 1e-7 + 1e-12 * abs(merit)
        trial = self._refine_point(trial, limit)
        return trial if self._compute_merit(trial) <= limit else None

    def _refine_point(self, point: _Point, limit: float) -> _Point:
        """Take Newton steps in the coefficients until the merit's side of `limit` is known."""
        for count in range(_MAX_REFINEMENTS):
            merit, error = self._compute_merit(point), self._estimate_error(point)
            is_worse = np.isfinite(limit) and merit - 4 * error > limit
            if merit <= limit or is_worse or (count and error < 1e-8):
                break
            evaluation, solution = point
            point = self._take_step(evaluation, solution, solution.coef, evaluation.family)
            if np.array_equal(point.evaluation.model.anchor, evaluation.model.anchor):
                break
        return point

    def _take_step(
        self, origin: Evaluation, solution: Solution, coef: Floats, family: Family
    ) -> _Point:
        """Move from `origin` towards `coef`, as far as the penalized deviance falls."""
        objective, model = self._objective, solution.model
        coordinates = model.get_coordinates()

        def penalize_deviance(evaluation: Evaluation) -> float:
            deviance = evaluation.model.deviance - 2 * evaluation.saturated_likelihood
            return deviance + float(evaluation.model.anchor**2 @ solution.penalty)

        if origin.is_comparable:
            start, limit = model.anchor, penalize_deviance(origin)
            # The criterion's other terms may pull the family's parameters against the deviance.
            allowance = 1e-9 if family == origin.family else 1.0
            limit += 1e-11 * abs(limit) + allowance * (model.scale or 1)
        else:
            start, limit = coordinates.restrict_rows(objective.compute_constant_coef()), np.inf
        sensitivity = None
        if len(solution.log_lambdas) and self._constraints is None and not family.is_least_squares:
            sensitivity = self._criterion.make_weight_sensitivity(solution)
        fraction = 1.0
        for count in range(1, _MAX_BACKTRACKS + 1):
            target = coef if count == 1 else start + fraction * (coef - start)
            trial = objective.evaluate_at(coordinates, target, family, sensitivity)
            value = penalize_deviance(trial)
            if origin.absorbed_gradient is not None:
                value += 2 * float(
                    origin.absorbed_gradient @ coordinates.expand_rows(target - start)
                )
            is_finite = np.isfinite(value + trial.model.gram.trace())
            if is_finite and (value <= limit or not fraction):
                return _Point(trial, Solution(trial.model, solution.log_lambdas))
            fraction *= 0.5 if count < 4 else 0.1 * (count < _MAX_BACKTRACKS - 1)
        raise family.make_range_error()
