"""Models without a smooth, against statsmodels and against scipy's densities."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import splinenet as sn
from tests.distributions.densities import compute_log_density
from tests.distributions.samples import MODELS, make_formulas, simulate_family

assert_close = np.testing.assert_allclose


@pytest.mark.parametrize(("family", "parameter"), MODELS[:-2])
def test_fit_maximizes_scipy_density(family, parameter):
    data = simulate_family(family, parameter, 300)
    res = sn.gam(make_formulas(parameter, "x + offset(v / 4)", "z"), data, family=family).fit()
    x, z, v, y = data[list("xzvy")].to_numpy(float).T

    def compute_llf(point):
        further = [point[2] + point[3] * z, *point[4:]] if parameter else point[2:]
        return compute_log_density(family, y, point[0] + point[1] * x + v / 4, *further).sum()

    point = np.append(res.params, res._fit.family.values)
    hessian = approx_hess(point, compute_llf)
    step = np.linalg.solve(hessian, approx_fprime(point, compute_llf, 1e-5, centered=True))
    assert res.converged
    assert np.linalg.eigvalsh(hessian).max() < 0
    assert np.abs(step).max() < 1e-5
    assert res.llf == pytest.approx(compute_llf(point), abs=1e-8)
    assert res.aic == pytest.approx(2 * len(point) - 2 * res.llf)


def test_beta_matches_statsmodels():
    data = simulate_family("beta", None)
    res = sn.gam("y ~ x + g", data, family="beta").fit()
    peer = BetaModel.from_formula("y ~ x + g", data).fit(method="newton", disp=0)
    names = res.params.index
    assert_close(res.params, peer.params[names], atol=1e-6)
    information = -peer.model.hessian(peer.params.to_numpy(), observed=False)
    errors = pd.Series(np.linalg.inv(information).diagonal() ** 0.5, peer.params.index)
    assert_close(res.bse, errors[names], rtol=1e-5)
    assert res.scale == pytest.approx(special.expit(-peer.params.iloc[-1]))


def test_zero_inflated_poisson_matches_statsmodels():
    data = simulate_family("zero_inflated_poisson", "zero_probability")
    formulas = ["y ~ x", "zero_probability ~ z"]
    res = sn.gam(formulas, data, family="zero_inflated_poisson").fit()
    peer = sm.ZeroInflatedPoisson(data.y, sm.add_constant(data.x), sm.add_constant(data.z))
    start = np.roll(res.params, 2).round(1)
    best = optimize.root(peer.score, start, tol=1e-12).x
    assert_close(np.roll(res.params, 2), best, atol=1e-6)
    assert_close(res.predict(), peer.predict(best), rtol=1e-6)
    assert_close(
        res.predict(which="zero_probability"), 1 - peer.predict(best, which="prob-main"), 1e-6
    )


def test_ordinal_matches_statsmodels():
    data = simulate_family("ordinal", None)
    res = sn.gam("y ~ x + z", data, family="ordinal").fit()
    peer = OrderedModel(data.y, data[["x", "z"]], distr="logit").fit(method="newton", disp=0)
    cuts = peer.model.transform_threshold_params(peer.params)[1:-1]
    assert_close(res.params[1:], peer.params[:2], atol=1e-6)
    assert_close(res.bse, peer.bse.iloc[[2, 0, 1]], rtol=1e-4)
    assert_close(res.family.cut_points - res.params["Intercept"], cuts, atol=1e-6)
    assert_close(res.predict(), peer.predict(), atol=1e-6)
    assert res.aic == pytest.approx(peer.aic)


@pytest.mark.parametrize("cov_type", ["nonrobust", "cluster"])
def test_multinomial_matches_statsmodels(cov_type):
    data, groups = simulate_family("multinomial", None), np.arange(400) // 4
    options = {"groups": groups} if cov_type == "cluster" else {}
    res = sn.gam("y ~ x + z", data, family="multinomial").fit(cov_type=cov_type, **options)
    model = sm.MNLogit(data.y, sm.add_constant(data[["x", "z"]]))
    peer = model.fit(disp=0)
    covariance = peer.cov_params().to_numpy()
    if options:
        scores = pd.DataFrame(model.score_obs(peer.params.to_numpy())).groupby(groups).sum()
        covariance = covariance @ scores.T.to_numpy() @ scores.to_numpy() @ covariance
        covariance *= 100 / 99 * 799 / 794
    assert_close(res.params, peer.params.to_numpy().T.ravel(), atol=1e-6)
    assert_close(res.cov_params(), covariance, atol=1e-6)
    assert_close(res.predict(), peer.predict(), atol=1e-7)
    assert list(res.predict().columns) == list("abc")
    assert (res.llf, res.rsquared) == pytest.approx((peer.llf, peer.prsquared))


@pytest.mark.parametrize("family", ["ordinal", "multinomial", "zero_inflated_poisson"])
def test_frequency_weights_equal_repeated_rows(family):
    data = simulate_family(family, None)
    weighted = sn.gam("y ~ x", data, family=family, weights="w").fit()
    repeated = sn.gam("y ~ x", data.loc[data.index.repeat(data.w)], family=family).fit()
    assert_close([weighted.params, weighted.bse], [repeated.params, repeated.bse], atol=1e-6)
    assert weighted.llf == pytest.approx(repeated.llf)


def test_precision_weights_equal_a_term_of_the_scale():
    data = simulate_family("gaussian", None)
    data["y"] = data.x + (data.y - np.sin(6 * data.x)) / np.sqrt(data.w)
    res = sn.gam(["y ~ x", "scale ~ 1"], data, weights="w").fit()
    peer = sm.WLS.from_formula("y ~ x", data, weights=data.w).fit()
    assert_close(res.params[:2], peer.params, atol=1e-8)
    assert res.llf == pytest.approx(peer.llf)


@pytest.mark.parametrize(
    ("name", "peer_family"),
    [("quasipoisson", sm.families.Poisson()), ("quasibinomial", sm.families.Binomial())],
)
def test_quasi_families_estimate_a_scale_below_one(name, peer_family):
    data, rng = simulate_family("gaussian", None), np.random.default_rng(1)
    data["y"] = rng.binomial(5 if name == "quasipoisson" else 1, 0.5 + 0.4 * data.x)
    res = sn.gam("y ~ x", data, family=name).fit()
    peer = sm.GLM.from_formula("y ~ x", data, family=peer_family).fit(scale="X2", tol=1e-12)
    assert_close([res.params, res.bse], [peer.params, peer.bse], rtol=1e-6)
    assert res.scale == pytest.approx(peer.scale)


def test_cbind_matches_statsmodels_and_drops_rows_without_trials():
    data, rng = simulate_family("gaussian", None), np.random.default_rng(1)
    data["n"] = rng.integers(0, 9, len(data))
    data["s"] = rng.binomial(data.n, 0.2 + 0.5 * data.x)
    res, used = sn.gam("cbind(s, n - s) ~ x", data, family="binomial").fit(), data[data.n > 0]
    counts = np.column_stack([used.s, used.n - used.s])
    peer = sm.GLM(counts, sm.add_constant(used.x), sm.families.Binomial()).fit(tol=1e-12)
    assert_close([res.params, res.bse], [peer.params, peer.bse], rtol=1e-6)
    assert (res.nobs, res.llf) == (len(used), pytest.approx(peer.llf))
    assert res.predict_log_likelihood(data).sum() == pytest.approx(peer.llf)
    successes = res.predict_quantiles(used, 0.5)[0.5] * used.n
    assert_close(successes, successes.round(), atol=1e-9)
