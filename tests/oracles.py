"""Dense reference implementations of the package's kernels, and simulated test data."""

from functools import reduce

import numpy as np
import pandas as pd
from hypothesis import settings
from scipy.interpolate import BSpline

from splinenet.design.design import Design

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=30)


def simulate_sample(n=400, seed=0, noise=0.3):
    """Return covariates x, z, v, a factor g, weights w, and a response y smooth in x and z."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.uniform(size=n) for name in "xzv"})
    data["g"] = rng.choice(list("abc"), n)
    data["w"] = rng.uniform(0.5, 3, n)
    data["truth"] = np.sin(6 * data.x) + 2 * (data.z - 0.5) ** 2 + 0.5 * (data.g == "b")
    data["y"] = data.truth + noise * rng.normal(size=n)
    return data


def evaluate_dense_basis(x, knots, degree, derivative=0):
    """Evaluate scipy's B-splines, extrapolated linearly beyond the boundary knots."""
    x = np.asarray(x, float)
    spline = BSpline(knots, np.eye(len(knots) - degree - 1), degree)
    clipped = x.clip(knots[degree], knots[-degree - 1])
    distance = (x - clipped)[:, None]
    if derivative == 0:
        return spline(clipped) + distance * spline(clipped, 1)
    return spline(clipped, derivative) * ((distance == 0) | (derivative == 1))


def build_params_design(res, rows):
    """Return the dense matrix that maps `params` to the linear predictor at `rows`."""
    design = Design(res._fit.design.terms)
    return design.evaluate_chunk(res._fit.encoding.encode(rows).batch).to_dense(design.size)


def compute_conditional_errors(res, rows):
    """Return the standard errors of the linear predictor that `cov_params()` implies."""
    matrix = build_params_design(res, rows)
    return np.sqrt(np.vecdot(matrix @ res.cov_params().to_numpy(), matrix))


def make_uniform_basis(x, k, degree=3):
    """Evaluate k B-splines on equal knot intervals over the range of x."""
    breaks = np.linspace(np.min(x), np.max(x), k - degree + 1)
    return evaluate_dense_basis(x, np.pad(breaks, degree, "edge"), degree)


def compute_row_kronecker(matrices):
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), matrices)


def compute_dense_roughness(knots, degree):
    """Integrate the products of second derivatives, by Gauss-Legendre quadrature."""
    breaks = np.unique(knots[degree:-degree])
    nodes, weights = np.polynomial.legendre.leggauss(degree)
    half_widths = np.diff(breaks)[:, None] / 2
    second_derivatives = evaluate_dense_basis(
        (breaks[:-1, None] + half_widths * (nodes + 1)).ravel(), knots, degree, 2
    )
    return second_derivatives.T @ (second_derivatives * (half_widths * weights).reshape(-1, 1))
