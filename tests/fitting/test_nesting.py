import numpy as np
import pytest
from numpy.testing import assert_allclose

import splinenet as sn
from splinenet.data.quantiles import compute_quantile_sketches
from splinenet.data.source import MemorySource
from splinenet.design.design import Design
from splinenet.design.sizes import get_basis_size
from splinenet.fitting import moment_cache
from splinenet.fitting.aliasing import orthogonalize_design
from splinenet.fitting.moments import compute_linear_moments
from splinenet.formula import prepare_data
from splinenet.terms.build import build_terms, choose_bases
from tests.oracles import simulate_sample


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the designs whose first pass went over the rows."""
    sizes = []

    def count_pass(design, *rest):
        sizes.append(design.size)
        return compute_linear_moments(design, *rest)

    monkeypatch.setattr(moment_cache, "compute_linear_moments", count_pass)
    return sizes


@pytest.mark.parametrize(
    ("terms", "interval_count", "pass_count"),
    [
        ("s(x) + s(z, k=9) + I(v + 1e9) + re(g)", 4, 1),
        ("s(x, by=g) + s(z, by=v, knots='uniform') + te(v, w, k=4)", 6, 1),
        ("s(x, degree=5, knots='quantile')", 3, 1),
        ("s(x)", 5, 2),
        ("s(x)", 24, 2),
        ("s(x, period=1)", 6, 1),
        ("te(x, z)", 6, 2),
    ],
)
def test_moments_equal_those_of_a_pass_of_their_own(passes, terms, interval_count, pass_count):
    prepared = prepare_data(f"y ~ {terms}", simulate_sample(2000), weights="w", scope={})
    source = MemorySource(prepared.batch)
    sketches, first = (
        compute_quantile_sketches(source, prepared.encoding.smooths),
        moment_cache.MomentCache(source),
    )
    for count in 12, interval_count:
        bases = choose_bases(
            prepared.encoding, sketches, lambda _, m, n=count: get_basis_size(m, n)
        )
        design = orthogonalize_design(Design(build_terms(prepared.encoding, bases)), source)
        start = 0.7 * np.eye(design.size)[0]
        for found, direct in zip(
            first.get_moments(design, start), compute_linear_moments(design, source, start)
        ):
            assert_allclose(found, direct, atol=1e-10)
    assert len(passes) == pass_count


def test_refitting_with_another_prior_costs_no_pass(passes):
    result = sn.gam("y ~ s(x) + I((z - 0.5) ** 2) + g", simulate_sample(20_000, noise=0.1)).fit()
    assert len(passes) == 1 and result._fit.design.smooths[0].bases[0].prior
