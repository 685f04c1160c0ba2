"""Translate a fit's terms and coefficients to numbered inputs and a `Predictor` on them."""

from dataclasses import dataclass

import numpy as np

from splinenet.arrays import Floats
from splinenet.fitting.fit import Fit
from splinenet.network.domain import Box, get_offset_key
from splinenet.network.inputs import Input, InputRegistry, Inputs
from splinenet.network.predictor import Axis, Predictor, Spline
from splinenet.splines.basis import Basis
from splinenet.terms import Term


@dataclass(frozen=True)
class Translation:
    """A fit's predictors. `confined` names the keys of `domain` that enter a product."""

    predictors: list[Predictor]
    inputs: Inputs
    domain: Box
    confined: tuple[str, ...]


def translate_fit(fit: Fit, box: Box) -> Translation:
    """Describe the fit's linear predictors on a box."""
    registry, predictor_count = InputRegistry(fit.encoding), len(fit.design.predictors)
    constants, owned_splines = np.zeros(predictor_count), list[tuple[int, Spline]]()
    linear: list[tuple[int, int, float]] = []
    for term in fit.design.terms:
        coefficients, owner = fit.posterior.params[term.columns], term.predictor
        if term.spline:
            owned_splines.append(
                (owner, _translate_spline(term.spline, coefficients, registry, box))
            )
        for column, coefficient in zip(term.iter_linear_columns(), coefficients):
            if column.key is None and column.factor is None:
                constants[owner] += coefficient
            else:
                linear.append((owner, registry.add_column(*column), coefficient))
    if get_offset_key(fit) in box:
        linear.append((0, registry.add_offset(), 1.0))

    inputs = registry.build_inputs()
    count = len(inputs.items)
    slopes, groups = np.zeros((predictor_count, count)), np.zeros(count, dtype=int)
    for owner, index, slope in linear:
        slopes[owner, index] += slope
    for group, indices in enumerate(inputs.families):
        groups[indices] = group
    low, high = np.reshape(
        [_get_input_range(item, box, fit) for item in inputs.items], (count, 2)
    ).T
    indicators = np.flatnonzero([bool(item.factor and not item.numeric) for item in inputs.items])
    predictors = []
    for index, constant in enumerate(constants.tolist()):
        splines = tuple(spline for owner, spline in owned_splines if owner == index)
        predictors.append(
            Predictor(low, high, groups, slopes[index], constant, splines, indicators)
        )

    unwrapped = {item.numeric for item in inputs.items if item.cycle is None}
    cycles = {item.name: item.cycle for item in inputs.items if item.cycle and item.name in box}
    domain = cycles | {
        key: box[key] for key in box if key in unwrapped or key == get_offset_key(fit)
    }
    axes = [axis for _, spline in owned_splines if not spline.is_curve for axis in spline.axes]
    confined = [inputs.items[axis.column].numeric for axis in axes if not axis.basis.periodic]
    return Translation(predictors, inputs, domain, tuple(key for key in box if key in confined))


def _translate_spline(
    term: Term, coefficients: Floats, registry: InputRegistry, box: Box
) -> Spline:
    axes = [
        Axis(
            registry.add_margin(key, basis),
            basis,
            *(basis.breaks[[0, -1]] if basis.periodic else box[key]),
        )
        for key, basis in zip(term.keys, term.bases)
    ]
    coefficients = coefficients.reshape(-1, *(basis.size for basis in term.bases))
    if (by := term.multiplier_key) is None:
        gates = () if term.level_key is None else registry.add_indicators(term.level_key)
        return Spline(tuple(axes), coefficients, gates)
    # A varying coefficient is a tensor product with a straight line, as a spline of one interval.
    line = Basis(np.array(box[by]), degree=1)
    axes.append(Axis(registry.add_margin(by, line), line, *box[by]))
    return Spline(tuple(axes), coefficients[..., None] * line.breaks)


def _get_input_range(item: Input, box: Box, fit: Fit) -> tuple[float, float]:
    if item.is_offset:
        return box[get_offset_key(fit)]
    low, high = (1.0, 1.0) if item.numeric is None else item.cycle or box[item.numeric]
    return (low, high) if item.factor is None else (min(low, 0.0), max(high, 0.0))
