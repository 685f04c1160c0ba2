"""The changes to rows whose effects `get_margeff` averages: one for each column or level."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from splinenet.arrays import Floats
from splinenet.fitting.fit import Fit
from splinenet.formula import Batch
from splinenet.formula.counterfactual import (
    Assignment,
    differentiate_variable,
    iter_offsets,
    list_keys,
    update_batch,
)
from splinenet.formula.reading import Variable
from splinenet.postestimation.rows import Evaluator

# A finite difference is at most these shares of a key's range and of its shortest knot interval.
_RANGE_STEP, _INTERVAL_STEP = 1e-5, 1e-3


class Shift(NamedTuple):
    """Rows a step above and below, the inverse of their distance, and the offset's derivative."""

    above: Batch
    below: Batch
    multipliers: Any
    offset_slopes: Any


@dataclass(frozen=True, eq=False)
class Change(ABC):
    """`variables` are those that depend on the column or the factor `name`."""

    fit: Fit
    name: str
    variables: Sequence[Variable]

    @property
    @abstractmethod
    def labels(self) -> list[str]:
        """The name of each marginal effect."""

    @cached_property
    def evaluator(self) -> Evaluator:
        """The evaluator of the terms that change."""
        return Evaluator(self.fit, {each.key for each in self.variables})


class Derivative(Change):
    """The derivative in a numeric column. For a date or a duration it is per day."""

    @property
    def labels(self) -> list[str]:
        return [self.name]

    @cached_property
    def _steps(self) -> dict[str, float]:
        """A power of two for each key, so that adding it is exact."""
        ranges, steps = self.fit.data_summary.ranges, {}
        for key in (key for each in self.variables for key in list_keys(each)):
            steps[key] = _RANGE_STEP * (np.ptp(ranges[key]) or abs(ranges[key][0]) or 1.0)
        for spline in filter(None, (term.spline for term in self.evaluator.terms)):
            for key, basis in zip(spline.keys, spline.bases):
                if key in steps:
                    steps[key] = min(steps[key], _INTERVAL_STEP * np.diff(basis.breaks).min())
        return {key: 2.0 ** np.floor(np.log2(step)) for key, step in steps.items()}

    def _compute_slopes(self, variable: Variable, table: pd.DataFrame) -> Any:
        if variable.expression.is_column:
            return [1.0]
        kinds = dict(zip(variable.expression.columns, variable.sources))
        if self.name in kinds and kinds[self.name].name != "number":
            return [np.nan]  # a part of a date, such as its month
        return differentiate_variable(variable, table, self.name)

    def shift_rows(self, table: pd.DataFrame, batch: Batch) -> Shift | None:
        """Return the rows at the ends of a central difference, or None if there is no limit."""
        encoding, slopes = self.fit.encoding, dict[str, Any]()
        for variable in self.variables:
            slopes.update(zip(list_keys(variable), self._compute_slopes(variable, table)))
        offset_slopes = float(encoding.arguments.get("offset") == self.name) + sum(
            self._compute_slopes(each, table)[0] for each in iter_offsets(encoding, [self.name])
        )
        if not all(np.isfinite(each).all() for each in (*slopes.values(), offset_slopes)):
            return None
        rates = np.broadcast_arrays(*(abs(s) / self._steps[key] for key, s in slopes.items()))
        rate = np.maximum(np.max(rates, axis=0), 1e-300)
        above, below = (
            {key: batch.numeric[key] + sign * each / rate for key, each in slopes.items()}
            for sign in (1, -1)
        )
        batches = (update_batch(encoding, batch, each, {}) for each in (above, below))
        return Shift(next(batches), next(batches), rate / 2, offset_slopes)


@dataclass(frozen=True, eq=False)
class LevelChange(Change):
    """The differences from the first of a factor's `levels` to each other.

    Unless it `is_column`, the factor is an expression, which is changed with its columns held.
    """

    levels: Sequence[Any]
    is_column: bool

    @property
    def labels(self) -> list[str]:
        if not any(each.as_labels for each in self.variables):
            return [self.name]  # a boolean, named like its coefficient
        return [f"{self.name}[T.{level}]" for level in self.levels[1:]]

    @cached_property
    def _assignments(self) -> list[Assignment]:
        return [Assignment(self.fit.encoding, {self.name: level}) for level in self.levels]

    @cached_property
    def is_additive(self) -> bool:
        """Whether the change of the linear predictors is the same in every row."""
        columns = set(self.variables[0].expression.columns)
        variables = [each for term in self.evaluator.terms for each in term.all_variables]
        return not any(iter_offsets(self.fit.encoding, columns)) and all(
            each in self.variables and set(each.expression.columns) == columns for each in variables
        )

    def iter_levels(self, table: pd.DataFrame, batch: Batch) -> Iterator[Batch]:
        """Yield the rows with each level in turn."""
        for code in range(len(self.levels)):
            if self.is_column:
                yield self._assignments[code].apply_to(table, batch)
            elif (variable := self.variables[0]).as_labels:
                codes = {variable.key: np.full(batch.size, code, np.int32)}
                yield update_batch(self.fit.encoding, batch, {}, codes)
            else:
                values: Floats = np.full(batch.size, float(code))
                yield update_batch(self.fit.encoding, batch, {variable.key: values}, {})


def list_changes(fit: Fit) -> list[Change]:
    """Return the changes in the order of the variables. Grouping factors have none."""
    encoding, changes = fit.encoding, dict[str, Change]()
    grouping = {t.group_key for t in fit.design.terms if t.is_eliminated}
    grouping |= set(encoding.random_only_factors)
    large = {t.variables[-1].key for t in fit.design.terms if t.is_eliminated and not t.is_random}
    variables = [each for each in encoding.variables if each.key not in grouping | large]

    def list_readers(name: str) -> list[Variable]:
        return [each for each in encoding.variables if name in each.expression.columns]

    for variable in (each for each in variables if each.is_discrete):
        levels = encoding.levels[variable.key] if variable.as_labels else (False, True)
        if variable.expression.is_column:
            (name,) = variable.expression.columns
            changes.setdefault(name, LevelChange(fit, name, list_readers(name), levels, True))
        else:
            changes[variable.key] = LevelChange(fit, variable.key, [variable], levels, False)
    for variable in (each for each in variables if not each.is_discrete):
        kinds = dict(zip(variable.expression.columns, variable.sources))
        for name in (name for name in variable.expression.columns if name not in changes):
            if name in kinds and kinds[name].name == "boolean":
                changes[name] = LevelChange(fit, name, list_readers(name), (False, True), True)
            elif not (name in kinds and kinds[name].is_factor):
                readers = [each for each in list_readers(name) if not each.is_discrete]
                changes[name] = Derivative(fit, name, readers)
    order = [each.key for each in encoding.variables]
    return sorted(changes.values(), key=lambda each: order.index(each.variables[0].key))
