"""For any argument value, a public call returns or raises a `SplineNetError`."""

from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import pytest

import splinenet as sn
from tests.oracles import simulate_sample

DATA = simulate_sample(60)[["y", "x", "z", "g"]]
FORMULA = "y ~ s(x, k=4, by=g) + z"
INVALID_VALUES = [None, "", "no", b"x", -1, 0, 2.5, 1e300, np.nan, True, 1j, pd.NA, object(), len]
INVALID_VALUES += [
    [],
    [1, 2],
    ["x"],
    {},
    {"x": "a"},
    {1},
    np.ones(2),
    np.ones((60, 1)),
    DATA.g,
    DATA,
]


@cache
def build_objects():
    model = sn.gam(FORMULA, DATA)
    res = model.fit()
    return {
        "model": model,
        "res": res,
        "net": res.to_network(),
        "selection": sn.select("y ~ .", DATA),
    }


def make_option_call(name):
    return lambda value: sn.gam(f"y ~ s(x, {name}=value)", DATA).fit()


# Each entry has a callable, its required arguments, and the names of its optional arguments.
CALLS = [
    (sn.gam, {"formula": FORMULA, "data": DATA}, "family weights offset missing"),
    (sn.select, {"formula": "y ~ .", "data": DATA}, "criterion progress"),
    (sn.load, {}, "path"),
    (lambda other: sn.anova(build_objects()["res"], other), {}, "other"),
    *(
        (make_option_call(name), {}, "value")
        for name in ("k", "degree", "knots", "period", "shape", "by")
    ),
    ("model.fit", {}, "method cov_type groups maxlags scale"),
    ("model.fit", {"method": "ls"}, "smoothness tune_for"),
    ("model.fit", {"cov_type": "cluster"}, "groups"),
    ("model.fit", {"cov_type": "HAC"}, "maxlags"),
    ("res.summary", {}, "alpha"),
    ("res.conf_int", {}, "alpha"),
    ("res.predict", {"new": DATA}, "which offset"),
    ("res.get_prediction", {"new": DATA}, "offset weights"),
    ("res.t_test", {}, "r_matrix"),
    ("res.f_test", {}, "r_matrix"),
    ("res.minimax_test", {"term": "s(x):g[a]"}, "null adaptive smoothness"),
    ("res.effect", {"term": "s(x)"}, "at derivative simultaneous alpha"),
    ("res.effect", {"term": "g"}, "at derivative"),
    ("res.difference", {"term": "s(x)", "level": "a", "reference": "b"}, "at intercepts"),
    ("res.spline", {}, "term"),
    ("res.plot", {"terms": "z"}, "scale alpha simultaneous rug ax"),
    ("res.save", {}, "path"),
    ("res.to_network", {}, "backend tol construction m dtype domain"),
    ("net.predict", {"data": DATA}, "offset"),
    ("net.encode", {"data": DATA}, "offset"),
    ("net.save", {}, "path"),
    ("selection.at", {}, "step"),
    ("selection.fit", {}, "method family cov_type"),
    ("selection.plot", {}, "ax"),
]


@pytest.mark.filterwarnings("error", "ignore::splinenet.errors.SplineNetWarning")
@pytest.mark.parametrize(
    ("call", "required", "optional"), CALLS, ids=lambda each: each if isinstance(each, str) else ""
)
def test_invalid_arguments_raise_only_package_errors(
    call, required, optional, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    if isinstance(call, str):
        owner, method = call.split(".")
        call = getattr(build_objects()[owner], method)
    for name in [*required, *optional.split()]:
        error_count = 0
        for value in INVALID_VALUES:
            with suppress(OSError):
                try:
                    call(**required | {name: value})
                except sn.SplineNetError:
                    error_count += 1
        assert error_count > len(INVALID_VALUES) / 2, name
