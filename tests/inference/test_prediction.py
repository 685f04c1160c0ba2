import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import splinenet as sn

LINKS = sm.families.links


def test_weighted_intervals_match_statsmodels(frame):
    results = sn.gam("y ~ x + g", frame, weights="w").fit()
    reference, new = smf.wls("y ~ x + g", frame, weights=frame.w).fit(), frame[:9]
    for actual, expected in [
        (results.get_prediction(), reference.get_prediction()),
        (results.get_prediction(new), reference.get_prediction(new, weights=new.w)),
        (results.get_prediction(new, weights="z"), reference.get_prediction(new, weights=new.z)),
        (results.get_prediction(new[["x", "g"]]), reference.get_prediction(new)),
    ]:
        assert_allclose(actual.summary_frame(0.1), expected.summary_frame(0.1), rtol=1e-8)
    with pytest.raises(sn.SplineNetError, match="row 0 is -1"):
        results.get_prediction(new, weights=-np.ones(9))


def test_glm_mean_interval_matches_statsmodels(frame):
    reference = smf.glm("flag ~ x + g", frame, family=sm.families.Binomial()).fit(tol=1e-13)
    actual = sn.gam("flag ~ x + g", frame, family="binomial").fit().get_prediction().summary_frame()
    assert_allclose(actual.iloc[:, :4], reference.get_prediction().summary_frame(), rtol=1e-6)


@pytest.mark.parametrize(
    ("response", "family", "upper_bound"),
    [
        ("flag", sm.families.Binomial(), 1),
        ("flag", sm.families.Binomial(LINKS.Log()), 1),
        ("flag", sm.families.Binomial(LINKS.CLogLog()), 1),
        ("count", sm.families.Poisson(), np.inf),
        ("count", sm.families.Poisson(LINKS.Sqrt()), np.inf),
        ("count", sm.families.Poisson(LINKS.Identity()), np.inf),
        ("count", sm.families.Tweedie(var_power=1.5), np.inf),
        ("amount", sm.families.Gamma(), np.inf),
        ("amount", sm.families.InverseGaussian(), np.inf),
    ],
)
@pytest.mark.filterwarnings("ignore:The linear predictor is")
def test_extrapolated_intervals_stay_within_the_support(frame, response, family, upper_bound):
    res = sn.gam(f"{response} ~ z", frame, family=family).fit()
    table = res.get_prediction({"z": [-1e4, -50, 0.5, 50, 1e4, np.nan]}).summary_frame()
    assert table.iloc[-1].isna().all()
    table = table[:-1]
    for kind in ("mean", "obs"):
        lower, upper = (table[f"{kind}_ci_{end}"] for end in ("lower", "upper"))
        assert ((lower >= 0) & (lower <= upper) & (upper <= upper_bound)).all()


def draw_tweedie(rng, mean):
    counts = rng.poisson(2 * np.sqrt(mean))
    return rng.gamma(counts, np.sqrt(mean) / 2)


def draw_beta_binomial(rng, mean):
    probability = special.expit(np.log(mean) - 3)
    return rng.binomial(100, rng.beta(20 * probability, 20 * (1 - probability))) / 100


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("poisson", lambda rng, mean: rng.poisson(mean)),
        ("poisson", lambda rng, mean: rng.poisson(rng.gamma(mean / 3, 3))),
        ("negative_binomial", lambda rng, mean: rng.poisson(rng.gamma(3, mean / 3))),
        ("gamma", lambda rng, mean: rng.gamma(2, mean / 2)),
        ("inverse_gaussian", lambda rng, mean: rng.wald(mean, 50)),
        (sm.families.Tweedie(var_power=1.5), draw_tweedie),
        ("binomial", lambda rng, mean: rng.binomial(100, mean / (mean + 20)) / 100),
        ("binomial", draw_beta_binomial),
    ],
)
def test_prediction_interval_has_nominal_tail_probabilities(family, draw):
    rng = np.random.default_rng(0)
    x = rng.uniform(2.5, 3.5, 4000)
    weights = np.full(len(x), 100) if family == "binomial" else None
    res = sn.gam("y ~ x", {"x": x, "y": draw(rng, np.exp(x))}, family=family, weights=weights).fit()
    table, new = res.get_prediction().summary_frame(0.2), draw(rng, np.exp(x))
    assert (
        np.mean(new < table.obs_ci_lower) - 0.02 < 0.1 < np.mean(new <= table.obs_ci_lower) + 0.02
    )
    assert (
        np.mean(new > table.obs_ci_upper) - 0.02 < 0.1 < np.mean(new >= table.obs_ci_upper) + 0.02
    )
