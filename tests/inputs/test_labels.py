"""Labels keep their level and their order when the dtype changes between fit and prediction."""

import io
from datetime import date

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import splinenet as sn
from splinenet.errors import DataError, SplineNetWarning
from splinenet.formula import prepare_data

ORDER = ["low", "mid", "high"]


def make_data(labels, row_count=120):
    rng = np.random.default_rng(0)
    codes = np.arange(row_count) % len(labels)
    x = rng.uniform(size=row_count)
    y = 2.0 * codes + x + rng.normal(0, 0.3, row_count)
    return pd.DataFrame({"y": y, "x": x, "g": pd.Series(labels).take(codes).array})


EQUIVALENT_LABELS = {
    "integers": (["101", "20"], [101, 20]),
    "floats": (["101", "20"], [101.0, 20.0]),
    "text floats": (["101.0", "0.1"], [101, 0.1]),
    "leading zeros": (["007", "010"], [7, 10]),
    "long identifiers": ([str(2**60), str(2**60 + 1)], [2**60, 2**60 + 1]),
    "booleans": (["TRUE", "false"], [True, False]),
    "text dates": (["2024-01-31", "2024-02-01"], pd.to_datetime(["2024-01-31", "2024-02-01"])),
    "calendar dates": (
        [date(2024, 1, 31), date(2024, 2, 1)],
        pd.to_datetime(["2024-01-31", "2024-02-01"]),
    ),
    "periods": (["2024Q1", "2024Q2"], pd.period_range("2024", periods=2, freq="Q")),
    "accents": (["S\u00fcd", "Nord"], ["Su\u0308d", "Nord"]),
}


@pytest.mark.parametrize("step", [1, -1], ids=["forward", "backward"])
@pytest.mark.parametrize("case", EQUIVALENT_LABELS)
def test_retyped_labels_give_the_same_prediction(case, step):
    training, new = map(make_data, EQUIVALENT_LABELS[case][::step])
    for terms in "x + re(g)", "x + C(g)", "s(x, by=C(g), k=4)":
        results = sn.gam(f"y ~ {terms}", training).fit()
        assert_allclose(results.predict(new), results.fittedvalues, atol=1e-12)
    prepared = prepare_data("g ~ x", training.astype({"g": "category"}), scope={})
    response = prepared.encoding.encode(new, response=True).batch.response
    assert response.tolist() == prepared.batch.response.tolist()


@pytest.mark.parametrize("terms", ["re(g)", "g", "s(x, by=g, k=4)"])
def test_a_csv_round_trip_keeps_group_identifiers(terms):
    data = make_data(["101", "102", "007"])
    data.loc[0, "g"] = None
    results = sn.gam(f"y ~ {terms}", data).fit()
    new = pd.read_csv(io.StringIO(data.to_csv()))
    assert new.g.dtype == float
    assert_allclose(results.predict(new), [np.nan, *results.fittedvalues], atol=1e-12)


@pytest.mark.parametrize(
    ("levels", "label", "message"),
    [
        (["7", "007"], 7, "matches the levels '007', '7'"),
        ([2**60 + 1, 2**60 + 2], 2.0**60, "lost digits"),
    ],
)
def test_an_ambiguous_label_is_an_error(levels, label, message):
    with pytest.raises(DataError, match=message):
        sn.gam("y ~ re(g)", make_data(levels)).fit().predict({"g": [label]})


@pytest.mark.parametrize(
    ("label", "level"), [("West", "west"), ("west ", "west"), ("Sud", "Süd"), ("7", "007")]
)
def test_a_near_match_names_the_level(label, level):
    data, message = make_data(["west", "Süd", "007"]), f"{label!r} at row 1.*the level {level!r}"
    new = {"g": ["other", label]}
    with pytest.raises(DataError, match=message):
        sn.gam("y ~ g", data).fit().predict({"g": ["west", label]})
    results = sn.gam("y ~ re(g)", data).fit()
    with pytest.warns(SplineNetWarning, match=message) as caught:
        assert_allclose(results.predict(new), results.params["Intercept"])
    assert [warning.filename for warning in caught] == [__file__]
    assert len(results.predict({"g": pd.Categorical(["west"] * 40, ["west", label])})) == 40


def test_a_missing_group_column_explains_the_population_mean():
    results = sn.gam("y ~ x + re(g)", make_data([1, 2, 3])).fit()
    with pytest.raises(DataError, match=r"no column 'g'.*population.*exclude=.*'new'"):
        results.predict({"x": [0.0]})
    assert_allclose(results.predict({"x": 0.0, "g": "new"}), results.params["Intercept"])


@pytest.mark.parametrize("terms", ["g", "re(g)", "s(x, by=g, k=4) + re(g)"])
@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pl.from_pandas, lambda data: dd.from_pandas(data.sort_values("g"), 3)],
    ids=["pandas", "polars", "dask"],
)
def test_levels_that_differ_in_case_warn_once(convert, terms):
    data = convert(make_data(["west", "West", "east"], 1200))
    with pytest.warns(SplineNetWarning, match="'West' and 'west'") as caught:
        sn.gam(f"y ~ {terms}", data)
    assert [warning.filename for warning in caught] == [__file__]
    assert len(sn.gam("y ~ C(g)", data).fit().params) == 3


ORDERED_TABLES = {
    "pandas": lambda data: data.astype({"g": pd.CategoricalDtype(ORDER, ordered=True)}),
    "polars": lambda data: pl.from_pandas(data).cast({"g": pl.Enum(ORDER)}),
    "pyarrow": lambda data: pa.table(ORDERED_TABLES["pandas"](data)),
    "arrow-backed": lambda data: ORDERED_TABLES["pyarrow"](data).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "dask": lambda data: dd.from_pandas(ORDERED_TABLES["pandas"](data), 3),
}


@pytest.mark.parametrize("library", ORDERED_TABLES)
def test_comparisons_use_the_category_order_of_the_fit(library, tmp_path):
    data = make_data(ORDER)
    results = sn.gam("y ~ I(g >= 'mid')", ORDERED_TABLES[library](data)).fit()
    results.save(tmp_path / "model")
    low, other = data.y[data.g == "low"].mean(), data.y[data.g != "low"].mean()
    labels = [*ORDER, None]
    for model in results, sn.load(tmp_path / "model"):
        for new in labels, pd.Categorical(labels, ORDER[::-1], ordered=True):
            assert_allclose(model.predict({"g": new}), [low, other, other, np.nan])
        assert_allclose(model.predict({"g": "high"}), [other])
        with pytest.raises(DataError, match="'g' has the level 'top' at row 0"):
            model.predict({"g": "top"})


def test_an_order_in_the_new_data_does_not_replace_the_alphabetical_one():
    data = make_data(ORDER)
    results = sn.gam("y ~ I(g >= 'mid')", data).fit()
    assert_allclose(results.predict(ORDERED_TABLES["pandas"](data)), results.fittedvalues)


def test_a_polars_enum_can_be_relabeled():
    data = make_data([*ORDER, None])
    scores = {"low": 1, "mid": 2, "high": 5}
    for term in "C(g.fillna('none'))", "I(g.map(scores))":
        actual, expected = (
            prepare_data(f"y ~ {term}", each, scope={"scores": scores}).encoding.parametric_terms
            for each in (ORDERED_TABLES["polars"](data), data)
        )
        assert actual == expected
