"""Hinges and ramps of a raw input, and piecewise linear functions of a signal."""

import numpy as np

from splinenet.arrays import Floats
from splinenet.network.layers.builder import NetworkBuilder
from splinenet.network.layers.rounding import round_to_dtype
from splinenet.network.layers.signal import Signal


class HingeBasis:
    """The neurons relu(s - j), j = 0..count - 1, of a scalar s in [0, count]."""

    def __init__(self, net: NetworkBuilder, position: Signal, count: int) -> None:
        exact = position.with_error(0).with_bounds(0, count)
        self._neurons = net.add_relu(exact.repeat_entries(count) - np.arange(count, dtype=float))
        self._position_error = position.error

    def build_readout(self, slopes: Floats) -> Signal:
        """Return the functions of s that start at zero and have `slopes`: (count, functions).

        An error in s shifts all neurons equally, so it is multiplied only by the maximum slope.
        """
        output = self._neurons.transform(np.diff(slopes, axis=0, prepend=0).T)
        return output.with_error(output.error + self._position_error * abs(slopes).max(axis=0))


def build_input_hinges(
    net: NetworkBuilder, x: Signal, knots: Floats, signs: Floats | float
) -> tuple[Signal, float]:
    """Return relu(sign (x - knot)) * scale for each knot, and the scale.

    The scale is a power of two near 1 / (the knots' range), and the knots are first rounded to the
    network's dtype. The sum then has one rounding, relative to the result, for any magnitude of x.
    `bound_input_rounding` covers the rounding of x and of the knots.
    """
    scale = float(np.ldexp(1.0, -np.frexp(np.ptp(knots))[1]))
    return net.add_relu(
        (x.repeat_entries(len(knots)) - round_to_dtype(knots, net.dtype)) * (signs * scale)
    ), scale


def build_ramps(net: NetworkBuilder, x: Signal, edges: Floats) -> Signal:
    """Return the fraction of each interval of `edges` below x: 1, ..., 1, a fraction, 0, ..., 0.

    The ones and zeros are exact. Rounding changes only the fraction, like a perturbation of x, so
    `bound_input_rounding` covers it.
    """
    distances, scale = build_input_hinges(net, x, edges, -1.0)
    # Slightly steeper than exact, so that a ramp that should be zero is exactly zero.
    slopes = (1 + 8 * net.roundoff) / (scale * np.diff(round_to_dtype(edges, net.dtype)))
    ramps = (1.0 - distances[1:] * slopes).with_bounds(0, 1)
    overflow = ~np.isfinite(net.bound_rounding(ramps))
    return net.add_relu(ramps.with_error(0), rounding=np.where(overflow, np.inf, 0.0))


def bound_input_rounding(net: NetworkBuilder, edges: Floats, increments: Floats) -> float:
    """Bound the effect of rounding x and `edges`, given h max|f'| per interval in `increments`."""
    if not (np.diff(round_to_dtype(edges, net.dtype)) > 0).all():
        return np.inf
    # In interval widths: the rounding of a ramp and of the ramps' sum, then of x and `edges`.
    shift = np.full(len(increments), (16 + 2 * len(increments)) * net.roundoff)
    if net.dtype != np.float64:
        shift += 2.1 * net.roundoff * np.maximum(-edges[:-1], edges[1:]) / np.diff(edges)
    return float(np.max(increments * shift))
