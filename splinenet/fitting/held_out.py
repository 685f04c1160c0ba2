"""Cross-validate a smooth's basis over held-out values of its covariates.

One pass sums the working residuals in cells: the distinct values of the covariates, or narrow
ranges where those are many. Each candidate basis is then fitted to the cells' mean partial
residuals, and its leverages give the error of predicting each cell from the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import AxisSketches, MemorySource, Source
from splinenet.design.design import Design
from splinenet.families import resolve_family
from splinenet.fitting.fit import Fit
from splinenet.fitting.solver import fit_design
from splinenet.fitting.states import evaluate_predictors
from splinenet.formula import Batch, SmoothSpec
from splinenet.linalg.chunks import pad_columns
from splinenet.splines.basis import Basis
from splinenet.splines.knots import place_breaks
from splinenet.terms import Term
from splinenet.terms.build import build_terms
from splinenet.terms.parametric import INTERCEPT

_CELLS_PER_MARGIN = {1: 2048, 2: 64, 3: 20, 4: 10}  # several per knot interval of the finest basis
_MIN_CELL_COUNT = 8  # a level of `by` with fewer takes no part


@dataclass(frozen=True, eq=False)
class _Grid:
    """The cells of one term. `edges` has the inner edges along each margin."""

    term: Term
    edges: list[Floats]

    @classmethod
    def from_sketches(cls, term: Term, sketches: AxisSketches) -> _Grid:
        count, edges = _CELLS_PER_MARGIN[len(term.bases)], []
        for margin, basis in zip(term.margins, term.bases):
            sketch = sketches[margin.key, margin.period]
            if sketch.distinct_count <= count:
                edges.append(sketch.lows[1:])
            else:
                edges.append(place_breaks(sketch, count, None, basis.breaks[-1])[1:-1])
        return cls(term, edges)

    def sum_rows(self, batch: Batch, scores: Floats, weights: Floats) -> Floats:
        """Return the sums of the weights, the scores and the weighted covariates, by level."""
        term, cells = self.term, np.zeros(batch.size, int)
        if term.level_key:
            cells += batch.codes[term.level_key]
        if term.multiplier_key:
            multipliers = batch.numeric[term.multiplier_key]
            scores, weights = scores * multipliers, weights * multipliers**2
        columns = [weights, scores]
        for key, basis, edges in zip(term.keys, term.bases, self.edges):
            values = basis.wrap_values(batch.numeric[key])
            cells = cells * (len(edges) + 1) + edges.searchsorted(values, "right")
            columns.append(weights * (values - basis.breaks[0]))
        shape = len(term.components), prod(len(edges) + 1 for edges in self.edges)
        return np.stack([np.bincount(cells, x, prod(shape)).reshape(shape) for x in columns], 1)


@dataclass(frozen=True, eq=False)
class HeldOutCells:
    """For each component of a smooth, its cells' mean partial residuals as weighted rows.

    `autocorrelation` is that of the residuals of consecutive cells, in standard errors.
    """

    fit: Fit
    spec: SmoothSpec
    sources: list[MemorySource]
    autocorrelation: float

    @classmethod
    def from_sums(cls, fit: Fit, term: Term, sums: Floats) -> HeldOutCells:
        sources, lagged = [], [np.empty(0)]
        for component, level_sums in zip(term.components, sums):
            weights, scores, *products = level_sums.compress(level_sums[0] > 0, axis=1)
            if len(weights) >= _MIN_CELL_COUNT:
                means = (b.breaks[0] + x / weights for b, x in zip(term.bases, products))
                batch = Batch(len(weights), dict(zip(term.keys, means)), {}, weights=weights)
                coef = pad_columns(fit.posterior.params[component.columns])
                fitted = term.evaluate_component(batch, {}).multiply_vector(coef)
                sources.append(MemorySource(replace(batch, response=fitted + scores / weights)))
                residuals = scores / np.sqrt(weights * fit.scale)
                lagged.append(residuals[1:] * residuals[:-1])
        spec, pairs = fit.encoding.smooths[fit.design.smooths.index(term)], np.concatenate(lagged)
        return cls(fit, spec, sources, float(pairs.sum() / (np.linalg.norm(pairs) or 1)))

    @property
    def count(self) -> int:
        return sum(source.batch.size for source in self.sources)

    def compute_errors(self, bases: Sequence[Basis]) -> Floats:
        """Return each cell's weighted squared error when it is held out, over the fit's scale."""
        kind = "te" if self.spec.kind == "ti" else self.spec.kind
        spec, scale = replace(self.spec, kind=kind, by=None, shape=None), self.fit.scale
        encoding = replace(
            self.fit.encoding, parametric_terms=INTERCEPT.runs, random_effects=(), smooths=(spec,)
        )
        design, errors = Design(build_terms(encoding, [tuple(bases)]), (), np.ones(1)), []
        for source in self.sources:
            family, batch = resolve_family("gaussian").adapt_to_data(source, scale), source.batch
            posterior = fit_design(encoding, design, source, family, "reml", scale).posterior
            chunk = design.evaluate_chunk(batch)
            assert batch.weights is not None and batch.response is not None
            leverages = batch.weights * posterior.make_leverage_function()(chunk)
            residuals = batch.response - posterior.compute_linear(chunk)
            errors.append(batch.weights * (residuals / (1 - leverages).clip(1e-10)) ** 2)
        return np.concatenate(errors) / scale


def collect_cells(
    fit: Fit, source: Source, terms: Sequence[Term], sketches: AxisSketches
) -> list[HeldOutCells]:
    """Return the cells of each of `terms`, from one pass."""
    grids = [_Grid.from_sketches(term, sketches) for term in terms]
    model = fit.design, fit.posterior.design_coef, fit.family

    def sum_batch(batch: Batch) -> list[Floats]:
        states = evaluate_predictors(*model, batch)
        pairs = ((grid, states[grid.term.predictor]) for grid in grids)
        return [grid.sum_rows(batch, state.score, state.information) for grid, state in pairs]

    totals = source.reduce(sum_batch, lambda left, right: list(map(np.add, left, right)))
    return [HeldOutCells.from_sums(fit, term, sums) for term, sums in zip(terms, totals)]
