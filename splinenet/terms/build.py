"""Make a formula's terms: choose each smooth's bases, and lay out the columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from splinenet.data.source import AxisSketches
from splinenet.errors import DataError, FormulaError
from splinenet.formula import (
    MarginSpec,
    ModelSpec,
    ParametricSpec,
    SmoothSpec,
    require_coefficients,
)
from splinenet.formula.parametric import format_field_keys
from splinenet.formula.reading import Variable
from splinenet.splines.basis import Basis, wrap_periodic
from splinenet.splines.knots import place_breaks
from splinenet.splines.sketch import QuantileSketch
from splinenet.terms.base import Term
from splinenet.terms.isotropic import IsotropicSmooth, distribute_sizes
from splinenet.terms.margins import make_basis
from splinenet.terms.parametric import EliminatedFactor, ParametricTerm
from splinenet.terms.random import RandomCurves, RandomEffects
from splinenet.terms.smooth import SmoothTerm

type SizeRule = Callable[[SmoothSpec, MarginSpec], int]


def _read_breaks(spec: SmoothSpec, margin: MarginSpec, low: float, end: float) -> np.ndarray:
    knots = np.array(margin.knots, float)
    if margin.period:
        return np.unique([low, *wrap_periodic(knots, low, margin.period), end])
    if outside := [knot for knot in knots if not low < knot < end]:
        raise DataError(
            f"The knot {outside[0]:g} of {spec.label} is not strictly inside the range of "
            f"{margin.key}, {low:g} to {end:g}; list interior knots only."
        )
    return np.unique([low, *knots, end])


def choose_basis(
    spec: SmoothSpec, margin: MarginSpec, sketch: QuantileSketch, rule: SizeRule
) -> Basis:
    key, periodic = margin.key, margin.period is not None
    if sketch.distinct_count == 1:
        raise DataError(f"{key} is constant, so {spec.label} cannot be fitted; leave it out.")
    if sketch.distinct_count == 2:
        raise DataError(
            f"{key} has only two distinct values, too few for {spec.label}; write it as a "
            f"parametric term, + {key}, or as by=C({key}) in the smooth of another column."
        )
    low, degree = sketch.lows[0], margin.degree
    end = low + margin.period if margin.period else sketch.highs[-1]
    if isinstance(margin.knots, tuple):
        return make_basis(margin, _read_breaks(spec, margin, low, end), degree)
    k = margin.k or min(rule(spec, margin), sketch.distinct_count)
    degree = degree if periodic else min(degree, k - 1)
    interval_count = k if periodic else k - degree
    return make_basis(margin, place_breaks(sketch, interval_count, margin.knots, end), degree)


def _choose_term_bases(
    spec: SmoothSpec, sketches: AxisSketches, rule: SizeRule
) -> tuple[Basis, ...]:
    pairs = [(margin, sketches[margin.key, margin.period]) for margin in spec.margins]
    spans = [sketch.highs[-1] - sketch.lows[0] for _, sketch in pairs]
    if (
        spec.is_isotropic
        and all(spans)
        and not any(isinstance(m.knots, tuple) for m in spec.margins)
    ):
        sizes = [margin.k or rule(spec, margin) for margin in spec.margins]
        sizes = distribute_sizes(sizes, spans, spec.margins[0].degree + 1)
        pairs = [(replace(m, k=min(k, s.distinct_count)), s) for (m, s), k in zip(pairs, sizes)]
    return tuple(choose_basis(spec, margin, sketch, rule) for margin, sketch in pairs)


def choose_bases(
    encoding: ModelSpec, sketches: AxisSketches, rule: SizeRule
) -> list[tuple[Basis, ...]]:
    """Return each smooth's bases. `rule` sizes each margin with neither `k` nor a list of knots."""
    return [_choose_term_bases(spec, sketches, rule) for spec in encoding.smooths]


def _list_variables(
    encoding: ModelSpec, known: Mapping[tuple[str, bool], Variable], runs: Iterable[ParametricSpec]
) -> tuple[Variable, ...]:
    """Return the variables behind the arrays and the codes that some parametric columns read."""
    keys: list[tuple[str, bool]] = []
    for run in runs:
        for key in run.numeric:
            product = encoding.products.get(key)
            keys += [(name, False) for name in (product.numeric if product else [key])]
            keys += [(name, True) for name, _ in (product.contrasts if product else ())]
        if run.slots in encoding.slots:
            keys += [(factor[0], True) for factor in encoding.slots[run.slots].factors]
        elif run.slots is not None:
            keys.append((run.slots, True))
    return tuple({known[key].key: known[key] for key in keys}.values())


def build_terms(encoding: ModelSpec, bases: Sequence[tuple[Basis, ...]]) -> tuple[Term, ...]:
    """Return the parametric terms, an eliminated factor, the random terms, and then the smooths."""
    known = {
        (key, variable.as_labels): variable
        for variable in encoding.variables
        for key in (variable.key, *format_field_keys(variable.key, variable.fields))
    }
    terms: list[Term] = []

    def append_term(term_class: Callable[..., Term], **attributes: object) -> None:
        terms.append(term_class(start=terms[-1].columns.stop if terms else 0, **attributes))

    groups = groupby((r for r in encoding.parametric_terms if r.names), lambda run: run.label)
    parametric = [(label, tuple(group)) for label, group in groups]
    for label, runs in sorted(parametric, key=lambda item: item[0] in encoding.eliminated):
        is_eliminated = label in encoding.eliminated
        append_term(
            EliminatedFactor if is_eliminated else ParametricTerm,
            label=label,
            variables=_list_variables(encoding, known, runs),
            runs=runs,
            predictor=runs[0].predictor,
            is_eliminated=is_eliminated,
        )
    for random in encoding.random_effects:
        keys = [margin.key for margin in random.margins] or [key for key in random.numeric if key]
        covariates = _list_variables(encoding, known, [ParametricSpec("", (), tuple(keys))])
        append_term(
            RandomCurves if random.margins else RandomEffects,
            label=random.label,
            variables=(*covariates, known[random.key, True]),
            margins=random.margins,
            spec=random,
            predictor=random.predictor,
            groups=encoding.levels[random.key],
            is_eliminated=random.label in encoding.eliminated,
        )
    for spec, margin_bases in zip(encoding.smooths, bases, strict=True):
        levels = encoding.levels.get(spec.by or "")
        append_term(
            IsotropicSmooth if spec.is_isotropic else SmoothTerm,
            label=spec.label if spec.by is None else f"{spec.label}:{spec.by}",
            variables=tuple(known[margin.key, False] for margin in spec.margins),
            margins=spec.margins,
            bases=margin_bases,
            by=None if spec.by is None else known[spec.by, levels is not None],
            levels=levels,
            spec=spec,
            predictor=spec.predictor,
        )
    if not terms:
        raise FormulaError(f"The formula {encoding.formula!r} has no term to fit.")
    sizes = {term.label: term.columns.stop - term.start for term in terms if not term.is_eliminated}
    remedy = f"give {max(sizes, key=sizes.__getitem__, default='')} a smaller k or fewer levels"
    require_coefficients(sum(sizes.values()), "The formula", remedy)
    return tuple(terms)
