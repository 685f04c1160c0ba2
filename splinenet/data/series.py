"""Put rows in time order within their series, give them their lags, and find their time grid."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from splinenet.arrays import Floats
from splinenet.data.source import SAMPLE_SIZE, Source, TableSource
from splinenet.errors import DataError
from splinenet.formula import Batch, ModelSpec
from splinenet.formula.serial import SerialSpec

# In steps. The first allows for months, daylight saving and times that were rounded as text.
_CALENDAR_TOLERANCE, _EXACT_TOLERANCE = 0.1, 1e-4
_STEP_ERROR = 0.002  # relative; it accumulates over a long gap
_MIN_ADJACENT_SHARE = 0.1  # with fewer gaps of one step, only exact multiples show a grid
_MAX_PATTERN_COUNT = 12
# With gaps, errors of order p > 1 depend on more than the last p rows that were observed.
_LAGS_PER_ORDER = 3


def compute_gaps(spec: SerialSpec, batch: Batch) -> Floats:
    """Return the time from each of `batch.lags` to the row after it, or 0 across two series."""
    gaps = np.empty((len(batch.lags), batch.size))
    for row, later, earlier in zip(gaps, (batch, *batch.lags), batch.lags):
        np.subtract(later.numeric[spec.time_key], earlier.numeric[spec.time_key], out=row)
        if spec.series_key:
            row *= later.codes[spec.series_key] == earlier.codes[spec.series_key]
    return gaps


def count_steps(gaps: Floats, step: float, is_grid: bool) -> Floats:
    """Return `compute_gaps` in steps, with 0 for every lag before the start of the series."""
    steps = np.rint(gaps / step) if is_grid else gaps / step
    for later, earlier in pairwise(steps):
        earlier *= later > 0
    return steps


def _is_on_grid(gaps: Floats, step: float) -> bool:
    ratios = gaps / step
    errors = np.abs(ratios - np.rint(ratios).clip(1))
    return bool((errors <= _CALENDAR_TOLERANCE + _STEP_ERROR * ratios).all())


def find_grid_step(gaps: Floats) -> float | None:
    """Return the step of which all the positive `gaps` are multiples, if the shortest is one."""
    is_adjacent = gaps < 1.25 * gaps.min()
    step = float(gaps[is_adjacent].mean())
    if np.count_nonzero(is_adjacent) >= _MIN_ADJACENT_SHARE * len(gaps):
        return step if _is_on_grid(gaps, step) else None
    ratios = gaps / step
    return step if np.abs(ratios - np.rint(ratios)).max() < _EXACT_TOLERANCE else None


class OrderScan(NamedTuple):
    """Counts over adjacent rows, the first repeated time, and the range of the positive gaps."""

    change_count: int
    descent_count: int
    repeated_time: float | None
    least_gap: float
    greatest_gap: float


def _scan_order(spec: SerialSpec, batch: Batch) -> OrderScan:
    gaps, change_count = compute_gaps(spec, batch)[0], 0
    is_repeated = gaps == 0
    is_repeated[0] &= batch.first_row > 0
    if key := spec.series_key:
        is_changed = batch.codes[key] != batch.lags[0].codes[key]
        is_repeated, change_count = is_repeated & ~is_changed, int(np.count_nonzero(is_changed))
    times = batch.numeric[spec.time_key]
    return OrderScan(
        change_count,
        int(np.count_nonzero(gaps < 0)),
        float(times[is_repeated.argmax()]) if is_repeated.any() else None,
        float(gaps[gaps > 0].min(initial=np.inf)),
        float(gaps.max()),
    )


def _merge_order_scans(left: OrderScan, right: OrderScan) -> OrderScan:
    return OrderScan(
        left.change_count + right.change_count,
        left.descent_count + right.descent_count,
        right.repeated_time if left.repeated_time is None else left.repeated_time,
        min(left.least_gap, right.least_gap),
        max(left.greatest_gap, right.greatest_gap),
    )


def sort_series(
    encoding: ModelSpec, spec: SerialSpec, source: TableSource, lag_count: int = 1
) -> tuple[TableSource, OrderScan]:
    """Return the rows with each series contiguous and in time order, and with their lags."""
    series_count = len(encoding.levels[spec.series_key]) if spec.series_key else 1
    lagged = source.add_lags(lag_count)
    scan = lagged.reduce(partial(_scan_order, spec), _merge_order_scans)
    if scan.descent_count or scan.change_count >= series_count:
        lagged = source.sort_rows(spec.time_key, spec.series_key).add_lags(lag_count)
        scan = lagged.reduce(partial(_scan_order, spec), _merge_order_scans)
    return lagged, scan


def require_usable_times(encoding: ModelSpec, spec: SerialSpec, scan: OrderScan) -> None:
    """Refuse a repeated time, or series that all have one row."""
    if scan.repeated_time is not None:
        time = encoding.restore_values(spec.time_key, np.array([scan.repeated_time]))[0]
        where = f" within one level of {spec.by}" if spec.by else ""
        raise DataError(
            f"ar() needs distinct times, but {spec.time} has the value {time} more than "
            f"once{where}. Name the column that identifies each series, as in "
            f"ar({spec.time}, by=subject), or aggregate the repeated rows."
        )
    if not scan.greatest_gap:
        raise DataError(
            f"Every series of ar({spec.time}) has one row, so there is no correlation to "
            "estimate; give by= the column that identifies a series, or remove ar()."
        )


class _GridScan(NamedTuple):
    """Whether the gaps are on the grid, and the row count of each column of `count_steps`."""

    is_grid: bool
    patterns: dict[tuple[float, ...], int] | None


def _scan_grid(spec: SerialSpec, step: float, is_uniform: bool, batch: Batch) -> _GridScan:
    gaps = compute_gaps(spec, batch)
    if not (is_uniform or _is_on_grid(gaps[0][gaps[0] > 0], step)):
        return _GridScan(False, None)
    steps = count_steps(gaps, step, True)
    others, patterns = steps[:, (steps != 1).any(axis=0)], {}
    if regular_count := batch.size - others.shape[1]:
        patterns[(1.0,) * len(steps)] = regular_count
    while others.size and len(patterns) <= _MAX_PATTERN_COUNT:
        is_same = (others == others[:, :1]).all(axis=0)
        patterns[tuple(others[:, 0].tolist())] = int(np.count_nonzero(is_same))
        others = others[:, ~is_same]
    return _GridScan(True, patterns if len(patterns) <= _MAX_PATTERN_COUNT else None)


def _merge_grid_scans(left: _GridScan, right: _GridScan) -> _GridScan:
    if left.patterns is None or right.patterns is None:
        return _GridScan(left.is_grid and right.is_grid, None)
    first, second = left.patterns, right.patterns
    patterns = {key: first.get(key, 0) + second.get(key, 0) for key in first | second}
    return _GridScan(True, patterns if len(patterns) <= _MAX_PATTERN_COUNT else None)


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """Sorted rows with `lag_count` lags.

    `step` is that of the grid or, for irregular times, the median gap. `patterns` has the row
    count of each distinct column of `count_steps`, or is None if they are many.
    """

    source: Source
    spec: SerialSpec
    lag_count: int
    step: float
    is_grid: bool
    patterns: dict[tuple[float, ...], int] | None


def read_series(spec: SerialSpec, source: TableSource, scan: OrderScan) -> TimeSeries:
    """Describe the times of the result of `sort_series`."""
    step: float | None = scan.least_gap
    gaps = np.array([scan.least_gap, scan.greatest_gap])
    if not (is_uniform := scan.greatest_gap < (1 + _EXACT_TOLERANCE) * scan.least_gap):
        gaps = np.append(gaps, compute_gaps(spec, source.draw_sample(SAMPLE_SIZE))[0])
        step = find_grid_step(gaps := gaps[gaps > 0])

    def scan_grid(lagged: Source) -> _GridScan:
        return lagged.reduce(partial(_scan_grid, spec, step or 1.0, is_uniform), _merge_grid_scans)

    if step is None or not (grid := scan_grid(source)).is_grid:
        if spec.order > 1:
            raise DataError(
                f"ar() with order={spec.order} needs times on a regular grid, which may have gaps, "
                f"but {spec.time} is irregular; use order=1, or number the times."
            )
        return TimeSeries(source, spec, 1, float(np.median(gaps)), False, None)
    lag_count = spec.order
    if spec.order > 1:
        lag_count *= _LAGS_PER_ORDER if scan.greatest_gap > 1.5 * step else 1
        grid = scan_grid(source := source.add_lags(lag_count))
        if grid.patterns and max(map(sum, grid.patterns)) < spec.order:
            raise DataError(
                f"ar() with order={spec.order} needs a series that spans more than {spec.order} "
                f"values of {spec.time}; lower order."
            )
    return TimeSeries(source, spec, lag_count, step, True, grid.patterns)
