"""Marginal effects against statsmodels, finite differences of predictions, and draws."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import splinenet as sn
from tests.oracles import seeded
from tests.postestimation.samples import DATA, simulate_table

pytestmark = pytest.mark.filterwarnings("ignore:The standard error exceeds")


def differentiate_predictions(res, data, name, step=1e-6):
    above, below = (res.predict(data.assign(**{name: data[name] + s})) for s in (step, -step))
    return (above - below).mean() / (2 * step)


def compare_levels(res, data, name, level, first):
    return (
        res.predict(data.assign(**{name: level})) - res.predict(data.assign(**{name: first}))
    ).mean()


@pytest.mark.parametrize("at", ["overall", "mean"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize(
    ("response", "family", "peer"),
    [("event", "binomial", smf.logit), ("count", "poisson", smf.poisson)],
)
def test_linear_terms_equal_statsmodels(response, family, peer, cov_type, at):
    formula = f"{response} ~ x + z + flag"
    options = {"cov_type": cov_type} | ({"scale": 1} if cov_type == "nonrobust" else {})
    found = sn.gam(formula, DATA, family=family).fit(**options).get_margeff(at).summary_frame()
    fitted = peer(formula, DATA).fit(disp=0, tol=1e-12, cov_type=cov_type)
    expected = fitted.get_margeff(at, dummy=True).summary_frame().rename({"flag[T.True]": "flag"})
    assert found.columns.tolist() == expected.columns.tolist()
    pd.testing.assert_frame_equal(
        found.iloc[:, :3].loc[expected.index], expected.iloc[:, :3], rtol=1e-6, atol=0
    )


def test_class_probabilities_equal_statsmodels():
    data = DATA.assign(code=DATA.rating.cat.codes)
    found = sn.gam("rating ~ x + z", data, family="multinomial").fit().get_margeff()
    expected = smf.mnlogit("code ~ x + z", data).fit(disp=0, tol=1e-12).get_margeff()
    assert found.margeff.columns.tolist() == ["low", "mid", "high"]
    assert found.margeff.to_numpy() == pytest.approx(expected.margeff, rel=1e-6)
    assert found.margeff_se.to_numpy() == pytest.approx(expected.margeff_se, rel=1e-6)
    assert "x on mid" in str(found.summary())


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ s(x) + s(z, by=g) + g", "gaussian"),
        ("y ~ te(np.log(x), z) + g * flag + g:x", "gaussian"),
        ("event ~ s(np.log(x)) + g * z + I(x * z**2) + (1 | unit)", "binomial"),
        ("count ~ s(x, by=z) + C(g, Sum) + offset(np.log(x + exposure))", "poisson"),
        ("amount ~ poly(x, 2) + I((g == 'b') * z) + g + s(z, unit, bs='fs')", "gamma"),
        (["count ~ s(x) + g", "zero_probability ~ z + g"], "zero_inflated_poisson"),
        (["y ~ s(x) + g + z", "scale ~ z + x"], "sinh_arcsinh"),
        ("rating ~ s(x) + g + z", "ordinal"),
    ],
)
def test_effects_equal_differences_of_predictions(formula, family):
    res = sn.gam(formula, DATA, family=family).fit()
    found = res.get_margeff().margeff
    for name in "xz":
        expected = differentiate_predictions(res, DATA, name)
        assert np.ravel(found.loc[name]) == pytest.approx(np.ravel(expected), rel=1e-5)
    expected = compare_levels(res, DATA, "g", "c", "a")
    assert np.ravel(found.loc["g[T.c]"]) == pytest.approx(np.ravel(expected), rel=1e-8)
    assert not {"unit", "exposure"} & {label.split("[")[0] for label in found.index}


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("event ~ s(x) + g * z", "binomial"),
        (["count ~ s(x) + g", "zero_probability ~ z + x"], "zero_inflated_poisson"),
    ],
)
def test_errors_match_posterior_draws(formula, family):
    data = simulate_table(3000, 1)
    data["count"] *= np.random.default_rng(0).random(3000) < 0.7
    res, rows = sn.gam(formula, data, family=family).fit(), data[:200]
    errors = res.get_margeff(data=rows).margeff_se
    for label, pair, step in [
        ("x", (rows.assign(x=rows.x + 1e-5), rows), 1e-5),
        ("g[T.b]", (rows.assign(g="b"), rows.assign(g="a")), 1),
    ]:
        above, below = np.split(res.sample_posterior(pd.concat(pair), 3000, rng=0), 2, axis=1)
        assert errors[label] == pytest.approx((above - below).mean(axis=1).std() / step, rel=0.06)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ z + flag", {"cov_type": "cluster", "groups": "unit"}),
        ("y ~ z + flag", {"cov_type": "HC3"}),
        ("y ~ z + flag + (1 + z | unit)", {}),
    ],
)
def test_a_linear_effect_has_the_test_of_its_coefficient(formula, options):
    res = sn.gam(formula, DATA).fit(**options)
    found = res.get_margeff()
    assert found.margeff_se["z"] == pytest.approx(res.bse["z"], rel=1e-6)
    width = res.conf_int().loc["z"].diff().iloc[1]
    assert found.conf_int().loc["z"].diff().iloc[1] == pytest.approx(width, rel=1e-6)
    assert found.pvalues["flag"] == pytest.approx(res.pvalues["flag"], rel=1e-6)


def test_columns_can_be_held():
    res = sn.gam("event ~ s(x) + g * z", DATA, family="binomial").fit()
    held = DATA.assign(x=2.0, g="b")
    found = res.get_margeff({"x": 2.0, "g": "b"}).margeff
    assert found["z"] == pytest.approx(differentiate_predictions(res, held, "z"), rel=1e-6)
    assert found["x"] == pytest.approx(differentiate_predictions(res, held, "x"), rel=1e-5)
    res = sn.gam("event ~ s(np.log(x)) + z", DATA, family="binomial").fit()
    center = DATA[["x", "z"]].median().to_frame().T
    expected = differentiate_predictions(res, center, "x")
    assert res.get_margeff("median").margeff["x"] == pytest.approx(expected, rel=1e-6)


@seeded
@given(st.integers(-8, 8), st.sampled_from([0, 1e3, 1e6]))
def test_a_change_of_units_scales_the_effect(exponent, origin):
    unit = 10.0**exponent
    fits = (
        sn.gam("y ~ s(z, k=6) + I(x**2) + x", data).fit()
        for data in (DATA, DATA.assign(z=(DATA.z + origin) * unit, x=DATA.x * unit))
    )
    expected, found = (each.get_margeff().summary_frame().iloc[:, :2].to_numpy() for each in fits)
    assert found * unit == pytest.approx(expected, rel=1e-5)


def test_expressions_with_extreme_values_jumps_and_edges():
    rng = np.random.default_rng(0)
    data = DATA.assign(wide=rng.lognormal(0, 3, len(DATA)), dose=DATA.x * DATA.flag)
    res = sn.gam("y ~ np.log(wide) + np.log1p(dose) + I(1.0 * (dose > 0)) + I(z > 0)", data).fit()
    found, params = res.get_margeff().margeff, res.params
    assert found["wide"] == pytest.approx(params["np.log(wide)"] * (1 / data.wide).mean(), rel=1e-6)
    expected = params["np.log1p(dose)"] * (1 / (1 + data.dose)).mean()
    assert found["dose"] == pytest.approx(expected, rel=1e-5)
    assert found["I(z > 0)"] == pytest.approx(params["I(z > 0)"])


@pytest.mark.filterwarnings("ignore:The data cannot separate")
@pytest.mark.parametrize(
    ("terms", "label"),
    [("np.sqrt(dose)", "dose"), ("x + twice", "twice"), ("I(day.dt.month)", "day")],
)
def test_an_undefined_effect_is_nan(terms, label):
    days = pd.date_range("2020-01-01", periods=len(DATA))
    data = DATA.assign(dose=DATA.x * DATA.flag, twice=2 * DATA.x, day=days)
    res = sn.gam(f"y ~ z + {terms}", data).fit()
    with pytest.warns(sn.SplineNetWarning, match=f"{label} is NaN"):
        found = res.get_margeff().summary_frame()
    assert found.loc[label].isna().all()
    assert found.loc["z", "dy/dx"] == pytest.approx(res.params["z"])


def test_the_effect_of_a_date_is_per_day():
    days = pd.date_range("2020-01-01", periods=len(DATA))
    res = sn.gam("y ~ day + z", DATA.assign(day=days, y=DATA.y + np.arange(len(DATA)))).fit()
    assert res.get_margeff("mean").margeff["day"] == pytest.approx(1, abs=1e-3)


def test_every_kind_of_rows_gives_the_same_effects(tmp_path):
    import polars

    formula = "count ~ s(np.log(x), k=6, knots='uniform') + g * z + offset(np.log(exposure))"
    data = DATA.drop(columns="rating").assign(z=DATA.z.where(DATA.index % 50 > 0))
    res = sn.gam(formula, data, family="poisson").fit()
    res.save(tmp_path / "model")
    loaded, partitioned = sn.load(tmp_path / "model"), dd.from_pandas(data, 3)
    expected = res.get_margeff().summary_frame()
    for found in (
        loaded.get_margeff(data=data),
        loaded.get_margeff(data=polars.from_pandas(data)),
        loaded.get_margeff(data=partitioned),
        sn.gam(formula, partitioned, family="poisson").fit().get_margeff(),
    ):
        pd.testing.assert_frame_equal(found.summary_frame(), expected, rtol=1e-5)
    for rowless in loaded, pickle.loads(pickle.dumps(res)):
        with pytest.raises(sn.DataError, match="data="):
            rowless.get_margeff()


def test_a_large_factor_has_no_rows():
    data = simulate_table(3000).assign(firm=np.arange(3000) % 400)
    res = sn.gam("y ~ z + C(firm)", data).fit()
    found = res.get_margeff()
    assert found.margeff.to_dict() == pytest.approx({"z": res.params["z"]})
    assert found.margeff_se["z"] == pytest.approx(res.bse["z"])
