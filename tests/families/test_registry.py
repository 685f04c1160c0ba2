"""Every setting of a statsmodels family is honored or refused, and a family is one class."""

from dataclasses import dataclass

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import splinenet as sn
from splinenet.families import Family, Link
from splinenet.families.links import LINK_NAMES
from tests.oracles import simulate_sample

F, LINKS = sm.families, sm.families.links
DATA = simulate_sample(600).assign(
    positive=lambda d: np.exp(d.truth / 2) * np.random.default_rng(1).gamma(5, 0.2, len(d))
)


def test_a_replaced_variance_is_refused():
    family = F.Binomial()
    family.variance = F.varfuncs.mu_squared
    with pytest.raises(sn.OptionError, match="variance"):
        sn.gam("I(y > 0) ~ x", DATA, family=family)


def test_a_link_with_another_distribution_is_refused():
    with pytest.raises(sn.OptionError, match="dbn="):
        sn.gam("I(y > 0) ~ x", DATA, family=F.Binomial(LINKS.Probit(dbn=stats.t(2))))


def test_the_power_zero_is_the_log_link():
    family = F.Tweedie(LINKS.Power(0), var_power=2)
    first, second = (sn.gam("positive ~ x", DATA, family=f).fit() for f in (family, "gamma"))
    assert_allclose([*first.params, first.llf], [*second.params, second.llf], rtol=1e-7)


@pytest.mark.parametrize("power", [1.2, 1.8])
def test_tweedie_eql_is_honored(power):
    family = F.Tweedie(var_power=power, eql=True)
    ours = sn.gam("positive ~ x", DATA, family=family, weights="w").fit()
    theirs = smf.glm("positive ~ x", DATA, family=family, var_weights=DATA.w).fit(tol=1e-12)
    assert ours.llf == pytest.approx(theirs.llf, rel=1e-7)
    assert ours.family.eql


@pytest.mark.parametrize("name", LINK_NAMES)
def test_links_equal_statsmodels(name):
    link, mean = Link(name, 0.3 if name == "Power" else None), np.linspace(0.02, 0.98, 30)
    expected, linear = link.to_statsmodels(), link.compute_linear(mean)
    assert_allclose(linear, expected(mean), rtol=1e-12)
    assert_allclose(link.compute_mean(linear), mean, rtol=1e-12)
    assert_allclose(link.compute_slope(linear, mean), 1 / expected.deriv(mean), rtol=1e-10)
    ratio = -expected.deriv2(mean) / expected.deriv(mean) ** 2
    assert_allclose(link.compute_log_slope_derivative(linear, mean), ratio, 1e-7, 1e-9)


@dataclass(frozen=True)
class LogNormalMoments(Family):
    """A constant coefficient of variation, with log-normal intervals."""

    name = "log_normal_moments"

    def compute_variance(self, mean):
        return mean**2

    def compute_unit_deviance(self, response, mean):
        return 2 * (response / mean - 1 - np.log(response / mean))

    def make_distribution(self, mean, variance, weights):
        ratio = 1 + variance / mean**2
        return stats.lognorm(np.sqrt(np.log(ratio)), scale=mean / np.sqrt(ratio))


def test_a_new_family_is_one_class():
    family = LogNormalMoments(Link("Log"))
    ours = sn.gam("positive ~ x + g", DATA, family=family).fit(cov_type="HC0")
    gamma = F.Gamma(LINKS.Log())
    theirs = smf.glm("positive ~ x + g", DATA, family=gamma).fit(cov_type="HC0", tol=1e-13)
    assert_allclose(ours.params[theirs.params.index], theirs.params, rtol=1e-6)
    assert_allclose(ours.bse[theirs.params.index], theirs.bse, rtol=1e-5)

    results = sn.gam("positive ~ s(x) + s(z) + g", DATA, family=family).fit()
    assert np.std(results.predict(DATA, "linear") - DATA.truth / 2) < 0.08
    assert "log normal moments" in str(results.summary())
    variance = results.scale * results.fittedvalues**2
    distribution = family.make_distribution(results.fittedvalues, variance, 1)
    assert results.llf == pytest.approx(distribution.logpdf(DATA.positive).sum())
    frame = results.get_prediction(DATA).summary_frame()
    assert 0.9 < DATA.positive.between(frame.obs_ci_lower, frame.obs_ci_upper).mean() < 0.98
    assert_allclose(results.to_network(tol=1e-4).predict(DATA), frame["mean"], rtol=2e-4)
