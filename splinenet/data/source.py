"""The row source protocol and its in-memory implementation. Every pass is one `reduce`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from splinenet.arrays import Ints
from splinenet.formula.batch import Batch, concatenate_batches
from splinenet.splines.sketch import QuantileSketch
from splinenet.threads import map_threads

type SmoothAxis = tuple[str, float | None]  # a numeric key, and the period that it is wrapped by
type AxisSketches = dict[SmoothAxis, QuantileSketch]

ROW_KEY = "row()"  # in `Batch.numeric` of sorted rows: their indices before the sort
SAMPLE_SIZE = 20_000  # the maximum number of rows that a residual check reads
_MIN_THREADED_ROWS = 10_000
_CHUNK_ROWS = 125_000


def add_summaries(left: Any, right: Any) -> Any:
    """Add two summaries: numbers, arrays, or named tuples of them."""
    if isinstance(left, tuple):
        return type(left)(*map(add_summaries, left, right))
    return left + right


class DataSummary(NamedTuple):
    """The row count, column ranges and weighted sums of the data, which need no basis.

    `ranges` has the minimum and maximum of every key of a `Batch`, and `response` those of the
    response. The sums are of w, w y, w offset and log w, for the weights w.
    """

    size: int
    ranges: dict[str, tuple[float, float]]
    response: tuple[float, float]
    weight: float
    weighted_response: float
    weighted_offset: float
    log_weight: float


def summarize_batch(batch: Batch) -> DataSummary:
    """Return the summary of a non-empty batch."""
    y, weights = batch.response, batch.weights
    assert y is not None

    def sum_weighted(values: np.ndarray | None) -> float:
        if values is None:
            return 0.0
        return float(values.sum() if weights is None else np.einsum("i,i", weights, values))

    columns = {**batch.codes, **batch.numeric}
    return DataSummary(
        batch.size,
        {key: (float(x.min()), float(x.max())) for key, x in columns.items()},
        (float(y.min()), float(y.max())),
        batch.size if weights is None else float(weights.sum()),
        sum_weighted(y),
        sum_weighted(batch.offset),
        0.0 if weights is None else float(np.log(weights).sum()),
    )


def merge_data_summaries(left: DataSummary, right: DataSummary) -> DataSummary:
    """Return the combined summary of two batches."""

    def merge_ranges(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
        return min(a[0], b[0]), max(a[1], b[1])

    return DataSummary(
        left.size + right.size,
        {key: merge_ranges(bounds, right.ranges[key]) for key, bounds in left.ranges.items()},
        merge_ranges(left.response, right.response),
        *map(add_summaries, left[3:], right[3:]),
    )


class Source(Protocol):
    """The complete rows of a model's data."""

    @property
    def data_summary(self) -> DataSummary:
        """The number of rows, and the ranges of their columns."""

    @property
    def sketch_cache(self) -> AxisSketches:
        """The cache of `splinenet.data.compute_quantiles`, which avoids repeating its passes."""

    def reduce[Summary](
        self,
        summarize: Callable[[Batch], Summary],
        combine: Callable[[Summary, Summary], Summary] = add_summaries,
        *,
        summary_size: int = 0,
    ) -> Summary:
        """Summarize non-empty chunks of consecutive rows, and combine adjacent ones in order.

        `summary_size`, the element count of a summary, sets a chunk length that amortizes its cost.
        Both functions may run in other processes, more than once, and `combine` in any grouping:
        they must not mutate their arguments, and should not capture large objects.
        """

    def draw_sample(self, size: int) -> Batch:
        """Return the rows at `select_sample_indices`."""


class TableSource(Source, Protocol):
    """The rows of a table, which can be rearranged as time series."""

    def sort_rows(self, time_key: str, series_key: str | None) -> TableSource:
        """Return the rows in the order of their series and then their time, with `ROW_KEY`."""

    def add_lags(self, count: int) -> TableSource:
        """Return the rows with `count` of `Batch.lags`. Before the first row are its copies."""


def number_rows(batch: Batch) -> Batch:
    """Return the rows with their indices in the source under `ROW_KEY`."""
    indices = np.arange(batch.first_row, batch.first_row + batch.size, dtype=float)
    return replace(batch, numeric=batch.numeric | {ROW_KEY: indices})


def sort_batch(time_key: str, series_key: str | None, batch: Batch) -> Batch:
    order = batch.numeric[time_key].argsort()
    if series_key is not None:
        order = order[batch.codes[series_key][order].argsort(stable=True)]
    return batch.take(order)


def attach_lags(batch: Batch, preceding: Batch) -> Batch:
    """Return the rows with one lag for each of the rows that precede them."""
    padded, count = concatenate_batches(preceding, replace(batch, lags=())), preceding.size
    lags = (padded.take(slice(count - lag, -lag)) for lag in range(1, count + 1))
    return replace(batch, lags=tuple(lags))


def select_sample_indices(row_count: int, size: int) -> Ints:
    """Return one row from each of `size` equal ranges of rows, or all rows if they are fewer.

    The index within a range follows the golden ratio, so it shares no period with the data.
    """
    if row_count <= size:
        return np.arange(row_count)
    starts = np.arange(size + 1) * row_count // size
    return starts[:-1] + (np.arange(size) * 0.6180339887498949 % 1 * np.diff(starts)).astype(int)


def split_rows(row_count: int, summary_size: int = 0) -> list[slice]:
    """Split rows into chunks independent of the thread count, so results are bit-identical."""
    if row_count < max(_MIN_THREADED_ROWS, summary_size // 20):
        return [slice(0, row_count)]
    chunk_count = 2 * -(-row_count // (2 * max(_CHUNK_ROWS, 2 * summary_size)))
    bounds = [row_count * i // chunk_count for i in range(chunk_count + 1)]
    return [slice(*ends) for ends in pairwise(bounds)]


@dataclass(frozen=True, eq=False)
class MemorySource:
    """A `Source` whose rows are in memory, summarized on the thread pool."""

    batch: Batch
    sketch_cache: AxisSketches = field(default_factory=dict)
    known_summary: DataSummary | None = None

    @cached_property
    def data_summary(self) -> DataSummary:
        return self.known_summary or self.reduce(summarize_batch, merge_data_summaries)

    def reduce[Summary](
        self,
        summarize: Callable[[Batch], Summary],
        combine: Callable[[Summary, Summary], Summary] = add_summaries,
        *,
        summary_size: int = 0,
    ) -> Summary:
        chunks = split_rows(self.batch.size, summary_size)
        if len(chunks) == 1:
            return summarize(self.batch)
        return reduce(combine, map_threads(lambda rows: summarize(self.batch.take(rows)), chunks))

    def draw_sample(self, size: int) -> Batch:
        batch = self.batch
        return batch if batch.size <= size else batch.take(select_sample_indices(batch.size, size))

    def sort_rows(self, time_key: str, series_key: str | None) -> MemorySource:
        batch = sort_batch(time_key, series_key, number_rows(self.batch))
        return MemorySource(batch, self.sketch_cache, self.data_summary)

    def add_lags(self, count: int) -> MemorySource:
        first = replace(self.batch, lags=()).take(np.zeros(count, int))
        return MemorySource(attach_lags(self.batch, first), self.sketch_cache, self.data_summary)


def sort_by_codes(source: Source, key: str) -> Source:
    """Return the rows in the order of ``Batch.codes[key]``, or as they are unless in memory."""
    if (
        not isinstance(source, MemorySource)
        or (np.diff(codes := source.batch.codes[key]) >= 0).all()
    ):
        return source
    order = np.sort(codes.astype(np.int64) << 32 | np.arange(len(codes))) & 0xFFFFFFFF
    return MemorySource(source.batch.take(order), source.sketch_cache, source.data_summary)
