from dataclasses import replace

import numpy as np
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import splinenet as sn
from tests.inference import oracle
from tests.oracles import make_uniform_basis


def test_parametric_term_tests_match_statsmodels(frame):
    shifted = frame.assign(x=frame.x + 300)
    formula = "y ~ g + x + I(x ** 2) + z:g"
    expected = smf.ols(formula, shifted).fit().wald_test_terms(scalar=True).table
    actual = sn.gam(formula, shifted).fit().term_table()
    assert_allclose(actual.statistic, expected.statistic[actual.index], rtol=1e-6)
    assert_allclose(actual.pvalue, expected.pvalue[actual.index].astype(float), rtol=1e-4)
    assert_allclose(actual.edf, expected.df_constraint[actual.index])


def test_unpenalized_smooth_matches_the_exact_f_test(frame):
    res = sn.gam("y ~ x + s(z, k=6, knots='uniform')", frame).fit("ls")
    ratio, df, pvalue = oracle.compute_f_test(
        frame.y, [np.ones(400), frame.x], [make_uniform_basis(frame.z, 6)]
    )
    assert_allclose(res.term_table().loc["s(z)"], [df, ratio, pvalue], rtol=1e-8)


def test_random_intercept_test_matches_dense_restricted_likelihood_ratio(frame):
    data = frame.assign(y=frame.y + np.random.default_rng(1).normal(0, 0.3, 25)[frame.id])
    res, columns = sn.gam("y ~ re(id)", data).fit(scale=0.8), oracle.make_dummies(data.id)
    columns, y = columns - columns.mean(axis=0), (data.y - data.y.mean()).to_numpy()

    def compute_deviance(variance):
        cov = 0.8 * np.eye(400) + variance * columns @ columns.T
        return np.linalg.slogdet(cov)[1] + y @ np.linalg.solve(cov, y)

    optimum = optimize.minimize_scalar(compute_deviance, bounds=(0, 1), options={"xatol": 1e-6})
    assert res.term_table().statistic["re(id)"] == pytest.approx(
        compute_deviance(0) - optimum.fun, rel=1e-3
    )
    assert res.cov_re["re(id)"] == pytest.approx(optimum.x, rel=1e-3)


def test_random_intercept_variance_matches_mixedlm(frame):
    data = frame.assign(y=frame.y + np.random.default_rng(1).normal(size=25)[frame.id])
    expected = smf.mixedlm("y ~ x", data, groups=data.id).fit().cov_re.iloc[0, 0]
    assert sn.gam("y ~ x + re(id)", data).fit().cov_re["re(id)"] == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("term", ["s(z)", "s(z, period=1)", "ti(u, v, k=5)", "re(id)"])
def test_null_term_rejection_rate_is_near_nominal(frame, term):
    rng, data = np.random.default_rng(0), {name: frame[name].to_numpy() for name in "zuv"}
    fits = (
        sn.gam(f"y ~ {term}", data | {"id": frame.id, "y": rng.normal(size=400)}).fit()
        for _ in range(150)
    )
    # The bounds are 20% plus or minus three binomial standard errors.
    assert 0.1 < np.mean([res.term_table().pvalue.iloc[0] < 0.2 for res in fits]) < 0.3


@settings(derandomize=True, deadline=None, database=None, max_examples=8)
@given(st.integers(-8, 8), st.integers(-6, 6), st.sampled_from(["nonrobust", "HC3"]))
def test_pvalues_are_invariant_to_units_and_row_order(frame, y_power, x_power, cov_type):
    def compute_log_pvalues(data):
        res = sn.gam("y ~ s(x) + s(z) + te(u, v, k=4) + g", data).fit(cov_type=cov_type)
        return np.log([*res.term_table().pvalue, res.minimax_test("s(z)", adaptive=True).pvalue])

    rescaled = frame.assign(y=(frame.y + 1e6) * 10.0**y_power, z=frame.z * 10.0**x_power)
    assert_allclose(
        compute_log_pvalues(rescaled.iloc[::-1]), compute_log_pvalues(frame), rtol=1e-3, atol=1e-3
    )


def test_overdispersed_counts_are_tested_with_a_sandwich(frame):
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(1 + 2 * frame.x) * rng.gamma(2, 0.5, 400))
    model = sn.gam("y ~ s(x) + s(z) + g", frame.assign(y=counts), family="poisson")
    res, robust = model.fit(), model.fit(cov_type="HC3")
    assert res.cov_type == "nonrobust"
    assert_allclose(res.term_table(), robust.term_table())
    assert not np.allclose(res.bse, robust.bse, rtol=0.01)


def test_selection_adjustment_applies_to_every_pvalue(frame):
    reduced, res = (sn.gam(f, frame).fit() for f in ("y ~ s(x)", "y ~ s(x) + s(z) + u"))
    adjusted = sn.Results(replace(res._fit, candidate_counts={"s(z)": 3, "u": 3}), res._training)
    for get_pvalue in (
        lambda r: r.term_table().pvalue[["s(z)", "u"]],
        lambda r: r.pvalues["u"],
        lambda r: r.t_test("u = 0").pvalue,
        lambda r: r.f_test("u = 0").pvalue,
        lambda r: r.minimax_test("s(z)").pvalue,
    ):
        assert_allclose(get_pvalue(adjusted), 1 - (1 - get_pvalue(res)) ** 3)
    before, after = (sn.anova(reduced, results).pvalue.iloc[1] for results in (res, adjusted))
    assert after == pytest.approx(1 - (1 - before) ** 9)
    assert adjusted.term_table().pvalue["s(x)"] == res.term_table().pvalue["s(x)"]
    assert "A search among 3 candidates" in str(adjusted.summary())


def test_selection_adjusts_the_larger_of_robust_and_nonrobust_pvalues(frame):
    nonrobust, robust = (
        sn.gam("y ~ s(x) + s(z) + u", frame).fit(cov_type=c) for c in ("nonrobust", "HC0")
    )
    adjusted = sn.Results(
        replace(robust._fit, candidate_counts={"s(z)": 3, "u": 3}), robust._training
    )
    actual, *unadjusted = (
        r.term_table().pvalue[["s(z)", "u"]] for r in (adjusted, nonrobust, robust)
    )
    assert (unadjusted[0] > unadjusted[1]).any()
    assert_allclose(actual, 1 - (1 - np.maximum(*unadjusted)) ** 3)
