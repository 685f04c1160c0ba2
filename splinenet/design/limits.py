"""Checks of column magnitudes and model size that run before the design is evaluated."""

from splinenet.data.source import DataSummary
from splinenet.design.design import Design
from splinenet.errors import DataError, LimitError
from splinenet.formula import ModelSpec
from splinenet.formula.limits import MAX_MAGNITUDE

_SMALL_MODEL_SIZE = 1_000
_MAX_COEF_PER_ROW = 5
_MAX_EXACT_INTEGER = 2.0**53
_MIN_RELATIVE_RANGE = 1e-12  # a few thousand units in the last place


def require_magnitudes(encoding: ModelSpec, data_summary: DataSummary) -> None:
    """Raise `DataError` if a column's squares or differences are not representable in float64."""
    mean_weight = data_summary.weight / data_summary.size
    columns = [*data_summary.ranges.items(), (encoding.response, data_summary.response)]
    for name, (low, high) in [*columns, ("weights", (mean_weight, mean_weight))]:
        size = max(-low, high)
        if size > MAX_MAGNITUDE or 0 < size < 1 / MAX_MAGNITUDE:
            raise DataError(
                f"{name!r} has values of size {size:.3g}, and its magnitude must be from "
                f"{1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}; use other units."
            )
        if size >= _MAX_EXACT_INTEGER and 0 < high - low < _MIN_RELATIVE_RANGE * size:
            raise DataError(
                f"{name!r} varies by only {high - low:.3g} around {high:.3g}, which is lost to "
                "float64 rounding; subtract its least value in the data."
            )


def require_enough_rows(design: Design, row_count: int) -> None:
    """Raise `LimitError` if a large design has too many coefficients for `row_count`."""
    if design.dense_size > max(_SMALL_MODEL_SIZE, _MAX_COEF_PER_ROW * row_count):
        raise LimitError(
            f"The formula needs {design.dense_size:,} coefficients for {row_count:,} rows, and "
            f"above {_SMALL_MODEL_SIZE:,} the limit is {_MAX_COEF_PER_ROW} per row; reduce k, or "
            "choose columns with select()."
        )
