"""`ar()` against dense generalized least squares, and through every call."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import splinenet as sn
from splinenet.design import design
from splinenet.errors import DataError, FormulaError, LimitError
from splinenet.fitting import whitened_moments
from tests.oracles import build_params_design, seeded
from tests.serial.series import build_correlation, simulate_panel, whiten_columns

PANEL, LONG_PANEL = simulate_panel(), simulate_panel(23, 87).reset_index(names="row")
FORMULA = "y ~ s(x) + z + ar(t, by=g)"


@settings(seeded, max_examples=15)
@given(
    order=st.integers(1, 3),
    rho=st.floats(-0.8, 0.9),
    spacing=st.sampled_from(["regular", "few gaps", "many gaps", "irregular"]),
    is_weighted=st.booleans(),
)
def test_a_linear_model_is_generalized_least_squares(order, rho, spacing, is_weighted):
    data, rng = simulate_panel(rho=rho), np.random.default_rng(1)
    order = order if spacing == "regular" else 1
    data = {
        "regular": data,
        "few gaps": data[data.t % 7 > 0],
        "many gaps": data.assign(t=np.tile((1 + np.arange(60) % 20).cumsum(), 4)),
        "irregular": data.assign(t=data.t + rng.uniform(0, 0.9, len(data))),
    }[spacing]
    weights = data.w if is_weighted else np.ones(len(data))
    formula = f"y ~ x + z + offset(exposure) + ar(t, by=g, order={order})"
    shuffled = data.sample(frac=1, random_state=0)
    results = sn.gam(formula, shuffled, weights="w" if is_weighted else None).fit()
    covariance = build_correlation(data, results.ar_params) / np.sqrt(np.outer(weights, weights))
    expected = sm.GLS(data.y - data.exposure, sm.add_constant(data[["x", "z"]]), covariance).fit()
    for name in "params", "bse", "scale", "llf":
        assert_allclose(getattr(results, name), getattr(expected, name), 1e-8, err_msg=name)
    assert results.aic == pytest.approx(expected.aic + 2 * order)
    assert_allclose(results.resid[data.index], expected.resid, atol=1e-8)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("terms", ["1", "s(x, k=6) + s(row, k=8) + z + offset(exposure)"])
def test_long_series_evaluate_each_row_once_for_the_same_fit(terms, weights, order, monkeypatch):
    monkeypatch.setattr(design, "_CHUNK_SEGMENTS", 1)  # chunks of 500 rows, and a last one of 1
    model = sn.gam(f"y ~ {terms} + ar(t, by=g, order={order})", LONG_PANEL, weights=weights)
    actual = model.fit()
    monkeypatch.setattr(whitened_moments, "_MIN_SHARED_ROWS", np.inf)
    expected = model.fit()
    for name in "params", "bse", "ar_params":
        assert_allclose(getattr(actual, name), getattr(expected, name), 1e-7)


@pytest.mark.parametrize("cov_type", ["HC1", "HC3", "cluster", "HAC"])
def test_a_sandwich_is_that_of_the_whitened_rows(cov_type):
    data = PANEL.assign(block=np.arange(len(PANEL)) // 6)
    options = {"cluster": {"groups": "block"}, "HAC": {"maxlags": 3}}.get(cov_type, {})
    model = sn.gam("y ~ x + z + ar(t, by=g)", data.sample(frac=1, random_state=0))
    results = model.fit(cov_type=cov_type, **options)
    y, x = whiten_columns(data, results.ar_params, data.y, sm.add_constant(data[["x", "z"]]))
    options = {"groups": data.block} if cov_type == "cluster" else options
    assert_allclose(results.bse, sm.OLS(y, x).fit(cov_type=cov_type, cov_kwds=options).bse, 1e-8)
    assert results.pvalues["z"] < 1e-6


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("count", "poisson"),
        ("count", "negative_binomial"),
        ("yes", "binomial"),
        ("amount", "gamma"),
    ],
)
def test_other_families_solve_the_estimating_equations(response, family):
    data = simulate_panel(10)
    results = sn.gam(f"{response} ~ x + z + ar(t, by=g)", data, family=family).fit()
    mean, columns = results.fittedvalues.to_numpy(), sm.add_constant(data[["x", "z"]]).to_numpy()
    deviations = np.sqrt(results.family.variance(mean))
    slopes = columns / (results.family.link.deriv(mean) * deviations)[:, None]
    x, r = whiten_columns(data, results.ar_params, slopes, (data[response] - mean) / deviations)
    covariance = results.scale * np.linalg.inv(x.T @ x)
    assert_allclose(results.cov_params(), covariance, 1e-3)
    assert_allclose(covariance @ x.T @ r / results.scale / results.bse, 0, atol=1e-3)
    assert results.converged
    assert (results.scale == 1) == (family in ("binomial", "negative_binomial"))
    pearson = (data[response] - mean) / deviations
    expected = pearson.corr(pearson.groupby(data.g).shift())
    assert results.ar_params[0] == pytest.approx(expected, abs=0.02)


def test_a_smooth_is_centered_on_the_rows_and_has_the_penalized_estimate():
    results = sn.gam(FORMULA, PANEL).fit()
    assert results.effect("s(x)", PANEL).estimate.mean() == pytest.approx(0, abs=1e-10)
    columns = build_params_design(results, PANEL)
    x, r = whiten_columns(PANEL, results.ar_params, columns, results.resid)
    assert np.trace(results.cov_params() @ x.T @ x) / results.scale == pytest.approx(results.edf)
    assert results.scale == pytest.approx(r @ r / results.df_resid)
    assert results.deviance == pytest.approx(results.resid @ results.resid)


def test_the_minimax_test_is_the_f_test_of_the_whitened_rows():
    results = sn.gam("y ~ s(w, k=6) + z + ar(t, by=g)", PANEL).fit()
    y, x = whiten_columns(PANEL, results.ar_params, PANEL.y, build_params_design(results, PANEL))
    with np.errstate(all="ignore"):
        expected = sm.OLS(y, x[:, :-1]).fit().compare_f_test(sm.OLS(y, x[:, :2]).fit())[1]
    assert results.minimax_test("s(w)").pvalue == pytest.approx(expected)


def test_a_large_factor_may_vary_within_a_series(tmp_path):
    data = simulate_panel(4, 110)
    results = sn.gam("y ~ z + C(t) + ar(t, by=g)", data).fit()
    y, x = whiten_columns(data, results.ar_params, data.y, build_params_design(results, data))
    results.save(tmp_path / "model")
    for each in results, sn.load(tmp_path / "model"):
        assert_allclose(each.bse, sm.OLS(y, x).fit().bse, 1e-8)


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (pd.date_range("2001-01-01", periods=60, freq="MS"), "30.4 days"),
        (pd.date_range("1901-12-31", periods=60, freq="YE"), "365 days"),
        (pd.date_range("2021-03-01", periods=60, freq="D", tz="Europe/Paris"), "0.999 days"),
        (pd.date_range("2021-03-01", periods=60, freq="15min"), "15 minutes"),
        (pd.period_range("2001Q1", periods=60, freq="Q"), "91.3 days"),
        ((1959 + np.arange(60) / 12).round(2), "0.0834"),
    ],
)
def test_calendar_times_are_a_grid(times, step):
    data = PANEL[PANEL.t % 9 != 4]
    expected = sn.gam("y ~ z + ar(t, by=g, order=2)", data).fit()
    results = sn.gam("y ~ z + ar(t, by=g, order=2)", data.assign(t=times[data.t])).fit()
    assert_allclose(results.ar_params, expected.ar_params)
    assert "AR(2) along t within g, in steps of " + step[:3] in get_text(results)


def get_text(results):
    return " ".join(results.summary().as_text().split())


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_every_call_works_and_survives_saving(response, family, tmp_path):
    results = sn.gam(response + FORMULA[1:], PANEL[::-1], family=family).fit()
    results.save(tmp_path / "model")
    new = PANEL[["x", "z"]].head()  # without the columns of ar()
    frame = results.get_prediction(new).summary_frame()
    for copy in sn.load(tmp_path / "model"), pickle.loads(pickle.dumps(results)):
        assert get_text(copy) == get_text(results)
        assert_allclose(copy.ar_params, results.ar_params)
        assert_allclose(copy.get_prediction(new).summary_frame(), frame)
    assert "correlated" not in get_text(results)
    assert results.minimax_test("s(x)", adaptive=True).pvalue < 1e-6
    assert_allclose(results.to_network(tol=1e-4).predict(new), frame["mean"], 1e-3, 1e-3)
    results.plot(ax=Figure().subplots(2))
    results.plot_diagnostics(ax=(axes := Figure().subplots(4)))
    whitened = axes[2].lines[1].get_ydata()
    assert abs(np.corrcoef(whitened[1:], whitened[:-1])[0, 1]) < 0.15


def test_a_new_observation_has_the_marginal_variance():
    data = simulate_panel(20, 100, rho=0.9)
    frame = sn.gam(FORMULA, data).fit().get_prediction(data).summary_frame()
    assert_allclose(frame.obs_ci_upper - frame["mean"], 1.96 * 0.6, 0.1)


@pytest.mark.parametrize("order", [1, 2])
def test_maximum_likelihood_equals_that_of_arima(order):
    data = simulate_panel(1, 150)
    results = sn.gam(f"y ~ z + ar(t, order={order})", data).fit("ml")
    expected = sm.tsa.ARIMA(data.y, data.z, (order, 0, 0)).fit(method="innovations_mle")
    assert_allclose([*results.params, *results.ar_params], expected.params[:-1], atol=1e-3)
    assert results.llf == pytest.approx(expected.llf, abs=1e-4)


def test_a_constant_response_has_a_summary():
    assert "nan" not in get_text(sn.gam(FORMULA, PANEL.assign(y=3.0)).fit())


def test_order_zero_declares_independent_rows():
    results = sn.gam("y ~ s(x) + ar(t, order=0)", PANEL).fit()
    assert results.ar_params.size == 0
    assert_allclose(results.params, sn.gam("y ~ s(x)", PANEL).fit().params)


@pytest.mark.parametrize(
    ("term", "error", "message"),
    [
        ("ar(t)", DataError, r"t has the value 0.0 more than once\. .* ar\(t, by=subject\)"),
        ("ar(t // 2, by=g)", DataError, "more than once within one level of g"),
        ("ar(t, by=x)", DataError, "Every series of ar"),
        ("ar(x, order=2)", DataError, "x is irregular; use order=1"),
        ("ar(t, by=triple, order=3)", DataError, "lower order"),
        ("ar(g)", DataError, r"ar\(\) needs numbers, but 'g' holds text"),
        ("ar()", FormulaError, "takes a time column"),
        ("ar('t')", FormulaError, "without quotes"),
        ("ar(t, 2)", FormulaError, "order=1"),
        ("ar(t, rho=0.5)", FormulaError, "optionally by= and order="),
        ("ar(t, order=1.5)", FormulaError, "order must be a whole number"),
        ("ar(t, order=50)", LimitError, "at most 6"),
        ("ar(t) + ar(x)", FormulaError, "only one ar"),
        ("ar(t):z", FormulaError, "must stand alone"),
    ],
)
def test_an_invalid_term_is_refused(term, error, message):
    with pytest.raises(error, match=message):
        sn.gam(f"y ~ z + {term}", PANEL.assign(triple=PANEL.index // 3)).fit()
