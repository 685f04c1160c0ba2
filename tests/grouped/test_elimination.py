"""A fit with an eliminated factor against the same fit with dense matrices."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import splinenet as sn
from splinenet.errors import LimitError, OptionError, SplineNetWarning
from tests.grouped.panels import fit_grouped, simulate_panel

pytestmark = pytest.mark.filterwarnings("ignore:The standard error exceeds")  # the tail of x
PANEL = simulate_panel()
MODELS = {
    "intercepts": ("y ~ s(x, k=8) + z + re(g) + re(h)", {"weights": "w"}),
    "slopes": ("y ~ s(x) + between + I(z + 1e6) + (t | g) + (z | h)", {}),
    "independent": ("y ~ z + (t + z || g)", {}),
    "curves": ("y ~ s(t, k=5) + z + s(t, g, bs='fs', k=5)", {}),
    "fixed": ("y ~ g + s(x, k=8) + z + re(h)", {}),
    "alone": ("y ~ 0 + g", {}),
    "shape": (
        "y ~ s(x, k=8) + z + s(w, k=8, shape='convex') + s(t, k=6, shape='increasing') + (t | g)",
        {},
    ),
    "unpenalized": ("y ~ s(x, k=6) + (t | g)", {"method": "ls"}),
    "binomial": ("event ~ s(x, k=6) + (t | g)", {"family": "binomial"}),
    "poisson": ("count ~ s(x, k=6) + z + (t | g)", {"family": "poisson"}),
    "negative binomial": ("count ~ s(x, k=6) + re(g)", {"family": "negative_binomial"}),
    "gamma": ("amount ~ s(x, k=6) + (t | g)", {"family": "gamma"}),
    "serial": ("y ~ s(x, k=6) + (t | g) + ar(t, by=g)", {}),
}


@pytest.fixture(params=MODELS, scope="module")
def pair(request):
    formula, options = MODELS[request.param]
    return [fit_grouped(formula, PANEL, is_eliminated=flag, **options) for flag in (True, False)]


def test_the_estimates_are_equal(pair):
    block, dense = pair
    # Under a shape, an eliminated factor keeps the variances of the unconstrained fit.
    tolerance = 0.2 if "shape" in dense._fit.encoding.formula else 1e-3
    names = dense.params.index
    assert block.converged and dense.converged
    assert_allclose((block.params[names] - dense.params) / dense.bse.clip(1e-3), 0, atol=tolerance)
    assert_allclose(block.bse[names], dense.bse, rtol=tolerance, atol=1e-3)
    assert block.edf == pytest.approx(dense.edf, rel=tolerance)
    tables = (each.get_variance_components().iloc[:, 3:] for each in pair)
    assert_allclose(*tables, rtol=3 * tolerance, atol=3 * tolerance)
    count = block._fit.design.parametric_count
    limits = (each.conf_int().loc[block.params.index[:count]] for each in pair)
    assert_allclose(*limits, rtol=tolerance, atol=tolerance / 10)


def test_the_structured_covariance_equals_its_matrix(pair):
    results, new = pair[0], PANEL.assign(g=np.roll(PANEL.g, 1))
    posterior = results._fit.posterior
    assert_allclose(np.diag(results.cov_params()) ** 0.5, results.bse, rtol=1e-6)
    matrix = posterior.corrected_covariance.to_dense()
    design = posterior.design
    rows = design.evaluate_chunk(results._fit.encoding.encode(new).batch).to_dense(design.size)
    expected = np.vecdot(rows @ matrix, rows) ** 0.5
    assert_allclose(results.get_prediction(new)._linear_se, expected, rtol=1e-7)
    assert_allclose(
        posterior.corrected_covariance.multiply_vector(rows[0]), matrix @ rows[0], atol=1e-9
    )


def test_every_call_works_after_saving_and_pickling(pair, tmp_path):
    results, new = pair[0], PANEL.head(40)
    results.save(tmp_path / "model")
    expected = results.get_prediction(new).summary_frame()
    for copy in sn.load(tmp_path / "model"), pickle.loads(pickle.dumps(results)):
        assert_allclose(copy.get_prediction(new).summary_frame(), expected, rtol=1e-9)
        pd.testing.assert_frame_equal(copy.term_table(), results.term_table())
        pd.testing.assert_frame_equal(
            copy.get_variance_components(), results.get_variance_components()
        )
    assert len(results.summary().as_text().splitlines()) < 60
    label = next(t.label for t in results._fit.design.terms if t.is_eliminated)
    effect = results.effect(label, new, simultaneous=True)
    assert_allclose(effect.estimate, results.predict(new, "terms")[label], atol=1e-10)
    assert (results.effect(label).se >= 0).all()
    network = results.to_network(tol=1e-2)
    assert_allclose(network.predict(new), results.predict(new), rtol=0.02, atol=network.error_bound)


@pytest.mark.parametrize("scale", ["link", "response"])
@pytest.mark.parametrize(
    ("name", "label", "count"),
    [("slopes", "re(g)", 2), ("curves", "s(t, g)", 1), ("fixed", "g", 1)],
)
def test_plots_draw_each_effect(name, label, count, scale):
    results = fit_grouped(MODELS[name][0], PANEL, is_eliminated=True)
    axes = np.atleast_1d(Figure().subplots(count))
    results.plot(label, scale=scale, ax=axes)
    assert all(ax.has_data() and ax.get_title().startswith(label) for ax in axes)


@pytest.mark.parametrize("name", ["slopes", "curves", "fixed", "poisson"])
def test_dask_gives_the_same_fit(name):
    formula, options = MODELS[name]
    frames = PANEL, dd.from_pandas(PANEL, npartitions=3)
    memory, lazy = (fit_grouped(formula, each, is_eliminated=True, **options) for each in frames)
    assert_allclose(lazy.predict(frames[1]).compute(), memory.predict(PANEL), atol=1e-5)
    assert_allclose(lazy.term_table(), memory.term_table(), rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "HC1"},
        {"cov_type": "HC3"},
        {"cov_type": "HAC", "maxlags": 3},
        {"cov_type": "cluster", "groups": "g"},
        {"cov_type": "cluster", "groups": "h"},
        {"cov_type": "cluster", "groups": ["g", "h"]},
    ],
    ids=str,
)
@pytest.mark.parametrize("factor", ["g", "(t | g)"])
def test_robust_errors_and_tests_are_those_of_the_dense_fit(factor, options):
    data = PANEL[PANEL.groupby("g").g.transform("size") > 1]
    block, dense = (
        fit_grouped(f"y ~ z + x + {factor}", data, is_eliminated=flag, **options)
        for flag in (True, False)
    )
    # Two-way clustering clips eigenvalues, and a dense meat has more of them.
    is_two_way = isinstance(options.get("groups"), list)
    assert_allclose(block.bse[["z", "x"]], dense.bse[["z", "x"]], rtol=0.25 if is_two_way else 1e-4)
    widths = (each.conf_int().loc[["z", "x"]].diff(axis=1)[1] for each in (block, dense))
    assert_allclose(*widths, rtol=0.25 if is_two_way else 0.03)
    assert ("No test for g" in block.summary().as_text()) == (factor == "g")


def test_a_fixed_factor_has_the_f_test_of_statsmodels():
    results = fit_grouped("y ~ z + g", PANEL, is_eliminated=True)
    ratio, pvalue, _ = (
        smf.ols("y ~ z + g", PANEL).fit().compare_f_test(smf.ols("y ~ z", PANEL).fit())
    )
    assert_allclose(results.term_table().loc["g"], [39, ratio, pvalue], rtol=1e-8)
    assert_allclose(
        sn.anova(sn.gam("y ~ z", PANEL).fit(), results).pvalue.iloc[1], pvalue, rtol=1e-8
    )


def test_a_covariate_that_is_constant_within_levels_is_not_identified():
    with pytest.warns(SplineNetWarning, match="between"):
        results = fit_grouped("y ~ between + z + g", PANEL, is_eliminated=True)
    assert results.params["between"] == 0
    assert_allclose(results.fittedvalues, smf.ols("y ~ z + g", PANEL).fit().fittedvalues)


def test_draws_have_the_covariance():
    posterior = fit_grouped("y ~ z + (t | g)", PANEL, is_eliminated=True)._fit.posterior
    draws = posterior.draw_params(20_000, np.random.default_rng(0))
    units = np.outer(posterior.standard_errors, posterior.standard_errors)
    assert_allclose(np.cov(draws) / units, posterior.params_covariance / units, atol=0.04)


def test_a_factor_may_pass_the_limit_of_the_other_coefficients(tmp_path):
    data = simulate_panel(12_000, mean_size=4)
    results = sn.gam("y ~ s(x, k=8) + z + (t | g)", data).fit(cov_type="cluster", groups="g")
    assert_allclose(results.get_variance_components().estimate, [0.8, 0.5, 0.6, 0.5], atol=0.04)
    assert results.t_test("z = 0.3").pvalue > 0.001
    results.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 500 * 12_000
    with pytest.raises(LimitError, match="covariance of 24,010 coefficients"):
        results.cov_params()
    with pytest.raises(OptionError, match="cannot estimate the 12,000 coefficients of re"):
        sn.gam("y ~ re(g)", data).fit("gcv")
