"""Smoothing parameters that the criterion does not choose: a given edf, and a removed term."""

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.design.design import Design
from splinenet.fitting.criteria import Criterion
from splinenet.fitting.quadratic import Solution

_EDF_TOLERANCE = 1e-5
_MAX_ITERATIONS, _MAX_STEP = 60, 3.0
# A selected term must raise the log marginal likelihood by this, as an adaptive penalty must.
_SELECTION_GAIN = 1.0
_MAX_REMOVED_EDF, _REMOVED_EDF = 6.0, 1e-6


def _find_rows(solution: Solution, span: slice) -> Ints:
    return np.flatnonzero(solution.model.penalties[:, span].any(axis=1))


def _solve_edf(solution: Solution, span: slice, target: float) -> Solution:
    """Scale the penalties of the coordinates `span` together, until their edf is `target`."""
    rows = _find_rows(solution, span)
    for _ in range(_MAX_ITERATIONS):
        edf = solution.hessian.edf[span]
        excess, slope = edf.sum() - target, edf @ (1 - edf)  # an upper bound of the slope
        # Near an infinite penalty the slope is the edf that is left to remove.
        is_exhausted = slope < _EDF_TOLERANCE and (excess > 0) == (edf.min() < 0.5)
        if abs(excess) < _EDF_TOLERANCE or is_exhausted:
            break
        log_lambdas = solution.log_lambdas.copy()
        log_lambdas[rows] += np.clip(excess / max(float(slope), 1e-12), -_MAX_STEP, _MAX_STEP)
        solution = Solution(solution.model, log_lambdas, solution)
    return solution


def _remove_if_weak(solution: Solution, span: slice, criterion: Criterion) -> Solution | None:
    if solution.hessian.edf[span].sum() > _MAX_REMOVED_EDF:
        return None
    model, log_lambdas = solution.model, solution.log_lambdas.copy()
    information = solution.hessian.gram_diagonal[span]
    for row in _find_rows(solution, span):
        penalty = model.penalties[row, span]
        least = np.sum(information[penalty > 0] / penalty[penalty > 0]) / _REMOVED_EDF
        log_lambdas[row] = max(log_lambdas[row], np.log(max(least, 1e-100)))
    removed = Solution(model, log_lambdas, solution)
    loss = criterion.compute_value(removed) - criterion.compute_value(solution)
    return removed if loss < _SELECTION_GAIN else None


def pin_smoothing(design: Design, solution: Solution, criterion: Criterion) -> Floats:
    """Return the log smoothing parameters to hold, with NaN for those that stay free."""
    pinned, coordinates = np.full(len(solution.lambdas), np.nan), solution.model.get_coordinates()
    for index, component in enumerate(design.components):
        term, moved = component.term, None
        if term.target_edf is not None:
            moved = _solve_edf(solution, coordinates.get_span(index), term.target_edf)
        elif term.shrinks and all(margin.has_default_knots for margin in term.margins):
            moved = _remove_if_weak(solution, coordinates.get_span(index), criterion)
        if moved is not None:
            solution, rows = moved, _find_rows(moved, coordinates.get_span(index))
            pinned[rows] = moved.log_lambdas[rows]
    return pinned
