"""Bell and McCaffrey's corrections, against their definition in dense matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import splinenet as sn
from splinenet.inference import leverage, small_sample
from tests.oracles import seeded

CLUSTERED = {"cov_type": "cluster", "groups": "firm"}


def make_panel(firm_count=30, period_count=6, seed=0):
    """Return noise y, a log-normal x, and arms of 3, 3, 12 and the remaining firms."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firm_count * period_count), period_count)
    data = pd.DataFrame({"firm": firm, "year": year, "x": rng.lognormal(size=len(firm))})
    data["arm"] = np.array(list("abcd"))[np.digitize(firm, [3, 6, 18])]
    data["y"] = rng.normal(size=firm_count)[firm] + rng.normal(size=len(firm))
    return data


def compute_cr2(columns, y, groups, contrast):
    """Return the CR2 standard error of a contrast, and Bell and McCaffrey's degrees of freedom."""
    inverse = np.linalg.pinv(columns)
    residual_maker, vectors = np.eye(len(y)) - columns @ inverse, []
    for group in np.unique(groups):
        rows = groups == group
        values, axes = np.linalg.eigh(residual_maker[np.ix_(rows, rows)])
        root = axes * np.where(values > 1e-10, values, np.inf) ** -0.5 @ axes.T
        vectors.append(residual_maker[:, rows] @ root @ (contrast @ inverse)[rows])
    gram = np.inner(vectors, vectors)
    return np.linalg.norm(np.dot(vectors, y)), gram.trace() ** 2 / np.sum(gram**2)


def get_reference(test):
    """Return the corrected standard error and the degrees of freedom behind a `t_test`."""
    margin = np.diff(test.conf_int()).item() / 2
    return margin / stats.t.ppf(0.975, test.df_denom), test.df_denom


@pytest.fixture
def plain_bell_mccaffrey(monkeypatch):
    monkeypatch.setattr(small_sample, "_MAX_SHRINKAGE", 0.0)
    monkeypatch.setattr(small_sample, "_correct_for_dominant_units", lambda dfs, _: dfs)


@pytest.mark.usefixtures("plain_bell_mccaffrey")
@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
def test_row_tests_use_hc2_with_bell_mccaffrey_df(cov_type):
    data = make_panel()
    columns = np.column_stack([np.ones(len(data)), data.x])
    error, df = compute_cr2(columns, data.y, data.index, np.array([0, 1]))
    actual = get_reference(sn.gam("y ~ x", data).fit(cov_type=cov_type).t_test("x"))
    assert actual[0] == pytest.approx(error, rel=1e-8)
    assert actual[1] == pytest.approx(df, rel=0.05)  # the correlation of residuals is approximated
    assert df < len(data) / 5


@pytest.mark.usefixtures("plain_bell_mccaffrey")
@pytest.mark.parametrize(
    "contrast", [[1, 0, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, -1]]
)
def test_cluster_contrasts_match_cr2(contrast):
    data = make_panel()
    columns = pd.get_dummies(data.arm, dtype=float).assign(a=1.0).to_numpy()
    error, df = compute_cr2(columns, data.y, data.firm.to_numpy(), np.array(contrast))
    actual = get_reference(sn.gam("y ~ arm", data).fit(**CLUSTERED).t_test(contrast))
    assert actual[0] == pytest.approx(error, rel=1e-8)
    assert actual[1] == pytest.approx(df, rel=0.02)


@pytest.mark.usefixtures("plain_bell_mccaffrey")
def test_difference_in_differences_matches_cr2():
    data = make_panel().assign(treated=lambda d: 1.0 * ((d.firm < 4) & (d.year > 2)))
    dummies = [pd.get_dummies(data[name], dtype=float) for name in ("firm", "year")]
    columns = np.column_stack([data.treated, *dummies])
    error, df = compute_cr2(columns, data.y, data.firm.to_numpy(), np.eye(37)[0])
    res = sn.gam("y ~ treated + C(firm) + C(year)", data).fit(**CLUSTERED)
    assert_allclose(get_reference(res.t_test("treated")), [error, df], rtol=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_dominant_clusters_give_nearly_the_exact_level(seed, monkeypatch):
    monkeypatch.setattr(small_sample, "_MAX_SHRINKAGE", 0.0)
    data = make_panel(20, 2, seed).assign(x=lambda d: d.x.to_numpy()[d.firm])
    columns = np.column_stack([np.ones(len(data)), data.x])
    inverse = np.linalg.pinv(columns)
    residual_maker = np.eye(len(data)) - columns @ inverse
    vectors = (residual_maker * inverse[1]).reshape(-1, 20, 2).sum(axis=2)
    vectors /= np.sqrt(2 * residual_maker.diagonal()[::2] - 1)  # CR2, for rows that share x
    weights = np.linalg.eigvalsh(vectors.T @ vectors) / (inverse[1] @ inverse[1])
    variances = np.random.default_rng(0).chisquare(1, (20_000, 20)) @ weights
    dfs = sn.gam("y ~ x", data).fit(**CLUSTERED).t_test("x").df_denom, 1 / (weights @ weights)
    level, satterthwaite_level = (
        2 * stats.norm.sf(stats.t.ppf(0.975, df) * np.sqrt(variances)).mean() for df in dfs
    )
    assert abs(level - 0.05) < abs(satterthwaite_level - 0.05)


@seeded
@given(
    st.integers(0, 1000),
    st.sampled_from([{"cov_type": "HC0"}, {"cov_type": "HAC"}, CLUSTERED]),
    st.floats(1e-6, 1e6),
)
def test_all_tests_of_a_coefficient_agree_in_any_units(seed, options, unit):
    data = make_panel(seed=seed)
    res = sn.gam("y ~ x + arm", data).fit(**options)
    rescaled = sn.gam("y ~ x + arm", data.assign(x=data.x * unit, y=data.y / unit)).fit(**options)
    pvalue = res.pvalues["x"]
    others = res.t_test("2 * x").pvalue, res.f_test("x").pvalue, res.term_table().pvalue["x"]
    assert_allclose([*others, rescaled.pvalues["x"]], pvalue, rtol=1e-6)
    assert np.abs(res.conf_int(pvalue).loc["x"]).min() < 1e-6 * res.bse["x"]
    assert_allclose(res.t_test("x").conf_int()[0], res.conf_int().loc["x"])
    assert_allclose(rescaled.term_table().pvalue, res.term_table().pvalue, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "name"),
    [
        ("y ~ x + C(firm)", CLUSTERED, "C(firm)[T.1]"),
        ("y ~ x + I(firm == 0)", CLUSTERED, "I(firm == 0)"),
        ("y ~ x + single", {"cov_type": "HC3"}, "single"),
        ("y ~ x + single", {"cov_type": "HAC"}, "single"),
        ("y ~ x + single", {"cov_type": "cluster", "groups": ["firm", "year"]}, "single"),
    ],
)
def test_sandwich_without_information_gives_no_test(formula, options, name):
    data = make_panel().assign(single=lambda d: 1.0 * (d.index == 7))
    res = sn.gam(formula, data).fit(**options)
    row = 1.0 * (res.params.index == name)
    assert row.any() and np.isnan(res.pvalues[name]) and res.conf_int().loc[name].isna().all()
    assert np.isnan([res.t_test(row).pvalue, res.f_test(row).pvalue]).all()
    assert res.term_table().pvalue.isna().to_dict() == {"x": False, formula[8:]: True}
    assert "the sandwich has no information" in " ".join(str(res.summary()).split())


def test_two_clusters_give_no_test():
    res = sn.gam("y ~ x + firm", make_panel(2, 50)).fit(**CLUSTERED)
    assert res.pvalues.isna().all() and np.isnan(res.t_test("x + firm").pvalue)


def test_contrast_is_tested_when_only_the_reference_level_has_one_row():
    data = make_panel().assign(arm=lambda d: d.arm.where(d.index > 0, "_"))
    res = sn.gam("y ~ arm", data).fit(cov_type="HC1")
    expected = sn.gam("y ~ arm", data[1:]).fit(cov_type="HC1").t_test("arm[T.c] = arm[T.d]")
    assert res.pvalues.isna().all()
    assert res.t_test("arm[T.c] = arm[T.d]").pvalue == pytest.approx(expected.pvalue, rel=0.02)


def test_separated_level_is_not_significant():
    data = make_panel().assign(y=lambda d: 1.0 * ((d.y > 0) & (d.arm != "b")))
    with pytest.warns(sn.SplineNetWarning, match="Separation"):
        res = sn.gam("y ~ arm", data, family="binomial").fit(cov_type="HC1")
    assert res.pvalues["arm[T.b]"] > 0.5
    assert res.t_test("arm[T.b] = arm[T.c]").pvalue > 0.5


@pytest.mark.parametrize("options", [{"cov_type": "HC1"}, {"cov_type": "HAC"}, CLUSTERED])
def test_leverage_sample_gives_nearly_the_exact_intervals(monkeypatch, options):
    data = make_panel(30, 400).assign(x=lambda d: d.x**2, single=lambda d: 1.0 * (d.index == 7))
    model = sn.gam("y ~ x + arm + single", data)
    expected = model.fit(**options).conf_int()
    monkeypatch.setattr(leverage, "SAMPLE_SIZE", 4000)
    actual = model.fit(**options).conf_int()
    assert not actual.equals(expected)
    assert_allclose(np.diff(actual), np.diff(expected), rtol=0.1)


def test_overdispersed_counts_are_tested_with_a_sandwich_by_default():
    rng, data = np.random.default_rng(0), make_panel(100)
    data["y"] = rng.negative_binomial(0.5, 0.5 / (0.5 + data.x))
    model = sn.gam("y ~ np.log(x) + year", data, family="poisson")
    default, robust = model.fit(), model.fit(cov_type="HC3")
    assert_allclose(default.conf_int(), robust.conf_int())
    assert_allclose(
        default.t_test("year + Intercept").pvalue, robust.t_test("year + Intercept").pvalue
    )
    assert default.bse.iloc[1] < 0.9 * robust.bse.iloc[1]


def test_level_with_only_zeros_is_not_overwhelming_evidence():
    rng = np.random.default_rng(0)
    y = rng.exponential(size=600) * (rng.random(600) < 0.25) * (np.arange(600) >= 10)
    data = {"y": y, "g": np.where(np.arange(600) < 10, "c", rng.choice(["a", "b"], 600))}
    res = sn.gam("y ~ g", data).fit(cov_type="HC1")
    assert abs(res.tvalues["g[T.c]"]) > 5
    assert min(res.pvalues["g[T.c]"], res.f_test("g[T.b], g[T.c]").pvalue) > 0.01


def test_default_fit_uses_the_dispersion_for_a_level_with_one_row():
    data = make_panel().assign(single=lambda d: 1.0 * (d.index == 7))
    data["y"] = 1 + np.random.default_rng(0).negative_binomial(0.5, 0.1, len(data))
    res = sn.gam("y ~ single", data, family="poisson").fit()
    expected = 2 * stats.t.sf(abs(res.tvalues["single"]), res.df_resid)
    assert res.pvalues["single"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{}, CLUSTERED, {"cov_type": "cluster", "groups": ["firm", "year"]}]
)
def test_loaded_and_unpickled_models_give_the_same_tests(options, tmp_path):
    data = make_panel().assign(y=lambda d: np.ceil(np.exp(d.y)), single=lambda d: d.index == 7)
    res = sn.gam("y ~ x + arm + single", data, family="poisson").fit(**options)
    unpickled = pickle.loads(pickle.dumps(res))
    res.save(tmp_path / "model")
    hypothesis = "arm[T.b] = arm[T.c], x"
    for other in sn.load(tmp_path / "model"), unpickled:
        assert str(other.summary()) == str(res.summary())
        assert_allclose(other.t_test(hypothesis).conf_int(), res.t_test(hypothesis).conf_int())
        assert other.f_test(hypothesis).pvalue == pytest.approx(res.f_test(hypothesis).pvalue)
