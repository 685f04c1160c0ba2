"""Read the candidate columns of a table as integer codes, bypassing the formula parser."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from splinenet.arrays import Floats, Ints, Mask
from splinenet.compiled import make_read_only
from splinenet.errors import DataError
from splinenet.formula import Column, PreparedData, quote_name, read_column, require_valid_factor
from splinenet.formula.tables import DataTable, has_numpy_dtype
from splinenet.selection import kernels
from splinenet.selection.blocks import CandidateGroup, split_columns
from splinenet.selection.tables import build_level_table, build_rank_table
from splinenet.threads import map_threads

MAX_LEVELS = 200
_MIN_NON_MODE_COUNT = 5

type ReadColumns = Callable[[slice], Floats]  # returns shape (columns, rows), with NaN for missing


def read_candidates(
    table: DataTable, prepared: PreparedData, names: Sequence[str], advance: Callable[[int], object]
) -> tuple[list[CandidateGroup], dict[str, str]]:
    """Return the candidates on the rows of `prepared`, and the reason for each skipped column.

    `advance` is called with the number of columns in each chunk that has been read.
    """
    reader = _CandidateReader(prepared, advance)
    find_numeric = _find_pandas_numeric if table.is_pandas else _find_arrow_numeric
    numeric, read_chunk = find_numeric(table, set(names))
    groups = [reader.rank_columns(numeric, read_chunk)] if numeric else []
    numeric_names, converted = set(numeric), {}
    for name in (name for name in names if name not in numeric_names):
        if (column := read_column(table.get_column(name), name)).kind.is_factor:
            reader.add_factor(name, column)
        else:
            converted[name] = column.values
    if rows := list(converted.values()):
        groups.append(reader.rank_columns(list(converted), lambda chunk: np.array(rows[chunk])))
    return groups + reader.group_factors(), reader.skipped


def _find_pandas_numeric(table: DataTable, requested: set[str]) -> tuple[list[str], ReadColumns]:
    """Return the names of the numeric columns, and a reader that creates no series per column."""
    frame = table.source
    for name in requested.intersection(frame.columns[frame.columns.duplicated()]):
        table.get_column(name)  # raises for a duplicate name
    pairs = zip(frame.columns.tolist(), frame.dtypes.tolist())
    positions = np.flatnonzero(
        [name in requested and dtype.kind in "fiub" for name, dtype in pairs]
    )

    def read_chunk(chunk: slice) -> Floats:
        return frame.iloc[:, positions[chunk]].to_numpy(np.float64, na_value=np.nan).T

    return frame.columns[positions].tolist(), read_chunk


def _find_arrow_numeric(table: DataTable, requested: set[str]) -> tuple[list[str], ReadColumns]:
    """Like `_find_pandas_numeric`, for a polars or pyarrow table. Nulls become NaN."""
    names = [
        name
        for name, dtype in table.source.schema.items()
        if name in requested and has_numpy_dtype(dtype)
    ]

    def read_chunk(chunk: slice) -> Floats:
        return np.array([table.source.get_column(name).to_numpy() for name in names[chunk]], float)

    return names, read_chunk


class _CandidateReader:
    def __init__(self, prepared: PreparedData, advance: Callable[[int], object]) -> None:
        self.prepared, self.advance = prepared, advance
        self.row_count = prepared.batch.size
        self.dtype = np.uint16 if self.row_count <= 2**15 else np.uint32
        self.skipped: dict[str, str] = {}
        self._factors: dict[int, dict[str, Ints]] = defaultdict(dict)

    def rank_columns(self, names: list[str], read_all_rows: ReadColumns) -> CandidateGroup:
        """Encode numeric columns by their ranks, one chunk of columns at a time."""
        codes = np.empty((len(names), self.row_count), self.dtype)
        value_counts = np.empty((len(names), 3), np.intp)
        kept, total_row_count = self.prepared.kept, len(self.prepared.full_index)

        def read_chunk(chunk: slice) -> Floats:
            values = read_all_rows(chunk)
            return np.ascontiguousarray(values if kept is None else values.compress(kept, axis=1))

        def rank_chunk(chunk: slice) -> int:
            values = read_chunk(chunk)
            self._require_finite(values, names[chunk])
            kernels.encode_ranks(
                make_read_only(values), values.argsort(axis=1), codes[chunk], value_counts[chunk]
            )
            return len(values)

        for count in map_threads(rank_chunk, split_columns(len(names), total_row_count)):
            self.advance(count)
        return CandidateGroup(
            names,
            codes,
            build_rank_table(self.row_count),
            is_nested=True,
            usable=self._mark_usable(names, value_counts),
            has_ties_or_missing=value_counts[:, 1] < self.row_count,
            read_column=lambda j: read_chunk(slice(j, j + 1))[0],
        )

    def add_factor(self, name: str, column: Column) -> None:
        """Add a factor to the group with its level count, or record why it is skipped."""
        self.advance(1)
        if self.prepared.kept is not None:
            column = column.take_rows(self.prepared.kept)
        if column.kind.name == "text":
            try:
                require_valid_factor(name, column.list_used_labels())
            except DataError as error:
                raise DataError(f"{error} To exclude it, write . - {quote_name(name)}.") from None
        counts = np.bincount(column.values[column.values >= 0], minlength=len(column.labels))
        level_count = np.count_nonzero(counts)
        value_counts = np.array([[counts.sum(), level_count, counts.max(initial=0)]])
        if not self._mark_usable([name], value_counts)[0]:
            return
        if level_count > min(MAX_LEVELS, self.row_count // 2):
            self.skipped[name] = "too many levels"
            return
        # The missing code, -1, indexes the last entry.
        renumbered = np.append(np.cumsum(counts > 0) - 1, level_count)
        self._factors[int(level_count)][name] = renumbered.astype(self.dtype)[column.values]

    def group_factors(self) -> list[CandidateGroup]:
        return [
            CandidateGroup(
                list(columns),
                np.array(list(columns.values())),
                build_level_table(level_count),
                is_nested=False,
                usable=np.ones(len(columns), bool),
                has_ties_or_missing=np.ones(len(columns), bool),
            )
            for level_count, columns in self._factors.items()
        ]

    def _mark_usable(self, names: Sequence[str], value_counts: Ints) -> Mask:
        """Return the mask of usable columns, and record the reason for each other one."""
        present, distinct, mode_count = value_counts.T
        usable = np.ones(len(names), bool)
        skip_masks = {
            "mostly missing": 2 * present < self.row_count,
            "constant": distinct < 2,
            # A single outlier in its few non-mode rows could select such a column.
            "nearly constant": present - mode_count < min(_MIN_NON_MODE_COUNT, self.row_count / 20),
        }
        for reason, mask in skip_masks.items():
            self.skipped.update((names[j], reason) for j in np.flatnonzero(mask & usable).tolist())
            usable &= ~mask
        return usable

    def _require_finite(self, values: Floats, names: Sequence[str]) -> None:
        if (infinite := np.isinf(values)).any():
            j, row = np.argwhere(infinite)[0]
            raise DataError(
                f"{names[j]!r} is {values[j, row]} at {self.prepared.describe_row(row)}; replace "
                f"the value by NaN, or exclude the column with . - {quote_name(names[j])}."
            )
