"""Terms that need products: tensor-product splines, and smooths with a `by` factor.

The first axis computes one curve G_I for each level and each index I of the other axes, scaled to
[0, 1]. On every other axis the B-splines are partitioned into residue classes, whose members'
supports are a knot interval apart. A gate passes G_I only near its own support, so one sum per
class holds the active curve, and only those sums are multiplied.
"""

import math

import numpy as np

from splinenet.network import bernstein
from splinenet.network.assembly import TermOutput, add_input_rounding, require_size
from splinenet.network.compact.folding import FoldedAxis, bound_interpolation_error, plan_radices
from splinenet.network.compact.product import bound_product_error, build_weighted_means
from splinenet.network.layers.builder import NetworkBuilder
from splinenet.network.layers.signal import Signal, stack_signals
from splinenet.network.predictor import Axis, Spline


def build_tensor(net: NetworkBuilder, spline: Spline, tolerance: float, stable: bool) -> TermOutput:
    """Add the spline to the network, to within `tolerance` on the box that its axes span."""
    # The largest axis is first, which minimizes the number of gates.
    order = np.argsort([-axis.size for axis in spline.axes], kind="stable")
    first, *others = axes = [spline.axes[index] for index in order]
    values = spline.extended.transpose(0, *(order + 1))
    require_size(values.size * (first.basis.degree + 2), "Use a smaller k or fewer margins.")
    minima = values.reshape(len(values), -1).min(axis=1)
    values = np.moveaxis(values, 0, -1) - minima
    scale = float(values.max()) or 1.0

    chord_errors = [
        float(bernstein.bound_chord_errors(spline.control_points[index]).max()) for index in order
    ]
    # A product is exact where its B-spline is zero, and at most degree + 1 are non-zero.
    products = float(values.max()) * sum(axis.basis.degree + 1 for axis in others)
    # A product step needs far more weights than finer segments, so it gets 80% of `tolerance`.
    steps = max(1, math.ceil(math.log(max(products / (0.8 * tolerance), 1), 4)) - 1)
    error = products * bound_product_error(steps)
    axis_tolerance = (tolerance - error) / len(axes)
    plans = [
        plan_radices(chord_error, axis_tolerance, axis.basis.degree)
        for chord_error, axis in zip(chord_errors, axes)
    ]
    folded = [
        FoldedAxis(net, net.inputs[axis.column], axis.edges, axis.basis.degree, radices, stable)
        for axis, radices in zip(axes, plans)
    ]

    curves = folded[0].build_readout(
        first.compute_control_points(values.reshape(first.size, -1) / scale)
    )
    value = _build_gates(net, curves, others, folded[1:], spline.indicators)
    for axis, layers in zip(others[::-1], folded[:0:-1]):
        count = _count_classes(axis)
        members = np.arange(axis.size)[:, None] % count == np.arange(count)
        classes = net.add_relu(
            layers.build_readout(axis.compute_control_points(members.astype(float)))
        )
        value, classes = net.align_depths(net.add_relu(value), classes)
        value = build_weighted_means(net, value, classes, steps)

    scalars = [add_input_rounding(net, value * scale, spline)]
    if spline.indicators:
        scalars.append(net.inputs[list(spline.indicators)].transform(minima))
    else:
        scalars[0] = scalars[0] + minima
    return TermOutput(scalars, error + sum(map(bound_interpolation_error, chord_errors, plans)))


def _count_classes(axis: Axis) -> int:
    return min(axis.size, axis.basis.degree + 2)


def _build_gates(
    net: NetworkBuilder,
    curves: Signal,
    others: list[Axis],
    folded: list[FoldedAxis],
    indicators: tuple[int, ...],
) -> Signal:
    """Return the sum of the gated curves in each class. In `curves`, the level varies fastest."""
    level_count = max(1, len(indicators))
    *indices, level_indices = np.unravel_index(
        np.arange(len(curves)), [*(axis.size for axis in others), level_count]
    )
    inhibitors, targets = [], np.zeros(len(curves), dtype=int)
    for axis, layers, index in zip(others, folded, indices):
        targets = targets * _count_classes(axis) + index % _count_classes(axis)
        if axis.size > _count_classes(axis):
            inhibitors.append(
                (_build_support_distances(net, axis, layers.position, curves.depth), index)
            )
    if not (inhibitors or indicators):
        return curves

    # Inhibitors have twice the necessary slope. So where a class's B-spline is non-zero, rounding
    # cannot open the class's other gates, and only one gate's error counts.
    curves, *distances = net.align_depths(curves, *(inhibitor for inhibitor, _ in inhibitors))
    if indicators:
        inactive = 1.0 - net.propagate_to(net.inputs[list(indicators)], curves.depth)
        curves = curves - inactive.with_error(0)[level_indices] * 2.0
    # At that gate the distances are exactly zero, and adding zero does not round.
    rounding = net.bound_rounding(curves.with_bounds(0, 1))
    for distance, (_, index) in zip(distances, inhibitors):
        curves = curves - distance.with_error(0)[index] * 2.0
    gates = net.add_relu(curves, rounding=rounding, groups=np.arange(len(curves)) // level_count)
    return gates.sum_into(targets).with_bounds(0, 1).with_error(gates.error.max())


def _build_support_distances(
    net: NetworkBuilder, axis: Axis, position: Signal, depth: int
) -> Signal:
    """Return the distance, in knot intervals, to the support of each basis function of `axis`."""
    before, interval_count = axis.extension_counts[0], len(axis.edges) - 1
    index = np.arange(axis.size)
    starts = np.clip(index - axis.basis.degree, before, interval_count)
    stops = np.minimum(index + 1, before + axis.basis.interval_count)
    # The supports of the first and last B-splines include the extension intervals.
    starts[: 1 + before], stops[-1 - axis.extension_counts[1] :] = 0, interval_count
    position = net.propagate_to(position, max(depth - 1, position.depth)).repeat_entries(axis.size)
    sides = net.add_relu(
        stack_signals([starts.astype(float) - position, position - stops.astype(float)])
    )
    sides = sides * np.where(np.concatenate([starts > 0, stops < interval_count]), 1.0, 0.0)
    return sides[: axis.size] + sides[axis.size :]
