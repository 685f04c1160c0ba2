"""Write a format 1 file for every term kind, family and covariance type, with its outputs.

The files stand for those that users hold, so only the release that wrote format 1 may make them:

    git worktree add ../release d2ec68d
    PYTHONPATH=../release python tests/storage/make_format_1_catalog.py
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import splinenet as sn
from tests.models import make_table

CATALOG_DIRECTORY = Path(__file__).with_name("format_1_catalog")
GRADES = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
CLUSTERED = {"cov_type": "cluster", "groups": "firm"}
POWER_GAMMA = families.Gamma(links.Power(0.25), check_link=False)

# The formula, the arguments of `gam`, and the arguments of `fit`.
MODELS = {
    "curves": ("y ~ s(x, k=8) + s(np.log(z), k=5, degree=2) + g + epoch + flag", {}, {}),
    "default_size": ("y ~ s(x)", {}, {}),
    "periodic": ("y ~ s(hour, k=6, period=24) + s(u, knots=[-0.2, 0.4])", {}, {"cov_type": "HC0"}),
    "times": ("y ~ s(date, k=5) + s(wait, k=4, degree=1)", {}, {"cov_type": "HAC"}),
    "by_factor": ("y ~ s(x, k=5, by=g) + s(u, k=4, by=flag)", {}, {"cov_type": "HC1"}),
    "by_number": ("y ~ s(u, k=5, by=w)", {"weights": "w"}, {"cov_type": "HC3"}),
    "random": ("y ~ x + re(firm) + re(g)", {}, {"cov_type": "HC2"}),
    "interaction": ("y ~ s(x, k=5) + s(z, k=4) + ti(x, z, k=4)", {}, {"method": "gcv"}),
    "tensor": ("y ~ te(x, u, hour, k=3, period=(None, None, 24))", {}, CLUSTERED),
    "shape": ("y ~ s(z, k=6, shape='decreasing') + s(x, k=6, shape='convex')", {}, {}),
    "parametric": ("y ~ poly(x, 3) + scale(z) * C(g, Sum) + u:w + g:flag - g", {}, {}),
    "transforms": ("y ~ bs(x, df=4) + center(z) + I(grade >= 'mid') + C(date.dt.year)", {}, {}),
    "no_intercept": ("y ~ 0 + g + s(x, k=5)", {}, {"scale": 0.25}),
    "aliased": ("y ~ x + I(2 * x) + s(x, k=5)", {}, {}),
    "empty_cells": ("y ~ te(z, I(z * w), k=5, knots='uniform')", {}, {"method": "ls"}),
    "gaussian_log": ("amount ~ s(x, k=6)", {"family": families.Gaussian(links.Log())}, {}),
    "binary": ("answer ~ s(x, k=6) + g", {"family": "binomial"}, {}),
    "probit": ("answer ~ s(x, k=6)", {"family": families.Binomial(links.Probit())}, CLUSTERED),
    "separated": ("I(x > 3) ~ x + s(u, k=4)", {"family": "binomial"}, {}),
    "proportions": ("share ~ s(x, k=6)", {"family": "binomial", "weights": "trials"}, {}),
    "poisson": ("events ~ s(x, k=6) + offset(np.log(w))", {"family": "poisson"}, {"scale": 1}),
    "gamma_power": ("amount ~ s(x, k=6)", {"family": POWER_GAMMA}, {}),
    "overdispersed": ("clumped ~ s(x, k=6) + z", {"family": "poisson"}, {}),
    "negative_binomial": ("clumped ~ s(x, k=6)", {"family": "nb", "offset": "u"}, {}),
    "fixed_alpha": ("clumped ~ s(x, k=6)", {"family": families.NegativeBinomial(alpha=0.7)}, {}),
    "gamma": ("amount ~ s(x, k=6)", {"family": "gamma"}, {"cov_type": "HAC", "maxlags": 3}),
    "inverse_gaussian": ("amount ~ s(x, k=6)", {"family": "inverse_gaussian"}, {"cov_type": "HC3"}),
    "tweedie": ("claims ~ s(x, k=6)", {"family": families.Tweedie(var_power=1.5)}, {}),
}


def read_new_rows():
    rows = pd.read_csv(CATALOG_DIRECTORY / "new.csv", dtype={"grade": GRADES})
    return rows.assign(date=pd.to_datetime(rows.date, utc=True), wait=pd.to_timedelta(rows.wait))


def compute_outputs(results, new_rows):
    """Return what a loaded model reports, as lists of numbers by name."""
    terms = results.term_table()
    outputs = {
        "params": results.params,
        "bse": results.bse,
        "pvalues": results.pvalues,
        "cov_re": results.cov_re,
        "measures": [results.nobs, results.edf, results.scale, results.deviance],
        "likelihood": [results.llf, results.aic, results.bic, results.rsquared],
        "term_table": terms,
        "check": results.check(),
        "prediction": results.get_prediction(new_rows).summary_frame(),
        "term_values": results.predict(new_rows, "terms"),
    }
    for label in terms.index:
        effect = results.effect(label, new_rows)
        outputs[f"effect of {label}"] = effect[["estimate", "se", "lower", "upper"]]
    return {name: np.asarray(values, float).ravel().tolist() for name, values in outputs.items()}


def make_training_table():
    table, rng = make_table(300), np.random.default_rng(1)
    trials = rng.integers(5, 40, len(table))
    mean = 1 / (1 + np.exp(-np.sin(table.x)))
    return table.assign(
        trials=trials,
        share=rng.binomial(trials, rng.beta(8 * mean, 8 * (1 - mean))) / trials,
        grade=pd.Categorical(rng.choice(GRADES.categories, len(table)), dtype=GRADES),
    )


def main():
    warnings.simplefilter("ignore", sn.SplineNetWarning)
    CATALOG_DIRECTORY.mkdir(exist_ok=True)
    table = make_training_table()
    table.head(4).to_csv(CATALOG_DIRECTORY / "new.csv", index=False)
    fits = {
        name: sn.gam(formula, table, **arguments).fit(**options)
        for name, (formula, arguments, options) in MODELS.items()
    }
    fits["selected"] = sn.select("y ~ .", table[["y", "x", "u", "g"]]).fit()
    for name, results in fits.items():
        results.save(CATALOG_DIRECTORY / f"{name}.splinenet")
        expected = {
            "names": results.params.index.tolist(),
            "cov_type": results.cov_type,
            "summary": results.summary().as_text(),
            "outputs": compute_outputs(results, read_new_rows()),
        }
        (CATALOG_DIRECTORY / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
