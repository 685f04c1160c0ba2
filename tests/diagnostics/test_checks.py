import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import splinenet as sn
from splinenet.diagnostics.residuals import compute_residuals
from splinenet.diagnostics.scan import scan_rows
from splinenet.diagnostics.variance import VarianceChecker
from tests.oracles import seeded, simulate_sample


def get_notes(results):
    return " ".join((results.summary().extra_txt or "").split())


def simulate_sine(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 6, row_count)
    labels = [f"id{index}" for index in range(row_count)]
    return pd.DataFrame({"x": x, "y": rng.normal(np.sin(x), 0.3)}, labels)


def simulate_series(row_count, correlation):
    t, noise = np.arange(row_count) / row_count, np.random.default_rng(0).normal(size=row_count)
    return pd.DataFrame(
        {"t": t, "y": np.sin(6 * t) + signal.lfilter([1], [1, -correlation], noise)}
    )


def simulate_panel():
    rng = np.random.default_rng(0)
    person, visit = np.divmod(rng.permutation(600), 10)
    x, intercepts, slopes = rng.uniform(size=60)[person], *rng.normal(size=(2, 60))[:, person]
    columns = {"person": person.astype(str), "visit": visit, "x": x, "slopes": slopes}
    return pd.DataFrame(columns).assign(y=x + intercepts + rng.normal(0, 0.5, 600))


@pytest.mark.parametrize("row_count", [40, 300, 50_000])
def test_outlier_is_named_by_its_label(row_count):
    data = simulate_sine(row_count)
    data.loc["id3", "x"], data.loc["id17", "y"] = np.nan, -999
    notes = get_notes(sn.gam("y ~ s(x)", data).fit())
    assert "outlier at row 'id17', with" in notes
    assert notes.count("Note:") == 1


@seeded
@given(st.sets(st.integers(0, 299), min_size=1, max_size=12))
def test_outliers_do_not_mask_each_other(indices):
    data = simulate_sine(300)
    data.iloc[list(indices), 1] = -999
    rows = sn.gam("y ~ s(x, k=6)", data).fit()._statistics.checks.influential_rows
    assert rows.row_count == len(indices)
    assert set(rows.indices) <= indices


@pytest.mark.parametrize("family", ["poisson", "gamma", "negative_binomial"])
def test_outlier_is_found_in_other_families(family):
    data = simulate_sine(500)
    data["y"] = np.random.default_rng(1).poisson(20 * np.exp(np.sin(data.x))) + 1
    data.loc["id17", "y"] = 9999
    assert " at row 'id17'" in get_notes(sn.gam("y ~ s(x)", data, family=family).fit())


def test_labels_are_escaped_and_never_saved(tmp_path):
    data = simulate_sine(100).rename({"id17": "<b>50%_secret</b>"})
    data.iloc[17, 1] = -999
    results = sn.gam("y ~ s(x)", data).fit()
    assert "&lt;b&gt;50%_secret" in results.summary().as_html()
    assert r"50\%\_secret" in results.summary().as_latex()
    assert get_notes(pickle.loads(pickle.dumps(results))) == get_notes(results)
    results.save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()
    loaded = sn.load(tmp_path / "model")
    assert "outlier at position 17 of the complete rows" in get_notes(loaded)
    pd.testing.assert_frame_equal(loaded.check(), results.check())


def test_dask_frame_gives_the_same_checks():
    data = simulate_series(25_000, 0.3).set_axis(np.arange(25_000) * 2)
    data.loc[10, "t"], data.loc[40_000, "y"] = np.nan, 30
    expected = sn.gam("y ~ s(t, k=8)", data).fit()
    frame = dd.from_pandas(data, npartitions=3)
    actual = sn.gam("y ~ s(t, k=8)", frame).fit()
    assert "outlier at row 40000, with" in get_notes(actual)
    assert get_notes(actual) == get_notes(expected)
    pd.testing.assert_frame_equal(actual.check(), expected.check())
    assert "of partition 2" in get_notes(sn.gam("y ~ s(t, k=8)", frame.clear_divisions()).fit())


def test_residuals_and_scan_equal_dense_least_squares():
    data = simulate_sample(200)
    results = sn.gam("y ~ x + z", data, weights="w").fit()
    fit, source = results._fit, results._training.source
    design = np.c_[np.ones(200), data.x, data.z] * np.sqrt(data.w.to_numpy())[:, None]
    hat = design @ np.linalg.pinv(design)
    pearson = (np.eye(200) - hat) @ (data.y * np.sqrt(data.w)) / results.scale**0.5
    residuals, scan = compute_residuals(fit, source.draw_sample(200)), scan_rows(fit, source)
    np.testing.assert_allclose(residuals.hat_root @ residuals.hat_root.T, hat, atol=1e-12)
    squares = pearson**2 / (1 - hat.diagonal())
    np.testing.assert_allclose(residuals.squares, squares, rtol=1e-9)
    assert scan.candidates[2].tolist() == np.argsort(-squares).tolist()
    assert scan.pair_sums.products == pytest.approx(pearson[1:] @ pearson[:-1])


def test_variance_check_equals_fligner_killeen():
    results = sn.gam("y ~ 1", {"y": np.random.default_rng(0).normal(size=300)}).fit()
    residuals = compute_residuals(results._fit, results._training.source.draw_sample(300))
    bins = np.arange(300) % 3
    check = VarianceChecker(results._fit.family, residuals).check_bins(bins)
    scores = stats.norm.ppf(0.5 + stats.rankdata(results.resid.abs()) / 602)
    statistic = sum(100 * (scores[bins == b].mean() - scores.mean()) ** 2 for b in range(3))
    assert check.pvalue == pytest.approx(stats.chi2.sf(statistic / scores.var(), 2))


@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ x + z"])
def test_heavy_tails_do_not_hide_unequal_variance(formula):
    data = simulate_sample(130)
    data["y"] = data.z + np.random.default_rng(0).standard_t(3, 130) * np.where(
        data.x < 0.2, 0.1, 2
    )
    model = sn.gam(formula, data)
    assert 'cov_type="HC3"' in get_notes(model.fit())
    assert "HC3" not in get_notes(model.fit(cov_type="HC3"))


def test_autocorrelation_is_found_after_a_smooth_has_absorbed_it():
    data = simulate_series(500, 0.8)
    results = sn.gam("y ~ s(t) + ar(t, order=0)", data.sample(frac=1, random_state=0)).fit()
    assert results.edf > 40
    assert not results.check().dependence_ok.item()
    assert 'Add ar(t), or sort the rows by t and fit with cov_type="HAC"' in get_notes(results)
    assert "residuals are correlated" not in get_notes(sn.gam("y ~ s(t)", data).fit(cov_type="HAC"))


def test_autocorrelation_is_found_beside_a_small_basis():
    checks = sn.gam("y ~ s(t, k=5) + ar(t, order=0)", simulate_series(1000, 0.9)).fit().check()
    assert not checks[["basis_ok", "dependence_ok"]].any(axis=None)


@pytest.mark.parametrize("row_count", [300, 200_000])
def test_row_order_is_checked(row_count):
    data = simulate_sine(row_count)
    data["y"] += signal.lfilter([1, 1], 1, np.random.default_rng(1).normal(size=row_count))
    results = sn.gam("y ~ s(x) + I(x > 1)", data).fit()
    assert "adjacent rows are correlated" in get_notes(results)


def test_rows_sorted_by_the_response_are_not_dependent():
    assert not get_notes(sn.gam("y ~ s(x)", simulate_sine(300).sort_values("y")).fit())


def test_group_effects_are_found_after_a_smooth_has_absorbed_them():
    data = simulate_panel()
    model = sn.gam("y ~ s(x)", data)
    assert "among rows with the same x" in get_notes(model.fit())
    assert "residuals are" not in get_notes(model.fit(cov_type="cluster", groups="person"))
    assert "residuals are" not in get_notes(sn.gam("y ~ s(x) + re(person)", data).fit())


def test_factor_without_intercepts_is_checked():
    assert "Add g or re(g)" in get_notes(sn.gam("y ~ s(x) + s(z) + v:g", simulate_sample()).fit())


def test_series_within_levels_are_checked():
    data = simulate_panel().eval("y = y + 0.3 * slopes * visit")
    assert "visit within person" in get_notes(sn.gam("y ~ s(visit) + re(person)", data).fit())


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma"])
def test_notes_are_rare_on_clean_data(family):
    rng, note_count = np.random.default_rng(0), 0
    for _ in range(30):
        x, g = rng.lognormal(size=150), rng.choice(list("abc"), 150, p=[0.7, 0.2, 0.1])
        mean = 0.2 + 0.6 * x / (1 + x)
        draws = rng.normal(mean), rng.binomial(1, mean), rng.poisson(5 * mean), rng.gamma(2, mean)
        y = dict(zip(["gaussian", "binomial", "poisson", "gamma"], draws))[family]
        results = sn.gam("y ~ s(x) + g", {"x": x, "g": g, "y": y}, family=family).fit()
        note_count += "cov_type" in get_notes(results) or "outlier" in get_notes(results)
    assert note_count <= 1
