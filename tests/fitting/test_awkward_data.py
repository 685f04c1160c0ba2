"""Invariance to units and row order, and robustness to skew, ties, collinearity and zero noise."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import splinenet as sn
from splinenet import threads
from tests.oracles import compute_conditional_errors, seeded, simulate_sample

FORMULAS = ["y ~ s(x) + s(z) + s(v) + g", "y ~ te(x, z) + v", "y ~ s(x, by=g) + x:z"]


@seeded
@given(
    st.sampled_from(FORMULAS[:2]),
    st.sampled_from(["reml", "gcv", "ls"]),
    st.sampled_from([(1, 1e9), (1e-8, 0), (-1e12, 0)]),
    st.sampled_from([(1e-6, 0), (3e7, 1.7e9), (-1, 0)]),
    st.integers(0, 99),
)
def test_fit_is_invariant_to_units_and_row_order(formula, method, y_units, x_units, seed):
    data = simulate_sample(seed=seed)
    transformed = data.assign(
        y=data.y * y_units[0] + y_units[1], x=data.x * x_units[0] + x_units[1]
    )
    expected = sn.gam(formula, data).fit(method)
    actual = sn.gam(formula, transformed.sample(frac=1, random_state=seed)).fit(method)
    restored = (actual.fittedvalues.sort_index() - y_units[1]) / y_units[0]
    assert_allclose(restored, expected.fittedvalues, atol=1e-5)
    assert actual.edf == pytest.approx(expected.edf, abs=1e-4)
    assert actual.scale / y_units[0] ** 2 == pytest.approx(expected.scale, rel=1e-6)


def make_outlier_transform(size):
    return lambda u: np.append(u[1:], size)


DISTRIBUTIONS = {
    "log-normal": lambda u: np.exp(np.random.default_rng(1).normal(size=len(u))) / 4,
    "outlier": make_outlier_transform(1e3),
    "sentinel": make_outlier_transform(999_999),
    "two outliers": lambda u: np.append(u[2:], [-1e3, 1e3]),
    "gap": lambda u: u + 5 * (u > 0.5),
    "mostly zero": lambda u: np.where(np.arange(len(u)) % 5, 0, u),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("n", [1_000, 30_000])
def test_nonuniform_covariate_has_bounded_error(distribution, n):
    data = simulate_sample(n)
    x = DISTRIBUTIONS[distribution](data.x.to_numpy())
    truth = (
        np.sin(6 * x) * (abs(x) < 7) * np.exp(-(x.clip(0, 1) ** 2) if distribution != "gap" else 0)
    )
    result = sn.gam("y ~ s(x)", {"x": x, "y": truth + (data.y - data.truth)}).fit()
    assert result.converged
    # With uniform x, the mean squared error is 10 to 20 times the noise variance over n.
    assert np.mean((result.fittedvalues - truth) ** 2) < 45 * 0.3**2 / n


@pytest.mark.parametrize("distinct_count", [3, 4, 7])
@pytest.mark.parametrize("method", ["reml", "ls"])
def test_few_distinct_values_reduce_the_basis(distinct_count, method):
    data = simulate_sample(noise=0.01).assign(x=lambda d: np.floor(distinct_count * d.x))
    data["y"] += np.cos(2 * data.x) - data.truth
    result = sn.gam("y ~ s(x)", data).fit(method)
    assert len(result.params) == 1 + distinct_count
    assert_allclose(result.fittedvalues, data.groupby("x").y.transform("mean"), atol=1e-3)


@pytest.mark.parametrize(
    ("values", "message"), [(1.0, "flag is constant"), ([0, 1] * 200, r"\+ flag")]
)
@pytest.mark.parametrize("term", ["s(flag)", "te(x, flag)"])
def test_fewer_than_three_distinct_values_are_rejected(values, message, term):
    with pytest.raises(sn.SplineNetError, match=message):
        sn.gam(f"y ~ {term}", simulate_sample().assign(flag=values)).fit()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("s(twin)", r"s\(twin\)"),
        ("x", r"s\(x\)"),
        ("g + h", r"h\[T.b\]"),
        ("z + I(2*z+1)", r"I\(2"),
    ],
)
@pytest.mark.parametrize("method", ["reml", "ls"])
def test_collinear_terms_warn_and_match_the_reduced_model(extra, message, method):
    data = simulate_sample().assign(twin=lambda d: 3 * d.x + 1, h=lambda d: d.g)
    with pytest.warns(
        sn.SplineNetWarning, match=message if method == "reml" else "cannot separate"
    ):
        result = sn.gam(f"y ~ s(x, k=10) + {extra}".replace("twin)", "twin, k=10)"), data).fit(
            method
        )
    retained = {"g + h": " + g", "z + I(2*z+1)": " + z"}.get(extra, "")
    expected = sn.gam(f"y ~ s(x, k=10){retained}", data).fit(method)
    assert np.isfinite(result.bse).all()
    actual_frame, expected_frame = (
        r.get_prediction(data).summary_frame() for r in (result, expected)
    )
    if extra in ("s(twin)", "x") and method == "reml":
        # The intervals' correction is per smooth, and these models split the curve in two.
        actual_frame, expected_frame = (
            [r.predict(data), compute_conditional_errors(r, data)] for r in (result, expected)
        )
    assert_allclose(actual_frame, expected_frame, atol=1e-5)


@pytest.mark.parametrize("method", ["reml", "gcv", "ls"])
@pytest.mark.parametrize("y", ["0 * x", "7 + 0 * x", "1e9 + 2 * x", "x**3 - z", "sin(6 * x)"])
def test_noise_free_response_is_reproduced(method, y):
    data = simulate_sample()
    data["y"] = data.eval(y)
    result = sn.gam("y ~ s(x) + s(z)", data).fit(method)
    assert result.converged
    assert abs(result.resid).max() < (1e-2 if "sin" in y else 1e-6)
    assert np.isfinite([*result.bse, result.llf, result.rsquared]).all()


def test_scale_is_accurate_at_high_signal_to_noise_ratio():
    data = simulate_sample().assign(noise=lambda d: d.y - d.truth)
    data["y"] = 1e8 * data.x + data.noise
    scales = [sn.gam(f"{y} ~ s(x, k=8)", data).fit().scale for y in ("y", "noise")]
    assert scales[0] == pytest.approx(scales[1], rel=1e-6)


def test_minimum_row_count_is_enforced():
    with pytest.raises(sn.SplineNetError, match="too few"):
        sn.gam("y ~ s(x) + s(z) + s(v)", simulate_sample(4)).fit()
    assert np.isfinite(sn.gam("y ~ s(x) + s(z) + s(v)", simulate_sample(8)).fit().bse).all()


def _fit_params(formula):
    return sn.gam(formula, simulate_sample(30_000)).fit().params.to_numpy()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threaded_and_forked_fits_are_bitwise_identical_to_serial(monkeypatch):
    serial = list(map(_fit_params, FORMULAS))
    with ThreadPoolExecutor(3) as pool:
        runs = [list(pool.map(_fit_params, FORMULAS))]
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(2) as process_pool:
            runs.append(process_pool.map_async(_fit_params, FORMULAS).get(60))
    monkeypatch.setattr(threads, "get_thread_count", lambda: 1)
    for run in [*runs, list(map(_fit_params, FORMULAS))]:
        assert_array_equal(np.concatenate(run), np.concatenate(serial))
