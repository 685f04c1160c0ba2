"""Change some columns of encoded rows, and differentiate variables in a column."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from splinenet.arrays import Floats, Ints
from splinenet.formula.batch import Batch
from splinenet.formula.encoding import ModelSpec
from splinenet.formula.parametric import format_field_keys
from splinenet.formula.reading import Variable, make_operands, read_rows, to_column
from splinenet.formula.tables import DataTable

_FIRST_STEP, _STEP_RATIO, _STEP_COUNT = 2.0**-19, 2.0**-7, 4  # the first is relative to the range
_MAX_BEND = 1e-3  # the relative difference of the one-sided slopes at which a step is accepted


def list_keys(variable: Variable) -> list[str]:
    """Return the keys of a variable's arrays in a `Batch`."""
    return list(format_field_keys(variable.key, variable.fields) or [variable.key])


def find_derived_keys(encoding: ModelSpec, keys: Collection[str]) -> list[str]:
    """Return the keys of the slots and products that are computed from any of `keys`."""
    inputs = {key: [each[0] for each in slots.factors] for key, slots in encoding.slots.items()}
    inputs |= {k: [*each.numeric, *dict(each.contrasts)] for k, each in encoding.products.items()}
    return [key for key, names in inputs.items() if any(name in keys for name in names)]


def update_batch(
    encoding: ModelSpec, batch: Batch, numeric: Mapping[str, Floats], codes: Mapping[str, Ints]
) -> Batch:
    """Return the rows with other values of some variables, and of all that derives from them."""
    derived = find_derived_keys(encoding, {*numeric, *codes})
    numeric, codes = batch.numeric | dict(numeric), batch.codes | dict(codes)
    for key in derived:
        if key in encoding.slots:
            codes[key] = encoding.slots[key].compute_codes(codes)
        else:
            numeric[key] = encoding.products[key].compute_values(key, numeric, codes)
    return replace(batch, numeric=numeric, codes=codes)


def iter_offsets(encoding: ModelSpec, columns: Collection[str]) -> Iterator[Variable]:
    """Yield the offsets that read any of `columns`."""
    yield from (v for v in encoding.offsets if not set(v.expression.columns).isdisjoint(columns))


@dataclass(frozen=True, eq=False)
class Assignment:
    """Gives some columns one of `values` each, in every row."""

    encoding: ModelSpec
    values: Mapping[str, Any]

    @cached_property
    def variables(self) -> list[Variable]:
        """The variables that change."""
        names = set(self.values)
        return [v for v in self.encoding.variables if names.intersection(v.expression.columns)]

    @cached_property
    def _varying(self) -> list[Variable]:
        return [v for v in self.variables if not set(v.expression.columns) <= set(self.values)]

    @cached_property
    def _row(self) -> pd.DataFrame:
        return pd.DataFrame({name: [value] for name, value in self.values.items()})

    @cached_property
    def _constants(self) -> Batch:
        constant = [each for each in self.variables if each not in self._varying]
        return self.encoding.evaluate_variables(constant, DataTable(self._row))

    def assign_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        rows = self._row.take(np.zeros(len(table), int))
        return table.assign(**{name: rows[name].array for name in rows})

    def apply_to(self, table: pd.DataFrame, batch: Batch) -> Batch:
        """Return `batch`, the encoding of `table`, as it would be with the values."""
        encoding, changed = self.encoding, self._constants.take(np.zeros(batch.size, int))
        offsets, offset = list(iter_offsets(encoding, self.values)), batch.offset
        numeric, codes = changed.numeric, changed.codes
        if self._varying or offsets:
            assigned = DataTable(self.assign_columns(table))
            changed = encoding.evaluate_variables(self._varying, assigned)
            numeric, codes = numeric | changed.numeric, codes | changed.codes
            for sign, source in (1, assigned), (-1, DataTable(table)):
                for column in read_rows(source, offsets, {}, drop=False).columns:
                    offset = offset + sign * column.values
        if (name := encoding.arguments.get("offset")) and name in self.values:
            offset = offset + self.values[name] - table[name].to_numpy(float)
        return replace(update_batch(encoding, batch, numeric, codes), offset=offset)


@np.errstate(all="ignore")
def differentiate_variable(variable: Variable, table: pd.DataFrame, name: str) -> Floats:
    """Return the derivative in the column `name`, with a row for each of `list_keys`.

    The step shrinks until the expression is straight across it. At a jump, or at the end of the
    domain, the derivative is one-sided. It is NaN where neither side has a limit.
    """
    operands = make_operands(DataTable(table), variable)
    position = variable.expression.columns.index(name)
    x = np.asarray(operands[position], float)

    def evaluate_at(rows: Any, values: Floats) -> Floats:
        arguments = [each[rows] for each in operands]
        arguments[position] = values
        result = variable.expression.evaluate(
            [pd.Series(each.array) if isinstance(each, pd.Series) else each for each in arguments]
        )
        return np.atleast_2d(to_column(result, variable, len(values)).values)

    centers, rows = evaluate_at(slice(None), x), np.arange(len(x))
    slopes, sides = np.empty_like(centers), np.zeros((2, *centers.shape))
    step = _FIRST_STEP * (np.ptp(x) or np.abs(x).max() or 1.0)
    for _ in range(_STEP_COUNT):
        previous, start = sides, x[rows]
        ends = [start + sign * np.maximum(step, 16 * np.spacing(abs(start))) for sign in (-1, 1)]
        sides = np.array([(evaluate_at(rows, e) - centers[:, rows]) / (e - start) for e in ends])
        slopes[:, rows] = sides.mean(axis=0)
        is_straight = np.ptp(sides, axis=0) <= _MAX_BEND * np.abs(sides).max(axis=(0, 1))
        if not (is_bent := ~(is_straight & np.isfinite(slopes[:, rows])).all(axis=0)).any():
            return slopes
        rows, sides, previous = rows[is_bent], sides[..., is_bent], previous[..., is_bent]
        step *= _STEP_RATIO
    has_limit = np.abs(sides) <= 2 * np.abs(previous) + 1e-3 * np.nanmedian(np.abs(slopes))
    slopes[:, rows] = np.where(has_limit, sides, 0).sum(axis=0) / has_limit.sum(axis=0)
    return slopes
