"""Classify one column and convert it to float64 values or to codes with labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd

from splinenet.arrays import Floats, Mask
from splinenet.errors import DataError
from splinenet.formula.diagnosis import explain_mistyped

_SMALL_ROW_COUNT = 32
_PREFIX_ROW_COUNT = 20_000
_MICROSECONDS_PER_DAY = 86_400e6


@dataclass(frozen=True)
class ColumnType:
    """The logical type of a column.

    `name` is "number", "boolean", "date", "duration", "text", "category", or "matrix" for the
    output of a multi-column transform. `zone` is the time zone of dates, and `unit` the resolution
    of dates and durations. `order` is set only for a factor that an expression reads: the
    categories of an ordered categorical, or else empty.
    """

    name: str
    zone: tzinfo | None = None
    unit: str | None = None
    order: tuple[Any, ...] | None = None

    @property
    def is_factor(self) -> bool:
        """Whether the values are labels."""
        return self.name in ("text", "category")

    def __str__(self) -> str:
        if self.name == "date":
            return f"dates {'with' if self.zone else 'without'} a time zone"
        if self.name in ("number", "boolean"):
            return "numbers"
        return "labels" if self.is_factor else f"{self.name} values"


NUMBER, BOOLEAN = ColumnType("number"), ColumnType("boolean")
TEXT, CATEGORY, MATRIX = ColumnType("text"), ColumnType("category"), ColumnType("matrix")


@dataclass(frozen=True)
class Column:
    """A column converted to a numpy array.

    For a factor, `values` are indices into `labels`, with -1 for missing. Otherwise they are
    float64 with NaN for missing: dates are days since 1970-01-01 UTC, and durations are days. A
    matrix has one row of `values` per entry of `labels`, and `spans_intercept` if those sum to one.
    `total` is the sum of the floats before any row is dropped; if it is not NaN, no value is
    missing.
    """

    kind: ColumnType
    values: np.ndarray
    labels: Sequence[Any] = ()
    total: float = math.nan
    spans_intercept: bool = False

    def find_missing(self) -> Mask | None:
        """Return the mask of missing rows, or None if there are none."""
        if not math.isnan(self.total):
            return None
        if self.kind.is_factor:
            return self.values < 0 if self.values.min(initial=0) < 0 else None
        missing = np.isnan(self.values.sum(axis=0) if self.values.ndim == 2 else self.values)
        return missing if missing.any() else None

    def take_rows(self, rows: Mask) -> Column:
        """Return the rows that a mask selects."""
        values = self.values
        return replace(self, values=values[rows] if values.ndim == 1 else values.compress(rows, 1))

    def list_used_labels(self) -> list[Any]:
        """Return the labels that occur."""
        return [self.labels[code] for code in self.find_used_codes()]

    def find_used_codes(self) -> list[int]:
        """Return the codes that occur, in increasing order."""
        is_used = np.zeros(len(self.labels) + 1, dtype=bool)
        is_used[self.values[:_PREFIX_ROW_COUNT]] = True
        if not is_used[:-1].all():
            is_used[self.values] = True
        return np.flatnonzero(is_used[:-1]).tolist()


def make_float_column(kind: ColumnType, values: np.ndarray, labels: Sequence[Any] = ()) -> Column:
    """Return a numeric column, without a copy if `values` is contiguous float64."""
    values = np.ascontiguousarray(values, dtype=np.float64)
    return Column(kind, values, labels, compute_sum(values))


def compute_sum(values: Floats) -> float:
    """Return the sum, which may be infinite or NaN, without a warning."""
    if values.size == 1:
        return values.item()
    with np.errstate(all="ignore"):
        return float(values.sum())


def read_column(values: pd.Series, name: str) -> Column:
    """Classify and convert a column; `name` is for error messages.

    Examples
    --------
    >>> column = read_column(pd.Series(["b", None, "a", "b"]), "g")
    >>> column.kind.name, column.values.tolist(), column.labels
    ('text', [0, -1, 1, 0], ['b', 'a'])
    """
    dtype = values.dtype
    if dtype.kind in "fiub":
        kind = BOOLEAN if dtype.kind == "b" else NUMBER
        if isinstance(dtype, np.dtype):
            return make_float_column(kind, values.values)
        return make_float_column(kind, values.to_numpy(dtype=np.float64, na_value=np.nan))
    if isinstance(dtype, pd.PeriodDtype):
        return _read_times(pd.DatetimeIndex(values.dt.to_timestamp()))
    if dtype.kind in "Mm":
        return _read_times((pd.DatetimeIndex if dtype.kind == "M" else pd.TimedeltaIndex)(values))
    if dtype.kind == "c":
        raise DataError(f"{name!r} holds complex numbers; use their real part or modulus.")
    column = read_labels(values, name)
    return column if column.kind is CATEGORY else _read_objects(column, name)


def _read_objects(column: Column, name: str) -> Column:
    """Convert Python numbers, booleans, dates or durations; anything else stays text."""
    labels = column.labels
    match pd.api.types.infer_dtype(labels):
        case "floating" | "integer" | "mixed-integer-float" | "decimal" | "empty":
            try:
                uniques = make_float_column(NUMBER, np.array(labels, dtype=np.float64))
            except OverflowError as error:
                raise DataError(f"{name!r} holds numbers beyond 1e308; use other units.") from error
        case "boolean":
            uniques = make_float_column(BOOLEAN, np.array(labels))
        case "date" | "datetime" | "datetime64":
            zones = {getattr(label, "tzinfo", None) for label in labels}
            if None in zones and len(zones) > 1:
                raise DataError(f"{name!r} mixes dates with and without a time zone; use one type.")
            uniques = _read_times(pd.to_datetime(labels, utc=len(zones) > 1))
        case "timedelta" | "timedelta64":
            uniques = _read_times(pd.to_timedelta(labels))
        case _:
            return column
    return make_float_column(uniques.kind, np.append(uniques.values, np.nan)[column.values])


def _read_times(times: pd.DatetimeIndex | pd.TimedeltaIndex) -> Column:
    ticks_per_day = np.timedelta64(1, "D") // np.timedelta64(1, times.unit)
    # Whole days are separated first, so that every resolution rounds to the same float.
    whole_days, remainder = np.divmod(times.asi8, ticks_per_day)
    days = whole_days + remainder / ticks_per_day
    days[times.isna()] = np.nan
    name = "date" if isinstance(times, pd.DatetimeIndex) else "duration"
    return make_float_column(ColumnType(name, getattr(times, "tz", None), times.unit), days)


def decode_dictionary(values: pd.Series) -> pd.Series:
    """Convert an Arrow dictionary column to a categorical; return any other column unchanged."""
    arrow_type = getattr(values.dtype, "pyarrow_dtype", None)
    if arrow_type is None or not hasattr(arrow_type, "index_type"):
        return values
    # pyarrow's own conversion rejects a dictionary that holds a null, a NaN or a duplicate.
    categories: dict[Any, int] = {}
    codes = [np.empty(0, dtype=np.int32)]
    for chunk in values.array.__arrow_array__().chunks:
        lookup = [
            -1 if pd.isna(label) else categories.setdefault(label, len(categories))
            for label in chunk.dictionary.to_pylist()
        ]
        codes.append(np.take([*lookup, -1], chunk.indices.cast("int64").fill_null(-1)))
    dtype = pd.CategoricalDtype(list(categories), arrow_type.ordered)
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), dtype=dtype), values.index)


def read_labels(values: pd.Series, name: str, ordered: bool = True) -> Column:
    """Read any column as a factor; with `ordered`, a categorical keeps its category order."""
    values = decode_dictionary(values)
    array = values.array
    size = len(array)
    if isinstance(array, pd.Categorical) and (ordered or size > _SMALL_ROW_COUNT):
        return Column(CATEGORY, array.codes, array.categories.tolist())
    if size <= _SMALL_ROW_COUNT:
        items = [array[0]] if size == 1 else array.tolist()
        if all(type(item) is str for item in items):
            codes_by_label = {label: code for code, label in enumerate(dict.fromkeys(items))}
            codes = np.array([codes_by_label[item] for item in items], dtype=np.int32)
            return Column(TEXT, codes, list(codes_by_label), total=0.0)
    if isinstance(values.dtype, np.dtype) and not values.dtype.isnative:
        # A FITS file's columns are big-endian, which pandas cannot hash.
        values = values.astype(values.dtype.newbyteorder())
    try:
        codes, uniques = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise DataError(
            f"{name!r} holds collections such as {values.iloc[0]!r}; each row must be a scalar."
        ) from error
    labels = uniques.tolist()
    if uniques.dtype == object:
        labels = [x.item() if isinstance(x, np.number | np.bool_ | np.str_) else x for x in labels]
    return Column(TEXT, codes, labels)


def make_not_numeric_error(column: Column, name: str, consumer: str) -> DataError:
    """Return the error for a factor passed to `consumer`, which requires numbers."""
    labels = column.labels or [None]
    if not any(isinstance(label, str) for label in labels):
        cause = f"categories such as {labels[0]!r}; remove C(), or convert it with astype(float)"
    else:
        cause = explain_mistyped(labels) or (
            f"text such as {labels[0]!r}; a factor can be a parametric term, by= or re()"
        )
    return DataError(f"{consumer} needs numbers, but {name!r} holds {cause}.")


def restore_values(kind: ColumnType, values: Floats) -> Any:
    """Convert days to dates or durations at microsecond resolution; return numbers unchanged."""
    values = np.asarray(values, dtype=np.float64)
    if kind.name not in ("date", "duration"):
        return values
    ticks = np.round(np.atleast_1d(values) * _MICROSECONDS_PER_DAY).astype("timedelta64[us]")
    if kind.name == "duration":
        return pd.TimedeltaIndex(ticks)
    dates = pd.DatetimeIndex(ticks + np.datetime64(0, "us"))
    return dates if kind.zone is None else dates.tz_localize("UTC").tz_convert(kind.zone)
