"""Each density against scipy's, and its derivatives against differences and quadrature."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from splinenet.families import Link
from splinenet.families.categorical import Multinomial, Ordinal
from splinenet.families.compound_poisson import CompoundPoissonDistribution
from splinenet.families.gamma_functions import compute_trigamma
from splinenet.families.quantile import Quantile
from splinenet.model import bind_formulas
from tests.distributions.densities import compute_log_density, compute_tweedie_density
from tests.distributions.samples import MODELS, draw_response, make_formulas
from tests.oracles import seeded

IDENTITY = Link("Identity")
NUMERIC = sorted({pair for pair in MODELS if pair[1]})
FAMILIES = [bind_formulas(make_formulas(parameter), name)[1] for name, parameter in NUMERIC]
OTHERS = [
    Ordinal(IDENTITY).bind_levels("abcd"),
    Multinomial(IDENTITY, shares=(0.2, 0.3, 0.5), prior_share=0.1).bind_levels("abc"),
    Quantile(IDENTITY, level=0.8, bandwidth=0.3, rate=2.0),
]


def make_rows(family, seed):
    """Return a response, every parameter on its link's scale, and weights."""
    rng, count = np.random.default_rng(seed), family.predictor_count
    linear = [*rng.normal(0, 0.5, (count, 40)), *rng.normal(0, 1, len(family.parameters) - count)]
    y = draw_response(family.name, rng, *rng.normal(0, 0.5, (2, 40)))
    y = np.unique(y, return_inverse=True)[1] if y.dtype.kind == "U" else y
    return y.astype(float), linear, rng.uniform(0.5, 2, 40)


def shift_parameter(linear, index, step):
    return [value + step * (k == index) for k, value in enumerate(linear)]


@pytest.mark.parametrize("family", FAMILIES + OTHERS, ids=str)
def test_scores_match_finite_differences(family):
    y, linear, weights = make_rows(family, 1)
    for index in range(len(linear)):
        above, below = (
            family.likelihood(family, y, shift_parameter(linear, index, step), weights)
            for step in (1e-5, -1e-5)
        )
        expected = (above.compute_log_density() - below.compute_log_density()) / 2e-5
        score = family.likelihood(family, y, linear, weights).compute_score(index)
        np.testing.assert_allclose(score, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("family", OTHERS[:2], ids=str)
def test_exact_information_matches_finite_differences(family):
    y, linear, weights = make_rows(family, 2)
    for j, k in combinations_with_replacement(range(family.predictor_count), 2):
        above, below = (
            family.likelihood(family, y, shift_parameter(linear, k, step), weights).compute_score(j)
            for step in (1e-5, -1e-5)
        )
        information = family.likelihood(family, y, linear, weights).compute_information(j, k)
        np.testing.assert_allclose(information, (below - above) / 2e-5, atol=1e-8)


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_information_is_the_covariance_of_the_scores(family):
    count, size = family.predictor_count, 4_000
    point = [0.6, -1.2, 0.3, 0.2][: len(family.parameters)]
    linear = np.outer(point[:count], np.ones(size))
    family = family.replace_parameters(np.array(point[count:]))
    if family.has_frequency_weights:
        y, masses = np.arange(size, dtype=float), None
    else:
        normals = np.linspace(-6, 6, size)
        masses = stats.norm.pdf(normals) * (normals[1] - normals[0])
        y = family.make_predictive(linear, 1.0, 1.0).ppf(special.ndtr(normals))
    rows = family.likelihood(family, y, family.complete_linear(linear), 1.0)
    masses = np.exp(rows.compute_log_density()) if masses is None else masses
    for j, k in combinations_with_replacement(range(count), 2):
        information = rows.compute_information(j, k)
        expected = masses @ (rows.compute_score(j) * rows.compute_score(k))
        found = 0.0 if information is None else np.sum(masses * information)
        assert found == pytest.approx(expected, abs=2e-3 if family.name == "tweedie" else 2e-5)


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_log_density_matches_scipy(family):
    y, linear, _ = make_rows(family, 3)
    found = family.likelihood(family, y, linear, 1.0).compute_log_density()
    np.testing.assert_allclose(found, compute_log_density(family.name, y, *linear), rtol=1e-9)


@seeded
@given(st.floats(-3, 8), st.floats(-4, 2), st.floats(1.05, 1.95), st.floats(0.01, 0.999))
def test_tweedie_series_match_direct_sums(log_mean, log_scale, power, level):
    mean, scale = np.exp([log_mean]), np.exp(log_scale)
    distribution = CompoundPoissonDistribution(mean, scale, power)
    y, rate = distribution.ppf(level), mean ** (2 - power) / (scale * (2 - power))
    counts, shape = np.arange(1, 2 * rate[0] + 200), (2 - power) / (power - 1)
    below = stats.gamma.cdf(y, counts * shape, scale=mean / (rate * shape))
    direct = np.exp(-rate) + stats.poisson.pmf(counts, rate) @ below
    np.testing.assert_allclose(direct, np.maximum(level, np.exp(-rate)), atol=1e-7)
    family = bind_formulas("y ~ 1", "tweedie")[1]
    linear = [np.log(mean), log_scale, special.logit(power - 1)]
    found = family.likelihood(family, y, linear, 1.0).compute_log_density()
    expected = compute_tweedie_density(y, mean, scale, power, len(counts))
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_trigamma_matches_scipy():
    x = np.geomspace(1e-6, 1e9, 200)
    np.testing.assert_allclose(compute_trigamma(x), special.polygamma(1, x), rtol=1e-9)
