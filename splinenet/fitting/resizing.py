"""Resize a default basis by cross-validation over held-out values of its covariates.

A basis starts generous, and its penalty does the smoothing. If the fit saturates it, the basis is
either too small, or follows noise that rows with the same covariate share. It then gets the
smallest size that no finer one beats, by one standard error, at predicting held-out values of the
covariate.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy import special

from splinenet.arrays import Floats
from splinenet.data.source import AxisSketches, Source
from splinenet.design.sizes import get_basis_size, limit_trend_size
from splinenet.fitting.fit import Fit
from splinenet.fitting.held_out import HeldOutCells, collect_cells
from splinenet.formula import MarginSpec, ModelSpec, SmoothSpec
from splinenet.posterior.profile import Profile
from splinenet.splines.basis import Basis
from splinenet.terms import Term
from splinenet.terms.build import SizeRule, choose_bases
from splinenet.terms.gaps import limit_gaps

type Bases = tuple[Basis, ...]

_MIN_SIZES = {1: 9, 2: 5, 3: 4, 4: 4}  # k per margin, by the number of margins
_MAX_SMOOTH_SIZE, _MAX_MODEL_SIZE, _MAX_ROW_SHARE = 500, 2_500, 0.8
_MIN_EDF_SHARE = 0.5  # of the smallest basis; a smooth with less keeps its size
# A basis is saturated if its edf are this share of it, or its roughest third is significant.
_SATURATED_SHARE, _ROUGHNESS_LEVEL = 0.6, 0.001
_MAX_GRID_STEPS = 31  # days of the month
_MIN_AUTOCORRELATION = 3.0  # in standard errors
_MIN_GAIN = 2.0  # in noise variances, the cost of one coefficient; near twins differ by chance
_LOSS_DF = 10.0  # the loss is Student's, or the cell of one outlying covariate would decide
# Noise is shared if the cells have this many rows, and held-out errors this many times the scale.
_MIN_ROWS_PER_CELL, _MIN_SHARED_NOISE = 1.5, 1.25


def _count_functions(bases: Bases) -> int:
    return prod(basis.free_count for basis in bases)


def is_reduced(term: Term) -> bool:
    return any(basis.is_reduced for basis in term.bases)


def is_resizable(term: Term, edf: float) -> bool:
    """Whether a component with this `edf` could be better on a basis of another size."""
    smallest = min(_MIN_SIZES[ndim := len(term.bases)] ** ndim, _count_functions(term.bases))
    is_default = any(margin.has_default_size for margin in term.margins)
    return is_default and not is_reduced(term) and edf > _MIN_EDF_SHARE * smallest


def _is_saturated(profile: Profile) -> bool:
    if profile.edf > _SATURATED_SHARE * len(profile.indices):
        return True
    scores = profile.compute_scores(profile.ordered_directions)
    roughest = scores[2 * len(scores) // 3 :]
    statistic = roughest @ roughest / profile.posterior.scale
    return bool(special.chdtrc(max(len(roughest), 1), statistic) < _ROUGHNESS_LEVEL)


def _is_better(errors: Floats, reference: Floats) -> bool:
    """Whether the held-out `errors` are below `reference` by one standard error."""
    unit = _LOSS_DF * max(1.0, float(np.median(errors)) / special.chdtri(1, 0.5))
    gains = _LOSS_DF * (np.log1p(reference / unit) - np.log1p(errors / unit))
    return bool(gains.sum() > max(gains.std() * len(gains) ** 0.5, _MIN_GAIN))


def make_default_bases(
    encoding: ModelSpec, spec: SmoothSpec, sketches: AxisSketches, rule: SizeRule
) -> Bases:
    """Return a penalized smooth's bases. `rule` sizes those that the formula leaves open."""

    def choose_size(spec: SmoothSpec, margin: MarginSpec) -> int:
        sketch = sketches[margin.key, margin.period]
        limit = limit_trend_size(margin, encoding.smooths, sketch.highs[-1] - sketch.lows[0])
        return int(min(rule(spec, margin), limit))

    (bases,) = choose_bases(replace(encoding, smooths=(spec,)), sketches, choose_size)
    return tuple(
        limit_gaps(basis, sketches[margin.key, margin.period])
        if margin.has_default_knots and spec.adaptive is not False
        else basis
        for margin, basis in zip(spec.margins, bases)
    )


@dataclass(frozen=True, eq=False)
class _SizeSelector:
    fit: Fit
    sketches: AxisSketches

    def _scale_bases(self, spec: SmoothSpec, bases: Bases, factor: float) -> Bases:
        """Return the bases with about `factor` times the functions, along the default margins."""
        current = dict(zip(spec.margins, bases))

        def choose_size(_: SmoothSpec, margin: MarginSpec) -> int:
            basis, ndim = current[margin], len(bases)
            if ndim == 1:
                k = get_basis_size(margin, round(factor * basis.interval_count))
            else:
                k = round(basis.free_count * factor ** (1 / ndim))
            return max(k, min(_MIN_SIZES[ndim], basis.free_count), margin.degree + 1)

        return make_default_bases(self.fit.encoding, spec, self.sketches, choose_size)

    def _list_bases(self, spec: SmoothSpec, bases: Bases, factor: float) -> list[Bases]:
        """Return the bases that follow from scaling repeatedly, as far as the limits allow."""
        found = [bases]
        while True:
            size = _count_functions(scaled := self._scale_bases(spec, found[-1], factor))
            if size == _count_functions(found[-1]) or (factor > 1 and size > _MAX_SMOOTH_SIZE):
                return found[1:]
            found.append(scaled)

    def _is_grid(self, term: Term) -> bool:
        """Whether each covariate is a short grid, as hours are: no value is left to predict at."""
        sketches = (self.sketches[margin.key, margin.period] for margin in term.margins)
        return all(np.ptp(s.lows) <= _MAX_GRID_STEPS * np.diff(s.lows).min() for s in sketches)

    def choose_size(self, term: Term, cells: HeldOutCells, spare_count: float) -> Bases:
        """Return the bases of `term`, which may have up to `spare_count` more coefficients."""
        if not cells.count:
            return term.bases
        best, errors = term.bases, cells.compute_errors(term.bases)
        limit, miss_count = _count_functions(best) + spare_count / len(term.components), 0
        # One doubling may be too little for an oscillation that is left in the residuals.
        max_misses = 2 if len(best) == 1 and cells.autocorrelation > _MIN_AUTOCORRELATION else 0
        for bases in self._list_bases(cells.spec, best, 2):
            if _count_functions(bases) > limit or miss_count > max_misses:
                break
            if _is_better(finer := cells.compute_errors(bases), errors):
                best, errors, miss_count = bases, finer, 0
            else:
                miss_count += 1
        # A surface's cells are coarse, so scattered points share them without being tied.
        counts = [self.sketches[m.key, m.period].distinct_count for m in term.margins[1:]]
        has_ties = self.fit.nobs >= _MIN_ROWS_PER_CELL * max([cells.count, *counts])
        has_ties = has_ties and not self._is_grid(term)
        if best is term.bases and has_ties and errors.clip(max=25).mean() > _MIN_SHARED_NOISE:
            rivals = [errors]
            for bases in self._list_bases(cells.spec, best, 0.5):
                errors = cells.compute_errors(bases)
                if not any(_is_better(each, errors) for each in rivals):
                    best = bases
                rivals.append(errors)
        return best


def choose_sizes(
    fit: Fit, source: Source, sketches: AxisSketches, profiles: Mapping[str, Profile]
) -> dict[Term, Bases]:
    """Return the new bases of the smooths that change. It takes a pass if any is saturated."""
    terms = [
        term
        for term in fit.design.smooths
        if any(
            is_resizable(term, fit.posterior.get_edf(each)) and _is_saturated(profiles[each.label])
            for each in term.components
            if each.label in profiles
        )
    ]
    spare_count = min(
        _MAX_MODEL_SIZE - sum(term.columns.stop - term.start for term in fit.design.smooths),
        _MAX_ROW_SHARE * fit.nobs - fit.design.dense_size,
    )
    selector, changes = _SizeSelector(fit, sketches), {}
    for term, cells in zip(terms, collect_cells(fit, source, terms, sketches) if terms else ()):
        if (bases := selector.choose_size(term, cells, spare_count)) is not term.bases:
            growth = _count_functions(bases) - _count_functions(term.bases)
            spare_count -= growth * len(term.components)
            changes[term] = tuple(
                replace(new, initial_size=old.initial_size or old.free_count)
                for new, old in zip(bases, term.bases)
            )
    return changes
