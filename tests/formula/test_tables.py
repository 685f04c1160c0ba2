from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from splinenet.errors import DataError
from splinenet.formula import as_frame
from tests.formula.helpers import assert_same_batch, make_sample, prepare_sample

FORMULA = "y ~ s(x, by=g) + s(t) + s(d) + s(t.dt.hour) + I(n**2) + C(n) + b + h*z + I(g == 'lo')"
CONVERSIONS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda frame: frame.astype(dict.fromkeys("yxzbgtd", object)),
    "pyarrow": pa.table,
    "polars": lambda frame: pl.from_pandas(frame).with_columns(
        pl.col("h").cast(pl.String).cast(pl.Enum(["v", "u"]))
    ),
    "lazy": lambda frame: CONVERSIONS["polars"](frame).lazy(),
    "narwhals pandas": nw.from_native,
    "narwhals pyarrow": lambda frame: nw.from_native(pa.table(frame)),
    "narwhals polars": lambda frame: nw.from_native(CONVERSIONS["polars"](frame)),
    "narwhals lazy": lambda frame: nw.from_native(CONVERSIONS["lazy"](frame)),
    "dict": lambda frame: {name: frame[name].array for name in frame},
    "seconds": lambda frame: frame.assign(t=frame.t.dt.as_unit("s"), d=frame.d.dt.as_unit("ns")),
    "categorical": lambda frame: frame.astype({"g": "category"}),
}


def make_incomplete_data(size):
    data = make_sample(size).astype({"n": "Int8", "b": "boolean"})
    data["d"] = data.t - data.t[0]
    data["t"] = data.t.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo")
    for row, name in enumerate(data):
        data.loc[row, name] = None
    return data


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("size", [30, 1200])
@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_every_table_gives_the_same_labels_and_numbers(conversion, size):
    data = make_incomplete_data(size)
    expected, other = prepare_sample(FORMULA, data), CONVERSIONS[conversion](data)
    actual = prepare_sample(FORMULA, other)
    assert actual.dropped_count == 9
    assert actual.encoding.parametric_terms == expected.encoding.parametric_terms
    assert_same_batch(actual.batch, expected.batch)
    assert_same_batch(expected.encoding.encode(other, response=True).batch, expected.batch)
    assert_same_batch(prepare_sample(FORMULA, as_frame(other)).batch, expected.batch)


def test_editing_the_frame_inside_a_narwhals_wrapper_does_not_change_the_batch():
    data = make_sample()
    prepared = prepare_sample("y ~ s(x)", nw.from_native(data))
    data.loc[0, "x"] = -1.0
    np.testing.assert_array_equal(prepared.batch.numeric["x"], make_sample().x)
    np.testing.assert_array_equal(prepared.table.source.x, make_sample().x)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float32", "Sparse[float]"])
def test_numeric_dtypes_convert_to_float64(dtype):
    batch = prepare_sample("y ~ s(x)", {"y": [1, 2], "x": pd.Series([1, 100]).astype(dtype)}).batch
    assert batch.numeric["x"].dtype == np.float64
    assert batch.numeric["x"].tolist() == [1, 100]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_decimals_calendar_dates_and_nan(make):
    days = pd.to_datetime(["1970-01-02", "1969-12-31", "1971-01-01"]).date
    data = {"y": [Decimal("1.5")] * 3, "t": list(days), "x": [1.0, 2.0, np.nan]}
    batch = prepare_sample("y ~ s(t) + x", make(data)).batch
    assert (batch.response.tolist(), batch.numeric["t"].tolist()) == ([1.5, 1.5], [1, -1])


def test_polars_categoricals_are_sorted_and_its_text_is_checked():
    data = pl.DataFrame({"y": np.arange(1200.0), "g": ["b", "a"] * 600, "x": ["1,5", "2"] * 600})
    assert prepare_sample("y ~ g", data.cast({"g": pl.Categorical})).encoding.levels == {
        "g": ("a", "b")
    }
    with pytest.raises(DataError, match="decimal"):
        prepare_sample("y ~ x", data)


@pytest.mark.parametrize("as_pandas", [False, True])
@pytest.mark.parametrize("labels", [[30, 10, 20], ["c", "a", "b"]])
def test_arrow_dictionaries_equal_the_pandas_categorical(labels, as_pandas):
    first, second, third = labels
    chunks = [[first, None, second], [third, second, None, first]]
    encoded = [pa.array(chunk).dictionary_encode(null_encoding="encode") for chunk in chunks]
    data = pa.table({"y": np.arange(7.0), "g": pa.chunked_array(encoded)})
    expected = prepare_sample(
        "y ~ g", {"y": np.arange(7.0), "g": pd.Categorical([*chunks[0], *chunks[1]], labels)}
    )
    actual = prepare_sample(
        "y ~ g", data.to_pandas(types_mapper=pd.ArrowDtype) if as_pandas else data
    )
    assert actual.encoding.levels == {"g": tuple(labels)}
    assert_same_batch(actual.batch, expected.batch)


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_polars_128_bit_integers(dtype):
    values = pl.Series([2**100, 2**100 + 1, None], dtype=dtype)
    prepared = prepare_sample(
        "y ~ re(id) + x", pl.DataFrame({"y": [1, 2, 3], "id": values, "x": values})
    )
    assert prepared.encoding.levels == {"id": (2**100, 2**100 + 1)}
    assert prepared.batch.numeric["x"].tolist() == [2.0**100] * 2


def test_polars_identifiers_keep_every_digit():
    data = pl.DataFrame({"y": [1.0, 2.0, 3.0], "id": [2**60, 2**60 + 1, None]})
    assert prepare_sample("y ~ re(id)", data).encoding.levels == {"id": (2**60, 2**60 + 1)}


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_float_columns_are_not_copied(make):
    data = make({"y": np.arange(100.0), "x": np.arange(100.0)})
    batch = prepare_sample("y ~ s(x) + x", data).batch
    assert np.shares_memory(batch.numeric["x"], np.asarray(data["x"]))
    assert np.shares_memory(batch.response, np.asarray(data["y"]))


def test_records_strided_columns_and_numbered_names():
    matrix = np.arange(12.0).reshape(4, 3)
    batch = prepare_sample("`0` ~ s(`2`)", pd.DataFrame(matrix, copy=False)).batch
    assert batch.numeric["2"].flags.c_contiguous
    np.testing.assert_array_equal(batch.numeric["2"], matrix[:, 2])
    records = np.rec.fromarrays(matrix.T, names="y,x,z")
    np.testing.assert_array_equal(prepare_sample("y ~ z", records).batch.numeric["z"], matrix[:, 2])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((3, 2)), "got a ndarray"),
        ("data.csv", "got a str"),
        ({"y": [1, 2], "x": [1]}, "equally long"),
        ({"y": [1, 2], "x": [[1], [2]]}, "'x' holds collections"),
        (pl.DataFrame({"y": [1, 2], "x": [[1], [2]]}), "'x' holds collections"),
        ({"y": [1, 2], "x": [1j, 2j]}, "'x' holds complex"),
        (pd.DataFrame([[1, 2, 3]], columns=["y", "x", "x"]), "several columns named 'x'"),
    ],
)
def test_unsupported_tables_raise(data, message):
    with pytest.raises(DataError, match=message):
        prepare_sample("y ~ x", data)
