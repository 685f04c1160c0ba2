"""The network estimator of equation (4.6): each B-spline is replaced by its network."""

from collections.abc import Iterator

import numpy as np

from splinenet.arrays import Floats
from splinenet.network.assembly import (
    CandidateNetwork,
    TermOutput,
    add_input_rounding,
    assemble_network,
    build_extrapolation,
    require_size,
)
from splinenet.network.layers.builder import NetworkBuilder
from splinenet.network.layers.signal import Signal
from splinenet.network.paper.basis import (
    bound_tensor_error,
    build_basis_network,
    convert_coefficients,
)
from splinenet.network.paper.products import build_tensor_product
from splinenet.network.predictor import Axis, Predictor, Spline, as_columns, from_columns
from splinenet.network.sizing import Form

# For larger m, the increments are below the resolution of float64.
MAX_M = 40
WEIGHTS_PER_STEP = 27


def iter_paper_forms(
    predictor: Predictor, dtype: np.dtype, tolerance: float
) -> Iterator[list[Form]]:
    """Yield the form with the minimum m for a tolerance, and then the same with a stable sum."""
    base_error = sum(
        _bound_error(spline, _convert_spline(spline), 0) for spline in predictor.splines
    )

    def find_min_m(tolerance: float) -> int:
        return next((m for m in range(1, MAX_M) if base_error * 0.25**m <= tolerance), MAX_M)

    yield [lambda tolerance: build_paper_network(predictor, dtype, find_min_m(tolerance))]
    yield [
        lambda tolerance: build_paper_network(predictor, dtype, find_min_m(tolerance), stable=True)
    ]


def build_paper_network(
    predictor: Predictor, dtype: np.dtype, m: int, stable: bool = False
) -> CandidateNetwork:
    """Return the network whose squaring networks take `m` steps."""
    require_size(
        WEIGHTS_PER_STEP * m * sum(_count_products(spline) for spline in predictor.splines),
        'Use construction="compact", or a smaller k.',
    )
    net = NetworkBuilder(predictor.low, predictor.high, dtype, predictor.groups)
    return assemble_network(
        net, predictor, [_build_term(net, spline, m) for spline in predictor.splines], stable
    )


def _get_axes(spline: Spline) -> tuple[Axis, ...]:
    """Return the axes. A curve is extrapolated exactly, so it needs no extension intervals."""
    return (spline.axes[0].drop_extensions(),) if spline.is_curve else spline.axes


def _count_products(spline: Spline) -> float:
    sizes = [float(axis.size) for axis in spline.axes]
    recursions = sum(2 * (axis.basis.degree - 1) * axis.size for axis in spline.axes)
    return recursions + np.cumprod(sizes)[1:].sum()


def _convert_spline(spline: Spline) -> Floats:
    """Return each level's coefficients on the network's basis: (levels, functions)."""
    values = spline.coefficients
    for dimension, axis in enumerate(_get_axes(spline), 1):
        values = from_columns(
            convert_coefficients(axis, as_columns(values, dimension)), values, dimension
        )
    return values.reshape(len(values), -1)


def _bound_error(spline: Spline, coefficients: Floats, m: int) -> float:
    degrees = [axis.basis.degree for axis in spline.axes]
    return float(abs(coefficients).sum(axis=1).max()) * bound_tensor_error(degrees, m)


def _build_term(net: NetworkBuilder, spline: Spline, m: int) -> TermOutput:
    coefficients = _convert_spline(spline)
    functions = build_tensor_product(
        net, [build_basis_network(net, axis, m) for axis in _get_axes(spline)], m
    )
    error = _bound_error(spline, coefficients, m)
    flat = spline.extended.reshape(len(coefficients), -1)
    values = functions.transform(coefficients).with_bounds(
        flat.min(axis=1) - error, flat.max(axis=1) + error
    )
    if spline.indicators:
        scalars = _select_level(net, values, net.inputs[list(spline.indicators)])
    else:
        scalars = [values, *([build_extrapolation(net, spline)] if spline.is_curve else [])]
    return TermOutput([add_input_rounding(net, scalars[0], spline), *scalars[1:]], error)


def _select_level(net: NetworkBuilder, values: Signal, indicators: Signal) -> list[Signal]:
    """Return scalars whose sum is the value of the level whose indicator is 1."""
    inactive = (1.0 - net.propagate_to(indicators, values.depth)).with_error(0)
    inhibition = 2 * (values.high - values.low + values.error)
    gates = net.add_relu(
        values - values.low - inactive * inhibition, groups=np.zeros(len(values), dtype=int)
    )
    return [gates.sum_into(0).with_error(gates.error.max()), indicators.transform(values.low)]
