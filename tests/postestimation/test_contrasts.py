"""Contrasts, excluded terms, design matrices, draws and importances, against dense algebra."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import splinenet as sn
from tests.postestimation.samples import DATA, simulate_table

pytestmark = pytest.mark.filterwarnings("ignore:The standard error exceeds")
GRID = pd.DataFrame({"x": np.linspace(0.3, 4, 30), "z": 0.0, "g": "a", "exposure": 1.0})


@pytest.fixture(scope="module")
def counts():
    formula = "count ~ s(x) + g + z + (1 | unit) + offset(np.log(exposure))"
    return sn.gam(formula, DATA, family="poisson").fit()


def test_a_ratio_equals_statsmodels_rate_ratio():
    res = sn.gam("count ~ g + z", DATA, family="poisson").fit(scale=1)
    peer = smf.glm("count ~ g + z", DATA, family=sm.families.Poisson()).fit(tol=1e-12)
    found = res.get_contrast({"g": "b", "z": 1}, {"g": "a", "z": 1}, kind="ratio").iloc[0]
    expected = np.exp([peer.params["g[T.b]"], *peer.conf_int().loc["g[T.b]"]])
    assert found[["estimate", "lower", "upper"]].tolist() == pytest.approx(expected, rel=1e-6)
    assert found.pvalue == pytest.approx(peer.pvalues["g[T.b]"], rel=1e-4)


@pytest.mark.parametrize("kind", ["difference", "ratio"])
def test_contrasts_match_draws(counts, kind):
    reference, options = GRID.iloc[[5]], {"exclude": "re(unit)"}
    found = counts.get_contrast(GRID, reference, kind=kind, **options)
    draws, means = (
        counts.sample_posterior(GRID, 4000, rng=0, **options),
        counts.predict(GRID, **options),
    )
    compare = np.subtract if kind == "difference" else np.divide
    assert found.estimate.tolist() == pytest.approx(compare(means, means[5]).tolist())
    assert found.se.tolist() == pytest.approx(compare(draws, draws[:, [5]]).std(axis=0), rel=0.06)
    assert found.pvalue[5] == 1


def test_a_simultaneous_band_holds_most_draws():
    res = sn.gam("y ~ s(x) + z", DATA).fit()
    for rows in GRID, GRID[::6]:
        band = res.get_contrast(rows, rows[:1], simultaneous=True)
        draws = res.sample_posterior(rows, 4000, rng=0)
        errors = (draws - draws[:, :1] - band.estimate.to_numpy())[:, 1:]
        is_inside = np.abs(errors) <= (band.upper - band.estimate).to_numpy()[1:]
        assert is_inside.all(axis=1).mean() == pytest.approx(0.95, abs=0.015)


def test_an_average_contrast_is_the_marginal_effect():
    res = sn.gam("event ~ s(x) + g * z", DATA, family="binomial").fit(cov_type="HC1")
    expected = res.get_margeff().summary_frame().loc["g[T.b]"].iloc[[0, 1, 4, 5, 3]].tolist()
    for convert in lambda x: x, lambda x: dd.from_pandas(x, 2):
        tables = (convert(DATA.assign(g=level)) for level in "ba")
        found = res.get_contrast(*tables, average=True)
        assert found.iloc[0].tolist() == pytest.approx(expected, rel=1e-6)


def test_missing_rows_are_nan_and_leave_both_averages(counts):
    new = DATA[:6].assign(x=[1, np.nan, 2, 3, 1, 2])
    found = counts.get_contrast(new, DATA[:6])
    assert found.isna().all(axis=1).tolist() == [False, True] + [False] * 4
    average = counts.get_contrast(new, DATA[:6], average=True).estimate[0]
    assert average == pytest.approx(found.estimate.mean())
    assert np.isnan(counts.sample_posterior(new, 2)).all(axis=0).sum() == 1
    lazy = counts.get_contrast(dd.from_pandas(new, 2), DATA[:1]).compute()
    pd.testing.assert_frame_equal(lazy, counts.get_contrast(new, DATA[:1]))


def test_a_contrast_of_levels_has_a_row_for_each():
    res = sn.gam("rating ~ s(x)", DATA, family="multinomial").fit()
    found, probabilities = res.get_contrast(GRID, GRID[:1]), res.predict(GRID)
    expected = probabilities - probabilities.iloc[0]
    assert found.estimate.unstack()[list(expected)].to_numpy() == pytest.approx(expected.to_numpy())
    draws = res.sample_posterior(GRID, 3000, rng=0)
    spread = (draws[:, 9] - draws[:, 0]).std(axis=0)
    assert found.se[9].tolist() == pytest.approx(spread, rel=0.1)
    codes = res.sample_posterior(GRID[:1], 3000, which="response", rng=0)
    assert np.mean(codes == 2) == pytest.approx(draws[:, 0, 2].mean(), abs=0.03)


def test_a_contrast_of_two_levels_of_a_large_factor():
    data = simulate_table(2000).assign(firm=np.arange(2000) % 400)
    res = sn.gam("y ~ z + C(firm)", data).fit()
    found = res.get_contrast({"z": 1, "firm": 7}, {"z": 0, "firm": 9}).iloc[0]
    expected = smf.ols("y ~ z + C(firm)", data).fit().t_test("z + C(firm)[T.7] - C(firm)[T.9]")
    assert [found.estimate, found.se, found.pvalue] == pytest.approx(
        [expected.effect.item(), expected.sd.item(), expected.pvalue.item()]
    )
    without = res.get_prediction({"z": 1.0}, exclude="C(firm)")
    assert without.se == pytest.approx(res.get_prediction({"z": 1.0, "firm": 0}).se)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"kind": "odds"}, sn.OptionError, "kind must be"),
        ({"kind": "ratio", "which": "linear"}, sn.OptionError, "np.exp"),
        ({"kind": "ratio"}, sn.DataError, "positive predictions"),
        ({"reference": GRID[:2]}, sn.DataError, "reference has 2 rows"),
        ({"exclude": "s(q)"}, sn.OptionError, "does not name one term"),
        ({"alpha": 5}, sn.OptionError, "alpha"),
    ],
)
def test_invalid_contrasts_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        sn.gam("y ~ x", DATA).fit().get_contrast(GRID, **{"reference": GRID[:1]} | arguments)


@pytest.mark.parametrize(
    ("label", "columns"),
    [
        ("s(np.log(x))", ["x"]),
        ("re(unit)", ["unit"]),
        ("g:flag", ["flag"]),
        ("year", ["year"]),
        ("Intercept", []),
    ],
)
def test_an_excluded_term_is_zero_and_needs_no_column(label, columns):
    data = DATA.assign(year=1e9 + DATA.exposure)
    res = sn.gam("y ~ s(np.log(x)) + s(z, by=g) + g + g:flag + year + (1 | unit)", data).fit()
    terms, new = res.predict(data, "terms"), data.drop(columns=columns)
    expected = pytest.approx(terms.drop(columns=label).sum(axis=1).tolist(), abs=1e-6)
    assert res.predict(new, exclude=[label]).tolist() == expected
    assert res.predict(exclude=label).tolist() == expected
    assert res.predict(dd.from_pandas(new, 2), exclude=label).compute().tolist() == expected
    assert res.get_prediction(new, exclude=label).predicted.tolist() == expected
    assert (res.get_design_matrix(new, exclude=label) @ res.params).tolist() == expected


def test_excluding_a_random_effect_leaves_the_population(counts):
    found = counts.get_prediction(GRID, exclude="re(unit)").summary_frame()
    unseen = counts.get_prediction(GRID.assign(unit=-1)).summary_frame()
    assert found["mean"].tolist() == pytest.approx(unseen["mean"].tolist())
    assert found.obs_ci_upper.tolist() == unseen.obs_ci_upper.tolist()
    rates = counts.predict(DATA.drop(columns="exposure"), exclude="offset")
    assert rates.tolist() == pytest.approx((counts.fittedvalues / DATA.exposure).tolist())


def test_the_design_matrix_gives_the_linear_predictor(counts):
    new = DATA.assign(z=DATA.z.where(DATA.index != 3))
    found = counts.get_design_matrix(new.drop(columns="exposure")) @ counts.params
    expected = counts.predict(new, "linear") - np.log(new.exposure)
    assert found == pytest.approx(expected.to_numpy(), nan_ok=True)
    res = sn.gam(["y ~ s(x)", "scale ~ z"], DATA).fit()
    found = res.get_design_matrix(which="scale") @ res.params
    assert np.exp(found) == pytest.approx(res.predict(which="scale").to_numpy())


def test_linear_predictions_equal_statsmodels():
    res = sn.gam("event ~ x + g", DATA, family="binomial").fit()
    peer = smf.logit("event ~ x + g", DATA).fit(disp=0, tol=1e-12)
    found, expected = (each.get_prediction(GRID, which="linear") for each in (res, peer))
    pd.testing.assert_frame_equal(found.summary_frame(0.1), expected.summary_frame(0.1), rtol=1e-6)
    found, expected = res.get_prediction(GRID), peer.get_prediction(GRID)
    assert found.se == pytest.approx(expected.se, rel=1e-6)
    assert found.conf_int(alpha=0.1) == pytest.approx(expected.conf_int(alpha=0.1), rel=1e-6)


@pytest.mark.parametrize(("shape", "order", "sign"), [("increasing", 1, 1), ("concave", 2, -1)])
def test_draws_have_the_shape(shape, order, sign):
    data = DATA.assign(y=DATA.y - 0.6 * np.log(DATA.x.clip(1)))
    res = sn.gam(f"y ~ s(x, shape='{shape}') + s(z, shape='increasing')", data).fit()
    draws = res.sample_posterior(GRID, 300, rng=0)
    assert (sign * np.diff(draws, order)).min() > -1e-10
    ratios = draws.std(axis=0) / res.get_prediction(GRID).se
    assert ratios.min() > 0.6 and ratios.max() < 1.3


def test_new_responses_follow_the_prediction_interval():
    res = sn.gam("y ~ s(x) + (1 | unit)", DATA).fit()
    new = pd.DataFrame({"x": [1.0, 1.0], "unit": [1, -1]})
    draws = res.sample_posterior(new, 20_000, which="response", rng=0)
    limits = res.get_prediction(new).conf_int(obs=True)
    assert pytest.approx(limits, abs=0.06) == np.quantile(draws, [0.025, 0.975], axis=0).T
    assert stats.skew(draws) == pytest.approx([0, 0], abs=0.06)


def test_draws_depend_only_on_the_seed(counts, tmp_path):
    counts.save(tmp_path / "model")
    draws = sn.load(tmp_path / "model").sample_posterior(DATA[:9], 5, which="response", rng=3)
    assert draws.tolist() == counts.sample_posterior(DATA[:9], 5, which="response", rng=3).tolist()
    assert draws.shape == (5, 9) and (draws == draws.round()).all()


def test_importances_are_mean_absolute_deviations(counts, tmp_path):
    terms = counts.predict(which="terms").drop(columns="Intercept")
    expected = (terms - terms.mean()).abs().mean().to_dict()
    counts.save(tmp_path / "model")
    assert counts.get_term_importances().to_dict() == pytest.approx(expected)
    found = sn.load(tmp_path / "model").get_term_importances(dd.from_pandas(DATA, 3))
    assert found.to_dict() == pytest.approx(expected)
