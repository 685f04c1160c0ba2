"""The attributes that have statsmodels' names have its values."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.iolib.summary2 import summary_col

import splinenet as sn
from tests.postestimation.samples import DATA

FAMILIES = sm.families


@pytest.mark.parametrize("terms", ["x + z + g", "0 + g + x", "0 + x + z"])
def test_least_squares(terms):
    res = sn.gam(f"y ~ {terms}", DATA, weights="exposure").fit()
    peer = smf.wls(f"y ~ {terms}", DATA, weights=DATA.exposure).fit()
    for name in "df_model", "rsquared_adj", "fvalue", "f_pvalue", "ssr":
        assert getattr(res, name) == pytest.approx(getattr(peer, name), rel=1e-7, abs=0), name


def test_influence_in_least_squares():
    found = sn.gam("y ~ x + g", DATA).fit().get_influence()
    expected = smf.ols("y ~ x + g", DATA).fit().get_influence()
    frame = found.summary_frame()
    assert frame.to_numpy() == pytest.approx(expected.summary_frame()[list(frame)].to_numpy())
    assert found.cooks_distance[1] == pytest.approx(expected.cooks_distance[1])
    assert found.dffits[1] == pytest.approx(expected.dffits[1])


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("y", FAMILIES.Gaussian()),
        ("event", FAMILIES.Binomial()),
        ("count", FAMILIES.Poisson()),
        ("amount", FAMILIES.Gamma(FAMILIES.links.Log())),
    ],
)
def test_generalized_linear_models(response, family):
    formula, offset = f"{response} ~ np.log(x) + z + g", np.log(DATA.exposure)
    peer = smf.glm(formula, DATA, family=family, offset=offset).fit(tol=1e-13)
    res = sn.gam(formula, DATA, family=family, offset=offset).fit(scale=peer.scale)
    for name in "null_deviance", "llnull", "pearson_chi2", "resid_pearson", "resid_deviance":
        expected = pytest.approx(np.ravel(getattr(peer, name)), rel=1e-5, abs=1e-5)
        assert np.ravel(getattr(res, name)) == expected, name
    leverages = peer.get_hat_matrix_diag(observed=False)
    assert res.get_influence().hat_matrix_diag == pytest.approx(leverages, rel=1e-4)
    found, expected = (r.wald_test("z = 0.3, g[T.c] = 0", scalar=True) for r in (res, peer))
    assert found.distribution == "chi2"
    if response != "amount":  # statsmodels' covariance has the expected information
        assert [found.statistic, found.pvalue] == pytest.approx(
            [expected.statistic, expected.pvalue], rel=1e-4
        )


def test_measures_of_a_smooth():
    res = sn.gam("y ~ s(x) + z", DATA).fit()
    assert res.get_influence().hat_matrix_diag.sum() == pytest.approx(res.edf)
    assert res.rsquared_adj == pytest.approx(1 - res.scale / DATA.y.var(), rel=1e-3)
    assert res.fvalue == pytest.approx((DATA.y.var() * 599 - res.ssr) / (res.edf - 1) / res.scale)
    assert res.f_pvalue < 1e-10
    noise = DATA.assign(y=np.random.default_rng(0).permutation(DATA.y))
    assert sn.gam("y ~ s(x) + z", noise).fit().f_pvalue > 0.01


def test_the_reml_criterion_equals_statsmodels():
    summary = sn.gam("y ~ x + g + (1 | unit)", DATA).fit().summary().as_text()
    found = float(summary.split("REML Criterion:")[1].split()[0])
    peer = smf.mixedlm("y ~ x + g", DATA, groups="unit").fit()
    assert found == pytest.approx(-2 * peer.llf, abs=0.06)


def test_tables_of_several_models():
    data = DATA.assign(**{"a<b": DATA.z})
    fits = [sn.gam(f, data).fit() for f in ("y ~ x + `a<b`", "y ~ s(x) + `a<b` + (1 | unit)")]
    assert f"{fits[1].params.iloc[1]:.4f}" in str(summary_col(fits))
    table = sn.summary_col(fits, stars=True, info_dict={"Rows": lambda res: res.nobs})
    rows = {row[0]: row[1:] for row in table.tables[0].data}
    assert rows["x"] == [f"{fits[0].params['x']:.4f}***", ""]
    assert rows["s(x)"] == ["", f"edf {fits[1].term_table().edf['s(x)']:.1f}***"]
    assert rows["re(unit)"] == ["", "25 levels"] and rows["Rows"] == ["600", "600"]
    assert len(table.tables[0].data) < 20 and "a<b" not in table.as_html()


def test_a_factor_of_many_levels_is_one_row_of_the_table():
    table = sn.summary_col(sn.gam("y ~ g + C(unit)", DATA).fit())
    rows = {row[0]: row[1] for row in table.tables[0].data}
    assert [label for label in rows if "[" in label] == ["g[T.b]", "g[T.c]"]
    assert rows["C(unit)"] == "25 levels"


def test_names_without_a_meaning_are_refused():
    res = sn.gam(["y ~ x", "scale ~ z"], DATA).fit()
    for name in "pearson_chi2", "resid_deviance":
        with pytest.raises(sn.OptionError, match=name):
            getattr(res, name)
    with pytest.raises(sn.OptionError, match="get_influence"):
        res.get_influence()
