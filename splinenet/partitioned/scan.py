"""The first pass over a Dask frame: the table scan, plus a checksum, the extent and sketches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from splinenet.arrays import Floats, Ints
from splinenet.data.sketch import compute_sketch, merge_sketches
from splinenet.data.source import DataSummary, add_summaries, merge_data_summaries, summarize_batch
from splinenet.errors import DataError
from splinenet.formula import Batch, FormulaPlan, ModelSpec
from splinenet.formula.levels import ObservedLevels
from splinenet.formula.parametric import format_field_keys
from splinenet.formula.reading import CompleteRows
from splinenet.formula.scan import RowReader, TableScan, finalize_scan, merge_scans, scan_table
from splinenet.formula.tables import DataTable
from splinenet.formula.trials import split_trials
from splinenet.partitioned.checksum import Checksum, compute_checksum, merge_checksums
from splinenet.partitioned.partitions import Partitions
from splinenet.partitioned.scheduling import PassProgress


class FrameScan(NamedTuple):
    """The summary of consecutive partitions.

    `data_summary` lacks the ranges that depend on factor levels, and is None if no row is complete.
    `sketches` has the histogram of each smooth's covariates, by key.
    """

    table_scan: TableScan
    row_counts: list[int]
    complete_counts: list[int]
    checksum: Checksum
    data_summary: DataSummary | None
    sketches: dict[str, Floats]


@dataclass(frozen=True)
class PartitionScanner:
    """The map and reduce functions of the first pass."""

    plan: FormulaPlan
    reader: RowReader

    def scan_partition(self, partition: pd.DataFrame, _: int) -> Iterator[FrameScan]:
        scan = scan_table(self.plan, self.reader, DataTable(partition), allow_empty=True)
        rows, data_summary, sketches = scan.sample, None, {}
        if rows.size:
            batch = self._build_numeric_batch(rows)
            data_summary = summarize_batch(batch)
            keys = {key for smooth in self.plan.smooths for key in smooth.keys}
            sketches = {
                key: compute_sketch(batch.numeric[key], *data_summary.ranges[key]) for key in keys
            }
        columns = self.reader.get_numeric_columns(rows, self.plan.required_variables)
        checksum = compute_checksum(rows, columns, is_first_pass=True)
        counts = [len(partition)], [rows.size]
        yield FrameScan(scan.truncate_sample(), *counts, checksum, data_summary, sketches)

    def _build_numeric_batch(self, rows: CompleteRows) -> Batch:
        """Return a batch without factor codes, which need the levels of all partitions."""
        plan, columns = self.plan, iter(rows.columns)
        numeric: dict[str, Floats] = {}
        for variable, column in zip(plan.variables.values(), columns):
            if column.kind.name == "matrix":
                numeric.update(zip(format_field_keys(variable.key, column.labels), column.values))
            elif not column.kind.is_factor:
                numeric[variable.key] = column.values
        offsets = [next(columns).values for _ in plan.offsets]
        outcome = next(columns)
        extras = {name: column.values for name, column in zip(self.reader.arguments, columns)}
        offsets += [extras["offset"]] if "offset" in extras else []
        offset = sum(offsets[1:], start=offsets[0]) if offsets else None
        response, weights = split_trials(outcome, extras.get("weights"), rows)
        return Batch(rows.size, numeric, {}, response, weights, offset)

    def merge_scans(self, left: FrameScan, right: FrameScan) -> FrameScan:
        table_scan = merge_scans(self.plan, left.table_scan, right.table_scan)
        data_summary, sketches = (
            left.data_summary or right.data_summary,
            left.sketches or right.sketches,
        )
        if left.data_summary and right.data_summary:
            data_summary = merge_data_summaries(left.data_summary, right.data_summary)
            sketches = {key: merge_sketches(sketches[key], right.sketches[key]) for key in sketches}
        counts = left.row_counts + right.row_counts, left.complete_counts + right.complete_counts
        checksum = merge_checksums(left.checksum, right.checksum)
        return FrameScan(table_scan, *counts, checksum, data_summary, sketches)


def scan_partitions(plan: FormulaPlan, reader: RowReader, partitions: Partitions) -> FrameScan:
    """Read every partition once."""
    scanner = PartitionScanner(plan, reader)
    scan = partitions.reduce_summaries(scanner.scan_partition, scanner.merge_scans)
    assert scan is not None
    return scan


def require_all_rows(column: Any, scan: FrameScan, progress: PassProgress) -> None:
    """Raise a `DataError` unless `scan` saw as many rows as the Dask series `column` has.

    Dask optimizes both counts independently of the scan. `size` is a single task if it comes from
    metadata, such as Parquet footers. Otherwise it can read unused columns, and after
    ``.partitions[...]`` it is wrong, so only counting the values of `column` can raise.
    """
    row_count = sum(scan.row_counts)
    size = column.size.to_delayed()
    if len(size.__dask_graph__()) == 1 and size.compute(scheduler="synchronous") == row_count:
        return
    lengths = Partitions.from_frame(column, progress)
    expected = lengths.reduce_summaries(lambda partition, _: [len(partition)], add_summaries)
    if row_count != expected:
        raise DataError(
            f"Dask returned {row_count:,} rows for the columns in use, but {expected:,} rows for "
            f"{column.name!r} alone; persist() the frame or write it to Parquet, and fit to that."
        )


def learn_encoding(
    plan: FormulaPlan, reader: RowReader, partitions: Partitions, scan: FrameScan
) -> tuple[ModelSpec, DataSummary | None]:
    """Return the encoding, and the extent unless it takes another pass over the encoded rows."""
    if scan.data_summary is None:
        # Reading the longest partition again raises the error that names the missing column.
        longest = int(np.argmax(scan.row_counts))
        partitions.select_indices([longest]).check_each(
            lambda partition: reader.read_rows(
                DataTable(partition), plan.required_variables, allow_empty=False
            )
        )
        raise DataError("The data has no complete rows.")

    def reduce_tables(
        summarize: Callable[[DataTable, CompleteRows], Any], combine: Callable[..., Any]
    ) -> Any:
        def visit_partition(partition: pd.DataFrame, _: int) -> Iterator[Any]:
            table = DataTable(partition)
            yield summarize(table, reader.read_rows(table, plan.required_variables))

        return partitions.reduce_summaries(visit_partition, combine)

    encoding, _ = finalize_scan(plan, reader, scan.table_scan, reduce_tables)
    return encoding, _add_code_ranges(scan.data_summary, scan.table_scan.levels, encoding)


def _add_code_ranges(
    data_summary: DataSummary, observed: dict[str, ObservedLevels], encoding: ModelSpec
) -> DataSummary | None:
    """Add the ranges of the factor codes, or return None if they depend on the encoded rows."""
    has_interaction = any(len(slots.factors) > 1 for slots in encoding.slots.values())
    if has_interaction or encoding.products or encoding.outcome.as_labels:
        return None
    codes: dict[str, Ints] = {}
    for key, levels in encoding.levels.items():
        # A factor that was not read as labels is a boolean in by=.
        labels = observed[key].labels if key in observed else data_summary.ranges[key]
        level_codes = {level: code for code, level in enumerate(levels)}
        if any(label not in level_codes for label in labels):
            return None
        codes[key] = np.array([level_codes[label] for label in labels], np.int32)
    codes |= {key: slots.compute_codes(codes) for key, slots in encoding.slots.items()}
    ranges = {key: (float(values.min()), float(values.max())) for key, values in codes.items()}
    return data_summary._replace(ranges=ranges | data_summary.ranges)
