import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import splinenet as sn


def run_anova(data, *formulas, family="gaussian", **options):
    return sn.anova(*(sn.gam(f, data, family=family).fit(**options) for f in formulas))


def test_linear_model_anova_matches_statsmodels(frame):
    formulas = "y ~ x", "y ~ x + g + z"
    expected = sm.stats.anova_lm(*(smf.ols(f, frame).fit() for f in formulas))
    assert_allclose(
        run_anova(frame, *formulas).iloc[1, :6].astype(float), expected.iloc[1], rtol=1e-8
    )


def test_glm_anova_is_the_likelihood_ratio_test(frame):
    table = run_anova(frame, "flag ~ x", "flag ~ x + g", family="binomial")
    assert table.pvalue.iloc[1] == pytest.approx(stats.chi2.sf(table.deviance_diff.iloc[1], 2))


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_added_smooth_matches_its_term_test_in_either_order(frame, cov_type):
    formulas = "y ~ s(x)", "y ~ s(x) + s(z)"
    expected = sn.gam(formulas[1], frame).fit(cov_type=cov_type).term_table().pvalue["s(z)"]
    for order in (formulas, formulas[::-1]):
        assert run_anova(frame, *order, cov_type=cov_type).pvalue.iloc[1] == pytest.approx(expected)


def test_linear_versus_smooth_tests_only_the_nonlinear_part(frame):
    with_trend = frame.assign(y=frame.y + 5 * frame.z)
    table = run_anova(with_trend, "y ~ x + z", "y ~ s(x) + z", "y ~ s(x) + s(z)")
    assert table.pvalue.iloc[1] < 1e-10 < 0.05 < table.pvalue.iloc[2]


def test_tensor_versus_margins_uses_the_approximate_test(frame):
    data, formulas = (
        frame.assign(y=frame.y * (1 + 3 * frame.z)),
        ("y ~ s(x) + s(z)", "y ~ te(x, z)"),
    )
    last = run_anova(data, *formulas).iloc[1]
    assert last.test == "deviance, approximate"
    assert last.pvalue < 1e-4
    with pytest.raises(sn.SplineNetError, match="robust"):
        run_anova(data, *formulas, cov_type="HC3")


def test_fits_to_different_rows_are_rejected(frame):
    incomplete = frame.copy()
    first, second = frame.index[frame.flag == 1][:2]
    incomplete.loc[first, "z"] = incomplete.loc[second, "u"] = np.nan
    for formulas in [("y ~ x", "y ~ x + z"), ("flag ~ z", "flag ~ u"), ("y ~ x", "amount ~ x")]:
        with pytest.raises(sn.SplineNetError, match="different rows"):
            run_anova(incomplete, *formulas)
    assert run_anova(incomplete, "y ~ z", "y ~ z + x").pvalue.iloc[1] < 0.001


def test_mismatched_families_and_invalid_arguments_are_rejected(frame):
    fits = [sn.gam("count ~ x", frame, family=name).fit() for name in ("poisson", "gaussian")]
    for arguments in (fits, fits[:1], [fits[0], "fit"]):
        with pytest.raises(sn.SplineNetError):
            sn.anova(*arguments)
