import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.interpolate import BSpline

import splinenet as sn

ALL_TERM_TYPES = (
    "y ~ s(x) + s(z, by=g) + ti(u, v, k=4) + s(u, by=w) + s(v, period=1) + re(id) + np.log(w):g"
)


@pytest.fixture(scope="module")
def res(frame):
    return sn.gam("y ~ s(x) + s(z) + te(u, v, k=5) + g", frame).fit()


def test_effect_matches_term_prediction_for_each_term_type(frame):
    fit = sn.gam(ALL_TERM_TYPES, frame).fit()
    new = frame.iloc[::-7]
    contributions = fit.predict(new, "terms")
    for label in ("s(x)", "ti(u, v)", "s(v)", "re(id)", "g", "np.log(w):g"):
        assert_allclose(fit.effect(label, new).estimate, contributions[label], atol=1e-10)
    assert_allclose(fit.effect("s(u):w", new).estimate * new.w, contributions["s(u):w"], atol=1e-10)
    levels = fit.effect("s(z)", new)
    assert levels.index.equals(new.index)
    assert list(levels.g) == list(new.g)
    assert_allclose(levels.estimate, contributions.filter(like="s(z)").sum(axis=1), atol=1e-10)
    for label in fit.term_table().index:
        assert np.isfinite(fit.effect(label, simultaneous=True).iloc[:, -4:]).all(axis=None)
    assert fit.effect("s(z)").g.value_counts().to_dict() == dict.fromkeys("abc", 200)
    assert fit.effect("re(id)").id.tolist() == list(range(25))


@pytest.mark.parametrize("derivative", [0, 1, 2])
def test_effect_and_derivatives_match_scipy(frame, derivative):
    fit = sn.gam("y ~ s(x)", frame).fit("ls")
    actual, spline = fit.effect("s(x)", derivative=derivative, alpha=0.1), fit.spline("s(x)")
    columns = BSpline(spline.t, np.eye(len(spline.c)), 3)(actual.x, derivative)
    se = np.sqrt(np.diag(columns @ fit.cov_params().to_numpy()[1:, 1:] @ columns.T))
    assert_allclose(actual.estimate, spline(actual.x, derivative), atol=1e-9)
    assert_allclose(actual.se, se)
    assert_allclose(actual.upper, actual.estimate + stats.t.isf(0.05, fit.df_resid) * se)


@pytest.mark.parametrize("derivative", [(1, 0), {"u": 1}])
def test_tensor_partial_derivatives_match_scipy(res, derivative):
    actual = res.effect("te(u, v)", derivative=derivative)
    assert_allclose(
        actual.estimate, res.spline("te(u, v)")(actual[["u", "v"]], nu=(1, 0)), atol=1e-9
    )


def test_linear_fit_has_nonvanishing_standard_errors(frame):
    noise = np.random.default_rng(0).normal(size=400)
    noise -= sn.gam("e ~ s(x, k=10)", frame.assign(e=noise)).fit("ls").fittedvalues
    fit = sn.gam("y ~ s(x)", frame.assign(y=frame.x + noise)).fit()
    assert fit.edf == pytest.approx(2, abs=1e-3)
    assert fit.effect("s(x)").se.min() > 0.2 * fit.effect("s(x)").se.max()
    assert fit.effect("s(x)", {"x": [0.5]}, derivative=2).se.item() > 0.1


def test_simultaneous_band_covers_posterior_draws(frame):
    fit = sn.gam("y ~ s(x, k=10)", frame).fit("ls")
    band, spline = fit.effect("s(x)", simultaneous=True), fit.spline("s(x)")
    draws = np.random.default_rng(1).multivariate_normal(fit.params, fit.cov_params(), 20_000)
    curves = BSpline(spline.t, draws[:, 1:].T, 3)(band.x).T
    covered = (curves >= band.lower.to_numpy()) & (curves <= band.upper.to_numpy())
    assert covered.all(axis=1).mean() == pytest.approx(0.95, abs=0.012)


def test_simultaneous_band_is_deterministic_and_independent_of_points(res):
    band = res.effect("s(z)", simultaneous=True)
    pd.testing.assert_frame_equal(band, res.effect("s(z)", simultaneous=True))
    pd.testing.assert_frame_equal(band[50:52], res.effect("s(z)", band[50:52], simultaneous=True))
    assert (band.upper > res.effect("s(z)").upper).all()
    assert (res.effect("s(z)", simultaneous=True, alpha=1e-6).upper > band.upper).all()
    assert res.effect("s(z)", band[:0], simultaneous=True).shape == (0, 5)


def test_datetime_effect_keeps_its_dtype_and_derivative_is_per_day(frame):
    days = pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(100 * frame.x, "D")
    fit = sn.gam("y ~ s(day)", {"day": days, "y": 300 * frame.x + frame.y / 100}).fit()
    slope = fit.effect("s(day)", derivative=1)
    assert abs(slope.day.iloc[0] - days.min()) < pd.Timedelta("1ms")
    assert_allclose(slope.estimate, 3, rtol=0.01)


@pytest.mark.parametrize("formula", ["s(x, by=g)", "s(x, by=g) + C(g)", "s(x, by=g) + s(x)"])
def test_difference_matches_two_predictions(frame, formula):
    fit = sn.gam(f"y ~ {formula}", frame).fit()
    actual = fit.difference("s(x)", "b", "c")
    first, second = (fit.predict(actual.assign(g=level)) for level in "bc")
    assert_allclose(actual.estimate, first - second, atol=1e-10)
    shapes = fit.difference("s(x)", "b", "c", intercepts=False)
    assert np.ptp(actual.estimate - shapes.estimate) < 1e-10
    assert (actual.lower > 0).any()
    assert (shapes.lower < 0).all()


def test_difference_variance_is_the_sum_for_independent_levels(frame):
    fit = sn.gam("y ~ s(x, by=g, k=6)", frame).fit("ls")
    actual = fit.difference("s(x)", "b", "c", simultaneous=False)
    variances = [fit.get_prediction(actual.assign(g=level)).se_mean ** 2 for level in "bc"]
    assert_allclose(actual.se**2, sum(variances))


def test_multicolumn_transform_requires_evaluation_points(frame):
    fit = sn.gam("y ~ poly(x, 3)", frame).fit()
    actual = fit.effect("poly(x, 3)", frame[:5])
    assert_allclose(actual.estimate, fit.predict(frame[:5], "terms")["poly(x, 3)"])
    assert_allclose(actual.x, frame.x[:5])
    with pytest.raises(sn.SplineNetError, match="at="):
        fit.effect("poly(x, 3)")


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("s(q)", {}, "nearest"),
        ("Intercept", {}, "no covariate"),
        ("g", {"derivative": 1}, "needs a smooth"),
        ("s(x)", {"derivative": 4}, "degree"),
        ("te(u, v)", {"derivative": 1}, "each margin"),
        ("s(x)", {"alpha": 95}, "between 0 and 1"),
        ("s(x)", {"at": {"z": [0.5]}}, "x"),
    ],
)
def test_invalid_effect_options_are_rejected(res, term, options, message):
    with pytest.raises(sn.SplineNetError, match=message):
        res.effect(term, **options)


def test_difference_requires_two_levels_of_a_by_factor_smooth(frame, res):
    fit = sn.gam("y ~ s(x, by=g)", frame).fit()
    for results, levels, message in [
        (res, "ab", "by a factor"),
        (fit, "aq", "no level"),
        (fit, "aa", "twice"),
    ]:
        with pytest.raises(sn.SplineNetError, match=message):
            results.difference("s(x)", *levels)
