"""A `Source` that reads the partitions of a Dask frame again in every pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np

from splinenet.data.source import (
    SAMPLE_SIZE,
    AxisSketches,
    DataSummary,
    add_summaries,
    attach_lags,
    merge_data_summaries,
    select_sample_indices,
    split_rows,
    summarize_batch,
)
from splinenet.formula.batch import Batch, concatenate_batches
from splinenet.partitioned.checksum import Checksum, merge_checksums, verify_checksum
from splinenet.partitioned.partitions import Partitions, combine_present
from splinenet.partitioned.sorting import BatchSorter

_EMPTY_CHECKSUM = Checksum(0, {}, {})


def _read_partition(
    load: Callable[[Any], tuple[Batch, Checksum]],
    starts: Sequence[int],
    preceding: Mapping[int, Batch],
    partition: Any,
    index: int,
) -> tuple[Batch, Checksum]:
    batch, checksum = load(partition)
    batch = replace(batch, first_row=starts[index])
    return attach_lags(batch, preceding[index]) if preceding else batch, checksum


@dataclass(frozen=True, eq=False)
class PartitionedSource:
    """`load` maps a partition to its batch and checksum.

    `sizes` has the size of each batch in the first pass, and `checksum` is that pass's total.
    `preceding` has, by partition, the rows before it that its lags need.
    """

    partitions: Partitions
    load: Callable[[Any], tuple[Batch, Checksum]]
    sizes: Sequence[int]
    checksum: Checksum
    known_extent: DataSummary | None = None
    sketch_cache: AxisSketches = field(default_factory=dict)
    samples: dict[int, Batch] = field(default_factory=dict)
    preceding: Mapping[int, Batch] = field(default_factory=dict)

    @property
    def _reader(self) -> Callable[[Any, int], tuple[Batch, Checksum]]:
        return partial(_read_partition, self.load, [0, *accumulate(self.sizes)], self.preceding)

    @property
    def nonempty_partitions(self) -> Partitions:
        return self.partitions.select_indices(i for i, size in enumerate(self.sizes) if size)

    @cached_property
    def data_summary(self) -> DataSummary:
        return self.known_extent or self.reduce(summarize_batch, merge_data_summaries)

    def reduce[Summary](
        self,
        summarize: Callable[[Batch], Summary],
        combine: Callable[[Summary, Summary], Summary] = add_summaries,
        *,
        summary_size: int = 0,
    ) -> Summary:
        read = self._reader

        def visit_partition(
            partition: Any, index: int
        ) -> Iterator[tuple[Summary | None, Checksum]]:
            batch, checksum = read(partition, index)
            yield None, checksum
            for rows in split_rows(batch.size, summary_size) if batch.size else ():
                yield summarize(batch.take(rows)), _EMPTY_CHECKSUM

        def combine_pairs(left: Any, right: Any) -> tuple[Summary | None, Checksum]:
            return combine_present(combine, left[0], right[0]), merge_checksums(left[1], right[1])

        partitions = self.nonempty_partitions
        total: Any = partitions.reduce_summaries(visit_partition, combine_pairs, summary_size)
        verify_checksum(total[1], self.checksum)
        return total[0]

    def draw_sample(self, size: int) -> Batch:
        read, starts = self._reader, [0, *accumulate(self.sizes)]
        indices = select_sample_indices(starts[-1], size)

        def visit_partition(partition: Any, index: int) -> Iterator[tuple[Batch, Checksum]]:
            (batch, checksum), start = read(partition, index), starts[index]
            first, last = indices.searchsorted([start, start + batch.size])
            yield batch.take(indices[first:last] - start), checksum

        if size not in self.samples:
            total: Any = self.nonempty_partitions.reduce_summaries(
                visit_partition,
                lambda a, b: (concatenate_batches(a[0], b[0]), merge_checksums(a[1], b[1])),
            )
            verify_checksum(total[1], self.checksum)
            self.samples[size] = total[0]
        return self.samples[size]

    def sort_rows(self, time_key: str, series_key: str | None) -> PartitionedSource:
        summary, read = self.data_summary, self._reader
        sorter = BatchSorter(time_key, series_key, summary.ranges)
        partitions = sorter.sort_partitions(
            self.nonempty_partitions,
            lambda partition, index: read(partition, index)[0],
            self.draw_sample(SAMPLE_SIZE),
            summary.size,
        )
        checksums = partitions.reduce_summaries(lambda p, _: [[sorter.load_batch(p)[1]]], add)
        assert checksums is not None
        sizes, checksum = [each.size for each in checksums], reduce(merge_checksums, checksums)
        verify_checksum(Checksum(checksum.size, {}, {}), self.checksum)
        load = sorter.load_batch
        return PartitionedSource(partitions, load, sizes, checksum, summary, self.sketch_cache)

    def add_lags(self, count: int) -> PartitionedSource:
        load, partitions = self.load, self.nonempty_partitions

        def read_ends(partition: Any, _: int) -> Iterator[list[tuple[Batch, Batch]]]:
            batch = load(partition)[0]
            last = np.arange(max(batch.size - count, 0), batch.size)
            yield [(batch.take(np.zeros(count, int)), batch.take(last))]

        ends = partitions.reduce_summaries(read_ends, add)
        assert ends is not None
        rows, preceding = ends[0][0], {}
        for index, (_, last) in zip(partitions.keys, ends):
            preceding[index] = rows
            rows = concatenate_batches(rows, last).take(np.arange(last.size, last.size + count))
        return replace(self, known_extent=self.data_summary, samples={}, preceding=preceding)
