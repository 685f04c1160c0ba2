"""The first pass over the data, and every check that it makes.

A table in memory is scanned once. A Dask frame is scanned per partition, and the scans are merged.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from splinenet.errors import DataError
from splinenet.formula.columns import Column
from splinenet.formula.diagnosis import explain_mistyped
from splinenet.formula.encoding import ModelSpec, read_row_arguments
from splinenet.formula.learning import learn_model_spec, scan_levels
from splinenet.formula.levels import ObservedLevels, merge_levels
from splinenet.formula.limits import MAX_COEFFICIENTS
from splinenet.formula.plan import FormulaPlan
from splinenet.formula.reading import CompleteRows, Variable, read_rows
from splinenet.formula.tables import DataTable
from splinenet.formula.totals import (
    ColumnSums,
    ReduceTables,
    merge_sums,
    require_no_totals_row,
    sum_response,
)

_MAX_SAMPLE_LABELS = 2 * MAX_COEFFICIENTS  # labels of incomplete rows have no other limit


@dataclass(frozen=True, eq=False)
class RowReader:
    """Reads the complete rows of tables.

    `arguments` maps "offset" and "weights", where given, to a column name or an array.
    """

    arguments: Mapping[str, Any]
    drop_missing: bool

    def read_rows(
        self, table: DataTable, variables: Sequence[Variable], allow_empty: bool = True
    ) -> CompleteRows:
        """Return one column for each variable, then one for each argument."""
        extras = read_row_arguments(table, self.arguments)
        return read_rows(table, variables, extras, drop=self.drop_missing, allow_empty=allow_empty)

    def get_numeric_columns(
        self, rows: CompleteRows, variables: Sequence[Variable]
    ) -> dict[str, Column]:
        """Return the columns of `rows` that are not factors, by variable key or argument name."""
        keys = [variable.key for variable in variables]
        names = [*keys, *(f"{name}=" if name in keys else name for name in self.arguments)]
        return {
            name: column for name, column in zip(names, rows.columns) if not column.kind.is_factor
        }


class TableScan(NamedTuple):
    """A mergeable summary of consecutive rows.

    `sample` has complete rows that show the column types, or none if no row is complete. Its text
    columns also list the labels of incomplete rows, which can explain a mistyped column.
    """

    sample: CompleteRows
    levels: dict[str, ObservedLevels]
    response_sums: ColumnSums

    def truncate_sample(self) -> TableScan:
        """Return the scan with at most one sample row, which shares no memory with the table."""
        rows, size = self.sample, min(self.sample.size, 1)
        columns = [replace(each, values=each.values[..., :1].copy()) for each in rows.columns]
        return self._replace(
            sample=CompleteRows(columns, rows.sources, None, size, pd.RangeIndex(size))
        )


def scan_table(
    plan: FormulaPlan, reader: RowReader, table: DataTable, allow_empty: bool
) -> TableScan:
    """Read and check one table. The `sample` of the result has all its complete rows."""
    rows = reader.read_rows(table, plan.required_variables, allow_empty)
    levels = scan_levels(plan, rows) if rows.size else {}
    return TableScan(rows, levels, sum_response(plan, table, rows))


def merge_scans(plan: FormulaPlan, left: TableScan, right: TableScan) -> TableScan:
    """Return the scan of the rows of `left` followed by those of `right`."""
    sums = merge_sums(left.response_sums, right.response_sums)
    sample = left.sample if left.sample.size else right.sample
    columns = map(_merge_text_labels, sample.columns, left.sample.columns, right.sample.columns)
    sample = replace(sample, columns=list(columns))
    if not (left.sample.size and right.sample.size):
        return TableScan(sample, left.levels or right.levels, sums)
    for variable, *pair in zip(plan.required_variables, left.sample.columns, right.sample.columns):
        _require_same_type(variable.key, *pair)
    levels = {}
    for key, labels in merge_levels([left.levels, right.levels]).items():
        order = left.levels[key].declared
        levels[key] = ObservedLevels(labels, order if order == right.levels[key].declared else None)
    return TableScan(sample, levels, sums)


def _merge_text_labels(sample: Column, left: Column, right: Column) -> Column:
    """Give `sample` the labels of both text columns, in order of first occurrence."""
    if not left.kind.name == right.kind.name == "text":
        return sample
    labels = list(dict.fromkeys([*left.labels, *right.labels]))
    return replace(sample, labels=labels[:_MAX_SAMPLE_LABELS])


def _require_same_type(key: str, *columns: Column) -> None:
    types = ["booleans" if each.kind.name == "boolean" else str(each.kind) for each in columns]
    if types[0] != types[1]:
        causes = [explain_mistyped(each.labels) for each in columns if each.kind.is_factor]
        remedy = f"it has {causes[0]}" if any(causes) else "cast it to one dtype with astype"
        raise DataError(
            f"{key!r} holds {types[0]} in some partitions and {types[1]} in others; {remedy}."
        )


def finalize_scan(
    plan: FormulaPlan, reader: RowReader, scan: TableScan, reduce_tables: ReduceTables
) -> tuple[ModelSpec, CompleteRows]:
    """Run the checks that need a scan of all rows; return `learn_model_spec` of the sample."""
    require_no_totals_row(plan, reader.arguments, scan.response_sums, reduce_tables)
    return learn_model_spec(plan, scan.sample, merge_levels([scan.levels]))
