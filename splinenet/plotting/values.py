"""The numbers that a panel shows: a term with its band, on the link or the response scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from splinenet.arrays import Floats
from splinenet.design.design import Design
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.linalg.chunks import DesignChunk, allocate_segments
from splinenet.posterior.bands import BandOptions, Curve
from splinenet.prediction.effects import compute_effect, select_columns
from splinenet.terms import Component, Term

_MAX_COVERED_POINTS = 2_000  # the most points that a simultaneous band is simulated on


class Values(NamedTuple):
    """An estimate and its band at some points."""

    estimate: Floats
    lower: Floats
    upper: Floats


def _list_axes(term: Term) -> set[object]:
    periods = {margin.key: margin.period for margin in term.margins}
    # g, C(g) and re(g) are one axis.
    return {
        v.expression.text if v.is_discrete else (v.key, periods.get(v.key))
        for v in term.all_variables
    }


def has_exposure(fit: Fit) -> bool:
    """Whether the offset is the logarithm of an exposure, so that plots show a rate."""
    has_offset = fit.encoding.offsets or "offset" in fit.encoding.arguments
    return bool(has_offset) and fit.family.link.name == "Log"


def describe_mean(fit: Fit) -> str:
    encoding = fit.encoding
    if encoding.response_levels and not fit.family.is_distributional:
        return f"P({encoding.response} = {encoding.response_levels[1]})"
    return (
        f"{encoding.response} per unit of exposure"
        if has_exposure(fit)
        else f"mean {encoding.response}"
    )


def _is_centered(term: Term) -> bool:
    """Whether a term is drawn relative to its mean, because zero may be far from the data."""
    return term.is_parametric and not any(variable.is_discrete for variable in term.variables)


@dataclass(frozen=True, eq=False)
class TermEvaluator:
    """A fit with the options of one call of `plot`. `means` is `CovariateHistograms.means`."""

    fit: Fit
    means: Floats
    response_scale: bool
    options: BandOptions

    @property
    def offset(self) -> float:
        """The offset on the response scale: its mean, or for a rate zero."""
        return 0.0 if has_exposure(self.fit) else float(self.means[-1])

    def uses_response_scale(self, term: Term) -> bool:
        """Whether a term is drawn as a mean response; a varying coefficient never is."""
        return self.response_scale and term.multiplier_key is None

    def compute_values(self, component: Component, frame: pd.DataFrame) -> Values:
        """Return the values at points that have a column for each of the term's variables."""
        fit, axes = self.fit, _list_axes(component.term)
        if self.uses_response_scale(component.term):
            nested = [
                other
                for other in fit.design.components
                if other.level in (None, component.level or 0)
                and not other.term.is_eliminated
                and other.term.predictor == component.term.predictor
                and set() < _list_axes(other.term) < axes
            ]
            linear, margin = self._sum_components([component, *nested], frame, with_rest=True)
            if index := component.term.predictor:
                points = linear, linear - margin, linear + margin
                return Values(*map(fit.family.get_link(index).compute_mean, points))
            return Values(
                fit.family.compute_mean(linear), *fit.family.compute_mean_limits(linear, margin)
            )
        term, intercepts = component.term, list[Component]()
        if term.level_key and not self.options.derivative:
            found = fit.find_intercept_terms(term.level_key, term.predictor)
            intercepts = [each.components[0] for each in found if not each.is_eliminated]
        if intercepts or _is_centered(term):
            linear, margin = self._sum_components([component, *intercepts], frame, with_rest=False)
            return Values(linear, linear - margin, linear + margin)
        effect = compute_effect(fit, component.label, frame, self.options)
        return Values(*(effect[name].to_numpy() for name in Values._fields))

    def _make_batch(self, terms: list[Term], frame: pd.DataFrame) -> Batch:
        given = {each.expression.text: frame[each.key] for each in terms[0].all_variables}
        columns = {v.key: given[v.expression.text] for term in terms for v in term.all_variables}
        keys = [*columns, *(key for term in terms for key in term.keys)]
        return self.fit.encoding.evaluate_keys(keys, pd.DataFrame(columns))

    def _sum_components(
        self, components: list[Component], frame: pd.DataFrame, with_rest: bool
    ) -> tuple[Floats, Floats]:
        """Return the sum of some components, and the half-width of its band.

        With `with_rest`, the mean of the rest of the model is added. Otherwise a lone
        numeric term's own mean is subtracted.
        """
        fit, terms = self.fit, [component.term for component in components]
        design = Design(tuple(term for term in fit.design.terms if term in terms))
        included, batch = np.zeros(fit.design.size, bool), self._make_batch(terms, frame)
        for term in terms:
            included[term.columns] = True
        is_other = fit.design.column_predictors != terms[0].predictor
        constant = np.where(included | is_other, 0.0, self.means[:-1])
        if not terms[1:] and _is_centered(terms[0]):
            (key,), mean = terms[0].keys, self.means[terms[0].start]
            batch, constant[included] = (
                Batch(batch.size, {key: batch.numeric[key] - mean}, {}),
                mean,
            )
        # The curve's coefficients are the terms' own, and then one for the constant.
        selection = sparse.csr_array(select_columns(np.flatnonzero(included), len(included)))
        contrasts = sparse.vstack([selection, sparse.csr_array(constant[None] * with_rest)], "csr")
        indices = (np.cumsum(included) - 1).astype(np.int32)

        def evaluate_chunk(rows: Batch) -> DesignChunk:
            chunk = design.evaluate_chunk(rows)
            starts, values = allocate_segments(design.segment_count + 1, rows.size)
            starts[:-1], values[:-1] = indices[chunk.starts], chunk.values
            starts[-1], values[-1], values[-1, :, 0] = indices[-1] + 1, 0.0, 1.0
            return DesignChunk(starts, values)

        curve = Curve(fit.posterior, evaluate_chunk, contrasts)
        covered = [batch.take(np.arange(0, batch.size, 1 + batch.size // _MAX_COVERED_POINTS))]
        critical = curve.compute_critical_value(
            self.options.alpha, covered * int(self.options.simultaneous)
        )
        linear, se = curve.compute_values(batch)
        return linear + (with_rest and not terms[0].predictor) * self.offset, critical * se
