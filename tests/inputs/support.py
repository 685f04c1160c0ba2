"""The public calls that accept a table, and helpers that compare all outputs of two fits."""

import re

import numpy as np
from numpy.testing import assert_allclose

import splinenet as sn

# The calls that build a model from a formula and data.
BUILDERS = {
    "fit": lambda formula, data: sn.gam(formula, data).fit(),
    "select": lambda formula, data: sn.select(f"{formula} + .", data),
}
# The calls that predict new rows; each returns the mean as a series.
PREDICTORS = {
    "predict": lambda res, new: res.predict(new),
    "terms": lambda res, new: res.predict(new, "terms").sum(axis=1, skipna=False),
    "intervals": lambda res, new: res.get_prediction(new).summary_frame()["mean"],
    "network": lambda res, new: res.to_network(tol=1e-7).predict(new),
}


def collect_outputs(res, new, unit=1.0, origin=0.0):
    """Return every numeric output, with the response converted back by `unit` and `origin`."""
    frame, table = res.get_prediction(new).summary_frame(), res.term_table()
    smooth = res.check().index[0]
    effects = res.effect(smooth, new)[["estimate", "se"]]
    return {
        "edf": table.edf,
        "pvalues": np.log(np.maximum([*table.pvalue, res.minimax_test(smooth).pvalue], 1e-40)),
        "checks": res.check()[["basis_pvalue", "concurvity", "noise_pvalue"]],
        "rsquared": res.rsquared,
        "mean_se": frame.pop("mean_se") / unit,
        "intervals": (frame - origin) / unit,
        "effects": effects / (unit if res.family.link.__class__.__name__ == "Identity" else 1),
        "network": (res.to_network().predict(new) - origin) / unit,
    }


def assert_same_outputs(actual, expected, tolerance=1e-5):
    for name, values in expected.items():
        # A network's default tolerance is at most a hundredth of a standard error.
        atol = 0.02 * np.max(expected["mean_se"]) if name == "network" else tolerance
        assert_allclose(actual[name], values, tolerance, atol, equal_nan=False, err_msg=name)


def get_summary_value(res, label):
    """Return the value of `label` in the summary's first table."""
    return re.search(rf"{label}:\s+(\S+)", str(res.summary()))[1]
