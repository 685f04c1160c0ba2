"""Encode a partition as a batch, with or without group indices."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from splinenet.arrays import Ints
from splinenet.formula import Batch, EncodedRows, ModelSpec
from splinenet.formula.scan import RowReader
from splinenet.formula.tables import DataTable
from splinenet.partitioned.checksum import Checksum, build_changed_error, compute_checksum
from splinenet.training import pack_code_pairs

# Returns the code of each complete row of a partition, and the label of each code.
type GroupReader = Callable[[pd.DataFrame, EncodedRows], tuple[Ints, pd.Index]]


@dataclass(frozen=True)
class PartitionLoader:
    """Encodes the complete rows of partitions."""

    encoding: ModelSpec
    reader: RowReader

    def encode_partition(self, partition: pd.DataFrame) -> tuple[EncodedRows, Checksum]:
        encoding, reader = self.encoding, self.reader
        variables = encoding.training_variables
        rows = reader.read_rows(DataTable(partition), variables)
        columns = reader.get_numeric_columns(rows, variables)
        batch = encoding.build_batch(rows, reader.arguments, response=True)
        checksum = compute_checksum(rows, columns, is_first_pass=False)
        return EncodedRows(batch, rows.kept, rows.index), checksum

    def load_batch(self, partition: pd.DataFrame) -> tuple[Batch, Checksum]:
        rows, checksum = self.encode_partition(partition)
        return rows.batch, checksum


class GroupScan(NamedTuple):
    """The complete row counts of consecutive partitions, and their distinct group labels."""

    sizes: list[int]
    labels: pd.Index


def merge_group_scans(left: GroupScan, right: GroupScan) -> GroupScan:
    """Return the scan of the partitions of `left` followed by those of `right`."""
    return GroupScan(left.sizes + right.sizes, left.labels.append(right.labels).unique())


def read_column_groups(
    column: str, name: str, partition: pd.DataFrame, rows: EncodedRows
) -> tuple[Ints, pd.Index]:
    """Read the groups in `column`, as a `GroupReader`. `name` is for error messages."""
    groups = rows.read_groups(DataTable(partition).get_column(column), name)
    codes, used = pd.factorize(groups.values)
    return codes, pd.Index(groups.labels, tupleize_cols=False).take(used)


def read_intersections(
    first: GroupLoader, second: GroupLoader, partition: pd.DataFrame, rows: EncodedRows
) -> tuple[Ints, pd.Index]:
    """Read the intersections of two ways of clustering, as a `GroupReader`."""
    keys = pack_code_pairs(*(way.encode_groups(partition, rows) for way in (first, second)))
    codes, used = pd.factorize(keys)
    return codes, pd.Index(used)


@dataclass(frozen=True, eq=False)
class GroupLoader:
    """Codes groups by their index in `labels`. `name` is for error messages."""

    loader: PartitionLoader
    read_groups: GroupReader
    name: str
    labels: pd.Index | None = None

    def scan_partition(self, partition: pd.DataFrame, _: int) -> Iterator[GroupScan]:
        rows = self.loader.encode_partition(partition)[0]
        yield GroupScan([rows.batch.size], self.read_groups(partition, rows)[1])

    def encode_groups(self, partition: pd.DataFrame, rows: EncodedRows) -> Ints:
        assert self.labels is not None
        codes, used = self.read_groups(partition, rows)
        # A new index, because building the hash table of a shared one is not thread-safe.
        group_indices = pd.Index(self.labels.array).get_indexer(used).astype(np.int32)
        if group_indices.min(initial=0) < 0:
            raise build_changed_error(repr(self.name))
        return group_indices[codes]

    def load_batch(self, partition: pd.DataFrame) -> tuple[Batch, Checksum]:
        rows, checksum = self.loader.encode_partition(partition)
        return replace(rows.batch, groups=self.encode_groups(partition, rows)), checksum
