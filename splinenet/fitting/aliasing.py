"""Find the unpenalized columns that the data cannot distinguish from the others."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from splinenet.arrays import Floats, Ints
from splinenet.data.source import DataSummary, Source
from splinenet.design.design import Design, Orthogonalization
from splinenet.design.reparameterization import Reparameterization
from splinenet.families import Family
from splinenet.fitting.moments import compute_linear_moments
from splinenet.linalg.elimination import Elimination
from splinenet.linalg.rank import ALIASING_TOLERANCE, decompose_rank
from splinenet.terms import Term

# Shares of a column's sum of squares that the columns before it do not explain.
_ILL_CONDITIONED = 1e-4
_ROUNDING = 1e-26
_MAX_ROUNDS = 20
_ESTIMABILITY_TOLERANCE = 1e-9  # relative to the terms of a combination that should be zero


def _rank_parametric_columns(design: Design) -> Ints:
    """Order the parametric columns so that of aliased columns, the last is the one to drop.

    Factors come before numbers and finer factors before coarser ones, so that a covariate which is
    constant within a factor's levels is dropped, and not one arbitrary level.
    """

    def get_priority(term: Term) -> tuple[bool, int, int]:
        if not all(variable.as_labels for variable in term.variables):
            return True, 0, 0
        return False, len(term.variables), -len(term.names)

    terms = sorted((term for term in design.terms if term.is_parametric), key=get_priority)
    return np.array([j for term in terms for j in range(term.start, term.columns.stop)], int)


def find_explicit_constant(design: Design, summary: DataSummary) -> Floats | None:
    """Return `Design.constant` if it is the intercept, or a factor with all its levels."""
    for term in design.active_terms:
        key = term.indicator_key
        is_complete = key and not term.is_random and summary.ranges[key][0] >= 0
        if is_complete or not term.keys:
            constant = np.zeros(max(design.parametric_count, term.columns.stop))
            constant[term.columns] = 1.0
            return constant
    return None


def orthogonalize_design(design: Design, source: Source) -> Design:
    """Return the first predictor's design, with its constant and well-conditioned columns."""
    first, *others = (_orthogonalize_predictor(each, source) for each in design.predictors)
    if not others:
        return first
    found = tuple(each for part in (first, *others) for each in part.orthogonalizations)
    return replace(first, orthogonalizations=found)


def _orthogonalize_predictor(design: Design, source: Source) -> Design:
    """Return the design with well-conditioned parametric columns, and its constant.

    Each round subtracts from an ill-conditioned column its projection, row by row, where nothing
    is squared. A column of which only rounding error remains is aliased.
    """
    terms = tuple(term for term in design.terms if term.is_parametric)
    active = [term for term in terms if term in design.active_terms]
    numeric = np.array(
        [bool(c.key) and t in active for t in terms for c in t.iter_linear_columns()]
    )
    constant = find_explicit_constant(design, source.data_summary)
    if not numeric.any() and (constant is not None or not active):
        return replace(design, constant=constant)
    order, found = _rank_parametric_columns(design), dict[int, Orthogonalization]()
    tolerances = np.where(numeric, _ILL_CONDITIONED, ALIASING_TOLERANCE)[order]
    for count in range(_MAX_ROUNDS):
        parametric = Design(terms, tuple(found.values()), predictor=design.predictor)
        gram, sums, total, _ = compute_linear_moments(
            parametric, source, None, lambda b: np.ones(b.size)
        )
        if not count:
            norms = np.sqrt(gram.diagonal())
        aliased = [
            j
            for j, each in found.items()
            if gram[j, j] < _ROUNDING * (np.abs(each.vector) @ norms) ** 2
        ]
        gram[aliased], gram[:, aliased] = 0.0, 0.0
        # A column that was projected on another's rounding error must start again.
        stale = [k for k, each in found.items() if any(each.vector[j] for j in aliased if j != k)]
        found = {
            j: each._replace(is_aliased=j in aliased) for j, each in found.items() if j not in stale
        }
        if stale and count < _MAX_ROUNDS - 1:
            continue
        rank = decompose_rank(gram[np.ix_(order, order)], tolerances)
        pending = [j for j in order[rank.dependent] if numeric[j] and gram[j, j]]
        if not pending or count == _MAX_ROUNDS - 1:
            break
        null_basis = parametric.restore_params(rank.compute_null_basis()[np.argsort(order)])
        for j, vector in zip(order[rank.dependent].tolist(), null_basis.T):
            if j in pending:
                found[j] = Orthogonalization(j, vector)
    if constant is None:
        whitening = rank.compute_whitening()[np.argsort(order)]
        if total - np.sum((sums @ whitening) ** 2) < ALIASING_TOLERANCE * total:
            constant = whitening @ (sums @ whitening)
    return replace(design, orthogonalizations=tuple(found.values()), constant=constant)


class Identification(NamedTuple):
    """The coordinates that the data determine, and what was dropped.

    Attributes
    ----------
    aliased
        The names of the columns and terms that repeat others.
    unsupported
        As orthonormal columns, the changes of an unpenalized spline that affect no row.
    estimability
        A vector v of `params` such that a row x is estimable if abs(x'v) < 1, or None if all are.
    """

    reparameterization: Reparameterization
    aliased: tuple[str, ...] = ()
    unsupported: Floats = np.empty((0, 0))
    estimability: Floats | None = None


def _is_overlap_intended(term: Term, design: Design) -> bool:
    """Whether the formula itself gives this smooth's straight line to another term as well."""
    others = (
        other for other in design.smooths if other is not term and other.predictor == term.predictor
    )
    overlaps = bool(term.bases) and any(set(term.keys) & set(other.keys) for other in others)
    return overlaps or term.multiplier_key is not None


def scale_unsupported(
    directions: Floats, design: Design, summary: DataSummary, family: Family
) -> Floats | None:
    """Return `Posterior.unsupported_root`: a spread far beyond the response's in each direction."""
    if not directions.size:
        return None
    # A varying coefficient is in the response's units over those of its multiplier.
    units = np.zeros((design.size, 1))
    for term in design.smooths:
        bounds = summary.ranges[term.multiplier_key] if term.multiplier_key else (1.0,)
        units[term.columns] = max(map(abs, bounds)) or 1.0
    sizes = np.linalg.norm(units * directions, axis=0)
    spread = np.ptp(summary.response) if family.is_least_squares or family.is_location else 10.0
    return 10 * spread * directions / np.where(sizes > 0, sizes, 1.0)


def _combine_null_vectors(
    design: Design, null_basis: Floats, dropped_sizes: Floats, column_sizes: Floats
) -> Floats:
    """Return `Identification.estimability`: a generic combination of the null vectors.

    Each is divided by the largest value that it can have in a training row. `column_sizes` has the
    root mean square of each column, and `dropped_sizes` the norm of each vector's own column.
    """
    sizes = column_sizes.copy()
    for column, vector, _ in design.orthogonalizations:
        sizes[column] += np.abs(np.delete(vector, column)) @ np.delete(sizes[: len(vector)], column)
    null_basis = design.restore_params(null_basis)
    tolerances = _ESTIMABILITY_TOLERANCE * sizes @ np.abs(null_basis) + 1e-100
    tolerances += ALIASING_TOLERANCE**0.5 * dropped_sizes
    weights = np.random.default_rng(0).uniform(1, 2, len(tolerances))
    return null_basis @ (weights / np.linalg.norm(weights) / tolerances)


def identify_coordinates(
    design: Design,
    reparameterization: Reparameterization,
    design_gram: Any,
    penalized: bool,
    row_count: int,
) -> tuple[Identification, Any]:
    """Drop the aliased unpenalized coordinates. Also return the Gram matrix of the others.

    An eliminated fixed factor comes before all other columns, so none of its levels is dropped.
    """
    gram = reparameterization.restrict_matrix(design_gram)
    dense, elimination = gram, None
    indices: Ints = np.arange(len(gram))
    if (layout := reparameterization.solver_layout) is not None:
        dense, indices = gram.dense, layout.dense_indices
        if reparameterization.unpenalized[layout.spans[0].start]:
            elimination = Elimination(gram, np.zeros(layout.level_indices.shape))
    free = np.flatnonzero(reparameterization.unpenalized[indices])
    free = free[design.parametric_count :]
    # Unpenalized B-splines are pivoted, since any of them may lack data.
    has_penalty = np.array([penalized and c.term.is_penalized for c in design.components])
    is_line = has_penalty[reparameterization.component_indices[indices[free]]]
    order = np.concatenate([_rank_parametric_columns(design), free[is_line], free[~is_line]])
    ordered_count = design.parametric_count + int(is_line.sum())
    matrix = (elimination.complement if elimination else dense)[np.ix_(order, order)]
    rank = decompose_rank(matrix, ordered_count=ordered_count, squares=dense.diagonal()[order])
    if not len(dropped := indices[order[rank.dependent]]):
        return Identification(reparameterization), gram

    null_basis = np.zeros((len(gram), len(dropped)))
    null_basis[indices[order]] = rank.compute_null_basis()
    if elimination:
        null_basis = elimination.expand_rows(null_basis[indices])
    null_basis, is_ordered = (
        reparameterization.expand_rows(null_basis),
        rank.dependent < ordered_count,
    )
    identification = Identification(reparameterization.drop_coordinates(dropped))
    if not is_ordered.all():
        vectors = null_basis[:, ~is_ordered]
        triangle = np.linalg.qr(vectors[design.parametric_count :], mode="r")
        identification = identification._replace(unsupported=vectors @ np.linalg.pinv(triangle))
    if is_ordered.any():
        # The first column's weight is the total weight if it is the intercept, as is usual.
        weight = design_gram.diagonal()[0] if design.has_intercept else row_count
        dropped_sizes = np.sqrt(gram.diagonal()[dropped[is_ordered]].clip(0) * row_count / weight)
        sizes = np.sqrt(design_gram.diagonal() / weight)
        vector = _combine_null_vectors(design, null_basis[:, is_ordered], dropped_sizes, sizes)
        identification = identification._replace(estimability=vector)
    names, aliased = design.parametric_names, []
    for j in np.sort(dropped):
        component = design.components[reparameterization.component_indices[j]]
        if not _is_overlap_intended(component.term, design):
            aliased.append(names[j] if j < design.parametric_count else component.label)
    gram = identification.reparameterization.restrict_matrix(design_gram)
    return identification._replace(aliased=tuple(dict.fromkeys(aliased))), gram
