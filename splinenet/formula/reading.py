"""Read variables from a table: convert columns, mask missing rows and evaluate expressions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from splinenet.arrays import Mask
from splinenet.errors import DataError, FormulaError
from splinenet.formula.columns import (
    MATRIX,
    NUMBER,
    TEXT,
    Column,
    ColumnType,
    decode_dictionary,
    make_float_column,
    make_not_numeric_error,
    read_column,
    read_labels,
    restore_values,
)
from splinenet.formula.diagnosis import explain_mistyped
from splinenet.formula.expressions import Expression
from splinenet.formula.functions import MISSING_VALUE_FUNCTIONS, make_cross_row_error
from splinenet.formula.limits import MAX_MAGNITUDE, require_dense_width
from splinenet.formula.matching import LevelIndex
from splinenet.formula.tables import DataTable


@dataclass(frozen=True)
class Variable:
    """A column or expression that the model reads, identified by `key`.

    With `as_labels` it is a factor whatever its dtype. `kind` is its type at the fit, and `sources`
    the types of its expression's columns. `fields` has the column names of a matrix.
    """

    key: str
    expression: Expression
    as_labels: bool = False
    kind: ColumnType | None = None
    sources: tuple[ColumnType, ...] = ()
    fields: tuple[str, ...] = ()

    @property
    def is_discrete(self) -> bool:
        """Whether the variable is a factor or a boolean."""
        return self.as_labels or (self.kind is not None and self.kind.name == "boolean")


@dataclass(frozen=True)
class CompleteRows:
    """One column per variable and then per extra, restricted to the rows in the mask `kept`."""

    columns: list[Column]
    sources: list[tuple[ColumnType, ...]]
    kept: Mask | None
    size: int
    index: pd.Index

    def describe_row(self, position: int) -> str:
        """Describe a kept row by its label in the caller's index."""
        return describe_row(self.index, self.kept, position)


def list_columns(variables: Iterable[Variable], arguments: Iterable[Any] = ()) -> tuple[str, ...]:
    """Return the columns that `variables` read, then the `arguments` that are column names."""
    names = [name for variable in variables for name in variable.expression.columns]
    return tuple(dict.fromkeys(names + [name for name in arguments if isinstance(name, str)]))


def describe_row(index: pd.Index, kept: Mask | None, position: int) -> str:
    """Describe the kept row at `position` by its label in `index`, for a message."""
    position = int(position if kept is None else np.flatnonzero(kept)[position])
    label = index[position : position + 1].tolist()[0]
    name = f"row {label!r}" if isinstance(label, str) else f"row {label}"
    return name if index.is_unique else f"{name} (position {position})"


def read_rows(
    table: DataTable,
    variables: Sequence[Variable],
    extras: Mapping[str, Column],
    *,
    drop: bool = True,
    allow_empty: bool = True,
) -> CompleteRows:
    """Read the complete rows. An extra named "weights" also drops the rows where it is zero.

    Expressions are evaluated after missing rows are dropped, so that a transform learns its state
    from the training rows, and a NaN that an expression produces is an error.
    """
    converted: dict[int, Column] = {}
    pending: dict[int, list[tuple[pd.Series, Column]]] = {}
    sources: list[tuple[ColumnType, ...]] = [()] * len(variables)
    inputs = list(extras.items())
    for position, variable in enumerate(variables):
        expression = variable.expression
        if expression.is_column:
            name = expression.columns[0]
            converted[position] = _convert_column(table.get_column(name), variable)
            inputs.append((name, converted[position]))
            continue
        operands = _read_operands(table, variable)
        sources[position] = tuple(column.kind for _, column in operands)
        if MISSING_VALUE_FUNCTIONS.isdisjoint(expression.names):
            pending[position] = operands
            inputs += [(name, column) for name, (_, column) in zip(expression.columns, operands)]
        else:
            converted[position] = _evaluate_variable(variable, operands, None, table.index)
            inputs.append((variable.key, converted[position]))

    kept = _find_complete_rows(inputs, extras.get("weights"), table.index, drop)
    size = len(table.index) if kept is None else int(np.count_nonzero(kept))
    if size == 0 and not allow_empty:
        raise _make_empty_data_error(inputs, table.index)
    converted.update(enumerate(extras.values(), len(variables)))
    if kept is not None:
        converted = {position: column.take_rows(kept) for position, column in converted.items()}
    for position, operands in pending.items():
        converted[position] = _evaluate_variable(variables[position], operands, kept, table.index)
    rows = CompleteRows(
        [converted[position] for position in range(len(converted))],
        sources,
        kept,
        size,
        table.index,
    )
    for position, name in enumerate([*(variable.key for variable in variables), *extras]):
        _require_finite(converted[position], name, rows, position in pending)
    return rows


def _find_complete_rows(
    inputs: list[tuple[str, Column]], weights: Column | None, index: pd.Index, drop: bool
) -> Mask | None:
    dropped = None
    for name, column in inputs:
        missing = column.find_missing()
        if missing is None:
            continue
        if not drop:
            row = describe_row(index, None, int(missing.argmax()))
            raise DataError(f"{name!r} is missing at {row}; impute it or drop the row.")
        dropped = missing if dropped is None else dropped | missing
    if weights is not None and not weights.values.min(initial=1.0) > 0:
        if (negative := weights.values < 0).any():
            first = int(negative.argmax())
            raise DataError(
                f"weights must not be negative, got {weights.values[first]:g} at "
                f"{describe_row(index, None, first)}."
            )
        dropped = weights.values == 0 if dropped is None else dropped | (weights.values == 0)
    return None if dropped is None else ~dropped


def _make_empty_data_error(inputs: list[tuple[str, Column]], index: pd.Index) -> DataError:
    if len(index) == 0:
        return DataError("The data has no rows.")
    masks = {name: mask for name, column in inputs if (mask := column.find_missing()) is not None}
    if not masks:
        return DataError("No rows are left, because all weights are zero.")
    name = max(masks, key=lambda key: masks[key].sum())
    return DataError(
        f"No rows are left: {name!r} is missing in {masks[name].sum():,} of {len(index):,} rows, "
        f"first at {describe_row(index, None, int(masks[name].argmax()))}. Impute it or remove it."
    )


def _require_finite(column: Column, name: str, rows: CompleteRows, computed: bool) -> None:
    if column.kind.is_factor:
        if computed and (missing := column.find_missing()) is not None:
            raise DataError(
                f"{name} has no value at {rows.describe_row(int(missing.argmax()))}; make it cover "
                "that row, or drop the row."
            )
    elif not abs(column.total) <= MAX_MAGNITUDE:
        values = np.atleast_2d(column.values)
        for row, part in np.argwhere(~(np.abs(values.T) <= MAX_MAGNITUDE))[:1]:
            value, requirement, hint = values[part, row], "finite", "correct or drop it"
            if np.isfinite(value):
                requirement, hint = (
                    f"at most {MAX_MAGNITUDE:g} in size",
                    f"{hint}, or use other units",
                )
            raise DataError(
                f"{name!r} is {value:g} at {rows.describe_row(row)}, and must be {requirement}; "
                + ("change the expression or drop that row." if computed else f"{hint}.")
            )


def _convert_column(values: pd.Series, variable: Variable) -> Column:
    if variable.as_labels:
        return read_labels(values, variable.key, ordered=variable.kind is None)
    return _require_kind(read_column(values, variable.key), variable.kind, variable.key)


def _require_kind(column: Column, kind: ColumnType | None, name: str) -> Column:
    if kind is None or column.kind is kind or str(column.kind) == str(kind):
        return column
    missing = column.find_missing()
    if column.values.size == 0 or (missing is not None and missing.all()):
        # The dtype of an all-missing column is arbitrary.
        return Column(
            kind, np.full(column.values.size, -1 if kind.is_factor else np.nan), (), np.nan
        )
    if column.kind.is_factor:
        description = (
            explain_mistyped(column.labels) or f"labels such as {column.labels[0]!r}; convert it"
        )
    else:
        description = f"{column.kind}; convert it to match"
    raise DataError(f"{name!r} held {kind} at the fit, but now holds {description}.")


def _read_operands(table: DataTable, variable: Variable) -> list[tuple[pd.Series, Column]]:
    operands = []
    for position, name in enumerate(variable.expression.columns):
        series = decode_dictionary(table.get_column(name))
        kind = variable.sources[position] if variable.sources else None
        if (kind is not None and kind.order) or variable.expression.is_crossing:
            column = read_labels(series, name)
        else:
            column = _require_kind(read_column(series, name), kind, name)
        if column.kind.is_factor:
            # An ordered categorical rejects new labels, as in fillna("other"). Other libraries'
            # columns therefore become one only for an expression that may need the order.
            is_ordered = getattr(series.dtype, "ordered", False) and (
                table.is_pandas or variable.expression.may_use_order
            )
            order = tuple(column.labels) if is_ordered else ()
            column = replace(column, kind=replace(column.kind, order=order))
        operands.append((series, column))
    return operands


def _make_operand(
    name: str,
    series: pd.Series,
    column: Column,
    fitted: ColumnType,
    kept: Mask | None,
    index: pd.Index,
) -> Any:
    """Convert a column to an operand with the same dtype for any library or resolution."""
    column = column if kept is None else column.take_rows(kept)
    if column.kind.is_factor:
        # A format 1 file may not have stored the order of the fit.
        if order := column.kind.order if fitted.order is None else fitted.order:
            codes = LevelIndex(name, order).encode_column(
                column, partial(describe_row, index, kept)
            )
            return pd.Series(pd.Categorical.from_codes(codes, list(order), ordered=True))
        labels = pd.Index(column.labels, dtype=None if len(column.labels) else object)
        return pd.Series(pd.api.extensions.take(labels.array, column.values, allow_fill=True))
    if column.kind.name in ("date", "duration"):
        if series.dtype.kind not in "Mm" or isinstance(series.dtype, pd.ArrowDtype):
            times = restore_values(fitted, column.values)
        else:
            times = series.array if kept is None else series.array[kept]
        times = times.as_unit(fitted.unit)
        return pd.Series(times if fitted.zone is None else times.tz_convert(fitted.zone))
    if fitted.name == "boolean" and np.isin(column.values, (0, 1)).all():
        return column.values != 0
    return np.broadcast_to(column.values, column.values.shape)  # a read-only view


def _convert_operands(
    variable: Variable, inputs: list[tuple[pd.Series, Column]], kept: Mask | None, index: pd.Index
) -> list[Any]:
    fitted = variable.sources or [column.kind for _, column in inputs]
    triples = zip(variable.expression.columns, inputs, fitted)
    return [_make_operand(name, *pair, kind, kept, index) for name, pair, kind in triples]


def make_operands(table: DataTable, variable: Variable) -> list[Any]:
    """Return the arguments of the variable's expression in every row."""
    return _convert_operands(variable, _read_operands(table, variable), None, table.index)


def _evaluate_variable(
    variable: Variable, inputs: list[tuple[pd.Series, Column]], kept: Mask | None, index: pd.Index
) -> Column:
    expression = variable.expression
    size = len(index) if kept is None else int(np.count_nonzero(kept))
    if size == 0:
        kind = variable.kind or (TEXT if variable.as_labels else NUMBER)
        shape = (len(variable.fields), 0) if variable.fields else (0,)
        return Column(kind, np.zeros(shape, dtype=np.int32 if kind.is_factor else np.float64))
    operands = _convert_operands(variable, inputs, kept, index)
    try:
        column = to_column(expression.evaluate(operands), variable, size)
    except DataError:
        for name, (_, source) in zip(expression.columns, inputs):
            if source.kind.is_factor and explain_mistyped(source.labels):
                raise make_not_numeric_error(source, name, expression.text) from None
        raise
    if variable.kind is None:
        _require_row_wise(variable, operands, column)
    return column


def to_column(result: Any, variable: Variable, size: int) -> Column:
    metadata = getattr(result, "__formulaic_metadata__", None)
    fields = getattr(metadata, "column_names", None)
    result = getattr(result, "__wrapped__", result)
    if isinstance(result, dict | pd.DataFrame):
        fields, result = list(result), np.column_stack([result[name] for name in result])
    shape = np.shape(result)
    if (
        shape[:1] != (size,)
        or 0 in shape
        or len(shape) > 2
        or (len(shape) == 2 and variable.as_labels)
    ):
        raise FormulaError(
            f"{variable.key} must give one value for each of the {size:,} rows, got the shape "
            f"{shape}; compute it as a column of the data."
        )
    if len(shape) == 2:
        require_dense_width(shape[1], variable.key)
        if np.asarray(result).dtype.kind not in "fiub":
            raise FormulaError(f"{variable.key} has several columns, so they must be numbers.")
        names = [str(field) for field in fields or range(shape[1])]
        matrix = make_float_column(MATRIX, np.asarray(result).T, names)
        return replace(matrix, spans_intercept=getattr(metadata, "spans_intercept", False))
    if isinstance(result, np.ndarray) and result.dtype.kind == "f":
        if not variable.as_labels:
            return _require_kind(make_float_column(NUMBER, result), variable.kind, variable.key)
        # Integer columns are evaluated as floats, but their labels must remain 1, 2, 3.
        if np.all((np.abs(result) < 2**53) & (result == np.round(result))):
            result = result.astype(np.int64)
    return _convert_column(pd.Series(result, copy=False), variable)


def _require_row_wise(variable: Variable, operands: list[Any], column: Column) -> None:
    """Raise a `FormulaError` if a row's value changes when that row is evaluated alone."""
    values = np.atleast_2d(column.values)
    size = values.shape[1]
    for row in {0, size // 2, size - 1, int(values[0].argmin()), int(values[0].argmax())}:
        single_row = [operand.take([row]) for operand in operands]
        single_row = [
            operand.set_axis([0]) if isinstance(operand, pd.Series) else operand
            for operand in single_row
        ]
        try:
            is_same = _is_same_value(
                to_column(variable.expression.evaluate(single_row), variable, 1), column, row
            )
        except DataError, FormulaError:
            is_same = False
        if not is_same:
            raise make_cross_row_error(variable.key)


def _get_value(column: Column, row: int) -> Any:
    value = column.values[..., row].tolist()
    if not column.kind.is_factor:
        return None if value != value else value
    return None if value < 0 else column.labels[value]


def _is_same_value(single_row: Column, column: Column, row: int) -> bool:
    if single_row.kind.is_factor or column.kind.is_factor:
        return _get_value(single_row, 0) == _get_value(column, row)
    atol = 1e-9 * np.abs(np.nan_to_num(column.values[..., :100], posinf=0, neginf=0)).max()
    return np.allclose(single_row.values[..., 0], column.values[..., row], 1e-6, atol, True)
