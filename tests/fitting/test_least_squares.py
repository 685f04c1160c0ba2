import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import splinenet as sn
from tests.oracles import compute_row_kronecker, make_uniform_basis, seeded, simulate_sample


def assert_equals_dense(result, data, dense, weights=1.0):
    sqrt_weights = np.sqrt(np.ones(len(data)) * weights)
    u, singular, _ = np.linalg.svd(dense * sqrt_weights[:, None], full_matrices=False)
    u = u[:, singular > 1e-12 * singular[0]]
    fitted = u @ (u.T @ (sqrt_weights * data.y)) / sqrt_weights
    scale = np.sum((sqrt_weights * (data.y - fitted)) ** 2) / (len(data) - u.shape[1])
    frame = result.get_prediction(data).summary_frame()
    assert result.edf == pytest.approx(u.shape[1])
    assert_allclose(frame["mean"], fitted, atol=1e-8, rtol=0)
    assert_allclose(frame["mean_se"], np.sqrt(scale * (u**2).sum(axis=1)) / sqrt_weights, rtol=1e-8)


@seeded
@given(st.integers(1, 5), st.integers(1, 15), st.integers(0, 99), st.booleans())
def test_additive_fit_equals_dense_least_squares(degree, interval_count, seed, weighted):
    data, k = simulate_sample(seed=seed), interval_count + degree
    options = f"k={k}, degree={degree}, knots='uniform'"
    model = sn.gam(
        f"y ~ s(x, {options}) + s(z, {options}) + g", data, weights="w" if weighted else None
    )
    bases = [make_uniform_basis(data[name], k, degree) for name in "xz"]
    dense = np.hstack([*bases, pd.get_dummies(data.g)]).astype(float)
    assert_equals_dense(model.fit("ls"), data, dense, data.w.to_numpy() if weighted else 1.0)


@pytest.mark.parametrize(
    ("names", "k", "degree"), [("xz", 8, 3), ("xz", 5, 1), ("xzv", 5, 3), ("xzvw", 3, 2)]
)
def test_tensor_fit_equals_dense_least_squares(names, k, degree):
    data = simulate_sample(2000)
    formula = f"y ~ te({', '.join(names)}, k={k}, degree={degree}, knots='uniform')"
    dense = compute_row_kronecker([make_uniform_basis(data[name], k, degree) for name in names])
    assert_equals_dense(sn.gam(formula, data).fit("ls"), data, dense)


@pytest.mark.parametrize(
    "formula",
    ["s(x, {0}) + s(z, {0}) + ti(x, z, {0})", "s(x, {0}) + te(x, z, {0})"],
)
def test_overlapping_terms_span_the_full_tensor_basis(formula):
    data = simulate_sample(1500)
    result = sn.gam("y ~ " + formula.format("k=6, knots='uniform'"), data).fit("ls")
    assert_equals_dense(
        result, data, compute_row_kronecker([make_uniform_basis(data[n], 6) for n in "xz"])
    )


@pytest.mark.parametrize(
    "formula", ["y ~ x + z + g", "y ~ x * g", "y ~ x + z - 1", "y ~ g + x - 1"]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_parametric_model_matches_statsmodels(formula, weighted):
    data = simulate_sample()
    actual = sn.gam(formula, data, weights="w" if weighted else None).fit()
    reference = smf.wls(formula, data, weights=data.w if weighted else 1.0).fit()
    names = reference.params.index
    assert_allclose(actual.params[names], reference.params, rtol=1e-10)
    assert_allclose(actual.cov_params().loc[names, names], reference.cov_params(), atol=1e-13)
    for name in ["scale", "df_resid", "rsquared", "llf", "aic", "bic", "fittedvalues", "resid"]:
        assert_allclose(getattr(actual, name), getattr(reference, name), rtol=1e-9, err_msg=name)


def test_ill_scaled_columns_match_statsmodels_on_rescaled_columns():
    data = simulate_sample()
    data["big"], data["tiny"] = 1.7e9 + 1e3 * data.x, 1e-9 * data.z
    data["year"] = 2000 + np.round(20 * data.v)
    actual = sn.gam("y ~ big * g + tiny + year + I(year**2) + I(year**3)", data).fit()
    data["a"], data["t"] = (data.big - 1.7e9) / 1e3, (data.year - 2010) / 10
    reference = smf.ols("y ~ a * g + z + t + I(t**2) + I(t**3)", data).fit()
    frame, expected = (r.get_prediction(data).summary_frame() for r in (actual, reference))
    assert_allclose(frame, expected, atol=1e-7)
    for name, reference_name, unit in [
        ("big", "a", 1e3),
        ("tiny", "z", 1e-9),
        ("big:g[T.b]", "a:g[T.b]", 1e3),
    ]:
        assert actual.params[name] * unit == pytest.approx(
            reference.params[reference_name], rel=1e-8
        )
        assert actual.bse[name] * unit == pytest.approx(reference.bse[reference_name], rel=1e-8)


def test_longley_matches_certified_values():
    data = sm.datasets.longley.load_pandas().data
    result = sn.gam("TOTEMP ~ GNPDEFL + GNP + UNEMP + ARMED + POP + YEAR", data).fit()
    # From the NIST Statistical Reference Datasets.
    assert result.params["Intercept"] == pytest.approx(-3482258.63459582, rel=1e-9)
    assert result.params["GNPDEFL"] == pytest.approx(15.0618722713733, rel=1e-9)
    assert result.bse["YEAR"] == pytest.approx(455.478499142212, rel=1e-9)


@pytest.mark.parametrize(
    ("options", "interval_count"),
    [
        ({"tune_for": "estimation"}, 4),  # 1024^(1/5)
        ({"tune_for": "estimation", "smoothness": 1}, 11),  # 1024^(1/3) = 10.1
        ({"tune_for": "testing"}, 5),  # 1024^(2/9) = 4.7
        ({}, 11),  # 4 sqrt(log 1024) = 10.5
    ],
)
def test_rate_rules_determine_the_basis_size(options, interval_count):
    assert sn.gam("y ~ s(x)", simulate_sample(1024)).fit("ls", **options).edf == pytest.approx(
        interval_count + 3
    )


@pytest.mark.filterwarnings("ignore:The standard error exceeds the spread")
def test_empty_knot_intervals_preserve_the_fit_and_have_large_standard_errors():
    data = simulate_sample(3000).query("x < 0.5 or z < 0.5")
    with pytest.warns(sn.SplineNetWarning, match=r"te\(x, z\)"):
        result = sn.gam("y ~ te(x, z, k=9, degree=1, knots='uniform')", data).fit("ls")
    assert_equals_dense(
        result, data, compute_row_kronecker([make_uniform_basis(data[n], 9, 1) for n in "xz"])
    )
    unsupported = result.get_prediction({"x": [0.9], "z": [0.9]}).summary_frame()
    assert unsupported["mean_se"].item() > np.ptp(data.y)
