"""Autoregressive errors against the stored REML fits of nlme."""

import json

import pytest
from numpy.testing import assert_allclose

import splinenet as sn

from .serial_cases import CASES, OUTPUT_PATH

EXPECTED = json.loads(OUTPUT_PATH.read_text())


@pytest.mark.parametrize("name", CASES)
def test_estimates_equal_those_of_nlme(name):
    case, expected = CASES[name], EXPECTED[name]
    results = sn.gam(case.formula, case.load(), weights=case.weights).fit()
    count = len(expected["params"])
    assert_allclose(results.ar_params, expected["ar_params"], rtol=2e-4)
    assert_allclose(results.scale, expected["scale"], rtol=2e-4)
    assert_allclose(results.params.iloc[:count], expected["params"], rtol=2e-4)
    assert_allclose(results.bse.iloc[:count], expected["bse"], rtol=2e-4)
