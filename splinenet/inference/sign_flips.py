"""The distribution of a weighted sum of squared scores under random signs of independent units.

With one row of U for each unit and A = U U', the statistic at signs e is e'Ae. The diagonal of A
only adds a constant, so a direction that one unit dominates contributes no evidence. The rest has
the first three cumulants of the same form in normal variables, whose tail is heavier and has a
saddlepoint approximation with a small relative error at any level. With few units that form has
too little mass near its 5% point, so the signs are also enumerated or sampled.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

from splinenet.arrays import Floats

MIN_UNIT_COUNT = 6  # with fewer, no assignment of signs has a probability under 5%
_NEGLIGIBLE_SHARE = 1e-10  # of the sum of squares; a unit with less has only rounding error
_MAX_ITERATIONS = 200
_MAX_FLIPPED_UNITS, _MAX_ENUMERATED_UNITS = 64, 14


def compute_quadratic_tail(value: float, weights: Floats, counts: Floats) -> float:
    """Return P(sum of weights * chi-squared(counts) > value), by Barndorff-Nielsen's formula.

    `weights` must have both signs.
    """
    low, high, point = 0.5 / float(weights.min()), 0.5 / float(weights.max()), 0.0
    for _ in range(_MAX_ITERATIONS):
        ratios = weights / (1 - 2 * point * weights)
        error, curvature = counts @ ratios - value, 2 * counts @ ratios**2
        if error**2 < 1e-20 * curvature:
            break
        low, high = (low, point) if error > 0 else (point, high)
        point -= float(error / curvature)
        point = point if low < point < high else (low + high) / 2
    if abs(wald := point * curvature**0.5) < 1e-3:  # the limit at the mean
        return float(special.ndtr(-wald - 8 * counts @ ratios**3 / curvature**1.5 / 6))
    root = np.sign(point) * np.sqrt(2 * point * value + counts @ np.log1p(-2 * point * weights))
    return float(special.ndtr(-root - np.log(wald / root) / root))


@cache
def _make_signs() -> NDArray[np.float32]:
    """Return sign vectors as columns. The first 2^(G - 1) have all signs of the first G units."""
    count = 2 ** (_MAX_ENUMERATED_UNITS - 1)
    bits = np.random.default_rng(0).integers(2, size=(_MAX_FLIPPED_UNITS, count))
    bits[:_MAX_ENUMERATED_UNITS] = 2 * np.arange(count) >> np.c_[:_MAX_ENUMERATED_UNITS] & 1
    return (1 - 2 * bits).astype(np.float32)


def _compute_exceedance_rate(statistic: float, scores: Floats) -> float:
    """Return the fraction of sign vectors whose statistic is at least `statistic`."""
    signs = _make_signs()[: len(scores), : 2 ** (len(scores) - 1)]
    totals = scores.T.astype(np.float32) @ signs
    return float(np.mean(np.einsum("ij,ij->j", totals, totals) >= statistic * (1 - 1e-5)))


def compute_flip_pvalue(statistic: float, scores: Floats) -> tuple[float, float]:
    """Return the p-value of `statistic` for U = `scores`, and its variance.

    Both are NaN if too few units have a score.
    """
    diagonal = np.vecdot(scores, scores)
    mean = float(diagonal.sum())
    unit_count = int(np.count_nonzero(diagonal > _NEGLIGIBLE_SHARE * mean))
    if unit_count < MIN_UNIT_COUNT:
        return np.nan, np.nan
    if len(scores) <= scores.shape[1]:
        weights = np.linalg.eigvalsh(scores @ scores.T - np.diag(diagonal))
        squares = float(weights @ weights)
    else:
        # The Rayleigh-Ritz values of A - diag(A) on the span of U, which has the positive ones.
        values, vectors = np.linalg.eigh(scores.T @ scores)
        squares, is_kept = values @ values - diagonal @ diagonal, values > _NEGLIGIBLE_SHARE * mean
        basis = scores @ (vectors[:, is_kept] / np.sqrt(values[is_kept]))
        basis *= np.sqrt(diagonal)[:, None]
        weights = np.linalg.eigvalsh(np.diag(values[is_kept]) - basis.T @ basis)
    if squares <= _NEGLIGIBLE_SHARE * mean**2 or weights.max() <= 0:
        return np.nan, np.nan
    counts, total, rest = np.ones(len(weights)), weights.sum(), squares - weights @ weights
    if total > _NEGLIGIBLE_SHARE * mean and rest > 0:
        # The other eigenvalues are negative. Equal ones match their sum and their sum of squares.
        weights, counts = np.append(weights, -rest / total), np.append(counts, total**2 / rest)
    pvalue = compute_quadratic_tail(statistic - mean, weights, counts)
    if unit_count <= _MAX_FLIPPED_UNITS:
        largest = np.argsort(-diagonal)[:unit_count]  # the order does not depend on the labels
        pvalue = max(pvalue, _compute_exceedance_rate(statistic, scores[largest]))
    return max(pvalue, 0.5 ** (unit_count - 1)), float(2 * squares)
