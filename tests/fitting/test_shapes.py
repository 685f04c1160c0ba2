import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.linalg import null_space

import splinenet as sn
from splinenet.inference.shape_tests import compute_face_weights
from splinenet.posterior.cones import Cone, constrain_covariance
from tests.oracles import compute_dense_roughness, evaluate_dense_basis, seeded


def simulate_curve(truth, row_count=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=row_count)
    return {"x": x, "y": rng.normal(truth(x), 0.3)}


def compute_hinge(x):
    return 3 * np.maximum(x - 0.5, 0)


@pytest.mark.parametrize("options", [{}, {"method": "gcv"}, {"method": "ls"}, {"cov_type": "HC3"}])
@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_increasing_on_falling_data_gives_no_evidence(family, options):
    data = simulate_curve(lambda x: 5 - 3 * x)
    results = sn.gam("y ~ s(x, shape='increasing')", data, family=family).fit(**options)
    edf, statistic, pvalue = results.term_table().loc["s(x)"]
    assert 0 <= edf < 1e-6
    assert (statistic, pvalue) == (0, 1)
    assert "constraint binds for s(x)" in results.summary().extra_txt
    effect = results.effect("s(x)")
    assert (effect.upper - effect.lower).min() > 0.01 * results.scale**0.5


@pytest.mark.parametrize(
    ("shape", "truth", "binds"),
    [
        ("increasing", compute_hinge, False),
        ("convex", compute_hinge, False),
        ("concave", compute_hinge, True),
        ("increasing", lambda x: 2 * x + np.sin(9 * x), True),
    ],
)
def test_note_says_whether_the_data_contradict_the_shape(shape, truth, binds):
    results = sn.gam(f"y ~ s(x, shape='{shape}')", simulate_curve(truth)).fit()
    assert ("constraint binds" in str(results.summary())) == binds
    assert results.term_table().pvalue.item() < 1e-4


def test_smoothing_and_edf_are_those_of_the_active_face():
    data = simulate_curve(lambda x: 2 * x + np.sin(9 * x))
    results = sn.gam("y ~ s(x, k=12, shape='increasing')", data).fit()
    spline, y = results.spline("s(x)"), data["y"]
    face = null_space(np.diff(np.eye(12), axis=0)[np.diff(spline.c) < 1e-9])
    basis = evaluate_dense_basis(data["x"], spline.t, 3) @ face
    penalty = np.ptp(spline.t) ** 3 * face.T @ compute_dense_roughness(spline.t, 3) @ face
    gram, rank = basis.T @ basis, face.shape[1] - 1  # only the constant is unpenalized

    def compute_reml(log_lambda):
        hessian = gram + np.exp(log_lambda) * penalty
        misfit = y @ y - y @ basis @ np.linalg.solve(hessian, basis.T @ y)
        return 199 * np.log(misfit) + np.linalg.slogdet(hessian)[1] - rank * log_lambda

    smoothing = results._fit.posterior.smoothing.item()
    expected = optimize.minimize_scalar(compute_reml, bounds=(-20, 5)).x
    assert face.shape[1] < 12
    assert np.log(smoothing) == pytest.approx(expected, abs=1e-3)
    assert results.edf == pytest.approx(np.linalg.solve(gram + smoothing * penalty, gram).trace())


@seeded
@given(
    st.sampled_from(["increasing", "decreasing", "convex", "concave"]),
    st.floats(-12, 12),
    st.integers(0, 100),
)
def test_any_shaped_fit_has_valid_inference(shape, frequency, seed):
    data = simulate_curve(lambda x: np.sin(frequency * x), 80, seed)
    results = sn.gam(f"y ~ s(x, k=9, shape='{shape}')", data).fit()
    edf, statistic, pvalue = results.term_table().loc["s(x)"]
    assert results.converged
    assert 0 <= edf <= 8
    assert statistic >= 0
    assert 0 <= pvalue <= 1
    assert results.get_prediction().se_mean.min() > 0.9 * (results.scale / 80) ** 0.5


def test_face_weights_equal_their_closed_forms():
    binomial = stats.binom.pmf(range(5), 4, 0.5)
    np.testing.assert_allclose(compute_face_weights(np.eye(4)), binomial, atol=0.015)
    angle = np.arccos(0.8) / (2 * np.pi)
    weights = compute_face_weights(np.array([[1, 0.8], [0.8, 1]]))
    np.testing.assert_allclose(weights, [0.5 - angle, 0.5, angle], atol=0.015)


@pytest.mark.parametrize(("coef", "expected"), [(0.0, 0.5), (10.0, 1.0)])
def test_covariance_is_that_of_a_censored_normal(coef, expected):
    cone = Cone(np.array([0]), np.ones((1, 1)), np.ones(1))
    actual = constrain_covariance(np.array([[1, 0.6], [0.6, 1]]), np.array([coef, 0]), cone)
    slopes = np.array([1, 0.6])
    covariance = expected * np.outer(slopes, slopes) + np.diag([0, 0.64])
    np.testing.assert_allclose(actual, covariance, atol=0.03)


def test_pvalues_are_uniform_on_noise():
    formula = "y ~ s(x, k=8, shape='convex')"
    fits = (
        sn.gam(formula, simulate_curve(np.zeros_like, 60, seed)).fit("ls") for seed in range(200)
    )
    assert stats.kstest([fit.term_table().pvalue.item() for fit in fits], "uniform").pvalue > 0.01


def test_intervals_cover_a_flat_stretch_and_are_narrower():
    grid, covered, ratios = {"x": np.linspace(0.05, 0.95, 19)}, [], []
    for seed in range(25):
        data = simulate_curve(compute_hinge, 300, seed)
        shaped, free = (
            sn.gam(formula, data).fit().get_prediction(grid).summary_frame()
            for formula in ("y ~ s(x, k=15, shape='convex')", "y ~ s(x, k=15)")
        )
        truth = compute_hinge(grid["x"])
        covered.append((shaped.mean_ci_lower < truth) & (truth < shaped.mean_ci_upper))
        ratios.append(shaped.mean_se / free.mean_se)
    assert 0.9 < np.mean(covered) < 0.995
    assert np.mean(ratios) < 0.95


def test_constrained_inference_survives_saving_and_pickling(tmp_path):
    results = sn.gam("y ~ s(x, shape='increasing')", simulate_curve(compute_hinge)).fit()
    results.save(tmp_path / "model")
    for restored in (sn.load(tmp_path / "model"), pickle.loads(pickle.dumps(results))):
        np.testing.assert_allclose(restored.effect("s(x)"), results.effect("s(x)"), rtol=1e-7)
        np.testing.assert_allclose(restored.term_table(), results.term_table(), rtol=1e-7)


def test_the_robust_test_of_a_shape_holds_its_level_with_a_skewed_covariate():
    rng, groups, pvalues = np.random.default_rng(0), np.repeat(np.arange(40), 5), []
    for _ in range(100):
        x = rng.lognormal(0, 1.5, 40)[groups] * rng.uniform(0.9, 1.1, 200)
        data = {"x": x, "y": rng.normal(size=40)[groups] + rng.normal(size=200)}
        model = sn.gam("y ~ s(x, k=8, shape='increasing')", data)
        pvalues.append(model.fit(cov_type="cluster", groups=groups).term_table().pvalue.iloc[0])
    assert np.mean(np.less(pvalues, 0.05)) <= 0.1
    assert min(pvalues) > 1e-4
