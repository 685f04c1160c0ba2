"""Search for the smallest network whose error bound, rounding included, meets a tolerance."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from splinenet.network.assembly import CandidateNetwork
from splinenet.network.layers.rounding import get_unit_roundoff
from splinenet.network.predictor import Predictor

# A form builds a network for a given approximation error in exact arithmetic.
type Form = Callable[[float], CandidateNetwork]
# A construction yields lists of forms for a tolerance, in order of preference.
type Construction = Callable[[Predictor, np.dtype, float], Iterable[list[Form]]]


def find_smallest_network(
    construction: Construction, predictor: Predictor, dtype: np.dtype, tolerance: float
) -> tuple[CandidateNetwork | None, float]:
    """Return a network for `tolerance`, or else for about the smallest achievable tolerance.

    The second value is the tolerance that was met. The network is None if no tolerance is
    achievable.
    """
    # No form achieves less than these, and the size of a flat curve would be unbounded.
    min_tolerance = max(
        4 * get_unit_roundoff(dtype) * predictor.estimate_range(),
        predictor.bound_evaluation_error(),
    )
    min_tolerance = max(min_tolerance, float(np.finfo(dtype).tiny))
    if tolerance < min_tolerance:
        tolerance = _round_up(min_tolerance)
    while True:
        candidate, rounding = _try_forms(construction, predictor, dtype, tolerance)
        if candidate is not None or not math.isfinite(rounding):
            return candidate, tolerance
        tolerance = _round_up(max(1.25 * tolerance, 1.5 * rounding))


def _try_forms(
    construction: Construction, predictor: Predictor, dtype: np.dtype, tolerance: float
) -> tuple[CandidateNetwork | None, float]:
    """Return the smallest network within `tolerance`, if any, and the minimum rounding error."""
    min_rounding = math.inf
    for forms in construction(predictor, dtype, tolerance):
        feasible = []
        for form in forms:
            candidate = form(0.98 * tolerance)
            if candidate.rounding_error < 0.95 * tolerance < tolerance < candidate.error_bound:
                candidate = form(0.8 * (tolerance - candidate.rounding_error))
            min_rounding = min(min_rounding, candidate.rounding_error)
            if candidate.error_bound <= tolerance:
                feasible.append(candidate)
        if feasible:
            return min(feasible, key=lambda candidate: candidate.weight_count), min_rounding
    return None, min_rounding


def _round_up(value: float) -> float:
    """Return a slightly larger number with two significant digits, for use in messages."""
    return float(f"{1.05 * value:.1e}")
