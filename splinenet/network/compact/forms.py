"""The candidate forms of the compact network."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from splinenet.arrays import Floats
from splinenet.network import bernstein
from splinenet.network.assembly import (
    CandidateNetwork,
    TermOutput,
    add_input_rounding,
    assemble_network,
    build_extrapolation,
)
from splinenet.network.compact.flat import FlatCurve
from splinenet.network.compact.folding import (
    FoldedAxis,
    Radices,
    bound_interpolation_error,
    estimate_fold_weights,
    plan_radices,
)
from splinenet.network.compact.tensor import build_tensor
from splinenet.network.layers.builder import NetworkBuilder
from splinenet.network.predictor import Predictor, Spline
from splinenet.network.sizing import Form

MAX_HINGES = 20_000


def iter_compact_forms(
    predictor: Predictor, dtype: np.dtype, tolerance: float
) -> Iterator[list[Form]]:
    """Yield the smallest forms, and then the stable ones, which have less rounding error.

    The forms differ in which curves are flat: those that are smaller when flat, all, or none.
    """
    curves = {spline: FlatCurve(spline) for spline in predictor.splines if spline.is_curve}
    complexities = [
        curves[spline].complexity if spline.is_curve else np.ptp(spline.extended)
        for spline in predictor.splines
    ]
    # A flat curve needs sqrt(K / tolerance) hinges; fractions in K^(1/3) minimize their sum.
    fractions = np.cbrt(complexities)
    fractions += fractions.sum() / 1000 or 1.0
    fractions /= fractions.sum()

    cheaper, feasible = {}, {}
    for spline, fraction in zip(predictor.splines, fractions):
        if not spline.is_curve:
            continue
        if (hinge_count := curves[spline].estimate_hinge_count(fraction * tolerance)) < MAX_HINGES:
            feasible[spline] = curves[spline]
            if 2 * hinge_count <= _estimate_folded_weights(spline, fraction * tolerance):
                cheaper[spline] = curves[spline]

    def make_forms(choices: Sequence[dict[Spline, FlatCurve]], stable: bool) -> list[Form]:
        distinct = {frozenset(flat): flat for flat in choices}.values()
        return [
            partial(_build_network, predictor, dtype, fractions, flat, stable) for flat in distinct
        ]

    yield make_forms([cheaper, feasible], stable=False)
    yield make_forms([cheaper, feasible, {}], stable=True)


def _build_network(
    predictor: Predictor,
    dtype: np.dtype,
    fractions: Floats,
    flat: dict[Spline, FlatCurve],
    stable: bool,
    tolerance: float,
) -> CandidateNetwork:
    net = NetworkBuilder(predictor.low, predictor.high, dtype, predictor.groups)
    terms = []
    for spline, fraction in zip(predictor.splines, fractions):
        if spline in flat:
            terms.append(flat[spline].build_term(net, fraction * tolerance))
        else:
            build = _build_folded if spline.is_curve else build_tensor
            terms.append(build(net, spline, fraction * tolerance, stable))
    return assemble_network(net, predictor, terms, stable)


def _plan_folding(curve: Spline, tolerance: float) -> tuple[float, Radices]:
    chord_error = float(bernstein.bound_chord_errors(curve.control_points[0]).max())
    return chord_error, plan_radices(chord_error, tolerance, curve.axes[0].basis.degree)


def _estimate_folded_weights(curve: Spline, tolerance: float) -> int:
    basis, radices = curve.axes[0].basis, _plan_folding(curve, tolerance)[1]
    per_interval = 4 + 2 * basis.degree if radices else 3
    fold_weights = estimate_fold_weights(radices, basis.degree)
    return per_interval * basis.interval_count + fold_weights + 8 * len(radices) + 4


def _build_folded(net: NetworkBuilder, curve: Spline, tolerance: float, stable: bool) -> TermOutput:
    axis = curve.axes[0].drop_extensions()
    chord_error, radices = _plan_folding(curve, tolerance)
    layers = FoldedAxis(
        net, net.inputs[axis.column], axis.edges, axis.basis.degree, radices, stable
    )
    interior = add_input_rounding(
        net, layers.build_readout(axis.compute_control_points(curve.coefficients.T)), curve
    )
    return TermOutput(
        [interior, build_extrapolation(net, curve)], bound_interpolation_error(chord_error, radices)
    )
