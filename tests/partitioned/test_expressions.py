"""A fit reads every row of any Dask expression. The expected rows come from pandas."""

from dataclasses import replace

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from splinenet import gam
from splinenet.errors import DataError, SplineNetWarning
from splinenet.partitioned.partitions import Partitions
from tests.oracles import seeded
from tests.partitioned.helpers import assert_same_fit, simulate_data

FILE_COUNT, FILE_ROW_COUNT = 12, 100
FORMULA = "y ~ s(x, k=6) + g"
REQUIRED_COLUMNS = ["x", "y", "g", "u", "school"]
DATA = simulate_data(FILE_COUNT * FILE_ROW_COUNT).drop(columns="day").reset_index(drop=True)
DATA["y"] = DATA.y.where(DATA.w < 1.9)
SCHOOLS = pd.DataFrame({"school": [*range(3, 25), 7]})  # drops some rows and repeats others


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    parquet, csv = tmp_path_factory.mktemp("parquet"), tmp_path_factory.mktemp("csv")
    for index, rows in DATA.groupby(DATA.index // FILE_ROW_COUNT):
        rows.to_parquet(parquet / f"{index:02}.parquet", index=False)
        rows.to_csv(csv / f"{index:02}.csv", index=False)
    return {
        "parquet": lambda: dd.read_parquet(parquet),
        "arrow": lambda: dd.read_parquet(parquet, filesystem="arrow"),
        "csv": lambda: dd.read_csv(csv / "*.csv"),
        "pandas": lambda: dd.from_pandas(DATA, npartitions=FILE_COUNT),
    }


def apply_operation(name, parameter, frame, data):
    """Return the results of one operation on a Dask frame and on the equal pandas frame."""
    match name:
        case "filter":
            return frame[frame.u > parameter], data[data.u > parameter]
        case "npartitions" | "partition_size":
            return frame.repartition(**{name: parameter}), data
        case "select":
            columns = [*REQUIRED_COLUMNS, *(each for each in parameter if each in data)]
            return frame[columns], data[columns]
        case "merge":
            other = dd.from_pandas(SCHOOLS, npartitions=parameter)
            return frame.merge(other, on="school"), data.merge(SCHOOLS, on="school")
        case "concat":
            frames = [frame, frame[frame.x < parameter]]
            return dd.concat(frames), pd.concat([data, data[data.x < parameter]])


OPERATIONS = st.one_of(
    st.tuples(st.just("filter"), st.sampled_from([-1.0, 0.0, 0.5])),
    st.tuples(st.just("npartitions"), st.integers(1, 20)),
    st.tuples(st.just("partition_size"), st.sampled_from(["3kB", "10kB", "1MB"])),
    st.tuples(st.just("select"), st.lists(st.sampled_from(["z", "w", "flag"]), unique=True)),
    st.tuples(st.just("merge"), st.integers(1, 3)),
    st.tuples(st.just("concat"), st.sampled_from([0.0, 0.4])),
)


@seeded
@given(
    source=st.sampled_from(["parquet", "arrow", "csv", "pandas"]),
    operations=st.lists(OPERATIONS, min_size=1, max_size=3),
)
@example(source="parquet", operations=[("partition_size", "3kB")])
@example(source="parquet", operations=[("merge", 2), ("npartitions", 5)])
def test_any_expression_equals_the_in_memory_fit(readers, source, operations):
    frame, data = readers[source](), DATA
    for name, parameter in operations:
        frame, data = apply_operation(name, parameter, frame, data)
    assert_same_fit(gam(FORMULA, frame).fit(), gam(FORMULA, data).fit())


@pytest.mark.parametrize("size", ["1kB", "3kB", "8kB", "30kB"])
def test_repartition_by_size_with_groups_weights_and_residuals(readers, size):
    frame = readers["parquet"]().repartition(partition_size=size)
    actual, expected = (
        gam(FORMULA, data, weights="w").fit(cov_type="cluster", groups="school")
        for data in (frame, DATA)
    )
    assert_same_fit(actual, expected)
    np.testing.assert_allclose(actual.resid.compute(), expected.resid, atol=1e-8)
    np.testing.assert_allclose(actual.predict(frame).compute(), expected.predict(DATA))


@pytest.mark.parametrize("source", ["parquet", "arrow", "csv", "pandas"])
def test_lost_partition_is_detected(readers, source, monkeypatch):
    from_frame = Partitions.from_frame

    def drop_last_partition(frame, progress=None):
        partitions = from_frame(frame, progress)
        keys = dict(list(partitions.keys.items())[:-1])
        return partitions if frame.ndim == 1 else replace(partitions, keys=keys)

    monkeypatch.setattr(Partitions, "from_frame", drop_last_partition)
    with pytest.raises(DataError, match="rows for the columns in use, but 1,200 rows for 'x'"):
        gam(FORMULA, readers[source]())


@pytest.mark.parametrize("source", ["parquet", "arrow"])
def test_partition_subset_is_not_reported_as_lost_rows(readers, source):
    frame = readers[source]().partitions[2:5]
    assert_same_fit(gam(FORMULA, frame).fit(), gam(FORMULA, frame.compute()).fit())


def test_rows_that_move_between_partitions_are_accepted():
    rng = np.random.default_rng(0)

    @dask.delayed(nout=3)
    def split_randomly():
        shuffled = DATA.sample(frac=1, random_state=rng)
        return shuffled[:300], shuffled[300:700], shuffled[700:]

    frame = dd.from_delayed(list(split_randomly()), meta=DATA[:0])
    assert_same_fit(gam(FORMULA, frame).fit(), gam(FORMULA, DATA).fit())


def test_trailing_separator_warns_as_in_memory(tmp_path):
    header, *lines = DATA[["x", "y", "z", "u"]].to_csv(index=False).splitlines()
    (tmp_path / "data.csv").write_text(header + "\n" + ",\n".join(lines) + ",\n")
    for read_csv in pd.read_csv, dd.read_csv:
        with pytest.warns(SplineNetWarning, match="index_col=False"):
            gam("y ~ x", read_csv(tmp_path / "data.csv"))


def test_row_count_does_not_parse_unused_csv_columns(tmp_path):
    # Dask infers an integer dtype for the first column, and fails on its last value.
    data = pd.concat([pd.Series([*range(len(DATA) - 1), "text"], name="id"), DATA], axis=1)
    data.to_csv(tmp_path / "data.csv", index=False)
    frame = dd.read_csv(tmp_path / "data.csv", blocksize=30_000, sample=1000)
    assert_same_fit(gam(FORMULA, frame).fit(), gam(FORMULA, DATA).fit())
