"""Random effects against lme4's REML, and random curves against mgcv's."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import splinenet as sn
from tests.reference.grouped_cases import LME4_CASES, MGCV_CASES, OUTPUT_PATH, select_fitted_rows

EXPECTED = json.loads(OUTPUT_PATH.read_text())


@pytest.mark.parametrize("name", LME4_CASES)
def test_a_mixed_model_equals_lme4(name):
    case, expected = LME4_CASES[name], EXPECTED[name]
    results = sn.gam(case.formula, case.load()).fit(case.method)
    table, count = results.get_variance_components(), len(expected["params"])
    assert results.converged
    assert_allclose(results.params[:count], expected["params"], rtol=1e-5)
    assert_allclose(results.bse[:count], expected["bse"], rtol=1e-4)
    deviations, correlations = (table.estimate[table.statistic == s] for s in ("sd", "correlation"))
    assert_allclose(np.sort(deviations), expected["deviations"], rtol=1e-4, atol=1e-6)
    assert_allclose(correlations, expected["correlations"], atol=1e-4)
    fitted = results.fittedvalues.iloc[select_fitted_rows(results.nobs)]
    assert_allclose(fitted, expected["fitted"], atol=1e-4 * results.scale**0.5)


@pytest.mark.parametrize("name", MGCV_CASES)
def test_random_curves_are_within_a_fifth_of_a_standard_error_of_mgcv(name):
    case, expected = MGCV_CASES[name], EXPECTED[name]
    results = sn.gam(case.formula, case.load()).fit()
    fitted = results.fittedvalues.iloc[select_fitted_rows(results.nobs)]
    assert_allclose((fitted - expected["fitted"]) / expected["se"], 0, atol=0.2)
