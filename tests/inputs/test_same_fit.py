"""All outputs are invariant to units, row order and the table library."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_index_equal

import splinenet as sn
from tests.inputs.support import PREDICTORS, assert_same_outputs, collect_outputs
from tests.oracles import simulate_sample

FORMULA = "y ~ s(x) + s(z, by=w) + v + g"


def make_data(family="gaussian"):
    data = simulate_sample(300)
    y = {"gaussian": data.y, "binomial": data.y > 0.5, "poisson": np.exp(data.y + 1).round()}
    return data.assign(y=y.get(family, np.exp(data.y))).drop(columns="truth")


@cache
def get_reference_outputs(family="gaussian", cov_type="nonrobust"):
    data = make_data(family)
    return collect_outputs(sn.gam(FORMULA, data, family=family).fit(cov_type=cov_type), data[:20])


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
@pytest.mark.parametrize(
    ("family", "unit", "origin"),
    [
        ("gaussian", 1, 1e9),
        ("gaussian", 1e-8, 0),
        ("gaussian", 1e50, 0),
        ("gamma", 1e-30, 0),
        ("gamma", 1e30, 0),
        ("inverse_gaussian", 1e-30, 0),
    ],
)
def test_invariance_to_response_units(family, unit, origin, cov_type):
    data = make_data(family).assign(y=lambda d: d.y * unit + origin)
    res = sn.gam(FORMULA, data, family=family).fit(cov_type=cov_type)
    assert_same_outputs(
        collect_outputs(res, data[:20], unit, origin), get_reference_outputs(family, cov_type), 1e-4
    )


@pytest.mark.parametrize("family", ["gaussian", "gamma", "poisson", "binomial"])
@pytest.mark.parametrize(("unit", "origin"), [(1e-6, 0), (3e7, 1.7e9), (1e13, 0), (1e-50, 0)])
def test_invariance_to_covariate_units(family, unit, origin):
    data = make_data(family)
    data[["x", "z", "v"]] = data[["x", "z", "v"]] * unit + origin
    data["w"] *= unit
    res = sn.gam(FORMULA, data, family=family).fit()
    assert_same_outputs(collect_outputs(res, data[:20]), get_reference_outputs(family))


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_invariance_to_the_units_of_an_aliased_by_variable(unit):
    tables = make_data(), make_data().assign(w=lambda d: d.w * unit)
    fits = [sn.gam("y ~ s(x, by=w) + w", each).fit("ls") for each in tables]
    assert_allclose(*(res.get_prediction().se_mean for res in fits), rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_invariance_to_weight_units(family, unit):
    data = make_data(family).assign(precision=unit)
    res = sn.gam(FORMULA, data, family=family, weights="precision").fit()
    assert_same_outputs(collect_outputs(res, data[:20]), get_reference_outputs(family))


def test_selection_ignores_units_and_row_order():
    data = make_data()
    rescaled = data.assign(y=1e9 + data.y, x=1e-6 * data.x, z=1.7e9 + 3e7 * data.z)
    first, second = (
        sn.select("y ~ .", each) for each in (data, rescaled.sample(frac=1, random_state=0))
    )
    assert first.selected == second.selected == ["x", "g", "z"]
    assert_allclose(second.path.rss, first.path.rss, rtol=1e-5)
    assert_allclose(second.fit().term_table(), first.fit().term_table(), rtol=1e-3)


@pytest.mark.parametrize(
    "index",
    [np.arange(300)[::-1], np.arange(300) % 7, pd.date_range("2020", periods=300)[::-1]],
    ids=["unsorted", "duplicate", "dates"],
)
def test_shuffled_rows_keep_the_fit_and_the_callers_index(index):
    data = make_data().sample(frac=1, random_state=0).set_axis(index)
    res = sn.gam(FORMULA, data).fit()
    assert_same_outputs(collect_outputs(res, make_data()[:20]), get_reference_outputs())
    outputs = [res.fittedvalues, *(predict(res, data) for predict in PREDICTORS.values())]
    for output in outputs:
        assert_index_equal(output.index, data.index)
        assert_allclose(output, data.y.to_numpy() - res.resid.to_numpy(), atol=1e-6)
    assert_index_equal(res.effect("s(x)", data).index, data.index)
    assert_index_equal(sn.select("y ~ .", data).fit().resid.index, data.index)


def make_narrow_data():
    """Return a table whose values are exactly representable in float32 and int8."""
    data = make_data().assign(v=lambda d: (100 * d.v).astype(int), flag=lambda d: d.w > 2)
    return data.astype({"x": "float32", "y": "float32"}).astype({"x": float, "y": float})


TABLES = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "narrow": lambda d: d.astype({"x": "float32", "y": "float32", "v": "int8", "g": "category"}),
    "big-endian": lambda d: d.astype({"x": ">f8", "v": ">i4"}),
    "objects": lambda d: d.astype(object),
    "polars": pl.from_pandas,
    "polars Int128": lambda d: pl.from_pandas(d).cast({"v": pl.Int128}),
    "polars lazy": lambda d: pl.from_pandas(d).lazy(),
    "arrow dictionary": lambda d: pa.table(d.astype({"g": "category"})).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "pyarrow": pa.Table.from_pandas,
    "dict": lambda d: {name: column.to_numpy() for name, column in d.items()},
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_table_type_gives_the_same_outputs(kind):
    formula, data, convert = (
        "y ~ s(x) + s(z, by=flag) + I(v**2) + g + re(v)",
        make_narrow_data(),
        TABLES[kind],
    )
    expected, res = (sn.gam(formula, each).fit() for each in (data, convert(data)))
    assert str(res.summary()) == str(expected.summary())
    assert_index_equal(res.params.index, expected.params.index)
    expected_outputs = collect_outputs(expected, data[:20])
    assert_same_outputs(collect_outputs(res, data[:20]), expected_outputs, 1e-12)
    assert_same_outputs(collect_outputs(expected, convert(data[:20])), expected_outputs, 1e-12)
    assert str(sn.select("y ~ .", convert(data))) == str(sn.select("y ~ .", data))


def test_a_lazy_frame_collects_only_the_columns_in_use():
    data = make_data()
    # Collecting this column raises, because the labels of g are not integers.
    query = pl.from_pandas(data).lazy().with_columns(invalid=pl.col("g").cast(pl.Int64))
    options = {"cov_type": "cluster", "groups": "g"}
    actual, expected = (
        sn.gam("y ~ s(x)", each, weights="w").fit(**options) for each in (query, data)
    )
    assert_allclose(actual.bse, expected.bse, rtol=1e-12)
    for predict in PREDICTORS.values():
        assert_allclose(predict(actual, query), predict(expected, data), atol=1e-9)
    assert sn.select("y ~ . - invalid", query).fit().nobs == 300
    assert len(sn.gam("y ~ 1", query).fit().predict(query)) == 300


def test_a_lazy_frame_must_return_the_same_rows_for_a_later_column():
    rng = np.random.default_rng(0)
    query = pl.from_pandas(make_data()).lazy().map_batches(lambda rows: rows[rng.permutation(300)])
    with pytest.raises(sn.SplineNetError, match=r"different rows .*collect\(\)"):
        sn.gam("y ~ x", query).fit(cov_type="cluster", groups="g")


START = pd.Timestamp("2021-03-01")
TIMES = {
    "dates": lambda days: START + days,
    "zoned": lambda days: START.tz_localize("Europe/Paris") + days,
    "durations": lambda days: days,
}


@pytest.mark.parametrize("kind", TIMES)
def test_time_smooth_accepts_and_returns_times(kind):
    numbers = make_data().assign(x=lambda d: (1000 * d.x).round())
    data = numbers.assign(x=TIMES[kind](pd.to_timedelta(numbers.x, "D").dt.as_unit("ns")))
    res, new = sn.gam(FORMULA, data).fit(), data[:20].assign(x=lambda d: d.x.dt.as_unit("s"))
    if kind == "zoned":
        new["x"] = new.x.dt.tz_convert("Asia/Tokyo")
    assert_same_outputs(
        collect_outputs(res, new), collect_outputs(sn.gam(FORMULA, numbers).fit(), numbers[:20])
    )
    assert res.effect("s(x)").x.iloc[[0, -1]].tolist() == [data.x.min(), data.x.max()]
    assert sn.select("y ~ .", data).formula == sn.select("y ~ .", numbers).formula
    for predict in PREDICTORS.values():
        with pytest.raises(
            sn.SplineNetError, match=r"'x' held .* at the fit, but now holds numbers"
        ):
            predict(res, numbers)


def test_integers_beyond_float_precision():
    data = make_data().assign(x=lambda d: (1e15 * d.x).astype("int64"), id=np.arange(300) % 5)
    large = data.assign(x=data.x + 2**60, id=data.id + 2**60)
    first, second = (sn.gam("y ~ s(x) + C(id)", each).fit() for each in (data, large))
    assert_same_outputs(collect_outputs(second, large[:20]), collect_outputs(first, data[:20]))
    rounded = data.assign(x=2**60 + np.arange(300) * 4)
    for term in "s(x)", "x":
        with pytest.raises(sn.SplineNetError, match=r"'x' varies by only .* subtract its least"):
            sn.gam(f"y ~ {term}", rounded).fit()
