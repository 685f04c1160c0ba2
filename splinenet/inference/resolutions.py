"""Coarser and finer versions of a fit's smooths, for tests at a chosen resolution."""

from collections.abc import Collection
from dataclasses import replace
from math import prod

import numpy as np

from splinenet.arrays import Floats, compute_kronecker
from splinenet.design.design import Design
from splinenet.design.sizes import get_basis_size, make_rate_size_rule
from splinenet.fitting.fit import Fit
from splinenet.posterior.posterior import Posterior
from splinenet.splines.basis import Basis
from splinenet.terms import Component, Term
from splinenet.terms.build import build_terms

type Resolution = dict[str, tuple[int, ...]]  # by a smooth's label, knot intervals per margin

_MAX_INTERVALS = 256
_MAX_COLUMNS = 1_000
_SPAN_TOLERANCE = 1e-13  # a squared distance that is only rounding error


def _count_intervals(term: Term) -> tuple[int, ...]:
    return tuple(basis.interval_count for basis in term.bases)


def choose_testing_rate(fit: Fit, terms: Collection[Term], smoothness: float) -> Resolution:
    """Return Theorem 5's resolution for each margin whose size the formula left open."""
    rule, specs = make_rate_size_rule(fit.nobs, smoothness, "testing"), fit.encoding.smooths
    return {
        term.label: tuple(
            rule(spec, margin) - get_basis_size(margin, 0) if margin.has_default_size else count
            for margin, count in zip(term.margins, _count_intervals(term))
        )
        for term, spec in zip(fit.design.smooths, specs)
        if term in terms
    }


def limit_resolution(resolution: Resolution, terms: Collection[Term]) -> Resolution:
    """Lower a resolution to that of the terms themselves."""
    return {t.label: tuple(map(min, resolution[t.label], _count_intervals(t))) for t in terms}


def is_affordable(fit: Fit, terms: Collection[Term], resolution: Resolution) -> bool:
    column_count = sum(
        len(term.components)
        * prod(n + b.degree for n, b in zip(resolution[term.label], term.bases))
        for term in terms
    )
    return column_count <= min(fit.nobs / 3, _MAX_COLUMNS)


def choose_finest(fit: Fit, terms: Collection[Term]) -> Resolution:
    """Return the finest resolution of an adaptive test: four times a rough curve's testing rate."""
    for total in range(min(int(4 * fit.nobs**0.4), _MAX_INTERVALS), 0, -1):
        resolution = {t.label: (round(total ** (1 / len(t.bases))),) * len(t.bases) for t in terms}
        if is_affordable(fit, terms, resolution):
            break
    return resolution


def resize_design(fit: Fit, resolution: Resolution) -> Design:
    """Return the design with new knots for some smooths, distributed like their own."""

    def resize_basis(basis: Basis, count: int) -> Basis:
        indices = np.linspace(0, basis.interval_count, count + 1)
        breaks = np.interp(indices, np.arange(basis.interval_count + 1), basis.breaks)
        return replace(basis, breaks=np.unique(breaks))

    bases = [
        tuple(map(resize_basis, term.bases, resolution.get(term.label, _count_intervals(term))))
        for term in fit.design.smooths
    ]
    return replace(fit.design, terms=build_terms(fit.encoding, bases))


def _compute_coarse_span(basis: Basis, count: int) -> Floats:
    """Return the coefficients, in `basis`, of the B-splines on `count` + 1 of its breaks."""
    if count >= basis.interval_count:
        return np.eye(basis.size)
    indices = np.linspace(0, basis.interval_count, count + 1).round().astype(int)
    return replace(basis, breaks=basis.breaks[indices]).compute_refinement(basis)


def _intersect_span(vectors: Floats, span: Floats) -> Floats:
    """Return the combinations of the columns of `vectors` that lie in `span`."""
    if span.shape[1] in (0, len(span)):
        return np.eye(vectors.shape[1])[:, : span.shape[1]]
    span = np.asarray(np.linalg.qr(span)[0], float)
    nearest = np.linalg.solve(vectors.T @ vectors, vectors.T @ span)
    residual = span - vectors @ nearest
    distances, rotation = np.linalg.eigh(residual.T @ residual)
    return nearest @ rotation[:, distances < _SPAN_TOLERANCE]


def compute_subspaces(
    posterior: Posterior, component: Component, null_degree: int, resolution: Resolution
) -> tuple[Floats, Floats]:
    """Return a smooth's polynomials, and its splines at a resolution, in its coordinates."""
    term, index = component.term, posterior.design.components.index(component)
    vectors = posterior.reparameterization.get_block(index)
    coarse = compute_kronecker(map(_compute_coarse_span, term.bases, resolution[term.label]))
    return _intersect_span(vectors, term.make_polynomial_span(null_degree)), _intersect_span(
        vectors, coarse
    )
