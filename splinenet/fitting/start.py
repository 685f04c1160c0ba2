"""Starting values for the variances of random terms, where each iteration is expensive."""

from dataclasses import replace

import numpy as np

from splinenet.arrays import Floats
from splinenet.design.design import Design
from splinenet.fitting.correlations import rotate_model
from splinenet.fitting.criteria import Reml
from splinenet.fitting.quadratic import QuadraticModel, Solution
from splinenet.fitting.smoothing import select_smoothing
from splinenet.linalg.block_gram import BlockSums
from splinenet.linalg.elimination import Elimination
from splinenet.linalg.factorization import DenseCholesky

_MIN_LEVEL_COUNT = 100  # with fewer, a moment estimate is too noisy to help
_MAX_LOG_CHANGE = 4.0


def estimate_by_moments(design: Design, model: QuadraticModel, guess: Floats) -> Floats:
    """Return `guess` with the log variance ratios of many random intercepts from their scores."""
    coordinates, estimates = model.get_coordinates(), guess.copy()
    for index, component in enumerate(design.components):
        term = component.term
        if term.is_random and term.indicator_key and term.level_count >= _MIN_LEVEL_COUNT:
            span, row = coordinates.get_span(index), coordinates.labels.index(component.label)
            weights = model.gram.diagonal()[span].clip(1e-300)
            explained = float(np.sum(model.score[span] ** 2 / weights))
            noise = model.scale or (model.deviance - explained) / max(
                model.row_count - len(weights), 1
            )
            if noise > 0 and (excess := explained / noise - len(weights)) > 0:
                change = np.log(weights.sum() / excess) - guess[row]
                estimates[row] += np.clip(change, -_MAX_LOG_CHANGE, _MAX_LOG_CHANGE)
    return estimates


def fit_levels_alone(model: QuadraticModel, start: Floats, bounds: list[Floats]) -> Solution:
    """Return the solution at the variances that the eliminated factor has given the dense terms.

    Holding those at their estimates without the factor leaves no cross products to eliminate, and
    with many levels it changes the variances little.
    """
    coordinates, gram = model.get_coordinates(), model.gram
    if (layout := coordinates.solver_layout) is None:
        return Solution(model, start)
    is_own = model.penalties[:, layout.level_indices[0]].any(axis=1)
    if not (is_own.any() and Elimination(gram, np.empty(layout.level_indices.shape)).is_dominant):
        return Solution(model, start)
    dense, step = layout.dense_indices, np.zeros(layout.size)
    penalty = np.exp(start) @ model.penalties[:, dense]
    step[dense] = DenseCholesky(gram.dense, penalty).solve(model.score[dense])
    sums, products = gram.sums, gram @ step
    empty = sums.levels._replace(
        bounds=0 * sums.levels.bounds,
        indices=sums.levels.indices[:0],
        values=sums.levels.values[:0],
    )
    separate = replace(
        model,
        gram=replace(gram, sums=BlockSums(sums.layout, sums.dense, (empty,))),
        score=model.score - products,
        deviance=model.deviance + float(step @ (products - 2 * model.score)),
        anchor=model.anchor + step,
    )
    lower, upper = (np.where(is_own, bound, start) for bound in bounds)
    best = select_smoothing(Solution(separate, start), Reml(), lower, upper)[0]
    return Solution(rotate_model(model, best.model.get_coordinates()), best.log_lambdas)
