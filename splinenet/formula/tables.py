"""Read the columns of any supported table as pandas series."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from splinenet.errors import DataError
from splinenet.formula.columns import decode_dictionary
from splinenet.formula.diagnosis import (
    explain_mistyped,
    explain_unknown_column,
    find_case_variants,
    normalize_text,
)

_SMALL_ROW_COUNT = 1000


class DataTable:
    """An adapter for the caller's table. A polars or Arrow column is converted on access.

    For a polars LazyFrame, `source` holds only the columns that have been collected.
    """

    def __init__(self, data: Any) -> None:
        self.source = _wrap_table(data)
        self.is_pandas = isinstance(self.source, pd.DataFrame)
        self.names: Collection[str] = self.source.columns
        self._query = None
        if not self.is_pandas:
            self.names = dict.fromkeys(self.names)
            if hasattr(self.source, "collect"):
                self._query = self.source
                self.source = _wrap_table(self._query.to_native().select().collect())

    @cached_property
    def index(self) -> pd.Index:
        """The row labels."""
        if self.is_pandas:
            return self.source.index
        if self._query is not None and not self.source.columns:
            self.load_columns(list(self.names)[:1])
        return pd.RangeIndex(len(self.source))

    def load_columns(self, names: Iterable[str]) -> None:
        """Collect columns of a LazyFrame in one query; do nothing for an eager table."""
        if self._query is None:
            return
        loaded = self.source.columns
        if added := set(names).intersection(self.names).difference(loaded):
            required = added.union(loaded)
            frame = self._query.select([name for name in self.names if name in required]).collect()
            if loaded and not frame.select(loaded).to_native().equals(self.source.to_native()):
                raise DataError(
                    f"The LazyFrame returned different rows when {min(added)!r} was collected; "
                    "call collect() on it and pass the result."
                )
            self.source = frame

    def get_column(self, name: str) -> pd.Series:
        """Return one column."""
        if name not in self.names:
            raise DataError(explain_unknown_column(name, self.names))
        if not self.is_pandas:
            self.load_columns([name])
            return _to_pandas(self.source.get_column(name))
        series = self.source[name]
        if series.ndim != 1:
            raise DataError(f"The data has several columns named {name!r}; rename all but one.")
        return series

    def read_argument(self, name: str, values: Any) -> pd.Series:
        """Return the argument `name` as a series, given a column name or one value per row."""
        if isinstance(values, str):
            return self.get_column(values)
        size = len(self.index)
        if not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
            if not isinstance(values, list | tuple | np.ma.MaskedArray):
                values = np.asarray(values)
                values = np.full(size, values) if values.ndim == 0 else values
            if getattr(values, "ndim", 1) != 1:
                raise DataError(f"{name} must be one-dimensional, got the shape {values.shape}.")
        if len(values) != size:
            raise DataError(f"{name} has {len(values):,} values, and the data has {size:,} rows.")
        if isinstance(values, pd.Series) and self.is_pandas and not values.index.equals(self.index):
            raise DataError(
                f"The index of {name} differs from the data's; align them, or pass "
                f"{name}.to_numpy() to match the rows by position."
            )
        return pd.Series(values, copy=False)

    def to_frame(self) -> pd.DataFrame:
        """Return all columns as a pandas frame."""
        if self.is_pandas:
            return self.source
        self.load_columns(self.names)
        # Float columns bypass pd.Series, which would take seconds for 100,000 columns.
        native = self.source.to_native()
        columns = {
            name: np.asarray(native[name]) if dtype.is_float() else self.get_column(name)
            for name, dtype in self.source.schema.items()
        }
        return pd.DataFrame(columns, copy=False)


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas, polars or pyarrow table, or a dict of arrays, as a pandas frame.

    Column names are converted to strings. Memory is shared where the dtypes allow it.

    Examples
    --------
    >>> as_frame({"x": [1.0, 2.0], 7: ["a", "b"]}).columns.tolist()
    ['x', '7']
    """
    return DataTable(data).to_frame()


def _wrap_table(data: Any) -> Any:
    if isinstance(data, pd.DataFrame):
        if data.columns.inferred_type == "string":
            return data
        return data.set_axis([str(name) for name in data.columns], axis=1)
    is_records = isinstance(data, np.ndarray) and data.dtype.names is not None
    if is_records or isinstance(data, Mapping):
        return _wrap_table(_from_arrays(data))
    import narwhals

    if isinstance(data, narwhals.DataFrame | narwhals.LazyFrame):
        return _wrap_table(data.to_native())
    if narwhals.dependencies.is_polars_lazyframe(data):
        return narwhals.from_native(data)
    table = narwhals.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(table, narwhals.DataFrame):
        methods = [name for name in ("collect", "compute") if hasattr(type(data), name)]
        hint = f"; call {methods[0]}() on it" if methods else ""
        raise DataError(
            "The data must be a pandas, polars or pyarrow table or a dict of arrays, got a "
            f"{type(data).__name__}{hint}."
        )
    return table


def _from_arrays(data: Any) -> pd.DataFrame:
    if isinstance(data, Mapping):
        is_single_row = all(map(pd.api.types.is_scalar, data.values()))
        data = {name: [values] if is_single_row else values for name, values in data.items()}
    try:
        return pd.DataFrame(data, copy=False)
    except (ValueError, TypeError) as error:
        raise DataError(
            f"The data's arrays must be one-dimensional and equally long ({error})."
        ) from error


def has_numpy_dtype(dtype: Any) -> bool:
    """Whether a narwhals dtype is a float or an integer that numpy can represent."""
    return dtype.is_float() or (dtype.is_integer() and not str(dtype).endswith("128"))


def _to_pandas(series: Any) -> pd.Series:
    """Convert a narwhals series. polars' own conversion would need pyarrow, and copy."""
    import narwhals

    dtype = series.dtype
    if dtype.is_integer() and not has_numpy_dtype(dtype):
        return pd.Series(series.to_list(), dtype=object)
    if dtype.is_integer() and series.null_count():
        values = series.fill_null(0).to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values, series.is_null().to_numpy()))
    if not series.implementation.is_polars() and not dtype.is_numeric():
        if dtype == narwhals.Categorical:
            return decode_dictionary(pd.Series(pd.arrays.ArrowExtensionArray(series.to_native())))
        return series.to_native().to_pandas()
    if dtype in (narwhals.String, narwhals.Categorical, narwhals.Enum):
        return _convert_polars_labels(series.to_native(), dtype == narwhals.String)
    if dtype == narwhals.Decimal:
        series = series.cast(narwhals.Float64)
    if dtype.is_nested():
        return pd.Series(series.to_list(), dtype=object)
    converted = pd.Series(series.to_numpy(), copy=False)
    if zone := getattr(dtype, "time_zone", None):
        return converted.dt.tz_localize("UTC").dt.tz_convert(zone)
    return converted


def _convert_polars_labels(series: Any, is_text: bool) -> pd.Series:
    """Factorize labels in polars, which avoids creating a Python string per row."""
    import polars

    if is_text and len(series) <= _SMALL_ROW_COUNT:
        return pd.Series(series.to_numpy(), dtype=object)
    is_ordered = isinstance(series.dtype, polars.Enum)
    if not is_ordered:
        labels = series.unique().drop_nulls().cast(polars.String).sort().to_list()
        # Categoricals are not validated, so text that may be mistyped must remain text.
        if is_text and (
            explain_mistyped(labels)
            or find_case_variants(labels)
            or any(not label or label != normalize_text(label) for label in labels)
        ):
            return pd.Series(series.to_numpy(), dtype=object)
        series = series.cast(polars.Enum(labels))
    codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
    categories = series.dtype.categories.to_list()
    return pd.Series(pd.Categorical.from_codes(codes, categories, is_ordered, validate=False))
