"""Average marginal effects, and their gradients in `params`.

A result of a pass has an axis for the effects, one for the outputs of a `Response`, and a last one
with the gradient, whose padding ends with the value and the row count.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from splinenet.arrays import Floats
from splinenet.errors import OptionError, require_choice
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch, read_column
from splinenet.formula.counterfactual import Assignment
from splinenet.formula.diagnosis import warn_user
from splinenet.postestimation.changes import Change, Derivative, LevelChange, Shift, list_changes
from splinenet.postestimation.estimates import Estimates
from splinenet.postestimation.responses import Response
from splinenet.postestimation.rows import Evaluator, Rows, TableReducer, sum_predictions

_MAX_MEDIAN_ROWS = 2_000_000  # of more rows, the median is that of a regular subsample


@dataclass(frozen=True, eq=False)
class _Point:
    """Rows with their predictions, whose derivatives are computed on first use."""

    response: Response
    linear: Floats

    @cached_property
    def values(self) -> Floats:
        return self.response.compute_values(self.linear)

    @cached_property
    def slopes(self) -> Floats:
        return self.response.compute_slopes(self.linear, self.values)

    @cached_property
    def curvatures(self) -> Floats:
        return self.response.compute_curvatures(self.linear, self.values, self.slopes)


def _add_derivative(change: Change, shift: Shift, base: Rows, point: _Point, out: Floats) -> None:
    above, below = map(change.evaluator.evaluate_rows, shift[:2])
    velocity = (above.linear - below.linear) * shift.multipliers
    velocity[0] += shift.offset_slopes
    # The two sums nearly cancel, so they are not added to the larger totals one by one.
    difference, weights = np.zeros_like(out), point.slopes * shift.multipliers
    above.add_gradients(weights, difference)
    below.add_gradients(-weights, difference)
    out += difference
    if not point.response.is_linear:
        base.add_gradients(np.einsum("ojkn,kn->ojn", point.curvatures, velocity), out)
    out[:, -2] += np.einsum("okn,kn->o", point.slopes, velocity)


def _add_levels(
    change: LevelChange, table: pd.DataFrame, batch: Batch, base: Rows, point: _Point, out: Floats
) -> None:
    """Add the sum of the predictions with all rows at each level, less that at the first."""
    evaluator, response, size = change.evaluator, point.response, batch.size
    totals = np.zeros((len(out) + 1, *out.shape[1:]))
    own = None if response.is_linear else evaluator.evaluate_rows(batch)
    rows = slice(1 if change.is_additive else None)
    for total, changed in zip(totals, change.iter_levels(table.iloc[rows], batch.take(rows))):
        new = evaluator.evaluate_rows(changed)
        if changed.offset is not None and batch.offset is not None:
            new.linear[0] += changed.offset - batch.offset[rows]
        # A linear response leaves out the other terms, which are the same at every level.
        moved = _Point(response, new.linear + (0 if own is None else base.linear - own.linear))
        count, slopes = size // moved.values.shape[1], moved.slopes
        total[:, -2] = count * moved.values.sum(axis=1)
        new.add_gradients(count * slopes.sum(2, keepdims=True) if rows.stop else slopes, total)
        if own is not None:
            base.add_gradients(slopes, total)
            own.add_gradients(-slopes, total)
    out += totals[1:] - totals[0]


@dataclass(frozen=True, eq=False)
class _Pass:
    """Sums the effects of `changes` over rows whose columns have the values of `assignment`."""

    response: Response
    changes: Sequence[Change]
    assignment: Assignment

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.response.fit)

    def _assign_rows(self, table: pd.DataFrame, batch: Batch) -> tuple[pd.DataFrame, Batch]:
        if not self.assignment.values:
            return table, batch
        return self.assignment.assign_columns(table), self.assignment.apply_to(table, batch)

    def sum_effects(self, table: pd.DataFrame, batch: Batch) -> Floats:
        evaluator, response = self._evaluator, self.response
        ends = np.cumsum([len(each.labels) for each in self.changes])
        totals = evaluator.allocate_gradients(ends[-1], len(response.labels or [None]))
        table, batch = self._assign_rows(table, batch)
        for rows in evaluator.iter_slices(batch.size):
            part = table.iloc[rows], batch.take(rows)
            if response.is_linear:
                base = Rows({}, np.zeros((len(response.fit.design.predictors), part[1].size)))
            else:
                base = evaluator.evaluate_rows(part[1])
            point = _Point(response, base.linear)
            for change, out in zip(self.changes, np.split(totals, ends[:-1])):
                if isinstance(change, LevelChange):
                    _add_levels(change, *part, base, point, out)
                elif isinstance(change, Derivative) and (shift := change.shift_rows(*part)):
                    _add_derivative(change, shift, base, point, out[0])
                else:
                    out[..., -2] = np.nan
        totals[..., -1] = batch.size
        return totals

    def sum_points(self, table: pd.DataFrame, batch: Batch) -> Floats:
        """Sum the predictions of the rows, and then with all rows at each factor's first level."""
        table, batch = self._assign_rows(table, batch)
        factors = [each for each in self.changes if isinstance(each, LevelChange)]
        batches = [batch, *(next(each.iter_levels(table, batch)) for each in factors)]
        return np.array([sum_predictions(self.response, self._evaluator, b) for b in batches])


def _compute_central_values(
    fit: Fit, names: list[str], reduce_tables: TableReducer, at: str
) -> dict[str, Any]:
    """Return the mean or the median of each of the columns `names`."""
    if not names:
        return {}

    def read_columns(table: pd.DataFrame, batch: Batch) -> Floats:
        return np.array(
            [
                batch.numeric[n] if n in batch.numeric else read_column(table[n], n).values
                for n in names
            ]
        )

    def sum_columns(table: pd.DataFrame, batch: Batch) -> Floats:
        values = read_columns(table, batch)
        return np.array([np.nansum(values, axis=1), np.isfinite(values).sum(axis=1)])

    sums, counts = reduce_tables(sum_columns)
    centers, step = sums / counts, 1 + int(counts.max()) // _MAX_MEDIAN_ROWS
    if at == "median":
        parts = reduce_tables(lambda *rows: [read_columns(*rows)[:, ::step].copy()], add)
        centers = np.nanmedian(np.hstack(parts), axis=1)
    return {n: fit.encoding.restore_values(n, np.array([x]))[0] for n, x in zip(names, centers)}


def _compute_at_center(response: Response, linear_pass: _Pass, reduce_tables: TableReducer) -> Any:
    """Return the effects at the mean of each linear predictor, in the layout of a pass."""
    effects, points = (reduce_tables(f) for f in (linear_pass.sum_effects, linear_pass.sum_points))
    effects, (center, *firsts) = effects / effects[..., -1:], points / points[..., -1:]

    def predict_at(row: Floats) -> tuple[_Point, Floats]:
        point = _Point(response, row[:, -2, None])
        result = point.slopes[..., 0] @ row
        result[:, -2] = point.values[:, 0]
        return point, result

    results, remaining, point = [], iter(effects), predict_at(center)[0]
    for change in linear_pass.changes:
        first = firsts.pop(0) if isinstance(change, LevelChange) else None
        for _, effect in zip(change.labels, remaining):
            if first is not None:
                results.append(predict_at(first + effect)[1] - predict_at(first)[1])
                continue
            results.append(point.slopes[..., 0] @ effect)
            results[-1][:, :-2] += point.curvatures[..., 0] @ effect[:, -2] @ center[:, :-2]
    return np.array(results)


def _mark_estimable(fit: Fit, gradients: Floats) -> Any:
    """Mark the effects that do not change along a direction that the data leave free."""
    if fit.estimability is None:
        return np.ones(len(gradients), bool)
    errors = np.abs(gradients) @ fit.posterior.standard_errors
    # The vector is scaled by its tolerance, so a free direction exceeds any error by far.
    bound = np.maximum(errors / fit.scale**0.5, 1e-6 * np.abs(gradients) @ np.abs(fit.estimability))
    return np.abs(gradients @ fit.estimability) <= bound


def compute_marginal_effects(
    response: Response, at: Any, reduce_tables: TableReducer
) -> tuple[list[str], Estimates]:
    """Return the name of each effect, and its estimate for each output in turn."""
    fit, changes = response.fit, list_changes(response.fit)
    if not (labels := [label for each in changes for label in each.labels]):
        raise OptionError("The model has no column with a marginal effect.")
    if not isinstance(at, Mapping):
        require_choice("at, unless it is a dict,", at, ("overall", "mean", "median"))
    if at in ("mean", "median"):
        names = [each.name for each in changes if isinstance(each, Derivative)]
        assignment = Assignment(
            fit.encoding, _compute_central_values(fit, names, reduce_tables, at)
        )
        linear_pass = _Pass(Response(fit, "linear"), changes, assignment)
        means = _compute_at_center(response, linear_pass, reduce_tables)
    else:
        for name in (values := {} if at == "overall" else dict(at)):
            require_choice("Each key of at", name, fit.encoding.columns)
        totals = reduce_tables(
            _Pass(response, changes, Assignment(fit.encoding, values)).sum_effects
        )
        means = totals / totals[..., -1:]
    flat = means.reshape(-1, means.shape[-1])
    gradients = np.nan_to_num(flat[:, : fit.design.size])
    for term in fit.design.terms:
        # The groups stand for their population, whose uncertainty is in the other coefficients.
        gradients[:, term.columns] *= not term.is_random
    estimates = np.where(_mark_estimable(fit, gradients), flat[:, -2], np.nan)
    if undefined := np.compress(np.isnan(estimates[:: means.shape[1]]), labels).tolist():
        warn_user(
            f"The marginal effect of {', '.join(undefined)} is NaN: either an expression has no "
            "finite derivative in some row, or the data do not identify the effect. get_contrast "
            "compares two given values."
        )
    return labels, Estimates(fit, estimates, gradients)
