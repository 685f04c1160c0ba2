"""Code shared by the constructions: linear terms, the output sum and the error bound."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splinenet.errors import LimitError
from splinenet.network import bernstein
from splinenet.network.contract import Layer
from splinenet.network.layers.builder import NetworkBuilder
from splinenet.network.layers.hinges import bound_input_rounding, build_input_hinges
from splinenet.network.layers.signal import Signal, stack_signals
from splinenet.network.predictor import Predictor, Spline

MAX_WEIGHTS = 20_000_000
STABLE_FAN_IN = 4


@dataclass(frozen=True)
class TermOutput:
    """Scalar signals whose sum is a term, and its error bound in exact arithmetic."""

    scalars: Sequence[Signal]
    error: float


@dataclass(frozen=True)
class CandidateNetwork:
    """The layers of a complete network, and the two components of its error bound."""

    layers: list[Layer]
    approximation_error: float
    rounding_error: float

    @property
    def error_bound(self) -> float:
        return self.approximation_error + self.rounding_error

    @property
    def weight_count(self) -> int:
        return sum(layer.weight.nnz for layer in self.layers)


def assemble_network(
    net: NetworkBuilder, predictor: Predictor, terms: Sequence[TermOutput], stable: bool
) -> CandidateNetwork:
    """Sum the spline `terms` and the parametric terms. `stable` trades depth for less rounding."""
    scalars = [scalar for term in terms for scalar in term.scalars]
    inputs = net.inputs
    if net.dtype != np.float64:
        inputs = inputs.with_error(net.roundoff * np.maximum(-inputs.low, inputs.high))
    is_indicator = np.isin(np.arange(len(inputs)), predictor.indicators)
    level_effects = net.inputs.transform(predictor.slopes * is_indicator)
    linear = inputs.transform(predictor.slopes * ~is_indicator)
    if scalars:
        # x = relu(x) - relu(-x) propagates an unbounded value, and one of the two is zero.
        halves = net.add_relu(stack_signals([linear, linear * -1.0]), groups=np.zeros(2, dtype=int))
        if linear.weight.nnz:
            scalars.append(
                halves.transform(np.array([1.0, -1.0])).with_error(2 * halves.error.max())
            )
        output = net.sum_scalars([level_effects, *scalars], STABLE_FAN_IN if stable else None)
    else:
        output = level_effects + linear
    output = output + predictor.constant
    rounding_error = (
        float((output.error + net.bound_rounding(output))[0]) + predictor.bound_evaluation_error()
    )
    return CandidateNetwork(
        net.build_layers(output),
        sum(term.error for term in terms),
        np.inf if np.isnan(rounding_error) else rounding_error,
    )


def build_extrapolation(net: NetworkBuilder, curve: Spline) -> Signal:
    """Return the linear extrapolation to add to a curve that is constant beyond its boundaries."""
    (axis,) = curve.axes
    signs = np.array([-1.0, 1.0])
    hinges, scale = build_input_hinges(
        net, net.inputs[axis.column], axis.basis.breaks[[0, -1]], signs
    )
    return hinges.transform(axis.compute_end_slopes(curve.coefficients.T)[:, 0] * signs / scale)


def add_input_rounding(net: NetworkBuilder, scalar: Signal, spline: Spline) -> Signal:
    """Add to `scalar.error` the effect of rounding the spline's inputs and breakpoints."""
    error = sum(
        bound_input_rounding(net, axis.edges, bernstein.bound_increments(control))
        for axis, control in zip(spline.axes, spline.control_points)
    )
    return scalar.with_error(scalar.error + error)


def require_size(weight_count: float, remedy: str) -> None:
    """Raise a `LimitError` if the estimated `weight_count` exceeds `MAX_WEIGHTS`."""
    if weight_count > MAX_WEIGHTS:
        raise LimitError(
            f"This network would have about {weight_count:.2g} weights, and the limit is "
            f"{MAX_WEIGHTS:,}. {remedy}"
        )
