"""Test data, and models of each family, term type and covariance, for storage and plot tests."""

import numpy as np
import pandas as pd
from statsmodels.genmod import families

import splinenet as sn


def make_table(n=600, seed=0):
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2020-03-01", tz="Europe/Paris")
    df = pd.DataFrame(
        {
            "x": rng.uniform(0, 6, n),
            "z": rng.lognormal(0, 0.5, n),
            "u": rng.uniform(-1, 1, n),
            "w": rng.uniform(0.5, 2, n),
            "hour": rng.uniform(0, 24, n),
            "epoch": rng.uniform(1.7e9, 1.7e9 + 1e5, n),
            "g": rng.choice(["$x$", "_b", "<b>50%_a&b</b>"], n),
            "firm": rng.integers(0, 30, n),
            "flag": rng.random(n) < 0.4,
            "date": start + pd.to_timedelta(rng.integers(0, 1400, n), "D"),
            "wait": pd.to_timedelta(rng.integers(0, 7200, n), "s"),
        }
    )
    linear = np.sin(df.x) * (0.5 + 0.5 * (df.g == "_b")) + 0.4 * np.log(df.z) + 0.3 * df.u * df.w
    linear += 0.3 * np.cos(df.hour * np.pi / 12) + np.linspace(-0.4, 0.4, 30)[df.firm]
    return df.assign(
        y=linear + rng.normal(0, 0.4, n),
        events=rng.poisson(df.w * np.exp(linear)),
        clumped=rng.poisson(3 * np.exp(linear) * rng.gamma(2, 0.5, n)),
        amount=np.exp(linear) * rng.gamma(6, 1 / 6, n),
        answer=np.where(linear + rng.logistic(size=n) > 0, "yes", "no"),
    ).assign(claims=lambda df: df.amount * df.events)


# The formula, the arguments of `gam`, and those of `fit`.
MODELS = {
    "curves": ("y ~ s(x) + s(np.log(z)) + s(hour, period=24) + g + epoch + flag", {}, {}),
    "times": ("y ~ s(date) + s(date, period=365.25) + s(wait)", {}, {"cov_type": "HAC"}),
    "by": ("y ~ s(x, by=g) + s(u, by=w) + re(firm)", {"weights": "w"}, {"cov_type": "HC3"}),
    "tensors": ("y ~ s(x) + ti(x, z) + te(u, w, hour, k=4)", {}, {"method": "gcv"}),
    "four margins": ("y ~ te(x, u, w, date, k=3)", {}, {}),
    "shape": ("y ~ s(z, shape='increasing') + s(x)", {}, {"cov_type": "HC1"}),
    "parametric": ("y ~ poly(x, 3) + scale(z) * C(g, Sum) + u:w + g:flag - g", {}, {}),
    "least squares": ("y ~ te(x, z)", {}, {"method": "ls", "tune_for": "estimation"}),
    "binomial": ("answer ~ s(x) + g", {"family": "binomial"}, {"cov_type": "HC0"}),
    "probit": ("answer ~ s(x)", {"family": families.Binomial(families.links.Probit())}, {}),
    "poisson": ("events ~ s(x) + offset(np.log(w))", {"family": "poisson"}, {"scale": 1}),
    "overdispersed": ("clumped ~ s(x) + s(z)", {"family": "poisson"}, {}),
    "negative binomial": ("clumped ~ s(x)", {"family": "nb", "offset": "u"}, {"cov_type": "HC2"}),
    "gamma": ("amount ~ s(x)", {"family": "gamma"}, {"cov_type": "cluster", "groups": "firm"}),
    "inverse gaussian": ("amount ~ s(x)", {"family": "inverse_gaussian"}, {}),
    "tweedie": ("claims ~ s(x)", {"family": families.Tweedie(var_power=1.5)}, {}),
}
MODEL_NAMES = [*MODELS, "selected"]


def fit_model(name, table=None):
    table = make_table() if table is None else table
    if name == "selected":
        return sn.select("y ~ .", table[["y", "x", "z", "u", "hour", "g"]]).fit()
    formula, arguments, options = MODELS[name]
    return sn.gam(formula, table, **arguments).fit(**options)
