"""Ill-conditioned and degenerate data: outputs must be finite, and warnings name the cause."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.genmod import families

import splinenet as sn
from tests.inputs.support import BUILDERS, PREDICTORS, collect_outputs, get_summary_value
from tests.oracles import simulate_sample

DATA = simulate_sample(300).drop(columns="truth")
NOISE = 0.3 * np.random.default_rng(1).normal(size=300)


def assert_all_finite(res, data):
    for name, values in collect_outputs(res, data[:20]).items():
        assert np.isfinite(np.asarray(values, float)).all(), name
    assert not {"nan", "inf"} & set(str(res.summary()).split())


@pytest.mark.parametrize(
    "x",
    [
        np.exp(np.random.default_rng(2).normal(size=300)) / 2,
        np.append(DATA.x[1:], 1e3),
        DATA.x + 5 * (DATA.x > 0.5),
        DATA.x.where(DATA.index % 5 == 0, 0),
        np.floor(4 * DATA.x) / 4,
    ],
    ids=["log-normal", "outlier", "gap", "mostly zero", "four values"],
)
def test_nonuniform_covariate_is_selected_and_estimated_accurately(x):
    truth = np.sin(6 * np.minimum(x % 5, 1))
    data = DATA.assign(x=x, y=truth + NOISE)
    selection = sn.select("y ~ .", data)
    assert selection.formula == "y ~ s(x)"
    res = selection.fit()
    assert_all_finite(res, data)
    curve = res.effect("s(x)", data).estimate + res.params["Intercept"]
    for fitted in curve, res.to_network().predict(data):
        assert np.mean((fitted - truth) ** 2) < 45 * 0.3**2 / 300


@pytest.mark.parametrize("method", ["reml", "gcv"])
@pytest.mark.parametrize("sentinel", [999_999, 3e6, 9.97e36])
def test_fit_converges_with_a_sentinel_value_in_x(sentinel, method):
    for seed in range(4):
        data = simulate_sample(500, seed).assign(y=lambda d: d.y - d.truth + np.sin(6 * d.x))
        res = sn.gam("y ~ s(x)", data.assign(x=data.x.mask(data.index == 0, sentinel))).fit(method)
        assert res.converged
        assert np.mean((res.fittedvalues - np.sin(6 * data.x)) ** 2) < 45 * 0.3**2 / 500


def test_covariate_spanning_300_orders_of_magnitude_has_finite_predictions():
    res = sn.gam("y ~ s(x)", DATA.assign(x=10 ** (-300 * DATA.x))).fit()
    assert np.isfinite(res.get_prediction().summary_frame()).all(axis=None)


@pytest.mark.parametrize(
    ("family", "y"),
    [
        (families.Tweedie(var_power=1.5), 2.0),
        (families.Poisson(families.links.Sqrt()), 0.0),
        ("gamma", 2.0),
    ],
)
def test_constant_response_is_reproduced_with_nonidentity_links(family, y):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Separation")
        res = sn.gam("y ~ s(x) + z", DATA.assign(y=y), family=family).fit()
    assert_all_finite(res, DATA)
    assert_allclose(res.fittedvalues, y, atol=1e-6)


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
@pytest.mark.parametrize(("values", "message"), [(1, "v is constant"), ([0, 1] * 150, r"\+ v")])
def test_smooth_of_fewer_than_three_values_is_rejected(build, values, message):
    with pytest.raises(sn.SplineNetError, match=message):
        build("y ~ s(v)", DATA.assign(v=values))


def test_select_skips_constant_columns_and_keeps_binary_columns_parametric():
    selection = sn.select("y ~ .", DATA.assign(v=1, z=[0, 1] * 150, y=np.tile([0, 1], 150) + NOISE))
    assert (selection.formula, dict(selection.skipped)) == ("y ~ z", {"v": "constant"})


@pytest.mark.filterwarnings("ignore:The standard error exceeds the spread")
def test_extrapolation_is_linear_with_increasing_standard_errors():
    res = sn.gam("y ~ s(x)", DATA).fit()
    new = pd.DataFrame({"x": [1.1, 1.4, 1.7]})
    for values in [res.effect("s(x)", new).estimate, *(p(res, new) for p in PREDICTORS.values())]:
        assert np.diff(values, 2) == pytest.approx(0, abs=1e-9)
        assert abs(np.diff(values)).min() > 0.1
    assert (np.diff(res.get_prediction(new).se_mean) > 0).all()
    assert (np.diff(res.effect("s(x)", new).se) > 0).all()


@pytest.mark.parametrize("predict", PREDICTORS.values(), ids=PREDICTORS)
def test_distant_extrapolation_warns(predict):
    res = sn.gam("y ~ s(x)", DATA).fit()
    with pytest.warns(sn.SplineNetWarning, match="x is far outside .* row 1"):
        predict(res, {"x": [0.5, 30]})
    with pytest.warns(sn.SplineNetWarning, match="x is far outside .* row 1"):
        res.effect("s(x)", {"x": [0.5, 30]})


@pytest.mark.parametrize(
    ("extra", "label"), [("s(twin)", "s(twin)"), ("x", "s(x)"), ("g + h", "h[T.b]")]
)
def test_summary_names_aliased_terms(extra, label):
    data = DATA.assign(twin=DATA.x, h=DATA.g)
    with pytest.warns(sn.SplineNetWarning, match="cannot separate"):
        res = sn.gam(f"y ~ s(x) + {extra}", data).fit()
    assert_all_finite(res, data)
    assert label in " ".join(str(res.summary()).split()).partition("cannot separate")[2]
    assert sn.select("y ~ .", data).selected == ["x", "g", "z"]


@pytest.mark.filterwarnings("ignore:The standard error exceeds the spread")
def test_empty_knot_intervals_have_large_standard_errors():
    data = DATA[(DATA.x < 0.5) | (DATA.z < 0.5)]
    with pytest.warns(sn.SplineNetWarning, match="no row reaches"):
        res = sn.gam("y ~ te(x, z, k=8, knots='uniform')", data).fit("ls")
    assert_all_finite(res, data)
    at = pd.DataFrame({"x": [0.25, 0.95], "z": [0.25, 0.95]})
    for supported, empty in res.get_prediction(at).se_mean, res.effect("te(x, z)", at).se:
        assert supported < 0.3 and empty > np.ptp(data.y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["reml", "gcv", "ls"])
@pytest.mark.parametrize("y", ["0 * x", "7 + 0 * x", "2 * x", "x**3 - z"])
def test_noise_free_response_has_finite_outputs(y, method):
    data = DATA.assign(y=DATA.eval(y))
    res = sn.gam("y ~ s(x) + ti(x, z, k=4) + s(z)", data).fit(method)
    assert_all_finite(res, data)
    assert_allclose(res.to_network().predict(data), data.y, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_select_handles_a_noise_free_response():
    assert sn.select("y ~ .", DATA.assign(y=2 * DATA.x)).selected == ["x"]
    assert sn.select("y ~ .", DATA.assign(y=7.0)).selected == []


def test_quasi_separated_string_response_warns_once():
    data = DATA.assign(y=np.where((DATA.x > 0.5) & (DATA.v < 0.7), "yes", "no"), v=DATA.x > 0.5)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        res = sn.gam("y ~ s(x) + v", data, family="binomial").fit()
        assert_all_finite(res, data)
    assert [str(warning.message)[:10] for warning in caught] == ["Separation"]
    assert get_summary_value(res, "Coded as 1") == "yes"
    assert res.to_network().predict(data)[data.x < 0.5].max() < 1e-6
    assert sn.select("y ~ x + .", data).nobs == 300
    with pytest.raises(sn.SplineNetError, match='family="binomial"'):
        sn.gam("y ~ s(x)", data)


@pytest.mark.parametrize("y", [DATA.y.round().clip(0), DATA.y > 0], ids=["counts", "0 and 1"])
def test_default_family_is_gaussian_for_integer_responses(y):
    data = DATA.assign(y=y.astype(int))
    for res in sn.gam("y ~ s(x)", data).fit(), sn.select("y ~ .", data).fit():
        assert get_summary_value(res, "Family") == "gaussian"


@pytest.mark.parametrize(
    ("mgcv_term", "native_term"),
    [("s(g, bs='re')", "re(g)"), ("te(x, z, k=c(5, 5))", "te(x, z, k=5)"), ("s(x, k=-1)", "s(x)")],
)
def test_supported_mgcv_syntax_matches_native_syntax(mgcv_term, native_term):
    first, second = (
        sn.gam(f"y ~ {term} + offset(w)", DATA).fit() for term in (mgcv_term, native_term)
    )
    pd.testing.assert_series_equal(first.params, second.params)
    assert_allclose(first.to_network().predict(DATA), second.fittedvalues, atol=1e-3)


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
@pytest.mark.parametrize(
    ("term", "message"),
    [("s(x, bs='cc')", "period="), ("s(x, degre=2)", "degree")],
)
def test_unsupported_syntax_error_suggests_the_equivalent(build, term, message):
    with pytest.raises(sn.SplineNetError, match=message):
        build(f"y ~ {term}", DATA)
