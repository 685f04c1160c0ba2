"""A term's curve or surface, its derivatives, and the difference between two levels' curves."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from splinenet.arrays import Floats, Ints
from splinenet.errors import OptionError, require_flags
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch, EncodedRows, as_frame
from splinenet.formula.diagnosis import format_values
from splinenet.posterior.bands import BandOptions, Curve
from splinenet.posterior.level_curves import LevelCurve
from splinenet.prediction.rows import compute_extrapolation_limits, warn_extrapolation
from splinenet.terms import Component, Points, Term
from splinenet.threads import limit_blas_threads

# The most points of the caller's that a simultaneous band is simulated on.
_MAX_EXTRAPOLATED_POINTS, _MAX_COVERED_POINTS = 500, 10_000
_MAX_DENSE_CONTRAST = 100_000  # entries; a smaller dense matrix is quicker than a sparse one


def select_columns(columns: Ints, size: int) -> Any:
    """Return the matrix whose rows select `columns` from `size` coefficients."""
    count = len(columns)
    if count * size > _MAX_DENSE_CONTRAST:
        return sparse.csr_array((np.ones(count), columns, np.arange(count + 1)), (count, size))
    return (np.arange(size) == columns[:, None]).astype(float)


def _read_points(fit: Fit, term: Term, table: Any) -> Points:
    if table is None:
        return term.make_grid(fit.encoding, fit.data_summary.ranges)
    points, keys = term.read_points(fit.encoding, table), [margin.key for margin in term.margins]
    limits = {key: each for key, each in compute_extrapolation_limits(fit).items() if key in keys}
    warn_extrapolation(EncodedRows(points.batch, None, points.index), limits)
    return points


def _list_covered(fit: Fit, term: Term, batch: Batch) -> list[Batch]:
    """Return the points that a simultaneous band covers: for a smooth, its whole range too."""
    if not term.bases:
        return [batch.take(np.arange(0, batch.size, 1 + batch.size // _MAX_COVERED_POINTS))]
    outside, ranges = np.zeros(batch.size, bool), fit.data_summary.ranges
    for key in term.keys:
        outside |= (batch.numeric[key] < ranges[key][0]) | (batch.numeric[key] > ranges[key][1])
    rows = np.flatnonzero(outside)
    extrapolated = [batch.take(rows[:: 1 + len(rows) // _MAX_EXTRAPOLATED_POINTS])] * bool(
        len(rows)
    )
    return [term.make_grid(fit.encoding, ranges).batch, *extrapolated]


def _build_frame(
    fit: Fit, term: Term, contrasts: Any, points: Points, options: BandOptions
) -> pd.DataFrame:
    """Evaluate one component's basis on the coefficients ``contrasts @ params``."""
    batch = points.batch
    orders = term.parse_derivative(options.derivative)
    evaluate = partial(term.evaluate_component, orders=orders)
    curve = (
        LevelCurve(fit.posterior, term, evaluate)
        if term.is_eliminated
        else Curve(fit.posterior, evaluate, contrasts)
    )
    covered = _list_covered(fit, term, batch) if options.simultaneous and batch.size else []
    critical, (estimate, se) = (
        curve.compute_critical_value(options.alpha, covered),
        curve.compute_values(batch),
    )
    values = {
        "estimate": estimate,
        "se": se,
        "lower": estimate - critical * se,
        "upper": estimate + critical * se,
    }
    # A covariate that is itself called "estimate" or "se" gets a trailing underscore.
    columns = {key + "_" * (key in values): column for key, column in points.columns.items()}
    frame = pd.DataFrame(columns | values, points.index)
    frame.attrs.update({"derivative": orders} if orders else {})
    return frame


def _select_component(fit: Fit, component: Component) -> Any:
    return select_columns(
        np.arange(component.columns.start, component.columns.stop), fit.design.size
    )


@limit_blas_threads()
def compute_effect(fit: Fit, label: str, at: Any, options: BandOptions) -> pd.DataFrame:
    """Return a term's values with their band; a smooth by a factor has every level's."""
    components, at = fit.design.find_components(label), None if at is None else as_frame(at)
    points = _read_points(fit, term := components[0].term, at)
    if term.by is None or term.levels is None:
        return _build_frame(fit, term, _select_component(fit, components[0]), points, options)
    by, frames, order, codes = term.by.key, [], [], None
    if (
        at is not None
        and components[1:]
        and (by in at or all(name in at for name in term.by.expression.columns))
    ):
        codes = fit.encoding.evaluate_keys([by], at).codes[by]
    for component in components:
        order.append(
            np.arange(points.batch.size)
            if codes is None
            else np.flatnonzero(codes == component.level)
        )
        contrasts = _select_component(fit, component)
        frames.append(_build_frame(fit, term, contrasts, points.take_rows(order[-1]), options))
        level = pd.Categorical.from_codes([component.level] * len(order[-1]), list(term.levels))
        frames[-1].insert(len(points.columns), by + "_" * (by in frames[-1]), level)
    joined = pd.concat(frames, ignore_index=at is None)
    return joined if codes is None else joined.iloc[np.argsort(np.concatenate(order))]


def _contrast_intercepts(fit: Fit, by: str, predictor: int, levels: list[Any]) -> Floats:
    """Return the combination of `params` by which one level's intercept exceeds another's."""
    contrast = np.zeros(fit.design.size)
    for term in fit.find_intercept_terms(by, predictor):
        batch = term.read_points(fit.encoding, {v.key: levels for v in term.variables}).batch
        first, second = term.evaluate_component(batch, {}).to_dense(len(term.names))
        contrast[term.columns] = first - second
    return contrast


def find_level_smooth(fit: Fit, label: str) -> Term:
    """Return the smooth by a factor that `label` names."""
    term = fit.design.find_components(label)[0].term
    # Beside s(x, by=g), the label s(x) finds the common curve first.
    matches = (
        [term]
        if term.levels
        else [t for t in fit.design.terms if t.levels and t.short_label == term.label]
    )
    if len(matches) != 1:
        raise OptionError(f"{label!r} is not a smooth by a factor, such as s(x, by=g).")
    return matches[0]


@limit_blas_threads()
def compute_difference(
    fit: Fit, label: str, levels: list[Any], at: Any, options: BandOptions, intercepts: bool
) -> pd.DataFrame:
    """Return the first level's curve less the second's."""
    require_flags(intercepts=intercepts)
    term = find_level_smooth(fit, label)
    by, known = term.level_key or "", term.levels or ()
    for level in levels:
        if not pd.api.types.is_hashable(level) or level not in set(known):
            raise OptionError(f"{level!r} is no level of {by}, which has {format_values(known)}.")
    first, second = (term.components[known.index(level)] for level in levels)
    if first is second:
        raise OptionError(f"Give two different levels to compare, got {levels[0]!r} twice.")
    # B-splines sum to one, so a constant is added to the curve by adding it to each coefficient.
    shift = (
        _contrast_intercepts(fit, by, term.predictor, levels)
        if intercepts
        else np.zeros(fit.design.size)
    )
    contrasts, identity = np.tile(shift, (first.size, 1)), np.eye(first.size)
    contrasts[:, first.columns], contrasts[:, second.columns] = identity, -identity
    return _build_frame(fit, term, contrasts, _read_points(fit, term, at), options)
