"""Minimize a criterion of one quadratic model by Newton's method on log smoothing parameters."""

import numpy as np
from scipy.linalg import lapack

from splinenet.arrays import Floats, Mask
from splinenet.fitting.correlations import list_shears, move_solution
from splinenet.fitting.criteria import Criterion
from splinenet.fitting.quadratic import QuadraticModel, Solution

_MAX_ITERATIONS = 200
_GRADIENT_TOLERANCE = 1e-6  # the gradient's unit is half a degree of freedom
_STALLED_GRADIENT_TOLERANCE = 0.02  # applies where rounding allows no further descent
_LARGE_EDF, _LARGE_GRADIENT_TOLERANCE = 200.0, 1e-5  # a variance of many levels, to four digits
_MAX_NEWTON_STEP = 4.0
_MAX_ASYMPTOTIC_STEP = 8.0
_ASYMPTOTIC_EDF = 0.2  # a penalty that leaves less is near its infinite limit


def guess_log_lambdas(model: QuadraticModel) -> Floats:
    """Return log smoothing parameters that leave each term about 60% of its coordinates.

    A rough start finds a rapid oscillation, which a smooth start would treat as noise.
    """
    information, start = np.abs(model.gram.diagonal()), np.zeros(len(model.penalties))
    for j, penalty in enumerate(model.penalties):
        used = (penalty > 0) & (information > 0)
        if len(ratios := information[used] / penalty[used]):
            start[j] = np.log(np.partition(ratios, rank := 3 * len(ratios) // 5)[rank])
    return start


def compute_newton_step(gradient: Floats, hessian: Floats) -> Floats:
    """Return the Newton step, with the curvature made positive in every direction."""
    units = 1 / np.sqrt(np.abs(hessian.diagonal()) + np.abs(gradient) / _MAX_NEWTON_STEP + 1e-300)
    curvatures, directions, _ = lapack.dsyevd(hessian * units * units[:, None])
    slopes = (units * gradient) @ directions
    return -units * (directions @ (slopes / np.maximum(np.abs(curvatures), 1e-7)))


def _list_steps(edf: Floats, gradient: Floats, hessian: Floats, active: Mask) -> list[Floats]:
    """Return the steps of a line search, longest first."""
    newton = np.zeros(len(gradient))
    newton[active] = compute_newton_step(gradient[active], hessian[active][:, active])
    scaled = newton * min(1.0, _MAX_NEWTON_STEP / np.abs(newton).max())
    longest = newton.clip(-_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
    # Near an infinite smoothing parameter the criterion is quadratic in 1 / lambda, and Newton
    # steps in log lambda would advance by only one unit each.
    if (asymptotic := active & (edf < _ASYMPTOTIC_EDF)).any():
        rising = asymptotic & (gradient < 0) & (newton > 0)
        remaining = 1 - newton[rising] / np.maximum(1 - newton[rising], 1e-9)
        longest[rising] = -np.log(np.maximum(remaining, np.exp(-_MAX_ASYMPTOTIC_STEP)))
        falling = asymptotic & (gradient > 0) & (hessian.diagonal() < 0)
        longest[falling] = np.minimum(longest[falling], np.log(edf[falling] / _ASYMPTOTIC_EDF))
    return [longest, *(scaled / 3**power for power in range(int((longest == scaled).all()), 12))]


def _select_dense_smoothing(
    solution: Solution, criterion: Criterion, lower: Floats, upper: Floats
) -> Solution:
    """Minimize over the parameters that need no new elimination, if that is much cheaper."""
    elimination = solution.hessian.elimination
    if elimination is None or not (elimination.is_dominant and (rows := solution.dense_rows).any()):
        return solution
    best = select_smoothing(solution.eliminate_levels(), criterion, lower[rows], upper[rows])[0]
    return solution.replace_dense_smoothing(best)


def select_smoothing(
    solution: Solution, criterion: Criterion, lower: Floats, upper: Floats
) -> tuple[Solution, bool]:
    """Descend from `solution` within bounds. Return the minimizer, and whether it converged."""
    if not len(solution.log_lambdas):
        return solution, True
    bounds, solution = (lower, upper), _select_dense_smoothing(solution, criterion, lower, upper)
    model, value = solution.model, criterion.compute_value(solution)
    # The shears are relative to the current rotation, and share the bounds' width.
    rows = [shear.source_row for shear in list_shears(solution)]
    sheared, radii = np.zeros(len(rows)), (upper - lower)[rows] / 2
    lower, upper = np.append(lower, -radii), np.append(upper, radii)
    for _ in range(_MAX_ITERATIONS):
        gradient, hessian = criterion.compute_derivatives(solution)
        current, edf = solution.log_lambdas, solution.penalty_edf.clip(1e-14)
        if rows:
            current, edf = np.append(current, sheared), np.append(edf, edf[rows].clip(1))
        # Near an infinite penalty every gradient is small, so one that points back is compared
        # with the remaining degrees of freedom.
        tolerance = np.minimum(np.where(gradient > 0, 0.01 * edf + 1e-11, 1), _GRADIENT_TOLERANCE)
        if solution.hessian.elimination is not None:
            tolerance = np.where(edf > _LARGE_EDF, _LARGE_GRADIENT_TOLERANCE, tolerance)
        feasible = np.where(gradient > 0, current > lower, current < upper)
        magnitudes = feasible * np.abs(gradient) / np.maximum(edf, 1)
        if not (unconverged := magnitudes > tolerance).any():
            return solution, True
        active = unconverged | (feasible & (edf > 100 * _GRADIENT_TOLERANCE))
        rounding = 1e-13 * (abs(value) + model.row_count)
        is_stationary = bool(magnitudes.max() < _STALLED_GRADIENT_TOLERANCE)
        for step in _list_steps(edf, gradient, hessian, active):
            log_lambdas, total = np.split((current + step).clip(lower, upper), [len(bounds[0])])
            trial = move_solution(solution, log_lambdas, total - sheared, bounds)
            trial = _select_dense_smoothing(trial, criterion, *bounds)
            if (trial_value := criterion.compute_value(trial)) < value + rounding:
                break
        else:
            return solution, is_stationary
        if trial_value > value - rounding and np.abs(step).max() < 0.5:
            return trial, is_stationary
        solution, value, sheared = trial, trial_value, total
    return solution, False
