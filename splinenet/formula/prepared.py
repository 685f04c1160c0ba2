"""Build the encoding and the batch of a fit from a formula and a table in memory."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd

from splinenet.arrays import Floats, Ints
from splinenet.errors import DataError, require_choice
from splinenet.formula.columns import compute_sum
from splinenet.formula.diagnosis import warn_shifted_columns
from splinenet.formula.encoding import EncodedRows, ModelSpec
from splinenet.formula.plan import plan_formula
from splinenet.formula.scan import RowReader, finalize_scan, scan_table
from splinenet.formula.sets import FormulaSet
from splinenet.formula.tables import DataTable

_CHECKSUM_SAMPLE_SIZE = 64


@dataclass(frozen=True)
class _ArrayChecksum:
    """The sum of an array that the caller can still modify, and a sample that detects a sort."""

    name: str
    values: Floats
    total: float
    sample: bytes

    def is_valid(self) -> bool:
        total = compute_sum(self.values)
        same_total = total == self.total or (math.isnan(total) and math.isnan(self.total))
        return same_total and _sample_bytes(self.values) == self.sample


def _sample_bytes(values: Floats) -> bytes:
    return values[..., :: 1 + values.shape[-1] // _CHECKSUM_SAMPLE_SIZE].tobytes()


@dataclass(frozen=True)
class PreparedData(EncodedRows):
    """The rows of a fit, with the encoding that was learned from them.

    `column_names` are the columns of `table` that the fit reads. A pickle stores no others.
    """

    encoding: ModelSpec
    table: DataTable
    column_names: tuple[str, ...] = ()
    is_unpickled: bool = False
    _checksums: tuple[_ArrayChecksum, ...] = ()

    def compute_group_codes(self, groups: Any) -> Ints:
        """Return a 0-based group index per complete row, from a column name or a label per row."""
        if self.is_unpickled:
            require_pickled_groups(groups, self.table.names)
        name = groups if isinstance(groups, str) else "groups"
        column = self.read_groups(self.table.read_argument("groups", groups), name)
        return pd.factorize(column.values)[0].astype(np.int32)

    def require_unchanged(self) -> None:
        """Raise a `DataError` if an array that the batch shares was modified in place."""
        for checksum in self._checksums:
            if not checksum.is_valid():
                raise DataError(
                    f"{checksum.name!r} was changed in place after the model was created; call "
                    "gam() again, or pass it a copy of the data."
                )

    def __getstate__(self) -> tuple[Any, ...]:
        self.require_unchanged()
        # The formula can call a lambda or a local function, which pickle cannot serialize.
        encoding = cloudpickle.dumps(self.encoding)
        frame = extract_columns(self.table, self.column_names)
        return EncodedRows(self.batch, self.kept, self.full_index), encoding, frame

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        rows, encoding, frame = state
        vars(self).update(vars(rows), encoding=cloudpickle.loads(encoding), table=DataTable(frame))
        vars(self).update(column_names=tuple(frame), is_unpickled=True)

    def __deepcopy__(self, _: object) -> Self:
        return self  # immutable; the default would drop columns as pickling does


def extract_columns(table: DataTable, names: Collection[str]) -> pd.DataFrame:
    """Return a frame of the columns `names` that references no other column."""
    columns = {name: table.get_column(name).array for name in names}
    return pd.DataFrame(columns, table.index, copy=False)


def require_pickled_groups(groups: Any, column_names: Collection[str]) -> None:
    """Raise a `DataError` if `groups` names a column that is absent after unpickling."""
    if isinstance(groups, str) and groups not in column_names:
        raise DataError(
            f"groups={groups!r} is not available: this object was unpickled, and a pickle stores "
            "only the columns that the model uses. Pass one group label per row as groups=, or "
            "fit before pickling."
        )


def prepare_data(
    formula: str | FormulaSet,
    data: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    missing: str = "drop",
    scope: Mapping[str, Any],
) -> PreparedData:
    """Read the complete rows of `data` as `formula` asks, and learn how to read later data.

    Parameters
    ----------
    formula : str
    data : pandas, polars or pyarrow table, or dict of arrays
        It is never changed, and its float64 columns are not copied unless rows are dropped.
    weights, offset : str or array, optional
        A column's name, or one value per row. Rows of zero weight are dropped.
    missing : {"drop", "raise"}
    scope : mapping
        The caller's variables; see `get_caller_scope`.

    Examples
    --------
    >>> data = {"y": [1.0, 2.0, None], "x": [0.1, 0.5, 0.9], "g": ["a", "b", "c"]}
    >>> prepared = prepare_data("y ~ s(x, k=5) + g", data, scope={})
    >>> prepared.dropped_count, prepared.encoding.levels
    (1, {'g': ('a', 'b')})
    """
    require_choice("missing", missing, ("drop", "raise"))
    table = DataTable(data)
    plan = plan_formula(formula, table.names, weights=weights, offset=offset, scope=scope)
    table.load_columns(columns := plan.columns)
    if table.is_pandas:
        # The shallow copy is a second reference, so pandas copies a column before writing to it.
        table.source = table.source.copy(deep=False)
        warn_shifted_columns(table.source)
    arguments = {"offset": offset, "weights": weights}
    arguments = {name: values for name, values in arguments.items() if values is not None}
    reader = RowReader(arguments, drop_missing=missing == "drop")
    scan = scan_table(plan, reader, table, allow_empty=False)
    encoding, rows = finalize_scan(plan, reader, scan, lambda visit, _: visit(table, scan.sample))
    shared = (
        reader.get_numeric_columns(scan.sample, plan.required_variables)
        if rows.kept is None
        else {}
    )
    checksums = tuple(
        _ArrayChecksum(name, column.values, column.total, _sample_bytes(column.values))
        for name, column in shared.items()
    )
    batch = encoding.build_batch(rows, arguments, response=True)
    return PreparedData(batch, rows.kept, table.index, encoding, table, columns, False, checksums)
