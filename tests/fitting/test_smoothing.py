import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar

import splinenet as sn
from splinenet.fitting import smoothing
from splinenet.fitting.criteria import Gcv, Reml
from splinenet.fitting.quadratic import QuadraticModel, Solution
from tests.oracles import compute_dense_roughness, evaluate_dense_basis, simulate_sample


@pytest.mark.parametrize("criterion", [Reml(), Gcv()])
@pytest.mark.parametrize("scale", [None, 2.0])
def test_derivatives_equal_finite_differences(criterion, scale):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 12)), rng.normal(size=60)
    penalties = rng.uniform(size=(3, 12)) * (rng.uniform(size=(3, 12)) < 0.5)
    tilt = rng.normal(size=12)
    problem = QuadraticModel(
        x.T @ x, x.T @ y, y @ y, np.zeros(12), penalties, 60, scale, weight_gradient=tilt
    )
    at = np.array([2.0, 4.0, 3.0])
    gradient, hessian = criterion.compute_derivatives(Solution(problem, at))
    for j, step in enumerate(1e-5 * np.eye(3)):
        above, below = Solution(problem, at + step), Solution(problem, at - step)
        slope = (criterion.compute_value(above) - criterion.compute_value(below)) / 2e-5
        bend = (
            criterion.compute_derivatives(above)[0] - criterion.compute_derivatives(below)[0]
        ) / 2e-5
        assert gradient[j] == pytest.approx(slope, abs=1e-7)
        assert_allclose(hessian[j], bend, atol=1e-7)


@pytest.mark.parametrize("method", ["reml", "gcv"])
@pytest.mark.parametrize("degree", [2, 3, 5])
def test_the_fit_minimises_the_dense_criterion(method, degree):
    data = simulate_sample(200)
    result = sn.gam(f"y ~ s(x, k=15, degree={degree})", data).fit(method)
    knots, y, n = result.spline("s(x)").t, data.y.to_numpy(), 200
    basis, roughness = (
        evaluate_dense_basis(data.x, knots, degree),
        compute_dense_roughness(knots, degree),
    )

    def hat(log_lambda):
        return basis @ np.linalg.solve(basis.T @ basis + np.exp(log_lambda) * roughness, basis.T)

    def criterion(log_lambda):
        rest = np.eye(n) - hat(log_lambda)
        if method == "gcv":
            return np.log(np.sum((rest @ y) ** 2) / rest.trace() ** 2)
        return (n - 2) * np.log(y @ rest @ y) - np.log(np.linalg.eigvalsh(rest)[2:]).sum()

    best = minimize_scalar(criterion, bounds=(-12, 0), options={"xatol": 1e-7}).x
    assert_allclose(result.fittedvalues, hat(best) @ y, atol=1e-5)
    assert result.edf == pytest.approx(hat(best).trace(), abs=1e-4)


def test_a_search_that_stops_early_says_so(monkeypatch):
    monkeypatch.setattr(smoothing, "_MAX_ITERATIONS", 1)
    with pytest.warns(sn.SplineNetWarning, match="did not converge"):
        assert not sn.gam("y ~ s(x) + s(z)", simulate_sample()).fit().converged


def test_a_penalty_comes_back_from_infinity():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 8))
    y = x.sum(axis=1) + rng.normal(size=100)
    problem = QuadraticModel(x.T @ x, x.T @ y, y @ y, np.zeros(8), np.ones((1, 8)), 100)
    cold, warm = (
        smoothing.select_smoothing(Solution(problem, start), Reml(), *np.array([[-25], [100]]))[0]
        for start in (smoothing.guess_log_lambdas(problem), np.array([25.0]))
    )
    assert_allclose(warm.coef, cold.coef, atol=1e-6)


@pytest.mark.parametrize("n_sites", [30, 150])
def test_random_intercepts_equal_mixedlm(n_sites):
    rng = np.random.default_rng(0)
    data = simulate_sample(600).assign(
        site=np.append(np.arange(n_sites), rng.integers(n_sites, size=600 - n_sites))
    )
    data["y"] += rng.normal(0, 0.7, n_sites)[data.site]
    ours = sn.gam("y ~ x + re(site)", data).fit()
    theirs = smf.mixedlm("y ~ x", data, groups="site").fit(gtol=1e-9, method="bfgs")
    assert ours.scale / ours._fit.posterior.smoothing[0] == pytest.approx(
        theirs.cov_re.iat[0, 0], rel=1e-5
    )
    assert ours.scale == pytest.approx(theirs.scale, rel=1e-6)
    effects = [effect.item() for effect in theirs.random_effects.values()]
    assert_allclose(ours.params.filter(like="re(site)"), effects, atol=1e-6)


SIGNS = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}


@pytest.mark.parametrize("shape", SIGNS)
@pytest.mark.parametrize(("degree", "family"), [(1, "gaussian"), (3, "gaussian"), (3, "binomial")])
@pytest.mark.filterwarnings("ignore:The standard error exceeds the spread")
def test_a_shape_holds_on_a_fine_grid_and_beyond_the_data(shape, degree, family):
    data = simulate_sample()
    if family == "binomial":
        data["y"] = data.y + np.random.default_rng(0).logistic(size=400) > 0.3
    formula = f"y ~ s(x, shape='{shape}', degree={degree}, by=g) + s(z)"
    result = sn.gam(formula, data, family=family).fit()
    order, sign = SIGNS[shape]
    assert result.converged
    for level in "abc":
        grid = {"x": np.linspace(-0.8, 1.8, 2000), "z": np.zeros(2000), "g": [level] * 2000}
        assert (sign * np.diff(result.predict(grid, "linear"), order)).min() > -1e-10


def test_a_shaped_fit_is_the_constrained_minimum():
    data = simulate_sample(200)
    data["y"] += 3 * data.x
    result = sn.gam("y ~ s(x, k=10, shape='increasing')", data).fit()
    knots = result.spline("s(x)").t
    basis = evaluate_dense_basis(data.x, knots, 3)
    penalty = (
        result._fit.posterior.smoothing[0] * np.ptp(knots) ** 3 * compute_dense_roughness(knots, 3)
    )
    hessian, target = basis.T @ basis + penalty, basis.T @ data.y
    best = minimize(
        lambda c: (c @ hessian @ c / 2 - target @ c, hessian @ c - target),
        np.zeros(10),
        jac=True,
        constraints={"type": "ineq", "fun": np.diff},
        tol=1e-13,
    )
    assert np.diff(best.x).min() < 1e-9
    assert_allclose(result.fittedvalues, basis @ best.x, atol=1e-6)


def test_a_periodic_smooth_joins_in_value_and_two_derivatives():
    data = simulate_sample().assign(hour=lambda d: 24 * d.x)
    result = sn.gam("y ~ s(hour, period=24)", data).fit()
    spline, start = result.spline("s(hour)"), data.hour.min()
    for order in range(3):
        assert spline(start + 1e-9, order) == pytest.approx(spline(start - 1e-9, order), abs=1e-8)
    assert_allclose(result.predict(data.assign(hour=data.hour - 72)), result.fittedvalues)


@pytest.mark.parametrize(
    "formula",
    [
        "s(x) + te(x, z) + g",
        "s(x) + s(z) + te(x, z) + g",
        "s(x) + s(x, by=g) + s(z)",
        "s(x, by=g) + s(z)",
        "te(x, z) + te(x, v) + re(g)",
        "s(x) + s(z) + ti(x, z, by=g) + w + s(v, by=w)",
        "te(x, z, period=(1.1, None), by=g)",
    ],
)
def test_terms_mix_and_stay_identifiable(formula):
    data = simulate_sample(1500)
    result = sn.gam(f"y ~ {formula}", data).fit()
    assert result.converged
    assert np.std(result.fittedvalues - data.truth) < 0.09
    assert result.bse.max() < 10


@pytest.mark.parametrize(("n", "cycles"), [(300, 10), (5_000, 20), (100_000, 60)])
def test_the_default_basis_is_large_enough_for_a_rapid_oscillation(n, cycles):
    data = simulate_sample(n)
    truth = np.sin(2 * np.pi * cycles * data.x)
    result = sn.gam("y ~ s(x)", data.assign(y=data.y - data.truth + truth)).fit()
    # Eight coefficients a cycle, each costing the noise variance, would be generous.
    assert np.mean((result.fittedvalues - truth) ** 2) < 8 * cycles * 0.3**2 / n


def test_a_strong_smooth_signal_has_a_smaller_error_than_with_the_plain_penalty():
    errors = []
    for seed in range(5):
        data = simulate_sample(20_000, seed, noise=0.1)
        for formula in ["s(x)", "s(x, k=75)"]:
            result = sn.gam(f"y ~ {formula} + I((z - 0.5) ** 2) + g", data).fit()
            errors.append(np.mean((result.fittedvalues - data.truth) ** 2))
    assert np.mean(errors[::2]) < 0.8 * np.mean(errors[1::2])
