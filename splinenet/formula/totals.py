"""Detect a spreadsheet's totals row at the end of the data.

A spreadsheet sums the raw columns, skips blank cells, and includes the rows that a fit drops as
incomplete. The sums here do the same.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from splinenet.errors import DataError
from splinenet.formula.columns import Column, compute_sum, read_column
from splinenet.formula.plan import FormulaPlan
from splinenet.formula.reading import CompleteRows
from splinenet.formula.tables import DataTable

# Applies a function to each table of the data and its complete rows, and combines the results.
type ReduceTables = Callable[
    [Callable[[DataTable, CompleteRows], Any], Callable[[Any, Any], Any]], Any
]

_MIN_ROW_COUNT = 8  # shorter columns often end in their sum by coincidence
_RELATIVE_TOLERANCE = 1e-9


class ColumnSums(NamedTuple):
    """The sums of numeric columns, and their values in the last complete row if there is one."""

    row_count: int
    sums: dict[str, float]
    last_values: dict[str, float]

    def find_totals(self) -> dict[str, float]:
        """Return the last values that equal the sum of the rest of their column."""
        return {
            name: value
            for name, value in self.last_values.items()
            if abs(self.sums[name] - 2 * value) < _RELATIVE_TOLERANCE * abs(value)
        }


def _sum_columns(columns: Mapping[str, Column], rows: CompleteRows) -> ColumnSums:
    numeric = {name: column for name, column in columns.items() if column.kind.name == "number"}
    sums = {
        name: compute_sum(each.values[~np.isnan(each.values)])
        if math.isnan(each.total)
        else each.total
        for name, each in numeric.items()
    }
    if not rows.size:
        return ColumnSums(len(rows.index), sums, {})
    index = -1 if rows.kept is None or rows.kept[-1] else np.flatnonzero(rows.kept)[-1]
    last_values = {name: float(column.values[index]) for name, column in numeric.items()}
    return ColumnSums(len(rows.index), sums, last_values)


def sum_response(plan: FormulaPlan, table: DataTable, rows: CompleteRows) -> ColumnSums:
    """Sum the raw columns of the response."""
    expression, response = plan.outcome.expression, rows.columns[len(plan.required_variables) - 1]
    if response.kind.name != "number":
        return _sum_columns({}, rows)
    if expression.is_column and rows.size:
        # `total` includes the dropped rows, so only a missing response needs another sum.
        name, total = expression.columns[0], response.total
        if math.isnan(total) and rows.kept is not None:
            dropped = read_column(table.get_column(name), name).values[~rows.kept]
            total = compute_sum(response.values) + compute_sum(dropped[~np.isnan(dropped)])
        return ColumnSums(len(rows.index), {name: total}, {name: float(response.values[-1])})
    columns = {name: read_column(table.get_column(name), name) for name in expression.columns}
    return _sum_columns(columns, rows)


def merge_sums(left: ColumnSums, right: ColumnSums) -> ColumnSums:
    """Return the sums of the rows of `left` followed by those of `right`."""
    sums = left.sums | {name: left.sums.get(name, 0) + total for name, total in right.sums.items()}
    return ColumnSums(left.row_count + right.row_count, sums, right.last_values or left.last_values)


def require_no_totals_row(
    plan: FormulaPlan,
    arguments: Mapping[str, Any],
    response_sums: ColumnSums,
    reduce_tables: ReduceTables,
) -> None:
    """Raise a `DataError` if the last complete row has the sums of the response and another column.

    One column can end in its sum by coincidence. Only then is the data read again.
    """
    if response_sums.row_count < _MIN_ROW_COUNT or not response_sums.find_totals():
        return
    sources = {name: name for name in plan.columns}
    sources |= {f"{name}=": values for name, values in arguments.items()}

    def read_columns(table: DataTable) -> dict[str, Column]:
        return {
            name: read_column(table.read_argument(name, each), name)
            for name, each in sources.items()
        }

    sums = reduce_tables(lambda table, rows: _sum_columns(read_columns(table), rows), merge_sums)
    totals = sums.find_totals()

    def count_occurrences(table: DataTable, rows: CompleteRows) -> tuple[Counter[str], str | None]:
        columns = read_columns(table)
        counts = {name: int(np.sum(columns[name].values == totals[name])) for name in totals}
        return Counter(counts), rows.describe_row(rows.size - 1) if rows.size else None

    counts, row_name = reduce_tables(count_occurrences, lambda a, b: (a[0] + b[0], b[1] or a[1]))
    # A column of zeros with two equal entries also ends in its sum.
    totals = {name: value for name, value in totals.items() if counts[name] == 1}
    for name in response_sums.sums:
        if name in totals and len(set(totals.values())) > 1:
            raise DataError(
                f"{name!r} is {totals[name]:g} at {row_name}, the sum of the rows above, as in a "
                "row of totals; remove that row, or read the file with skipfooter=1."
            )
