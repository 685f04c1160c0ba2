"""The networks of Lemmas 1 and 2, which approximate every B-spline of a basis."""

from collections.abc import Sequence

import numpy as np

from splinenet.arrays import Floats
from splinenet.network import bernstein
from splinenet.network.layers.builder import NetworkBuilder
from splinenet.network.layers.hinges import build_ramps
from splinenet.network.layers.signal import Signal, stack_signals
from splinenet.network.paper.products import build_product
from splinenet.network.predictor import Axis
from splinenet.splines.basis import Basis


def bound_basis_error(degree: int, m: int) -> float:
    """Return delta_k, from delta_2 = 0 and delta_(s + 1) = 8 * 4^(1 - m) + 8 delta_s."""
    return 32 / 7 * (8 ** (degree - 1) - 1) * 0.25**m


def bound_tensor_error(degrees: Sequence[int], m: int) -> float:
    """Bound the error of each product of B-splines, as in the proof of Lemma 2."""
    factor_error = sum(bound_basis_error(degree, m) for degree in degrees)
    return (len(degrees) - 1) * 0.25 ** (m - 1) + factor_error


def make_distinct_knots(basis: Basis) -> Floats:
    """Return the knots, with each repeated boundary knot spaced by the adjacent interval width."""
    if basis.periodic:
        return basis.knots
    steps = np.arange(1, basis.degree + 1)
    before = basis.breaks[0] - basis.widths[0] * steps[::-1]
    return np.concatenate([before, basis.breaks, basis.breaks[-1] + basis.widths[-1] * steps])


def convert_coefficients(axis: Axis, coefficients: Floats) -> Floats:
    """Convert B-spline `coefficients` to the basis that `build_basis_network` computes."""
    basis, (before, after) = axis.basis, axis.extension_counts
    index = np.arange(basis.size)
    windows = make_distinct_knots(basis)[index[:, None] + np.arange(1, basis.degree + 1)]
    intervals = np.clip(index - basis.degree // 2, 0, basis.interval_count - 1)
    inner = bernstein.evaluate_blossom(basis.knots, coefficients, intervals, windows)
    first, last = axis.extend_coefficients(coefficients)[[0, -1]] - coefficients[[0, -1]]
    return np.vstack([*[first] * before, inner, *[last] * after])


def build_basis_network(net: NetworkBuilder, axis: Axis, m: int) -> Signal:
    """Return the B-splines on `make_distinct_knots`, in [0, 1] and within `bound_basis_error`.

    They are constant beyond the boundaries. Each extension interval of `axis` adds one function,
    which increases from 0 at the boundary to 1 at the outer end.
    """
    basis, (before, after) = axis.basis, axis.extension_counts
    knots, degree = make_distinct_knots(basis), basis.degree
    ramps = build_ramps(net, net.inputs[axis.column], axis.edges)

    def get_interval_ramps() -> Signal:
        """Return the ramp on each interval of `knots`; those beyond the boundaries are constant."""
        outer = (ramps[0] * 0.0).repeat_entries(degree)
        return stack_signals([outer + 1.0, ramps[before : before + basis.interval_count], outer])

    splines = (get_interval_ramps()[:-1] - get_interval_ramps()[1:]).with_bounds(0, 1)
    for order in range(2, degree + 1):
        ramps = net.propagate_to(ramps, splines.depth)
        interval_ramps, count = get_interval_ramps(), len(splines)
        spans, widths = knots[order:] - knots[:-order], np.diff(knots)
        rising = interval_ramps[:count] * (widths[:count] / spans)
        for index in range(1, order):
            rising = rising + interval_ramps[index:][:count] * (widths[index:][:count] / spans)
        factors = stack_signals([rising[:-1], 1.0 - rising[1:]]).with_bounds(0, 1)
        halves = build_product(net, factors, stack_signals([splines[:-1], splines[1:]]), m)
        slack = 8 * 0.25**m + 2 * bound_basis_error(order - 1, m)
        total = (halves[: count - 1] + halves[count - 1 :] + slack) * (1 / (1 + 2 * slack))
        splines = net.add_relu(total.with_bounds(0, 1))
    ramps = net.propagate_to(ramps, splines.depth)
    return stack_signals([*[1.0 - ramps[0]] * before, splines, *[ramps[-1]] * after])
