"""The distributional families against the stored output of mgcv 1.9-3 on the same knots."""

import json

import numpy as np
import pytest

import splinenet as sn

from .family_cases import CASES, REFERENCE_PATH

EXPECTED = json.loads(REFERENCE_PATH.read_text())


@pytest.mark.parametrize("name", CASES)
def test_linear_predictors_are_within_a_tenth_of_a_standard_error(name):
    case, mgcv = CASES[name], EXPECTED[name]
    data = case.load()
    res = sn.gam(case.make_formulas(data), data, family=case.family).fit()
    linear = res.predict(data.iloc[mgcv["rows"]], "linear").to_numpy().reshape(30, -1)
    # mgcv models a Gaussian's standard deviation, and its first cut point is -1.
    linear = linear * ([1, 0.5] if case.family == "gaussian" else 1) - (case.family == "ordinal")
    assert res.converged
    assert np.abs((linear - mgcv["linear"]) / mgcv["se"]).max() < 0.1
