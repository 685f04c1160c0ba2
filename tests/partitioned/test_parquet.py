"""The columns that a fit reads from Parquet files, and the number of reads."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine

from splinenet import gam
from splinenet.partitioned.partitions import Partitions
from tests.partitioned.helpers import assert_same_fit, simulate_data

DATA = simulate_data(24_000).assign(
    single=lambda data: data.x.astype("float32"),
    zoned=lambda data: data.day.dt.tz_localize("Asia/Tokyo"),
    incomplete=lambda data: data.y.where(data.x > 0.01),
    z=lambda data: data.z.rank(),
)
FILE_COUNT = 3


def write_files(parquet_directory, **options):
    for i, rows in enumerate(np.array_split(np.arange(len(DATA)), FILE_COUNT)):
        DATA.iloc[rows].to_parquet(
            parquet_directory / f"{i}.parquet", row_group_size=5000, **options
        )
    return parquet_directory


@pytest.fixture(scope="module")
def parquet_directory(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("parquet"))


@pytest.fixture
def reads(monkeypatch):
    """The columns of every partition that Dask reads from Parquet."""
    seen, read = [], ArrowDatasetEngine.read_partition

    def record_read(*args, **options):
        partition = read(*args, **options)
        seen.append(set(partition.columns))
        return partition

    monkeypatch.setattr(ArrowDatasetEngine, "read_partition", record_read)
    return seen


@pytest.mark.parametrize(
    ("formula", "read_count"),
    [
        ("y ~ s(x, k=8) + s(z, k=8) + g", 3),  # z is a time index, so its residuals are screened
        ("y ~ te(single, day, k=4) + re(school)", 2),
        ("y ~ s(zoned, k=6) + s(np.log(w), by=g, k=5)", 2),
        ("y ~ s(zoned, period=365, k=6)", 3),  # wrapping needs the minimum from the first read
        ("y ~ s(np.sin(2 * x) + 9 * x, k=8) + s(I(1 / w), k=5)", 2),
        ("y ~ s(np.abs(x - 0.4), k=8)", 2),
        ("incomplete ~ s(x, k=8)", 2),  # the minimum of x is in a dropped row
        ("y ~ s(school, period=25, k=6)", 2),
    ],
)
def test_read_count_and_knots(parquet_directory, reads, formula, read_count):
    actual, expected = (
        gam(formula, dd.read_parquet(parquet_directory)).fit(),
        gam(formula, DATA).fit(),
    )
    assert len(reads) == read_count * FILE_COUNT
    assert_same_fit(actual, expected)
    for actual_smooth, expected_smooth in zip(
        actual._fit.design.smooths, expected._fit.design.smooths
    ):
        assert np.array_equal(actual_smooth.bases[0].knots, expected_smooth.bases[0].knots)


def test_only_the_columns_in_use_are_read(parquet_directory, reads):
    frame = dd.read_parquet(parquet_directory)
    gam("y ~ s(x, k=8) + g", frame, weights="w", offset=2 * frame.u).fit()
    assert reads and all(columns == {"y", "x", "g", "w", "u"} for columns in reads)


def test_projection_alone_does_not_fuse_files(parquet_directory):
    assert len(Partitions.from_frame(dd.read_parquet(parquet_directory)[["x"]]).keys) == FILE_COUNT


def test_fused_partitions_hold_fewer_values_than_two_files(tmp_path):
    for index in range(40):
        DATA.iloc[100 * index : 100 * (index + 1)].to_parquet(tmp_path / f"{index}.parquet")
    frame = dd.read_parquet(tmp_path)
    partitions = Partitions.from_frame(frame[frame.u > -9][["x", "y", "z", "u"]])
    largest = partitions.reduce_summaries(lambda partition, _: [partition.size], max)
    assert 100 * 4 < largest < 2 * 100 * DATA.shape[1]


def test_filter_costs_one_read_of_one_column(parquet_directory, reads):
    frame = dd.read_parquet(parquet_directory)
    gam("y ~ s(x, k=8) + g", frame[frame.x > 0.1]).fit()
    assert reads.count({"x", "g", "y"}) == 2 * FILE_COUNT
    assert reads.count({"x"}) == FILE_COUNT and len(reads) == 3 * FILE_COUNT


def test_second_fit_reads_once(parquet_directory, reads):
    model = gam("y ~ s(u, k=8)", dd.read_parquet(parquet_directory))
    model.fit()
    reads.clear()
    model.fit("gcv")
    assert len(reads) == FILE_COUNT


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[data.x > 0.3],
        lambda data: data.assign(x=data.x * 3),
        lambda data: data.drop(columns="x").rename(columns={"g": "h", "w": "x"}),
        lambda data: data.drop(columns=["x", "g"]).assign(g=data.w),
    ],
)
def test_derived_columns_equal_the_in_memory_fit(parquet_directory, change):
    formula = "y ~ s(x, k=8)" if "x" in change(DATA) else "y ~ s(g, k=8)"
    actual = gam(formula, change(dd.read_parquet(parquet_directory))).fit()
    assert_same_fit(actual, gam(formula, change(DATA)).fit())


def test_files_without_statistics_and_the_arrow_reader(parquet_directory, tmp_path):
    expected = gam("y ~ s(x, k=8) + g", DATA).fit()
    bare = dd.read_parquet(write_files(tmp_path, write_statistics=False))
    for frame in bare, dd.read_parquet(parquet_directory, filesystem="arrow"):
        assert_same_fit(gam("y ~ s(x, k=8) + g", frame).fit(), expected)


def test_hive_partition_column_as_a_factor(tmp_path):
    DATA.to_parquet(tmp_path, partition_cols=["g"])
    actual = gam("y ~ s(x, k=8) + g", dd.read_parquet(tmp_path)).fit()
    assert_same_fit(actual, gam("y ~ s(x, k=8) + g", pd.read_parquet(tmp_path)).fit())
