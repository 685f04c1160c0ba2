import warnings

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.genmod.families import links

import splinenet as sn
from splinenet.fitting import solver
from tests.oracles import simulate_sample

F = sm.families


def simulate_responses(n=500, seed=0):
    data, rng = simulate_sample(n, seed), np.random.default_rng(seed + 1000)
    mean = np.exp(0.5 + 0.6 * data.truth)
    return data.assign(
        mean=mean,
        trials=(trials := rng.integers(5, 30, n)),
        proportion=rng.binomial(trials, expit(data.truth - 1)) / trials,
        binary=rng.binomial(1, expit(data.truth - 1)),
        count=rng.poisson(mean),
        overdispersed=rng.poisson(5 * mean * rng.gamma(2, 0.5, n)),
        positive=mean * rng.gamma(4, 0.25, n),
        claims=rng.gamma(rng.poisson(mean) + 1e-300, 1.0),
        log_exposure=data.v / 10,
    )


@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
@pytest.mark.parametrize(
    ("response", "family", "weights"),
    [
        ("binary", F.Binomial(), None),
        ("binary", F.Binomial(links.Probit()), None),
        ("binary", F.Binomial(links.CLogLog()), "w"),
        ("proportion", F.Binomial(), "trials"),
        ("proportion", F.Binomial(links.Log()), "trials"),
        ("count", F.Poisson(), "w"),
        ("count", F.Poisson(links.Sqrt()), None),
        ("count", F.Poisson(links.Identity()), None),
        ("overdispersed", F.NegativeBinomial(alpha=0.5), None),
        ("positive", F.Gamma(links.Log()), "w"),
        ("positive", F.Gamma(), None),
        ("positive", F.InverseGaussian(links.Log()), None),
        ("positive", F.Gaussian(links.Log()), None),
        ("claims", F.Tweedie(var_power=1.5), "w"),
    ],
)
def test_parametric_model_matches_statsmodels_glm(response, family, weights):
    data, formula = simulate_responses(), f"{response} ~ x + z + g"
    has_fixed_scale = isinstance(family, F.Binomial | F.Poisson | F.NegativeBinomial)
    model = sn.gam(formula, data, family=family, weights=weights, offset="log_exposure")
    actual = model.fit(scale=1 if has_fixed_scale else None)
    weight_options = {"var_weights": data[weights]} if weights else {}
    reference = smf.glm(formula, data, family=family, offset=data.log_exposure, **weight_options)
    expected = reference.fit(tol=1e-11, tol_criterion="params", maxiter=500)
    assert actual.converged
    names = expected.params.index
    assert_allclose(actual.params[names], expected.params, atol=1e-6)
    assert_allclose(actual.bse[names], expected.bse, rtol=1e-6)
    # statsmodels' llf of proportions is not that of the counts; test_likelihood.py covers it.
    for name in ["scale", "deviance", "fittedvalues"] + ["llf", "aic"] * (response != "proportion"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-6, err_msg=name)
    assert actual.rsquared == pytest.approx(
        1 - expected.deviance / expected.null_deviance, abs=1e-6
    )


def test_parametric_model_alpha_is_the_maximum_likelihood_estimate():
    data = simulate_responses()
    actual = sn.gam("overdispersed ~ x + g", data, family="negative_binomial").fit()
    expected = smf.negativebinomial("overdispersed ~ x + g", data).fit(
        disp=0, gtol=1e-9, maxiter=300
    )
    assert actual.family.alpha == pytest.approx(expected.params["alpha"], rel=1e-5)


def test_negative_binomial_matches_poisson_without_overdispersion():
    data = simulate_responses().assign(
        count=lambda d: np.random.default_rng(0).binomial(20, d["mean"] / 20)
    )
    fits = [sn.gam("count ~ s(x) + s(z) + g", data, family=f).fit() for f in ("nb", "poisson")]
    assert fits[0].converged
    assert_allclose(fits[0].fittedvalues, fits[1].fittedvalues, rtol=1e-4)


def test_scale_is_estimated_only_under_significant_overdispersion():
    data = simulate_responses(2000)

    def fit_response(response, scale=None, **options):
        return sn.gam(f"{response} ~ s(x) + s(z) + g", data, **options).fit(scale=scale)

    assert fit_response("count", family="poisson").scale == 1
    assert fit_response("binary", family="binomial", weights="w").scale == 1
    assert fit_response("proportion", family="binomial", weights="trials").scale == 1
    inflated = fit_response("proportion", family="binomial", weights=4 * data.trials)
    assert inflated.scale == pytest.approx(4, rel=0.1)
    estimated, fixed = (
        fit_response("overdispersed", family="poisson"),
        fit_response("overdispersed", 1, family="poisson"),
    )
    pearson = np.sum(estimated.resid**2 / estimated.fittedvalues) / estimated.df_resid
    assert estimated.scale == pytest.approx(pearson, rel=1e-6)
    errors = [np.mean((r.fittedvalues - 5 * data["mean"]) ** 2) for r in (estimated, fixed)]
    assert errors[0] < errors[1]


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("binary", "binomial"),
        ("overdispersed", "poisson"),
        ("overdispersed", "nb"),
        ("positive", "gamma"),
    ],
)
@pytest.mark.parametrize(("threshold", "tolerance"), [(10_000, 0.03), (80_000, 1e-3)])
def test_pilot_fit_converges_to_the_full_fit(monkeypatch, response, family, threshold, tolerance):
    model = sn.gam(
        f"{response} ~ s(x, k=12) + s(z, k=8) + g", simulate_responses(20_000), family=family
    )
    monkeypatch.setattr(solver, "_PILOT_THRESHOLD", 10**9)
    exact = model.fit()
    monkeypatch.setattr(solver, "_PILOT_THRESHOLD", threshold)
    with_pilot = model.fit()
    assert with_pilot.converged
    assert (abs(with_pilot.params - exact.params) / exact.bse).max() < tolerance


@pytest.mark.parametrize(
    ("formula", "family", "zero_condition"),
    [
        ("binary ~ s(x)", "binomial", "x < 0.4"),
        ("binary ~ s(x) + g", "binomial", "g == 'a'"),
        ("binary ~ s(x) + I(v < 0.01)", "binomial", "v < 0.01"),
        ("count ~ s(x) + g", "poisson", "g == 'c'"),
        ("binary ~ s(x) + s(z)", "binomial", "x < 2"),
        ("count ~ s(x)", "poisson", "x < 2"),
    ],
)
def test_separation_gives_a_stable_fit_and_one_warning(formula, family, zero_condition):
    data = simulate_responses()
    mask = data.eval(zero_condition)
    data.loc[mask, ["binary", "count"]] = 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = sn.gam(formula, data, family=family).fit()
    assert [str(warning.message)[:10] for warning in caught] == ["Separation"]
    assert np.isfinite(result.bse).all()
    assert result.fittedvalues[mask].median() < 1e-3


@pytest.mark.parametrize("formula", ["step ~ s(x)", "step ~ x", "band ~ s(x) + s(z)"])
def test_complete_separation_classifies_every_row(formula):
    data = simulate_sample().assign(step=lambda d: d.x > 0.5, band=lambda d: abs(d.x - 0.5) < 0.2)
    with pytest.warns(sn.SplineNetWarning, match="Separation"):
        result = sn.gam(formula, data, family="binomial").fit()
    assert abs(result.resid).max() < 0.5


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [
        ("binomial", 2, "between 0 and 1"),
        ("poisson", -1, "zero or positive"),
        ("gamma", 0, "positive"),
    ],
)
def test_out_of_support_response_error_names_row_and_value(family, value, message):
    data = simulate_sample().assign(y=0.5)
    data.loc[17, "y"] = value
    with pytest.raises(sn.SplineNetError, match=f"y is {value} at row 17.*must be {message}"):
        sn.gam("y ~ s(x)", data, family=family)


def test_string_response_requires_binomial_family():
    data = simulate_responses().assign(answer=lambda d: np.where(d.binary, "yes", "no"))
    text, numbers = (
        sn.gam(f"{y} ~ s(x)", data, family="binomial").fit() for y in ("answer", "binary")
    )
    assert_allclose(text.params, numbers.params)
    with pytest.raises(sn.SplineNetError, match="binomial"):
        sn.gam("answer ~ s(x)", data)


def test_offset_applies_at_prediction():
    data = simulate_responses()
    result = sn.gam("count ~ s(x) + offset(np.log(w))", data, family="poisson").fit()
    assert_allclose(result.predict(data.assign(w=2 * data.w)), 2 * result.fittedvalues)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (sm.families.Tweedie(var_power=0.5), "var_power"),
        ("poison", "'poisson'"),
        (F.Poisson, "instance"),
    ],
)
def test_invalid_family_error_suggests_a_correction(family, message):
    with pytest.raises(sn.SplineNetError, match=message):
        sn.gam("y ~ s(x)", simulate_sample(), family=family)


@pytest.mark.parametrize("n", [30_000, 120_000])
@pytest.mark.parametrize("link", [links.CLogLog, links.Cauchy])
def test_parametric_model_matches_statsmodels_on_large_data(link, n):
    data, formula, family = simulate_responses(n), "binary ~ x + z + g", F.Binomial(link())
    actual = sn.gam(formula, data, family=family).fit()
    expected = smf.glm(formula, data, family=family).fit(tol=1e-10, tol_criterion="params")
    assert_allclose(actual.params[expected.params.index], expected.params, rtol=0, atol=1e-6)
    assert_allclose(actual.bse[expected.params.index], expected.bse, rtol=1e-6)
