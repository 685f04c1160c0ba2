"""Missing, invalid and mistyped values, levels and names, through each public call."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import splinenet as sn
from tests.inputs.support import (
    BUILDERS,
    PREDICTORS,
    assert_same_outputs,
    collect_outputs,
    get_summary_value,
)
from tests.oracles import simulate_sample

FORMULA = "y ~ s(x) + z + day + g"
DATA = simulate_sample(200).drop(columns="truth").assign(day=pd.date_range("2020", periods=200))
DATA.index = [f"r{row}" for row in range(200)]

builders = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
predictors = pytest.mark.parametrize("predict", PREDICTORS.values(), ids=PREDICTORS)


@pytest.fixture(scope="module")
def res():
    return sn.gam(FORMULA, DATA).fit()


def replace_cell(name, value, dtype=None):
    data = DATA.astype({name: dtype or DATA[name].dtype})
    data.loc["r5", name] = value
    return data


MISSING_CELLS = [
    ("x", np.nan, None),
    ("z", pd.NA, "Float64"),
    ("z", None, "float64[pyarrow]"),
    ("g", None, object),
    ("g", np.nan, "category"),
    ("day", pd.NaT, None),
]


@pytest.mark.parametrize(
    "missing_cell", [*MISSING_CELLS, ("y", None, object), ("w", np.nan, None)], ids=str
)
def test_an_incomplete_row_is_dropped_before_knots_are_placed(missing_cell):
    data = replace_cell(*missing_cell)
    if missing_cell[0] != "x":
        data.loc["r5", "x"] = 50.0
    actual, expected = (sn.gam(FORMULA, d, weights="w").fit() for d in (data, DATA.drop("r5")))
    assert get_summary_value(actual, "Rows Dropped") == "1"
    assert_array_equal(actual.spline("s(x)").t, expected.spline("s(x)").t)
    assert_same_outputs(
        collect_outputs(actual, DATA[:20]), collect_outputs(expected, DATA[:20]), 1e-10
    )
    if missing_cell[0] != "w":
        assert sn.select(f"{FORMULA} + .", data).nobs == 199


@predictors
@pytest.mark.parametrize("missing_cell", MISSING_CELLS, ids=str)
def test_incomplete_row_is_predicted_as_nan(res, predict, missing_cell):
    expected = res.fittedvalues.mask(DATA.index == "r5")
    assert_allclose(predict(res, replace_cell(*missing_cell)), expected, atol=1e-6)
    assert predict(res, replace_cell(*missing_cell).loc[["r5"]]).isna().tolist() == [True]


def test_an_effect_needs_only_its_own_columns(res):
    assert len(res.effect("s(x)", replace_cell("z", np.nan))) == 200
    with pytest.raises(sn.SplineNetError, match="'x' is missing at row 'r5'"):
        res.effect("s(x)", replace_cell("x", np.nan))


@predictors
@pytest.mark.parametrize("size", [0, 1])
def test_prediction_of_zero_or_one_row(res, predict, size):
    actual = predict(res, DATA[:size])
    assert actual.index.tolist() == DATA.index[:size].tolist()
    assert_allclose(actual, res.fittedvalues[:size], atol=1e-6)


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial", "inverse_gaussian"])
def test_output_frames_of_zero_or_one_row(family, size):
    data = DATA.assign(y=DATA.y.rank(pct=True))
    res = sn.gam("y ~ s(x, by=g) + re(g) + z", data, family=family).fit()
    assert res.get_prediction(data[:size]).summary_frame().shape == (size, 6)
    assert len(res.to_network().encode(data[:size])) == size
    for term in "s(x)", "re(g)", "z":
        assert len(res.effect(term, data[:size], simultaneous=True)) == size
    assert len(res.difference("s(x)", "a", "b", data[:size])) == size


INVALID_CELLS = [
    (("x", np.inf), "'x' is inf at row 'r5'"),
    (("x", 1e200), r"'x' is 1e\+200 at row 'r5', and must be at most 1e\+60"),
    (("x", 10**400, object), "'x' holds numbers beyond 1e308"),
    (("x", "1,5", str), "'x' .*'1,5'"),
    (("x", "n/a", str), "'x' .*'n/a'"),
    (("x", " 2.0", str), "'x' .*numbers as text"),
]


@builders
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        *INVALID_CELLS,
        (("y", -np.inf), "'y' is -inf at row 'r5'"),
        (("y", "n/a", str), "'y' .*'n/a'"),
        (("v", 0.0), r"'np.log\(v\)' is -inf at row 'r5'"),
    ],
)
def test_invalid_value_is_reported_at_the_fit(build, cell, message):
    with pytest.raises(sn.SplineNetError, match=message):
        build("y ~ s(x) + np.log(v)", replace_cell(*cell))


@pytest.mark.parametrize(("cell", "message"), INVALID_CELLS)
def test_invalid_value_is_reported_at_prediction(res, cell, message):
    for predict in [*PREDICTORS.values(), lambda res, new: res.effect("s(x)", new)]:
        with pytest.raises(sn.SplineNetError, match=message):
            predict(res, replace_cell(*cell))


@pytest.mark.parametrize(("value", "dtype"), [(np.inf, None), ("1,5", str)])
def test_invalid_candidate_is_reported(value, dtype):
    with pytest.raises(sn.SplineNetError, match=f"'x'.*{value}"):
        sn.select("y ~ .", replace_cell("x", value, dtype))


@pytest.mark.parametrize("name", ["y", "x", "z", "w"])
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_magnitude_is_reported(name, unit):
    data, label = DATA.assign(**{name: DATA[name] * unit}), "weights" if name == "w" else name
    with pytest.raises(sn.SplineNetError, match=f"'{label}' .*other units"):
        sn.gam(FORMULA, data, weights="w").fit()


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_selection_rejects_an_extreme_response_and_accepts_an_extreme_candidate(unit):
    with pytest.raises(sn.SplineNetError, match=r"'y' .*other units"):
        sn.select("y ~ .", DATA.assign(y=DATA.y * unit))
    assert sn.select("y ~ .", DATA.assign(x=DATA.x * unit)).selected == ["x", "g", "z"]


def test_negative_weight_is_reported(res):
    with pytest.raises(sn.SplineNetError, match=r"negative.*-1 at row 'r5'"):
        sn.gam(FORMULA, replace_cell("w", -1.0), weights="w")
    with pytest.raises(sn.SplineNetError, match="r5"):
        res.get_prediction(replace_cell("w", -1.0), weights="w")


@builders
def test_no_complete_rows_raises(build):
    with pytest.raises(sn.SplineNetError, match="'z' is missing in 200 of 200 rows, first at"):
        build(FORMULA, DATA.assign(z=np.nan))
    with pytest.raises(sn.SplineNetError, match="no rows"):
        build(FORMULA, DATA[:0])


FACTORS = {
    "text": lambda g: g,
    "unused category": lambda g: pd.Categorical(g, ["a", "never", "b", "c"]),
    "reversed": lambda g: pd.Categorical(g, ["c", "b", "a"]),
}


@pytest.mark.parametrize("at_fit", FACTORS)
@pytest.mark.parametrize("at_prediction", FACTORS)
def test_levels_are_matched_by_label(at_fit, at_prediction):
    formula, new = (
        "y ~ s(x, by=g, k=6)",
        DATA[DATA.g != "a"].assign(g=lambda d: FACTORS[at_prediction](d.g)),
    )
    res, reference = (
        sn.gam(formula, d).fit() for d in (DATA.assign(g=FACTORS[at_fit](DATA.g)), DATA)
    )
    assert len(res.params) == len(reference.params)
    for predict in PREDICTORS.values():
        assert_allclose(predict(res, new), reference.fittedvalues[new.index], atol=1e-5)
    assert_allclose(*(each.effect("s(x)", new).estimate for each in (res, reference)), atol=1e-5)


@predictors
def test_unseen_level_raises_except_for_random_intercepts(res, predict):
    new = replace_cell("g", "d")
    with pytest.raises(sn.SplineNetError, match=r"'g'.*'d'"):
        predict(res, new)
    mixed = sn.gam("y ~ x + re(g)", DATA).fit()
    population = mixed.params["Intercept"] + mixed.params["x"] * DATA.x["r5"]
    assert predict(mixed, new)["r5"] == pytest.approx(population, abs=1e-6)


def test_an_unseen_level_in_an_effect(res):
    with pytest.raises(sn.SplineNetError, match=r"'g'.*'d'"):
        res.effect("g", {"g": ["d"]})
    assert sn.gam("y ~ re(g)", DATA).fit().effect("re(g)", {"g": ["d"]}).estimate.tolist() == [0]


@pytest.mark.parametrize(
    "names",
    [
        ("net income", "Sepal.Length", "größe (m²)", "a[0]"),
        ("te", "s", "C", "re"),
        ("a b c", "a b", "a", "a b c d"),
    ],
)
def test_backticks_accept_any_name(names):
    data, (y, x, z, g) = DATA.rename(columns=dict(zip("yxzg", names))), names
    res = sn.gam(f"`{y}` ~ s(`{x}`) + s(log(`{z}`), by=C(`{g}`), k=5)", data).fit()
    reference = sn.gam("y ~ s(x) + s(log(z), by=C(g), k=5)", DATA).fit()
    assert_same_outputs(
        collect_outputs(res, data[:20]), collect_outputs(reference, DATA[:20]), 1e-10
    )
    assert x in res.to_network(domain={x: (0, 1)}).inputs
    assert x in res.effect(f"s(`{x}`)")
    actual = sn.select(f"`{y}` ~ .", data)
    assert actual.selected == [x, g, z]
    assert actual.fit().nobs == 200


@builders
@pytest.mark.parametrize(
    ("term", "message"), [("s(net income)", "`net income`"), ("s(dya)", "did you mean day")]
)
def test_unknown_name_error_suggests_the_column(build, term, message):
    with pytest.raises(sn.SplineNetError, match=message):
        build(f"y ~ {term}", DATA.rename(columns={"x": "net income"}))


@predictors
def test_column_missing_at_prediction_is_reported(res, predict):
    with pytest.raises(sn.SplineNetError, match="no column 'day'; did you mean Day"):
        predict(res, DATA.rename(columns={"day": "Day"}))


def test_markup_is_escaped():
    levels = {"a": "plain", "b": "<i>b</i>", "c": "$c^$"}
    data = DATA.assign(g=DATA.g.map(levels))
    data = data.rename(columns={"x": "<b>x</b>", "z": "50%_a&b", "y": "$y^$"})
    actual = sn.select("`$y^$` ~ .", data)
    res = actual.fit()
    for html in res.summary().as_html(), res.summary()._repr_html_():
        assert "&lt;b&gt;x&lt;/b&gt;" in html
        assert "<b>" not in html and "<i>" not in html
    latex = res.summary().as_latex()
    assert r"50\%\_a\&b" in latex and "$y^$" not in latex and "$c^$" not in latex
    # Parsed as mathtext, $y^$ and $c^$ would raise during rendering.
    for figure in res.plot(), res.plot_diagnostics(), actual.plot():
        figure.canvas.draw()
