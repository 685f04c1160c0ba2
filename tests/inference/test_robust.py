import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import splinenet as sn
from splinenet.data import source
from splinenet.inference import clusters
from tests.inference import oracle

OPTIONS = {"cluster": {"groups": "id"}, "HAC": {"maxlags": 5}}


def compute_covariances(model, reference, frame, cov_type, **options):
    keywords = {"groups": frame.id} if cov_type == "cluster" else OPTIONS.get(cov_type)
    actual = model.fit(cov_type=cov_type, **OPTIONS.get(cov_type, {}))
    expected = reference.fit(cov_type=cov_type, cov_kwds=keywords, **options).cov_params()
    return actual.cov_params().loc[expected.index, expected.index], expected


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3", "cluster", "HAC"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_parametric_model_covariances_match_statsmodels(frame, cov_type, weights):
    reference = smf.wls("y ~ x + z + g", frame, weights=frame.w if weights else 1.0)
    actual, expected = compute_covariances(
        sn.gam("y ~ x + z + g", frame, weights=weights), reference, frame, cov_type
    )
    assert_allclose(actual, expected, rtol=1e-8)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("cov_type", ["HC0", "cluster", "HAC"])
@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("flag", sm.families.Binomial()),
        ("flag", sm.families.Binomial(sm.families.links.Probit())),
        ("count", sm.families.Poisson()),
        ("count", sm.families.NegativeBinomial(alpha=0.3)),
        ("count", sm.families.Tweedie(var_power=1.5)),
        ("amount", sm.families.Gamma(sm.families.links.Log())),
    ],
)
def test_glm_sandwich_matches_statsmodels(frame, response, family, cov_type):
    formula = f"{response} ~ x + g"
    model = sn.gam(formula, frame, family=family, weights="w")
    reference = smf.glm(formula, frame, family=family, var_weights=frame.w)
    actual, expected = compute_covariances(
        model, reference, frame, cov_type, tol=1e-13, tol_criterion="params"
    )
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-6 * expected.to_numpy().max())


def test_glm_hc3_applies_the_leverage_correction(frame):
    reference = smf.glm("count ~ x + z", frame, family=sm.families.Poisson()).fit(tol=1e-13)
    scores = (
        reference.model.score_obs(reference.params) / (1 - reference.get_hat_matrix_diag())[:, None]
    )
    bread = reference.cov_params().to_numpy()
    actual = sn.gam("count ~ x + z", frame, family="poisson").fit(cov_type="HC3")
    assert_allclose(actual.cov_params(), bread @ scores.T @ scores @ bread, rtol=1e-6)


@pytest.mark.parametrize("method", ["reml", "ls"])
def test_smooth_sandwich_includes_the_bias_term(frame, method):
    model = sn.gam("y ~ s(x) + s(z)", frame)
    nonrobust, robust = model.fit(method), model.fit(method, cov_type="HC3")
    columns = oracle.build_design(nonrobust, frame)
    hat = columns @ nonrobust.cov_params().to_numpy() @ columns.T / nonrobust.scale
    squares = (nonrobust.resid.to_numpy() / (1 - hat.diagonal())) ** 2
    expected = hat**2 @ squares + nonrobust.scale * (hat - hat @ hat).diagonal()
    variances = np.vecdot(columns @ robust.cov_params().to_numpy(), columns)
    assert_allclose(variances, expected, rtol=1e-7)


@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(st.sets(st.integers(1, 399), max_size=6), st.integers(0, 60))
def test_covariance_is_invariant_to_chunk_boundaries_and_pass_count(frame, boundaries, maxlags):
    model = sn.gam("y ~ s(x, k=6) + g", frame)
    options = [{"cov_type": "HAC", "maxlags": maxlags}, {"cov_type": "cluster", "groups": "id"}]
    expected = [model.fit("ls", **fit_options).bse for fit_options in options]
    chunks = [slice(*ends) for ends in pairwise([0, *sorted(boundaries), 400])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "split_rows", lambda *_: chunks)
        patch.setattr(clusters, "_MAX_PASS_SIZE", 1)
        for fit_options, expected_bse in zip(options, expected):
            assert_allclose(model.fit("ls", **fit_options).bse, expected_bse, rtol=1e-8)


def test_peak_memory_is_bounded_with_many_clusters(monkeypatch):
    monkeypatch.setattr(clusters, "_MAX_PASS_SIZE", 200_000)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 60_000))
    model = sn.gam("y ~ s(x, k=100)", {"x": x, "y": y})
    expected = model.fit(cov_type="HC1").bse
    tracemalloc.start()
    actual = model.fit(cov_type="cluster", groups=rng.permutation(len(x))).bse
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(actual, expected, rtol=1e-7)
    assert peak < 8 * len(x) * 100 / 3


def test_intervals_and_tests_use_the_robust_covariance(frame):
    # Duplicated rows add no information; only the clustered covariance accounts for that.
    duplicated = frame.loc[frame.index.repeat(9)]
    model = sn.gam("y ~ s(x, k=8) + s(z, k=5) + g", duplicated)
    original = sn.gam("y ~ s(x, k=8) + s(z, k=5) + g", frame).fit("ls", cov_type="HC1")
    nonrobust, robust = (
        model.fit("ls"),
        model.fit("ls", cov_type="cluster", groups=duplicated.index),
    )
    assert nonrobust.term_table().pvalue["s(z)"] < 0.01
    assert_allclose(robust.term_table().statistic, original.term_table().statistic, rtol=0.06)
    assert_allclose(robust.effect("s(x)").se, original.effect("s(x)").se, rtol=0.25)
    assert robust.minimax_test("s(z)").pvalue == pytest.approx(
        original.minimax_test("s(z)").pvalue, abs=0.05
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "HC9"}, "must be one of"),
        ({"cov_type": "cluster"}, "groups="),
        ({"groups": "id"}, "groups="),
        ({"maxlags": 3}, "belongs to"),
        ({"cov_type": "HAC", "maxlags": -1}, "whole number"),
        ({"cov_type": "HAC", "maxlags": 2.5}, "whole number"),
        ({"cov_type": "cluster", "groups": np.zeros(400)}, "two groups"),
    ],
)
def test_invalid_covariance_options_are_rejected(frame, options, message):
    with pytest.raises(sn.SplineNetError, match=message):
        sn.gam("y ~ x", frame).fit(**options)
