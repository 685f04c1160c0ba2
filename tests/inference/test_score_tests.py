import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import splinenet as sn
from splinenet.inference.hypotheses import Hypothesis
from splinenet.inference.sign_flips import compute_flip_pvalue, compute_quadratic_tail
from splinenet.inference.unit_scores import iter_unit_scores
from splinenet.posterior.profile import Profile


def make_panel(rng, group_count=30):
    g = np.arange(10 * group_count) // 10
    x = np.exp(rng.normal(size=group_count)[g] + 0.2 * rng.normal(size=len(g)))
    return {"g": g, "x": x, "y": rng.normal(size=group_count)[g] + rng.normal(size=len(g))}


@pytest.mark.parametrize("ratio", [0.5, 1.0, 3.0, 12.0, 80.0])
def test_saddlepoint_tail_matches_the_f_distribution(ratio):
    actual = compute_quadratic_tail(0.0, np.array([1 / 3, -ratio / 40]), np.array([3.0, 40.0]))
    assert actual == pytest.approx(stats.f.sf(ratio, 3, 40), rel=0.05, abs=0)


@settings(derandomize=True, deadline=None, database=None, max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([4, 8, 20]))
def test_flip_distribution_matches_enumeration(seed, direction_count):
    scores = np.random.default_rng(seed).normal(size=(14, direction_count))
    signs = np.array(list(itertools.product([-1, 1], repeat=14)))
    statistics = np.sum((signs @ scores) ** 2, axis=1)
    pvalue, variance = compute_flip_pvalue(np.quantile(statistics, 0.95), scores)
    assert variance == pytest.approx(statistics.var())
    assert pvalue == pytest.approx(0.05, abs=0.015)
    assert compute_flip_pvalue(np.quantile(statistics, 0.999), scores)[0] > 0.001


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("flag", "binomial")])
def test_residuals_are_those_of_the_model_without_the_term(frame, response, family):
    res = sn.gam(f"{response} ~ z + s(x)", frame, family=family).fit(cov_type="HC0")
    fit, source = res._fit, res._training.source
    indices = fit.posterior.get_indices(fit.design.components[-1])
    hypothesis = Hypothesis.from_profile(Profile.from_indices(fit.posterior, indices), source.batch)
    if family != "gaussian":
        hypothesis = hypothesis.refit_null(fit, source)
        fit = copy.replace(fit, posterior=hypothesis.profile.posterior)
    (sums,) = iter_unit_scores(fit, source, [hypothesis])
    null = sm.GLM(frame[response], sm.add_constant(frame.z), res.family).fit()
    assert_allclose(sums.residuals, null.resid_response, atol=1e-3)
    assert_allclose(sums.loadings.T @ null.model.exog, 0, atol=1e-7)


@pytest.mark.parametrize(
    "options", [{"cov_type": "cluster", "groups": "g"}, {"cov_type": "HAC", "maxlags": 9}]
)
def test_skewed_covariate_between_clusters_keeps_the_level(options):
    rng = np.random.default_rng(0)
    fits = [sn.gam("y ~ s(x, k=10)", make_panel(rng)).fit(**options) for _ in range(80)]
    pvalues = [(r.term_table().pvalue.iloc[0], r.minimax_test("s(x)").pvalue) for r in fits]
    # The bounds are 20% plus or minus three binomial standard errors.
    assert_allclose(np.mean(np.less(pvalues, 0.2), axis=0), 0.2, atol=0.135)


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize(("row_count", "lower_bound"), [(40, 0.06), (60, 0.02), (100, 0.002)])
def test_absence_of_a_rare_event_has_about_its_probability(row_count, lower_bound, cov_type):
    # At a rate of 5%, these rows have no event with probabilities of 0.13, 0.046 and 0.006. Their
    # residuals are all negative, for which sign flips alone give about 2^(1 - row_count).
    x = np.append(np.linspace(1, 2, row_count), np.zeros(600 - row_count))
    model = sn.gam("y ~ s(x, k=5)", {"x": x, "y": np.arange(600) >= 570}, family="binomial")
    assert (
        lower_bound < model.fit(cov_type=cov_type).term_table().pvalue.iloc[0] < 0.95**row_count * 2
    )


@pytest.mark.parametrize("unit_count", [8, 12, 17])
def test_few_units_are_no_more_significant_than_by_enumeration(unit_count):
    scores = np.random.default_rng(0).standard_t(3, size=(unit_count, 5))
    signs = np.array(list(itertools.product([-1, 1], repeat=unit_count)))
    statistics = np.sum((signs @ scores) ** 2, axis=1)
    for level in 0.2, 0.05:
        statistic = np.quantile(statistics, 1 - level)
        pvalue = compute_flip_pvalue(statistic, scores)[0]
        # Beyond 14 units the signs are sampled: the bound is three standard errors.
        error = 3 * (level / 8192) ** 0.5 * (unit_count > 14)
        assert np.mean(statistics >= statistic) - error <= pvalue < 1.3 * level
        assert compute_flip_pvalue(statistic, scores[::-1])[0] == pytest.approx(pvalue)


def test_one_outlier_at_high_leverage_is_not_significant():
    rng = np.random.default_rng(0)
    x, y = np.sort(rng.lognormal(size=300)), rng.standard_t(3, 300)
    y[-1] = 15.0
    res = sn.gam("y ~ s(x)", {"x": x, "y": y}).fit()
    assert min(res.term_table().pvalue["s(x)"], res.minimax_test("s(x)").pvalue) > 0.01


def test_too_few_clusters_give_no_test():
    data = make_panel(np.random.default_rng(0), 4)
    res = sn.gam("y ~ s(x, k=5)", data).fit(cov_type="cluster", groups="g")
    assert np.isnan([res.term_table().pvalue.iloc[0], res.minimax_test("s(x)").pvalue]).all()
    assert "No test for s(x" in str(res.summary())


def test_two_way_test_is_the_weaker_one_way_test():
    data = make_panel(np.random.default_rng(0)) | {"h": np.arange(300) % 10}
    model = sn.gam("y ~ s(x)", data)
    both, *each = (
        model.fit(cov_type="cluster", groups=groups).term_table().pvalue["s(x)"]
        for groups in (["g", "h"], "g", "h")
    )
    assert both == pytest.approx(max(each))


def test_score_tests_survive_saving_and_pickling(tmp_path):
    data = make_panel(np.random.default_rng(0))
    res = sn.gam("y ~ s(x)", data).fit(cov_type="cluster", groups="g")
    unpickled = pickle.loads(pickle.dumps(res))
    res.save(tmp_path / "model")
    for other in unpickled, sn.load(tmp_path / "model"):
        pd.testing.assert_frame_equal(other.term_table(), res.term_table())


@pytest.mark.parametrize("cov_type", ["HC1", "HAC"])
def test_merged_units_do_not_depend_on_partitions(cov_type):
    dd = pytest.importorskip("dask.dataframe")
    data = pd.DataFrame(make_panel(np.random.default_rng(0), 1200))
    expected, actual = (
        sn.gam("y ~ s(x, k=6, knots='uniform')", each).fit(cov_type=cov_type).term_table()
        for each in (data, dd.from_pandas(data, npartitions=7))
    )
    assert_allclose(actual, expected, rtol=1e-5)
