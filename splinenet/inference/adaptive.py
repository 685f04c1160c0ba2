"""Multiplicity adjustment for the minimum p-value of nested F tests."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import special

from splinenet.arrays import Floats

_DRAW_COUNT = 20_000
_MIN_EXCEEDANCES = 50
_COARSEST_WEIGHT = 1.3  # above 1 because most effects are smooth


def list_ranks(first: int, last: int) -> list[int]:
    """Return ranks from `first` to `last` in geometric progression with ratio sqrt(2)."""
    steps = (round(first * 2 ** (i / 2)) for i in range(2 * last.bit_length()))
    return sorted({rank for rank in steps if 0 < rank < 0.9 * last} | {last})


@lru_cache(maxsize=4)
def _simulate_null(ranks: tuple[float, ...], df_resid: float) -> Floats:
    """Draw nested sums of squares, divided by the total sum unless `df_resid` is infinite."""
    generator = np.random.default_rng(0)
    sums = generator.chisquare(np.diff([0, *ranks]), (_DRAW_COUNT, len(ranks))).cumsum(axis=1)
    if np.isinf(df_resid):
        return sums
    return sums / (sums[:, -1:] + generator.chisquare(df_resid, (_DRAW_COUNT, 1)))


def compute_joint_pvalue(
    pvalues: Sequence[float], ranks: Sequence[float], df_resid: float
) -> float:
    """Return the null probability of a weighted minimum p-value at most that of `pvalues`.

    `df_resid` belongs to the largest test. The joint distribution is simulated with a fixed seed;
    with at most `_MIN_EXCEEDANCES` exceedances, the Bonferroni bound is used instead.
    """
    if len(ranks) == 1:
        return pvalues[0]
    weights, sizes = np.array([_COARSEST_WEIGHT] + [1.0] * (len(ranks) - 1)), np.array(ranks)
    levels = weights * np.min(pvalues / weights)
    if np.isinf(df_resid):
        thresholds = special.chdtri(sizes, levels)
    else:
        thresholds = special.betainccinv(sizes / 2, (df_resid + sizes[-1] - sizes) / 2, levels)
    count = np.count_nonzero((_simulate_null(tuple(ranks), df_resid) >= thresholds).any(axis=1))
    bound = min(levels.sum(), _MIN_EXCEEDANCES / _DRAW_COUNT)
    return float(count / _DRAW_COUNT if count > _MIN_EXCEEDANCES else bound)
