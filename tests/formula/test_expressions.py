import numpy as np
import pandas as pd
import pytest

from splinenet.errors import DataError, FormulaError
from splinenet.formula import get_caller_scope, prepare_data
from tests.formula.helpers import assert_same_batch, make_sample, prepare_sample


def get_only_array(batch):
    (values,) = batch.numeric.values()
    return values


def test_caller_scope_includes_local_variables():
    def fit(formula):
        return prepare_data(formula, make_sample(), scope=get_caller_scope(1))

    size = 7
    assert fit("y ~ s(x, k=size)").encoding.smooths[0].margins[0].k == size


def test_values_from_the_scope_are_frozen():
    data = make_sample()
    scope = {"shift": 1.0, "table": {"lo": 1, "mid": 2, "hi": 3}, "data": data.copy()}
    prepared = prepare_sample("y ~ I(g.map(table) + shift + data.x.mean())", data, scope)
    expected = data.g.map(scope["table"]) + 1 + data.x.mean()
    scope["shift"], scope["table"]["lo"], scope["data"]["x"] = 50.0, 50, 0.0
    np.testing.assert_allclose(get_only_array(prepared.encoding.encode(data).batch), expected)


def test_columns_shadow_variables_and_never_fall_back_to_them():
    data = make_sample()
    encoding = prepare_sample("y ~ I(x * z)", data, {"z": 2.0}).encoding
    np.testing.assert_array_equal(get_only_array(encoding.encode(data).batch), data.x * data.z)
    with pytest.raises(DataError, match="no column 'z'"):
        encoding.encode(data[["x"]])
    for term in "s(w)", "np.log(w)", "I(x * w)":
        with pytest.raises(FormulaError, match="column"):
            prepare_sample(f"y ~ {term}", data, {"w": np.arange(1.0, 61.0)})


def test_variables_do_not_shadow_builtin_functions():
    data = make_sample()
    scope = {"scale": 2.0, "log": "run.log", "np": None, "c": 5}
    batch = prepare_sample("y ~ s(scale(log(x) * scale + np.sin(z)), k=c(5))", data, scope).batch
    inner = np.log(data.x) * 2 + np.sin(data.z)
    np.testing.assert_allclose(get_only_array(batch), (inner - inner.mean()) / inner.std())


@pytest.mark.parametrize("index", [":, 1", ":, -1", ":, column", "..., 1", ":, 1:"])
def test_a_transform_can_be_indexed_by_column(index):
    data = make_sample()
    expected = list(prepare_sample("y ~ poly(z, 2)").batch.numeric.values())[1]
    prepared = prepare_sample(f"y ~ I(poly(z, 2)[{index}])", data, {"column": 1})
    np.testing.assert_allclose(get_only_array(prepared.batch), expected)
    new_rows = prepared.encoding.encode(data[:5]).batch
    np.testing.assert_allclose(get_only_array(new_rows), expected[:5])


def test_exp10_and_int32_powers_are_exact():
    data = {"y": [1.0, 2.0], "x": np.array([2, 100_000], dtype=np.int32)}
    assert get_only_array(prepare_sample("y ~ I(x**2)", data).batch).tolist() == [4, 1e10]
    assert get_only_array(prepare_sample("y ~ exp10(x % 3)", data).batch).tolist() == [100, 10]


@pytest.mark.parametrize(
    "term",
    [
        *("I(x - x.mean())", "I(x / np.max(x))", "I(x / max(x))", "s(x.rank())", "I(x.shift())"),
        *("I(x.fillna(x.mean()))", "C(pd.qcut(x, 3))", "I(x[::-1])", "I(x - x[0])", "demean(x)"),
        *("demean(x * 1e-20)", "C(is_high(x))", "winsorize(x)", "np.argsort(x)"),
    ],
)
def test_cross_row_expressions_are_rejected(term):
    scope = {
        "demean": lambda x: x - x.mean(),
        "is_high": lambda x: x > x.median(),
        "winsorize": lambda x: x.clip(upper=x.quantile(0.9)),
    }
    with pytest.raises(FormulaError, match=r"center\(x\)"):
        prepare_sample(f"y ~ {term}", scope=scope)


def test_aggregation_across_columns_is_allowed():
    data = make_sample()
    batch = prepare_sample("y ~ np.mean([x, z], axis=0)", data).batch
    np.testing.assert_allclose(get_only_array(batch), (data.x + data.z) / 2)


def test_transforms_learn_from_the_rows_of_the_fit():
    data = make_sample()
    data.loc[3, "x"] = data.loc[5, "y"] = np.nan
    prepared, kept = prepare_sample("y ~ scale(x)", data), data.x.drop([3, 5])
    np.testing.assert_allclose(get_only_array(prepared.batch), (kept - kept.mean()) / kept.std())
    new_rows = prepared.encoding.encode({"x": [kept.mean() + kept.std()]})
    np.testing.assert_allclose(get_only_array(new_rows.batch), [1.0])


def test_an_expression_that_handles_missing_values_keeps_their_rows():
    data = make_sample()
    data.loc[3, "x"] = data.loc[4, "g"] = None
    prepared = prepare_sample("y ~ I(x.fillna(0)) + np.isnan(x) + C(g.fillna('none'))", data)
    assert prepared.kept is None
    assert [values[3] for values in prepared.batch.numeric.values()] == [0, 1]
    assert "none" in prepared.encoding.levels["C(g.fillna('none'))"]


def test_date_parts_are_read_in_the_zone_of_the_fit():
    data = make_sample().assign(
        t=pd.date_range("2021-01-01", periods=60, freq="h", tz="Asia/Tokyo")
    )
    encoding = prepare_sample("y ~ s(t.dt.hour)", data).encoding
    new_rows = encoding.encode(data.assign(t=data.t.dt.tz_convert("UTC")))
    np.testing.assert_array_equal(get_only_array(new_rows.batch), np.arange(60) % 24)


@pytest.mark.parametrize("term", ["poly(t, 2)", "I(t.astype('int64'))"])
def test_dates_are_computed_at_the_resolution_of_the_fit(term):
    data = make_sample()
    prepared = prepare_sample(f"y ~ {term}", data)
    new_rows = prepared.encoding.encode(data.assign(t=data.t.dt.as_unit("s")), response=True)
    assert_same_batch(new_rows.batch, prepared.batch)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("np.log(n - 1)", r"'np.log\(n - 1\)' is -inf at row 1\b"),
        ("s(np.sqrt(n - 2))", r"is nan at row 1\b"),
        ("C(pd.cut(n, [1, 2, 9]))", r"no value at row 1\b"),
        ("np.log(g)", r"Cannot compute np.log\(g\)"),
        ("np.log(text)", "'text' holds numbers as text, such as '1,5'"),
    ],
)
def test_invalid_result_error_names_the_expression(term, message):
    data = make_sample(4).assign(n=[2, 1, 3, 1], text="1,5")
    with pytest.raises(DataError, match=message):
        prepare_sample(f"y ~ {term}", data)


def test_user_function_cannot_modify_the_input():
    def multiply_in_place(values):
        values *= 2
        return values

    data = {"y": np.arange(4.0), "x": np.arange(4.0)}
    assert get_only_array(
        prepare_sample(
            "y ~ multiply_in_place(x)", data, {"multiply_in_place": multiply_in_place}
        ).batch
    ).tolist() == [0, 2, 4, 6]
    assert data["x"].tolist() == [0, 1, 2, 3]
