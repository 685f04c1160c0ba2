import numpy as np
import pytest
from scipy import stats
from statsmodels.datasets import star98

import splinenet as sn
from splinenet.inference.adaptive import compute_joint_pvalue
from tests.inference import oracle
from tests.oracles import compute_row_kronecker, make_uniform_basis

FORMULA = "y ~ s(x, k=9, knots='uniform') + s(z, k=6, knots='uniform') + g"


def assert_is_f_test(actual, expected):
    ratio, df, pvalue = expected
    assert actual.df == df
    assert actual.statistic == pytest.approx((df * ratio - df) / np.sqrt(2 * df), rel=1e-7)
    assert actual.pvalue == pytest.approx(pvalue, rel=1e-6, abs=0)


@pytest.mark.parametrize("method", ["reml", "gcv", "ls"])
def test_each_null_matches_the_dense_f_test_for_every_method(frame, method):
    res, y = sn.gam(FORMULA, frame).fit(method), frame.y.to_numpy()
    x, z, g = (
        make_uniform_basis(frame.x, 9),
        make_uniform_basis(frame.z, 6),
        oracle.make_dummies(frame.g),
    )
    nulls = {
        (None, "zero"): [],
        (None, "constant"): [np.ones(len(y))],
        (None, "linear"): [g, frame.x, frame.z],
        ("s(z)", "zero"): [g, x],
        ("s(z)", "constant"): [g, x],
        ("s(x)", "linear"): [g, z, frame.x],
    }
    for (term, null), columns in nulls.items():
        assert_is_f_test(
            res.minimax_test(term, null=null), oracle.compute_f_test(y, columns, [x, z, g])
        )


def test_weighted_linear_null_of_a_tensor_is_a_plane(frame):
    res = sn.gam(
        "y ~ te(u, v, k=5, knots='uniform')", frame.assign(y=frame.y * frame.w**-0.5), weights="w"
    ).fit()
    sqrt_weights = np.sqrt(frame.w.to_numpy())
    columns = (
        compute_row_kronecker([make_uniform_basis(frame.u, 5), make_uniform_basis(frame.v, 5)])
        * sqrt_weights[:, None]
    )
    expected = oracle.compute_f_test(
        frame.y.to_numpy(),
        [sqrt_weights, sqrt_weights * frame.u, sqrt_weights * frame.v],
        [columns],
    )
    assert_is_f_test(res.minimax_test("te(u,v)", null="linear"), expected)


def test_varying_coefficient_distinguishes_zero_and_constant_nulls(frame):
    res = sn.gam("y ~ s(z, by=x, k=5, knots='uniform')", frame).fit()
    intercept, columns = (
        np.ones(len(frame)),
        make_uniform_basis(frame.z, 5) * frame.x.to_numpy()[:, None],
    )
    for null, null_columns in {"zero": [intercept], "constant": [intercept, frame.x]}.items():
        expected = oracle.compute_f_test(frame.y.to_numpy(), null_columns, [columns])
        assert_is_f_test(res.minimax_test("s(z)", null=null), expected)


def test_shape_constraint_does_not_affect_the_projection(frame):
    res = sn.gam("y ~ s(x, k=7, knots='uniform', shape='increasing')", frame).fit()
    expected = oracle.compute_f_test(
        frame.y.to_numpy(), [np.ones(400)], [make_uniform_basis(frame.x, 7)]
    )
    assert_is_f_test(res.minimax_test("s(x)"), expected)


@pytest.mark.parametrize("options", [{}, {"method": "ls", "tune_for": "estimation"}])
@pytest.mark.parametrize(
    ("term", "smoothness", "df"),
    [("s(x)", 2, 6), ("s(x)", 1, 13), ("s(x, period=1)", 2, 3), ("te(x, z)", 2, 48)],
)
def test_default_resolution_follows_the_testing_rate(frame, options, term, smoothness, df):
    res = sn.gam(f"y ~ {term}", frame).fit(**options)
    assert res.minimax_test(null="constant", smoothness=smoothness).df == df


def test_empty_knot_intervals_preserve_the_coarse_basis(frame):
    gapped = frame[(frame.z < 0.2) | (frame.z > 0.8)]
    model = sn.gam("y ~ s(z, knots='uniform')", gapped)
    with pytest.warns(sn.SplineNetWarning, match="cannot separate"):
        res = model.fit("ls", smoothness=0.5)
    expected = oracle.compute_f_test(
        gapped.y.to_numpy(), [np.ones(len(gapped))], [make_uniform_basis(gapped.z, 7)]
    )
    assert_is_f_test(res.minimax_test("s(z)"), expected)


def test_only_the_adaptive_test_detects_high_frequency_signal(frame):
    res = sn.gam("y ~ s(x) + s(z)", frame.assign(y=frame.y + 0.4 * np.sin(80 * frame.z))).fit("ls")
    adaptive = res.minimax_test("s(z)", adaptive=True)
    assert adaptive.pvalue < 1e-4 < 0.05 < res.minimax_test("s(z)").pvalue
    assert adaptive.df > 80 / np.pi


@pytest.mark.parametrize("df_resid", [160, np.inf])
def test_the_joint_p_value_is_uniform_under_the_null(df_resid):
    ranks = np.array([3, 4, 6, 12, 34])
    rng = np.random.default_rng(1)
    sums = (rng.normal(size=(500, 34)) ** 2).cumsum(axis=1)[:, ranks - 1]
    pvalues = stats.chi2.sf(sums, ranks)
    if df_resid < np.inf:
        residual_sums, df = (
            sums[:, -1:] - sums + rng.chisquare(df_resid, (500, 1)),
            df_resid + 34 - ranks,
        )
        pvalues = stats.f.sf(sums / ranks / (residual_sums / df), ranks, df)
    joint = [compute_joint_pvalue(list(row), list(ranks), df_resid) for row in pvalues]
    assert stats.kstest(joint, "uniform").pvalue > 0.01
    assert 1e-9 < compute_joint_pvalue([0.5, 0.5, 1e-9, 0.5, 0.5], list(ranks), df_resid) < 6e-9


def test_covariate_outlier_does_not_mask_a_nonlinear_effect(frame):
    data = frame.assign(x=frame.x.where(frame.index > 0, 1e4), y=np.cos(9 * frame.x) + frame.z)
    res = sn.gam("y ~ s(x)", data).fit()
    assert res.minimax_test("s(x)", null="linear", adaptive=True).pvalue < 1e-20
    assert res.term_table().pvalue["s(x)"] < 1e-20


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [("g", {}, "not a smooth"), ("s(q)", {}, "nearest"), (None, {"null": "flat"}, "one of")],
)
def test_invalid_term_or_null_is_rejected(frame, term, options, message):
    with pytest.raises(sn.SplineNetError, match=message):
        sn.gam(FORMULA, frame).fit().minimax_test(term, **options)


def test_dominant_weight_does_not_mask_a_strong_signal():
    data = star98.load_pandas().data.eval("pupils = NABOVE + NBELOW")  # one very large weight
    formula = "I(NABOVE / pupils) ~ s(LOWINC) + s(PERSPENK) + te(AVSALK, AVYRSEXP)"
    res = sn.gam(formula, data, family="binomial", weights="pupils").fit()
    assert res.rsquared > 0.8
    assert res.minimax_test(null="constant").pvalue < 1e-6
