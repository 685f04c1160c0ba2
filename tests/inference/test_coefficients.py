import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import splinenet as sn


@pytest.fixture(scope="module", params=["gaussian", "binomial"])
def fit_pair(frame, request):
    if request.param == "gaussian":
        return sn.gam("y ~ g + x + z", frame).fit(), smf.ols("y ~ g + x + z", frame).fit()
    reference = smf.glm("flag ~ g + x + z", frame, family=sm.families.Binomial()).fit(tol=1e-13)
    return sn.gam("flag ~ g + x + z", frame, family="binomial").fit(), reference


def test_coefficient_table_matches_statsmodels(fit_pair):
    actual, reference = fit_pair
    for name in ("tvalues", "pvalues", "llf", "aic"):
        assert_allclose(getattr(actual, name), getattr(reference, name), rtol=1e-5)
    assert_allclose(actual.conf_int(0.1), reference.conf_int(0.1), rtol=1e-6)


@pytest.mark.parametrize(
    "hypothesis",
    [
        "z = 0",
        "g[T.b] = g[T.c], 2 * z + x = -1",
        ["g[T.c] = 0", "z = 0.1"],
        [0, 0, 1, 0, 1],
        (np.eye(5)[[2, 4]], [0.1, -0.1]),
    ],
)
def test_contrasts_match_statsmodels(fit_pair, hypothesis):
    actual, reference = (res.t_test(hypothesis) for res in fit_pair)
    for name in ("effect", "sd", "tvalue", "pvalue"):
        assert_allclose(
            np.ravel(getattr(actual, name)), np.ravel(getattr(reference, name)), rtol=1e-5
        )
    assert_allclose(actual.summary_frame(), reference.summary_frame(), rtol=1e-5)
    actual, reference = (res.f_test(hypothesis) for res in fit_pair)
    assert actual.fvalue == pytest.approx(reference.fvalue, rel=1e-5)
    wald = fit_pair[1].wald_test(hypothesis, scalar=True)
    assert actual.pvalue == pytest.approx(wald.pvalue, rel=1e-5)


def test_non_identifier_parameter_names_need_no_quoting(frame):
    res = sn.gam("y ~ s(x, k=12) + np.log(z)", frame).fit()
    expected = res.params["s(x).1"] - res.params["s(x).11"] + res.params["np.log(z)"]
    assert res.t_test("s(x).1 + np.log(z) = s(x).11").effect == pytest.approx(expected)


@pytest.mark.parametrize("hypothesis", ["q = 0", "x * z = 1", "x = = 1", "", [1, 0], [], None])
def test_invalid_hypothesis_is_rejected(fit_pair, hypothesis):
    with pytest.raises(sn.SplineNetError):
        fit_pair[0].t_test(hypothesis)
