"""Rules for a margin's basis size `k` when the formula does not specify it."""

from collections.abc import Sequence
from math import ceil, inf, log
from numbers import Real

import numpy as np

from splinenet.errors import OptionError, require_choice
from splinenet.formula.terms import MarginSpec, SmoothSpec
from splinenet.terms.build import SizeRule

# By the number of margins: the minimum and maximum default k.
_DEFAULT_LIMITS = {1: (8, 195), 2: (5, 14), 3: (4, 7), 4: (4, 5)}
_DEFAULT_TOTAL = 400
# An isotropic smooth is as invariant to rotation as its knots are fine, whatever the row count.
_ISOTROPIC_FACTOR, _ISOTROPIC_LIMITS = 2.2, {2: (11, 26), 3: (6, 8)}
_MAX_KNOTS_PER_CYCLE = 1.5  # a cycle takes two


def get_basis_size(margin: MarginSpec, interval_count: int) -> int:
    """Return the `k` that gives `margin` `interval_count` knot intervals."""
    return interval_count if margin.period else interval_count + margin.degree


def limit_trend_size(margin: MarginSpec, smooths: Sequence[SmoothSpec], span: float) -> float:
    """Return the largest `k` at which a trend cannot follow a periodic smooth of its column.

    `span` is the width of the column's range.
    """
    periods = [m.period for spec in smooths for m in spec.margins if m.key == margin.key]
    cycle_counts = [span / period for period in periods if period and span >= 2 * period]
    if margin.period or not cycle_counts:
        return inf
    return get_basis_size(margin, int(_MAX_KNOTS_PER_CYCLE * min(cycle_counts)))


def make_default_size_rule(
    row_count: int, smooths: Sequence[SmoothSpec], level_counts: Sequence[int]
) -> SizeRule:
    """Return the rule for penalized fits, where an oversized basis costs only time.

    `level_counts` counts each smooth's `by` levels. A univariate smooth gets about 10 n^(1/5)
    functions, fewer if there are many smooths. The fit may then resize a basis.
    """
    level_count = dict(zip(smooths, level_counts))
    smooth_count = max(1, sum(level_counts))

    def choose_size(spec: SmoothSpec, margin: MarginSpec) -> int:
        ndim = len(spec.margins)
        min_k, max_k = _DEFAULT_LIMITS[ndim]
        rows = row_count / level_count[spec]
        target = 10 * rows**0.2 if ndim == 1 else 3 * rows ** (1 / (2 + 2 * ndim))
        budget = max(min(4 * row_count**0.5, _DEFAULT_TOTAL) / smooth_count, 20 * ndim**2)
        max_size = min(budget, row_count / (2 * smooth_count)) ** (1 / ndim)
        if spec.is_isotropic:
            return int(np.clip(_ISOTROPIC_FACTOR * target, *_ISOTROPIC_LIMITS[ndim]))
        k = max(round(min(target, max_size, max_k)), min_k, margin.degree + 1)
        # Fewer coefficients than rows leave residual degrees of freedom to estimate the scale.
        k = min(k, max(int((0.8 * row_count / smooth_count) ** (1 / ndim)), 3))
        if ndim > 1 or k < 12 + margin.degree:
            return k
        multiple = 6 if k < 27 else 12  # halved bases are then nested, and cost no pass
        return get_basis_size(margin, multiple * round((k - get_basis_size(margin, 0)) / multiple))

    return choose_size


def make_rate_size_rule(row_count: int, smoothness: float, tune_for: str) -> SizeRule:
    """Return the paper's rule for M knot intervals per axis, given smoothness beta and d margins.

    Estimation takes M = n^(1 / (2 beta + d)) (Theorems 1 and 2), and testing
    M = n^(2 / (4 beta + d)) (Theorem 5). Confidence intervals need a bias negligible against the
    standard error (Theorem 4), so their M^d is sqrt(log n) times that of estimation.
    """
    require_choice("tune_for", tune_for, ("estimation", "intervals", "testing"))
    if not (isinstance(smoothness, Real) and 0 < smoothness < float("inf")):
        raise OptionError(f"smoothness must be a positive number, got {smoothness!r}.")

    def choose_size(spec: SmoothSpec, margin: MarginSpec) -> int:
        d = len(spec.margins)
        beta = min(smoothness, margin.degree + 1)  # the rate saturates at the spline's order
        count = row_count ** (2 / (4 * beta + d) if tune_for == "testing" else 1 / (2 * beta + d))
        if tune_for == "intervals":
            count *= log(row_count) ** (0.5 / d)
        return max(get_basis_size(margin, ceil(count - 1e-9)), 3 if margin.period else 2)

    return choose_size
