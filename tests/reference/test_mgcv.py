"""Fits against the stored output of mgcv 1.9-3 on the same knots."""

import json
from functools import cache
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import splinenet as sn
from tests.oracles import compute_conditional_errors

from .cases import CASES

EXPECTED = json.loads((Path(__file__).parent / "mgcv.json").read_text())
parametrize_cases = pytest.mark.parametrize("name", CASES)


@cache
def fit_case(name):
    """Return the results, and the rows at which mgcv's values are stored."""
    case = CASES[name]
    data = case.load()
    formula = case.formula.format(**case.knots)
    model = sn.gam(formula, data, family=case.family, weights=case.weights, offset=case.offset)
    return model.fit(case.method, scale=case.scale), data.iloc[EXPECTED[name]["rows"]]


def get_tolerance(name):
    """Return about ten times the largest measured error of the stored values.

    The binary case is nearly separated, so the lower bound on the working weights is active.
    """
    return 5e-5 if name == "binomial" else 3e-6


@parametrize_cases
def test_linear_predictor(name):
    result, rows = fit_case(name)
    mgcv = EXPECTED[name]
    reference_sd = mgcv["response_sd" if CASES[name].family == "gaussian" else "linear_sd"]
    tolerance = get_tolerance(name) * reference_sd
    assert result.converged
    assert_allclose(result.predict(rows, which="linear"), mgcv["linear"], rtol=0, atol=tolerance)


@parametrize_cases
def test_effective_degrees_of_freedom(name):
    result, _ = fit_case(name)
    assert result.edf == pytest.approx(EXPECTED[name]["edf"], abs=5e-5)


@parametrize_cases
def test_standard_errors(name):
    result, rows = fit_case(name)
    # mgcv's values come from Vp, which takes the smoothing parameters as known.
    slopes = abs(result.family.link.inverse_deriv(result.predict(rows, "linear").to_numpy()))
    standard_errors = slopes * compute_conditional_errors(result, rows)
    assert_allclose(standard_errors, EXPECTED[name]["mean_se"], rtol=get_tolerance(name))


@parametrize_cases
def test_scale(name):
    result, _ = fit_case(name)
    assert result.scale == pytest.approx(EXPECTED[name]["scale"], rel=1e-6)


def test_negative_binomial_dispersion():
    result, _ = fit_case("negative binomial")
    assert result.family.alpha == pytest.approx(EXPECTED["negative binomial"]["alpha"], rel=1e-5)
