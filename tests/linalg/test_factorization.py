"""Both factorizations against dense numpy."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import splinenet as sn
from splinenet.linalg.elimination import BlockCholesky
from splinenet.linalg.factorization import DenseCholesky
from tests.oracles import build_params_design, seeded, simulate_sample


def assert_equals_inverse(hessian, gram, rng):
    inverse, right = (
        np.linalg.inv(gram + np.diag(hessian.diagonal)),
        rng.normal(size=(len(gram), 2)),
    )
    rows = rng.permutation(len(gram))[:2]
    assert hessian.log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1])
    assert_allclose(hessian.multiply_gram(right), gram @ right, atol=1e-9)
    assert_allclose(hessian.solve(right), inverse @ right, atol=1e-10)
    assert_allclose(hessian.solve(right[:, 0]), inverse @ right[:, 0], atol=1e-10)
    assert_allclose(hessian.get_inverse_block(rows), inverse[rows], atol=1e-10)
    assert_allclose(hessian.inverse_diagonal, inverse.diagonal(), atol=1e-10)
    assert_allclose(hessian.edf, np.diag(inverse @ gram).clip(0, 1), atol=1e-10)
    root = hessian.transform_normals(np.eye(len(gram)))
    assert_allclose(root @ root.T, inverse, atol=1e-10)


@seeded
@given(st.integers(0, 2**32 - 1), st.integers(1, 12))
def test_dense_operations_equal_those_of_the_inverse(seed, size):
    rng = np.random.default_rng(seed)
    matrix = rng.lognormal(size=(40, size))
    assert_equals_inverse(
        DenseCholesky(matrix.T @ matrix, rng.uniform(0.1, 3, size)), matrix.T @ matrix, rng
    )


@seeded
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from(["re(h)", "C(h)", "(z | h)", "(z + v || h)", "re(h) + s(z, h, bs='fs', k=5)"]),
)
def test_block_operations_equal_those_of_the_inverse(seed, term):
    rng = np.random.default_rng(seed)
    data = simulate_sample(90, seed).assign(h=rng.geometric(0.25, 90).clip(1, 8))
    with patch("splinenet.fitting.grouping.MIN_ELIMINATED_SIZE", 4):
        results = sn.gam(f"y ~ s(x, k=6) + g + {term}", data, weights="w").fit()
    joint = results._fit.posterior.joint
    matrix = joint.reparameterization.restrict_rows(build_params_design(results, data).T)
    hessian = BlockCholesky(joint.hessian.gram, rng.uniform(0.1, 3, len(matrix)))
    assert_equals_inverse(hessian, matrix * data.w.to_numpy() @ matrix.T, rng)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_draws_have_the_mean_and_the_corrected_standard_errors(cov_type):
    data = simulate_sample(300)
    results = sn.gam("y ~ s(x, k=8) + I(z + 1e6) + re(g)", data).fit(cov_type=cov_type)
    posterior = results._fit.posterior
    draws = posterior.draw_params(20_000, np.random.default_rng(0))
    errors = posterior.compute_moments(np.eye(len(draws)), corrected=True)[1].diagonal() ** 0.5
    assert_allclose((draws.mean(axis=1) - results.params) / errors, 0, atol=0.03)
    assert_allclose(draws.std(axis=1), errors, rtol=0.03)
