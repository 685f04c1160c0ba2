"""Rows that vary one column and hold the others, for plots of predictions."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from splinenet.diagnostics.histograms import find_window
from splinenet.formula import ModelSpec

_GRID_SIZE = 200
_MAX_BIN_COUNT, _MIN_BIN_ROWS = 12, 30


def is_factor(encoding: ModelSpec, rows: pd.DataFrame, name: str) -> bool:
    """Whether the model takes a column's values as labels."""
    readers = [each for each in encoding.variables if name in each.expression.columns]
    is_coded = any(each.is_discrete and each.expression.is_column for each in readers)
    return is_coded or rows[name].dtype.kind not in "iufMm"


def make_steps(values: pd.Series) -> Any:
    """Return even steps over the range of numbers or times, without any far outliers."""
    values = values.dropna()
    low, high = values.min(), values.max()
    shares = ((values - low) / (high - low)).to_numpy(float) if high > low else np.zeros(1)
    window = find_window(shares) or (0.0, 1.0)
    return low + (high - low) * np.linspace(*window, _GRID_SIZE)


def find_typical_values(
    encoding: ModelSpec, rows: pd.DataFrame, varied: Collection[str], at: Mapping[str, Any]
) -> dict[str, Any]:
    """Return for each other column its value in `at`, its median or its commonest level."""
    values = {}
    for name in (name for name in encoding.columns if name not in varied):
        if name in at:
            values[name] = at[name]
        elif is_factor(encoding, rows, name):
            values[name] = rows[name].mode().iloc[0]
        else:
            values[name] = rows[name].dropna().sort_values().iloc[rows[name].count() // 2]
    return values


def average_in_bins(x: Any, y: Any) -> tuple[Any, Any]:
    """Return the means of `x` and `y` in bins of `x` with equal counts. Ties share a bin."""
    count = min(_MAX_BIN_COUNT, max(len(y) // _MIN_BIN_ROWS, 1))
    rows = pd.DataFrame({"x": x, "y": y})
    means = rows.groupby((rows["x"].rank(method="min") - 1) * count // len(y)).mean()
    return means["x"].to_numpy(), means["y"].to_numpy()


def make_grid(x: str, steps: Any, held: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame({x: steps} | {name: [value] * len(steps) for name, value in held.items()})
