"""Piecewise polynomials of one input, interpolated on many segments by few neurons.

On a knot interval with local coordinate u in [0, 1], a polynomial of degree p is its chord plus a
combination of the bubble functions b_r(u) = u^r (1 - u)^(p - r), r = 1..p - 1. Folding all
intervals onto one by a triangle wave lets them share the neurons that compute the bubbles. The
bubbles are polynomials too, so they are folded recursively: with radices r_1, r_2, ..., the weight
count grows as their sum and the segment count as their product.
"""

import math
from functools import cache

import numpy as np

from splinenet.arrays import Floats
from splinenet.network import bernstein
from splinenet.network.layers.builder import NetworkBuilder
from splinenet.network.layers.hinges import HingeBasis, build_ramps
from splinenet.network.layers.signal import Signal

type Radices = tuple[int, ...]


def plan_radices(chord_error: float, tolerance: float, degree: int) -> Radices:
    """Return the radices with the fewest weights that reduce `chord_error` to `tolerance`."""
    if chord_error <= tolerance:
        return ()
    refinement = math.sqrt(chord_error / tolerance)
    plans = [
        (*[radix] * count, math.ceil(refinement / radix**count))
        for radix in range(2, 7)
        for count in range(math.ceil(math.log(refinement, radix)))
    ]
    return min(plans, key=lambda radices: estimate_fold_weights(radices, degree))


def estimate_fold_weights(radices: Radices, degree: int) -> int:
    """Estimate the number of weights for `radices`."""
    if not radices:
        return 0
    inner = sum(
        count * (2 + degree**2) + degree + 4 * depth for depth, count in enumerate(radices[:-1], 1)
    )
    return inner + degree * radices[-1]


def bound_interpolation_error(chord_error: float, radices: Radices) -> float:
    """Bound the distance to the interpolant after subdivision by `radices`."""
    return chord_error / math.prod(radices) ** 2


class FoldedAxis:
    """Hidden layers whose linear readouts interpolate any piecewise polynomials on `edges`.

    `position` is the interval coordinate s, which is j at edge j. The `stable` form uses more
    weights to keep every sum short, and has a far smaller rounding error.
    """

    def __init__(
        self,
        net: NetworkBuilder,
        x: Signal,
        edges: Floats,
        degree: int,
        radices: Radices,
        stable: bool,
    ) -> None:
        count = len(edges) - 1
        self._ramps = build_ramps(net, x, edges)
        # With one fraction among integers, a sum rounds only when it enters a new binade.
        rounding = 2 * net.roundoff * count
        self.position = net.add_relu(self._ramps.sum_into(0), rounding=rounding)
        self._readout: _HingeReadout | _GatedReadout | None = None
        if radices and stable:
            self._readout = _GatedReadout(net, self.position, count, degree, radices)
        elif radices:
            fold = net.add_relu(
                self._ramps.transform(_make_fold_slopes(count)).with_bounds(0, 1), rounding=rounding
            )
            bubbles = _build_bubbles(net, fold, degree, radices)
            self._readout = _HingeReadout(net, self.position, bubbles, count)

    def build_readout(self, control: Floats) -> Signal:
        """Return the interpolants of continuous functions with these Bernstein coefficients."""
        if self._readout is None:
            output = self._ramps.transform((control[:, -1] - control[:, 0]).T) + control[0, 0]
        else:
            output = self._readout.build_readout(control)
        return output.with_bounds(control.min((0, 1)), control.max((0, 1)))


class _HingeReadout:
    """A readout from hinges on s and on each s + b.

    A bubble b is at most the distance to the interval's nearer end, so s + b is in the interval of
    s. A polyline with slope a_j on interval j therefore increases by a_j b between the two.
    """

    def __init__(self, net: NetworkBuilder, position: Signal, bubbles: Signal, count: int) -> None:
        position = net.propagate_to(position, bubbles.depth)
        shifted = net.add_relu(position.repeat_entries(len(bubbles)) + bubbles)
        self._unshifted = HingeBasis(net, net.propagate_to(position, shifted.depth), count)
        self._shifted = [HingeBasis(net, shifted[row], count) for row in range(len(shifted))]

    def build_readout(self, control: Floats) -> Signal:
        weights = _compute_bubble_weights(control)
        output = self._unshifted.build_readout(control[:, -1] - control[:, 0] - weights.sum(axis=1))
        for row, hinges in enumerate(self._shifted):
            output = output + hinges.build_readout(weights[:, row])
        return output + control[0, 0]


class _GatedReadout:
    """A readout from a hat function at each edge, and a gated copy of the bubbles per interval.

    Outside an interval, a bubble b is at most the distance to it, so relu(b - distance) is zero
    there. Only the neurons of two adjacent intervals are ever non-zero, and their sums are below 2.
    All are computed from s, so an error in s acts like one in x, which `bound_input_rounding`
    covers.
    """

    def __init__(
        self, net: NetworkBuilder, position: Signal, count: int, degree: int, radices: Radices
    ) -> None:
        self._local_error = 4 * net.roundoff
        parity = np.arange(count + 1) % 2
        fold = (
            _build_hats(net, position, count)[0].transform(parity.astype(float)).with_bounds(0, 1)
        )
        bubbles = _build_bubbles(
            net, net.add_relu(fold, rounding=self._local_error), degree, radices
        )
        self._hats, distances = _build_hats(net, net.propagate_to(position, bubbles.depth), count)
        bubbles = net.propagate_to(bubbles, distances.depth)
        self._bubble_errors = bubbles.error + self._local_error
        self._bubbles = [
            net.add_relu(
                bubbles[row].repeat_entries(count) - distances, rounding=0.0, groups=parity[:-1]
            )
            for row in range(len(bubbles))
        ]

    def build_readout(self, control: Floats) -> Signal:
        values = np.vstack([control[:, 0], control[-1, -1]])
        weights = _compute_bubble_weights(control)
        base = np.median(values, axis=0)
        output = self._hats.transform((values - base).T) + base
        for row, bubbles in enumerate(self._bubbles):
            output = output + bubbles.transform(weights[:, row].T)
        interval_error = self._local_error * abs(values - base).max(axis=0)
        interval_error += self._bubble_errors @ abs(weights).max(axis=0)
        return output.with_error(2 * interval_error)


def _build_hats(net: NetworkBuilder, position: Signal, count: int) -> tuple[Signal, Signal]:
    """Return the hat at each edge and, one layer earlier, the distance to each interval."""
    edges = np.arange(count + 1)
    offsets = position.with_error(0).repeat_entries(count + 1) - edges.astype(float)
    above, below = (net.add_relu(offsets, rounding=0.0), net.add_relu(offsets * -1.0, rounding=0.0))
    hats = net.add_relu((1.0 - above - below).with_bounds(0, 1), rounding=0.0, groups=edges % 2)
    return hats, below[:-1] + above[1:]


def _build_bubbles(net: NetworkBuilder, fold: Signal, degree: int, radices: Radices) -> Signal:
    """Return the bubble functions of `fold`, interpolated on ``prod(radices)`` equal segments."""
    count, control = radices[0], _compute_bubble_controls(degree, radices[0])
    hinges = HingeBasis(net, fold.with_error(0) * count, count)
    if len(radices) == 1:
        output = hinges.build_readout(control[:, -1] - control[:, 0])
    else:
        refolded = net.add_relu(
            hinges.build_readout(_make_fold_slopes(count)[:, None]).with_bounds(0, 1)
        )
        inner = _build_bubbles(net, refolded, degree, radices[1:])
        position = hinges.build_readout(np.ones((count, 1))).with_bounds(0, count)
        output = _HingeReadout(net, position, inner, count).build_readout(control)
    # Every bubble has slope at most 1, so the error of `fold` is not amplified.
    return output.with_bounds(0, control.max((0, 1))).with_error(output.error + fold.error)


def _make_fold_slopes(count: int) -> Floats:
    """Return the slopes of the triangle wave: 1 on even intervals and -1 on odd ones."""
    return np.where(np.arange(count) % 2, -1.0, 1.0)


def _compute_binomials(degree: int) -> Floats:
    return np.array([math.comb(degree, power) for power in range(degree + 1)], dtype=float)


@cache
def _compute_bubble_controls(degree: int, count: int) -> Floats:
    """Return the bubbles' Bernstein coefficients on `count` equal intervals."""
    coefficients = np.diag(1 / _compute_binomials(degree))[:, 1:-1]
    return bernstein.compute_control_points(
        np.repeat([0.0, 1.0], degree + 1), coefficients, np.linspace(0, 1, count + 1)
    )


def _compute_bubble_weights(control: Floats) -> Floats:
    """Return the coefficient of each folded bubble in each interval's deviation from its chord."""
    degree = control.shape[1] - 1
    chords = np.linspace(control[:, 0], control[:, -1], degree + 1, axis=1)
    weights = ((control - chords) * _compute_binomials(degree)[:, None])[:, 1:-1]
    weights[1::2] = weights[1::2, ::-1]
    return weights
