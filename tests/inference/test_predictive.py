import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import invgauss

from splinenet.families import resolve_family


@pytest.mark.parametrize("level", [0.0005, 0.025, 0.975, 0.9995])
def test_inverse_gaussian_quantiles_invert_the_distribution_function(level):
    mean, family = np.logspace(-1.9, 6, 500), resolve_family("inverse_gaussian")
    quantiles = family.compute_quantile(level, mean, np.zeros(500), 1.0, np.ones(500))
    assert_allclose(invgauss.cdf(quantiles, mean), level, rtol=1e-7)
