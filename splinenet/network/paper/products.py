"""The squaring and product networks of Propositions A.1, A.2 and 1, elementwise on [0, 1]."""

from collections.abc import Sequence

from splinenet.network.layers.builder import NetworkBuilder
from splinenet.network.layers.signal import Signal, stack_signals


def build_square(net: NetworkBuilder, x: Signal, m: int) -> Signal:
    """Return SQ(x) = x - sum of g_s(x) / 4^s, in 2m layers. It is within 4^-(m + 1) of x^2."""
    # SQ interpolates x^2, so its slope is at most 2.
    input_error = 2 * x.error
    sawtooth = partial_sum = x.with_bounds(0, 1).with_error(0)
    for step in range(1, m + 1):
        exact = sawtooth.with_error(0)
        tent = (
            net.add_relu(exact) * 2.0
            - net.add_relu(exact - 0.5) * 4.0
            + net.add_relu(exact - 1.0) * 2.0
        )
        tent = tent.with_bounds(0, 1).with_error(tent.error + 2 * sawtooth.error)
        sawtooth, partial_sum = (net.add_relu(tent), net.propagate_to(partial_sum, tent.depth + 1))
        partial_sum = (partial_sum - sawtooth * 0.25**step).with_bounds(0, 1)
    return partial_sum.with_error(partial_sum.error + input_error)


def build_product(net: NetworkBuilder, x: Signal, y: Signal, m: int) -> Signal:
    """Return X_2(x, y), in 2m + 2 layers. It lies in [0, 1], within 4^(1 - m) of xy."""
    count, step = len(x), 0.25**m
    # Its slope in x is SQ'((x + y)/2) - SQ'(x)/2, which is at most 1 + 2^-m in size.
    input_error = (1 + 0.5**m) * (x.error + y.error)
    x, y = x.with_error(0), y.with_error(0)
    squares = build_square(
        net, net.add_relu(stack_signals([(x + y) * 0.5, x, y]).with_bounds(0, 1)), m
    )
    mean, left, right = (squares[start : start + count] for start in (0, count, 2 * count))
    product = (mean * 2.0 - (left + right) * 0.5 + step) * (1 / (1 + 2 * step))
    return net.add_relu(product.with_bounds(0, 1).with_error(product.error + input_error))


def build_tensor_product(net: NetworkBuilder, factors: Sequence[Signal], m: int) -> Signal:
    """Return X_s for every choice of one entry from each factor, the last varying fastest.

    It takes (s - 1)(2m + 3) - 1 layers and is within (s - 1) 4^(1 - m) of the product.
    """
    product = factors[0]
    for index, factor in enumerate(factors[1:]):
        product, factor = net.align_depths(net.add_relu(product) if index else product, factor)
        right = factor[list(range(len(factor))) * len(product)]
        product = build_product(net, product.repeat_entries(len(factor)), right, m)
    return product
