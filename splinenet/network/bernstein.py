"""Splines as piecewise polynomials in Bernstein form, whose coefficients bound their values.

Coefficient arrays have shape (B-splines, functions), and control point arrays have shape (knot
intervals, degree + 1, functions).
"""

import numpy as np

from splinenet.arrays import Floats, Ints


def evaluate_blossom(
    knots: Floats, coefficients: Floats, intervals: Ints, arguments: Floats
) -> Floats:
    """Evaluate the blossom of each knot interval's polynomial at a row of `degree` arguments.

    This is de Boor's algorithm with a different argument at each step; `degree` consecutive knots
    give a B-spline coefficient. scipy has no blossom, and its `insert_knot` takes one knot per
    call, which is quadratic in the knot count.
    """
    degree = arguments.shape[1]
    window = intervals[:, None] + np.arange(degree + 1)
    values = coefficients[window]
    for step in range(1, degree + 1):
        left, right = knots[window[:, step:]], knots[window[:, step:] + degree + 1 - step]
        fraction = (arguments[:, step - 1, None] - left) / (right - left)
        values = values[:, :-1] + fraction[:, :, None] * np.diff(values, axis=1)
    return values[:, 0]


def evaluate_spline(knots: Floats, coefficients: Floats, x: Floats) -> Floats:
    """Evaluate the splines at `x`, which must lie between the boundary knots."""
    from scipy.interpolate import BSpline  # too slow to import with the package

    return BSpline(knots, coefficients, _get_degree(knots, coefficients))(x)


def compute_control_points(knots: Floats, coefficients: Floats, edges: Floats) -> Floats:
    """Return the Bernstein coefficients between `edges`, which must include every breakpoint."""
    degree = _get_degree(knots, coefficients)
    intervals = np.searchsorted(knots[degree + 1 : -degree - 1], edges[:-1], side="right")
    arguments = [
        np.where(np.arange(degree) < right_count, edges[1:, None], edges[:-1, None])
        for right_count in range(degree + 1)
    ]
    return np.stack(
        [evaluate_blossom(knots, coefficients, intervals, row) for row in arguments], axis=1
    )


def differentiate_spline(knots: Floats, coefficients: Floats) -> tuple[Floats, Floats]:
    """Return the knots and coefficients of the splines' derivatives."""
    degree = _get_degree(knots, coefficients)
    spans = knots[degree + 1 : -1] - knots[1 : -degree - 1]
    return knots[1:-1], degree * np.diff(coefficients, axis=0) / spans[:, None]


def bound_chord_errors(control: Floats) -> Floats:
    """Bound the distance to the chord on each knot interval, by h^2 max|f''| / 8."""
    degree = control.shape[1] - 1
    return degree * (degree - 1) / 8 * abs(np.diff(control, 2, axis=1)).max((1, 2), initial=0)


def bound_increments(control: Floats) -> Floats:
    """Bound h max|f'| on each knot interval of width h."""
    return (control.shape[1] - 1) * abs(np.diff(control, axis=1)).max((1, 2))


def _get_degree(knots: Floats, coefficients: Floats) -> int:
    return len(knots) - len(coefficients) - 1
