"""Reported statistics agree with their definitions in edge cases."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import splinenet as sn
from splinenet.data.source import select_sample_indices

LINKS = sm.families.links


@pytest.mark.parametrize(
    "formulas",
    [
        ("y ~ z", "y ~ x"),
        ("y ~ z", "y ~ x + u"),
        ("y ~ s(z)", "y ~ s(x) + g"),
        ("y ~ np.log(x)", "y ~ x + I(x**2)"),
        ("y ~ x + re(id)", "y ~ x + g"),
        ("y ~ x + offset(z)", "y ~ x + g"),
        ("y ~ x + offset(center(z))", "y ~ x + g + offset(center(u))"),
    ],
)
def test_anova_rejects_non_nested_models(frame, formulas):
    with pytest.raises(sn.OptionError, match="not nested"):
        sn.anova(*(sn.gam(formula, frame).fit() for formula in formulas))


@pytest.mark.parametrize(
    "formulas",
    [
        ("y ~ I(x + z)", "y ~ x + z"),
        ("y ~ x", "y ~ I(x - 3) + I(x**2)"),
        ("y ~ g", "y ~ 0 + C(g) + x"),
    ],
)
def test_anova_accepts_reparameterized_nested_models(frame, formulas):
    expected = sm.stats.anova_lm(*(smf.ols(formula, frame).fit() for formula in formulas))
    table = sn.anova(*(sn.gam(formula, frame).fit() for formula in formulas))
    assert table.pvalue.iloc[1] == pytest.approx(expected["Pr(>F)"].iloc[1], rel=1e-6)


def test_anova_checks_loaded_models_by_their_columns(frame, tmp_path):
    for name, formula in {"x": "y ~ x", "z": "y ~ z", "both": "y ~ x + z"}.items():
        sn.gam(formula, frame).fit().save(tmp_path / name)
    x, z, both = (sn.load(tmp_path / name) for name in ("x", "z", "both"))
    assert sn.anova(x, both).df_diff.iloc[1] == pytest.approx(1)
    with pytest.raises(sn.OptionError, match="not nested"):
        sn.anova(x, z)


@pytest.mark.parametrize("terms", ["const + x", "x + share + rest", "x + z"])
def test_rsquared_detects_an_implicit_intercept(frame, terms):
    data = frame.assign(y=frame.y + 50, const=2.0, share=frame.u, rest=1 - frame.u)
    actual, expected = (
        sn.gam(f"y ~ 0 + {terms}", data).fit(),
        smf.ols(f"y ~ 0 + {terms}", data).fit(),
    )
    assert actual.rsquared == pytest.approx(expected.rsquared, rel=1e-8)
    assert actual.minimax_test(null="constant").pvalue == pytest.approx(expected.f_pvalue, rel=1e-5)


@pytest.mark.parametrize(
    "hypothesis",
    [
        "(x = 0), (z = 0)",
        "x, z",
        "x = -1e-1, z / 2 = x * -3",
        "-(x + z) = 2 * (x - 1)",
        "x = z = 0",
    ],
)
def test_hypothesis_parsing_matches_statsmodels(frame, hypothesis):
    actual, expected = sn.gam("y ~ x + z", frame).fit(), smf.ols("y ~ x + z", frame).fit()
    assert actual.f_test(hypothesis).fvalue == pytest.approx(expected.f_test(hypothesis).fvalue)


def test_spline_is_nan_outside_the_training_range(frame):
    results = sn.gam("y ~ s(x) + te(z, u, k=4)", frame).fit()
    curve, surface = results.spline("s(x)"), results.spline("te(z, u)")
    assert np.isnan([curve(1.8), surface([1.8, 0.5])]).all()
    assert_allclose(curve(frame.x), results.effect("s(x)", frame).estimate, atol=1e-12)


def test_derivative_records_its_argument_in_attrs(frame):
    results = sn.gam("I(3 * np.log(x)) ~ s(np.log(x), k=5)", frame).fit()
    effect = results.effect("s(np.log(x))", derivative=1)
    assert effect.attrs["derivative"] == {"np.log(x)": 1}
    assert_allclose(effect.estimate, 3, rtol=1e-6)


def test_basis_check_is_stable_across_the_subsampling_threshold():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=20_001)
    data = pd.DataFrame({"x": x, "y": 0.15 * np.sin(60 * x) + rng.normal(size=len(x))})
    pvalues = [
        sn.gam("y ~ s(x, k=5)", rows).fit().check().basis_pvalue.item() for rows in (data[1:], data)
    ]
    assert pvalues[0] < 1e-4
    assert np.log(pvalues[1]) == pytest.approx(np.log(pvalues[0]), rel=0.2)


@pytest.mark.parametrize("period", [2, 7, 12, 24])
def test_subsample_does_not_alias_periodic_rows(period):
    indices = select_sample_indices(20_000 * period, 20_000)
    assert (np.diff(indices) > 0).all()
    assert_allclose(np.bincount(indices % period), 20_000 / period, rtol=0.01)


@pytest.mark.parametrize("term", ["s(x)", "s(x, by=g)"])
def test_single_smooth_has_zero_concurvity(frame, term):
    data = frame.assign(y=np.random.default_rng(0).poisson(np.exp(7 * frame.x)))
    results = sn.gam(f"y ~ {term}", data, family="poisson").fit()
    assert results.check().concurvity.max() < 1e-8
    assert "Concurvity" not in str(results.summary())


@pytest.mark.parametrize(("outlier", "slope"), [(-1000, 1), (0, 8)])
def test_extreme_means_alone_are_not_separation(outlier, slope):
    rng = np.random.default_rng(0)
    x = np.append(outlier, rng.normal(size=999))
    data = pd.DataFrame({"x": x, "y": rng.binomial(1, special.expit(slope * x))})
    with warnings.catch_warnings(action="error"):
        actual = sn.gam("y ~ x", data, family="binomial").fit()
    expected = smf.glm("y ~ x", data[data.x > -100], family=sm.families.Binomial()).fit(tol=1e-12)
    assert_allclose(actual.params, expected.params, rtol=1e-5)


@pytest.mark.parametrize("link", [LINKS.Identity(), LINKS.Sqrt()])
@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
def test_predicted_mean_stays_within_support_and_interval(frame, link):
    results = sn.gam("count ~ x", frame, family=sm.families.Poisson(link)).fit()
    with pytest.warns(sn.SplineNetWarning, match="row 1, outside the range"):
        table = results.get_prediction({"x": [0.5, 5.0]}).summary_frame()
    with pytest.warns(sn.SplineNetWarning, match="row 1, outside the range"):
        assert results.predict({"x": [0.5, 5.0]}).tolist() == table["mean"].tolist()
    assert table["mean"][1] == 0
    assert table["mean"].between(table.mean_ci_lower, table.mean_ci_upper).all()
