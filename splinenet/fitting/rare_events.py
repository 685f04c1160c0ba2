"""Bound the default smooths of a response that has too few events to choose their smoothing.

With few events per degree of freedom, the marginal likelihood favors curves that separate the
data, and new rows get probabilities of 0 or 1. A refit limits each smooth's prior variance.
"""

from dataclasses import replace

import numpy as np

from splinenet.arrays import Floats
from splinenet.design.design import Design
from splinenet.design.reparameterization import Reparameterization
from splinenet.fitting.fit import Fit
from splinenet.splines.basis import Basis, CurvaturePrior
from splinenet.terms import Term

# On the scale of the linear predictor: the limit on the prior standard deviation, and the range of
# a smooth's coefficients from which it is imposed.
_MAX_DEVIATION, _MAX_RANGE = 2.5, 10.0
_MIN_INFORMATION_PER_EDF = 5.0  # 10 to 20 events; a row of a balanced binary response gives 0.25
_MIN_SEPARATED_ROWS_PER_EDF = 20.0


def compute_min_log_lambdas(design: Design, coordinates: Reparameterization) -> Floats:
    """Return the bounds that each `CurvaturePrior.max_deviation` implies at a scale of 1."""
    bounds = np.full(len(coordinates.labels), -np.inf)
    for index, component in enumerate(design.components):
        if component.term.bases and (prior := component.term.bases[0].prior):
            diagonals = coordinates.penalties[:, coordinates.get_span(index)]
            for row in np.flatnonzero(diagonals.any(axis=1)):
                variance = np.sum(1 / diagonals[row, diagonals[row] > 0]) / component.size
                bounds[row] = np.log(variance) - 2 * np.log(prior.max_deviation)
    return bounds


def _has_few_events(fit: Fit) -> bool:
    family = fit.family
    weight = fit.data_summary.weight * family.weight_multiplier
    information = weight * family.compute_variance(np.array(family.response_mean))
    is_sparse = fit.separated and fit.nobs < _MIN_SEPARATED_ROWS_PER_EDF * fit.edf
    return bool(is_sparse or information < _MIN_INFORMATION_PER_EDF * fit.edf)


def _limit_basis(basis: Basis) -> Basis:
    prior = basis.prior or CurvaturePrior()
    return replace(basis, prior=prior._replace(max_deviation=_MAX_DEVIATION))


def limit_deviations(fit: Fit) -> dict[Term, tuple[Basis, ...]]:
    """Return limited bases for all default smooths, if events are few and one smooth is extreme."""
    if not (fit.family.has_unit_scale and _has_few_events(fit)):
        return {}
    terms = [
        term
        for term, spec in zip(fit.design.smooths, fit.encoding.smooths)
        if all(margin.has_default_knots for margin in spec.margins)
        and spec.adaptive is None
        and not term.multiplier_key
    ]
    ranges = (np.ptp(fit.posterior.params[c.columns]) for term in terms for c in term.components)
    if max(ranges, default=0) < _MAX_RANGE:
        return {}
    return {term: tuple(map(_limit_basis, term.bases)) for term in terms}
