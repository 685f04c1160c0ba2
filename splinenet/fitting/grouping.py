"""Settle a model's grouping factors: the knots of random curves, and which factor to eliminate."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from splinenet.data.mapped import MappedSource
from splinenet.data.quantiles import compute_quantile_sketches
from splinenet.data.source import Source
from splinenet.design.design import Design
from splinenet.errors import OptionError
from splinenet.fitting.moments import compute_linear_moments
from splinenet.formula import ModelSpec, RandomSpec, SmoothSpec
from splinenet.formula.limits import MAX_COEFFICIENTS, require_level_coefficients
from splinenet.terms.build import choose_basis
from splinenet.terms.smooth import SmoothTerm

_DEFAULT_CURVE_SIZE = 10
MIN_ELIMINATED_SIZE = 300  # a factor with fewer coefficients is about as quick to factor densely


def _place_knots(spec: RandomSpec, source: Source) -> RandomSpec:
    if not spec.margins:
        return spec
    smooth, (margin,) = SmoothSpec("s", spec.label, spec.margins), spec.margins
    sketch = compute_quantile_sketches(source, [smooth])[margin.key, margin.period]
    basis = choose_basis(
        smooth, margin, sketch, lambda *_: max(_DEFAULT_CURVE_SIZE, margin.degree + 1)
    )
    margin = replace(margin, degree=basis.degree)
    term = SmoothTerm(
        label="", start=0, variables=(), margins=(margin,), bases=(basis,), spec=smooth
    )
    rows = MappedSource(source, partial(replace, weights=None))
    products = compute_linear_moments(Design((term,)), rows, None).gram / source.data_summary.size
    arrays = (tuple(each.ravel().tolist()) for each in (basis.breaks, products))
    return replace(spec, margins=(margin,), breaks=next(arrays), inner_products=next(arrays))


def _list_candidates(encoding: ModelSpec) -> dict[tuple[str, ...], int]:
    """Return the labels of each factor's terms that are block diagonal together, and their size."""
    labels, sizes = defaultdict[str, tuple[str, ...]](tuple), defaultdict[str, int](int)
    for spec in encoding.random_effects:
        width = len(spec.breaks) + spec.margins[0].degree - 1 if spec.margins else len(spec.effects)
        labels[spec.key] += (spec.label,)
        sizes[spec.key] += width * len(encoding.levels[spec.key])
        require_level_coefficients(sizes[spec.key], spec.key)
    candidates = {labels[key]: size for key, size in sizes.items()}
    for run in encoding.parametric_terms:
        # A declared level may have no rows, and then its coefficient is aliased.
        if run.label in encoding.levels and run.slots and "levels=" not in run.label:
            candidates[run.label,] = len(run.names)
    if (serial := encoding.serial) is None or not serial.order:
        return candidates
    # A whitened row has the levels of its lags too, so only the series' own factor qualifies.
    texts = {v.key: v.expression.text for v in (*encoding.variables, *encoding.serial_variables)}
    keys = {spec.label: spec.key for spec in encoding.random_effects}
    series = texts.get(serial.series_key or "")
    return {k: size for k, size in candidates.items() if texts[keys.get(k[0], k[0])] == series}


def count_eliminated(encoding: ModelSpec) -> int:
    """Return the number of coefficients of the eliminated factor."""
    return _list_candidates(encoding).get(encoding.eliminated, 0)


def resolve_grouping(encoding: ModelSpec, source: Source, method: str) -> ModelSpec:
    """Return the encoding with the `breaks` of its random curves, and its `eliminated` terms."""
    if encoding.random_effects:
        specs = tuple(_place_knots(spec, source) for spec in encoding.random_effects)
        encoding = replace(encoding, random_effects=specs)
    candidates = _list_candidates(encoding)
    largest = max(candidates, key=candidates.__getitem__, default=())
    size = candidates.get(largest, 0)
    if method != "gcv":
        return replace(encoding, eliminated=largest) if size >= MIN_ELIMINATED_SIZE else encoding
    correlated = [spec.label for spec in encoding.random_effects if max(spec.block_sizes) > 1]
    if correlated or size > MAX_COEFFICIENTS:
        subject = (
            f"the correlations of {correlated[0]}"
            if correlated
            else f"the {size:,} coefficients of {largest[0]}"
        )
        raise OptionError(f'method="gcv" cannot estimate {subject}; use the default, "reml".')
    return encoding
