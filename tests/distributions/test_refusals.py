"""Responses outside a family's support, and combinations that have no meaning."""

import numpy as np
import pytest
import statsmodels.api as sm

import splinenet as sn
from tests.distributions.samples import simulate_family

DATA = simulate_family("beta", None, 60).assign(n=np.arange(60) % 5)
BOTH = ["y ~ x", "scale ~ z"]


@pytest.mark.parametrize(
    ("family", "value", "suggestion"),
    [
        ("beta", 1, "quasibinomial"),
        ("beta", 7, "gamma"),
        ("gamma", 0, "quasibinomial"),
        ("tweedie", -2, "gaussian"),
        ("zero_inflated_poisson", 1.5, "tweedie"),
    ],
)
def test_unsupported_response_names_row_value_and_family(family, value, suggestion):
    data = DATA.assign(y=DATA.n * 1.0) if "poisson" in family else DATA.copy()
    data.loc[17, "y"] = value
    with pytest.raises(sn.DataError, match=f'is {value} at row 17.*family="{suggestion}"'):
        sn.gam("y ~ x", data, family=family)


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        (["y ~ x", "sigma ~ z"], "gaussian", {}, "'sigma' is not a parameter.*'scale'"),
        (["n ~ x", "scale ~ z"], "poisson", {}, "give one formula"),
        (["y ~ x", "~ z"], "gaussian", {}, "'scale ~ z'"),
        ([*BOTH, "scale ~ v"], "gaussian", {}, "two formulas"),
        (["y ~ x", "scale ~ offset(z)"], "gaussian", {}, "only be in the first"),
        (["y ~ x", "scale ~ y"], "gaussian", {}, "is the response"),
        (BOTH, sm.families.Gamma(), {}, "needs the Log link"),
        (BOTH, "gaussian", {"method": "gcv"}, "gcv"),
        (BOTH, "gaussian", {"cov_type": "HC3"}, 'use cov_type="cluster"'),
        ("y ~ x", "beta", {"scale": 1}, "scale= does not apply"),
        ("y ~ x + ar(z)", "student_t", {}, r"ar\(\) does not apply"),
        ("y ~ x", "gaussian", {"q": 0.9}, "q= belongs"),
        ("y ~ x", "quantile", {"q": 90}, "between 0 and 1"),
        ("g ~ x", "ordinal", {}, "has no order"),
        ("g ~ x", "binomial", {}, 'family="multinomial"'),
        ("y ~ x", "multinomial", {}, "2 to 50 levels"),
        ("g ~ x + offset(z)", "multinomial", {}, "offset does not apply"),
        ("cbind(n, 3 - n) ~ x", "binomial", {}, "-1 failures at row 4"),
        ("cbind(n, 5 - n) ~ x", "poisson", {}, 'family="binomial"'),
        ("y ~ cbind(n, x)", "gaussian", {}, "only be the response"),
    ],
)
def test_invalid_model_is_refused(formula, family, options, message):
    with pytest.raises(sn.SplineNetError, match=message):
        sn.gam(formula, DATA, family=family).fit(**options)


@pytest.mark.parametrize(
    ("formula", "family", "call", "message"),
    [
        ("y ~ x", "quantile", lambda res: res.predict_cdf(), "no likelihood"),
        ("n ~ x", "quasipoisson", lambda res: res.predict_log_likelihood(), "no likelihood"),
        ("g ~ x", "multinomial", lambda res: res.predict_quantiles(), "no order"),
        ("n ~ x", "ordinal", lambda res: res.get_prediction(), "no mean"),
        ("n ~ x", "ordinal", lambda res: res.plot(scale="response"), "plot_distribution"),
        (BOTH, "beta", lambda res: res.predict(which="df"), "'terms', 'scale'"),
        (BOTH, "beta", lambda res: res.predict_quantiles(q=[0.5, 1]), "between 0 and 1"),
        (BOTH, "beta", lambda res: res.minimax_test(), "name the smooth"),
        (BOTH, "gaussian", lambda res: sn.anova(sn.gam("y ~ x", DATA).fit(), res), "families"),
    ],
)
def test_invalid_call_is_refused(formula, family, call, message):
    res = sn.gam(formula, DATA, family=family).fit()
    with pytest.raises(sn.OptionError, match=message):
        call(res)
