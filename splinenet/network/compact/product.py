"""Weighted means of values in [0, 1]. Each layer divides the error by four."""

import numpy as np

from splinenet.network.layers.builder import NetworkBuilder
from splinenet.network.layers.signal import Signal, stack_signals


def bound_product_error(steps: int) -> float:
    """Bound the error of one product. It is exact when a factor is 0 or 1."""
    return 0.25 ** (steps + 1)


def build_weighted_means(
    net: NetworkBuilder, values: Signal, weights: Signal, steps: int
) -> Signal:
    """Return the mean of each run of ``len(weights)`` values, by weights that sum to 1.

    With T(v) = v (1 - v), xy = (x + y)/2 - 1/4 - T((x + y)/2) + T((x - y + 1)/2). The sum of
    g_l(v) / 4^l over l <= steps, where g_l is the tent map applied l times, interpolates T on
    2^steps pieces. After any step such a product lies in [0, y], so a mean fits in one neuron.
    """
    count = len(values)
    targets, indices = np.divmod(np.arange(count), len(weights))
    # The interpolated product has slope at most y + 2^-steps in x, and at most 1 in y.
    input_error = (1 + len(weights) * 0.5**steps) * values.error.max() + weights.error.sum()
    x, y = values.with_error(0), weights[indices].with_error(0)

    def compute_increment(sawtooth: Signal, step: int) -> Signal:
        return (sawtooth[count:] - sawtooth[:count]).sum_into(targets) * 0.25**step

    identity, sawtooth = _build_tent(
        net, stack_signals([(x + y) * 0.5, (x - y + 1.0) * 0.5]).with_bounds(0, 1)
    )
    mean = (identity[:count] - 0.25).sum_into(targets) + compute_increment(sawtooth, 1)
    for step in range(2, steps + 1):
        identity, sawtooth = _build_tent(net, sawtooth)
        mean = net.add_relu(mean.with_bounds(0, 1))
        # Each sawtooth is added one layer later, where it is one neuron and needs one weight.
        if step > 2:
            mean = mean + compute_increment(identity, step - 1)
    if steps > 1:
        mean = mean + compute_increment(sawtooth, steps)
    return mean.with_bounds(0, 1).with_error(mean.error + input_error)


def _build_tent(net: NetworkBuilder, v: Signal) -> tuple[Signal, Signal]:
    """Return v and the tent map g(v) = 2 min(v, 1 - v), at the next depth."""
    identity, upper = net.add_relu(v.with_error(0)), net.add_relu(v.with_error(0) - 0.5)
    tent = (identity * 2.0 - upper * 4.0).with_bounds(0, 1)
    return identity.with_error(identity.error + v.error), tent.with_error(tent.error + 2 * v.error)
