import io

import dask.dataframe as dd
import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.contour import ContourSet
from matplotlib.path import Path

import splinenet as sn
from splinenet.errors import LimitError, OptionError
from tests.models import fit_model, make_table

TABLE = make_table()


def get_curves(ax):
    return [line for line in ax.lines if len(line.get_xdata()) > 2]


def get_band(ax, x):
    vertices = ax.collections[0].get_paths()[0].vertices
    limits = pd.Series(vertices[:, 1]).groupby(vertices[:, 0]).agg(["min", "max"]).loc[x]
    return limits["min"], limits["max"]


def get_rugs(ax):
    collections = [artist for artist in ax.collections if artist.get_gid() == "rug"]
    return [np.array([tick[0, 0] for tick in artist.get_segments()]) for artist in collections]


def get_titles(figure):
    return [ax.get_title().split("\nat ")[0] for ax in figure.axes]


@pytest.mark.parametrize("scale", ["link", "response"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("curves", ["s(x)", "s(np.log(z))", "s(hour)", "g", "epoch", "flag"]),
        ("times", ["s(date)", "s(date, period=365.25)", "s(wait)"]),
        ("by", ["s(x):g", "s(u):w", "g", "re(firm)"]),
        ("tensors", ["s(x)", "ti(x, z)", *["te(u, w, hour)"] * 3]),
        ("four margins", ["te(x, u, w, date)"] * 4),
        (
            "parametric",
            ["poly(x, 3)", "scale(z)", "C(g, Sum)", "scale(z):C(g, Sum)", "u:w", "g:flag"],
        ),
        ("binomial", ["s(x)", "g"]),
    ],
)
def test_each_term_has_the_expected_panels(name, expected, scale):
    figure = fit_model(name).plot(scale=scale)
    assert get_titles(figure) == expected
    for ax in figure.axes:
        assert ax.has_data()
        assert ax.get_xlabel()
        assert np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all()


@pytest.mark.parametrize("options", [{}, {"simultaneous": True, "alpha": 0.2}])
def test_curve_and_band_match_effect(options):
    res = fit_model("poisson")
    ax = res.plot("s(x)", **options).axes[0]
    x, y = get_curves(ax)[0].get_data()
    expected = res.effect("s(x)", {"x": x}, **options)
    np.testing.assert_allclose([y, *get_band(ax, x)], expected[["estimate", "lower", "upper"]].T)


def test_linear_term_is_centered_at_the_covariate_mean():
    table = TABLE.assign(year=2000 + TABLE.x)
    ax = sn.gam("y ~ year + z", table).fit().plot("year").axes[0]
    x, y = get_curves(ax)[0].get_data()
    ols, distance = smf.ols("y ~ year + z", table).fit(), x - table.year.mean()
    np.testing.assert_allclose(y, ols.params["year"] * distance)
    limits = np.sort(np.outer(ols.conf_int().loc["year"], distance), axis=0)
    np.testing.assert_allclose(get_band(ax, x), limits, rtol=1e-6)


@pytest.mark.parametrize("origin", [0, 2.0**30])
def test_response_scale_fixes_other_covariates_at_their_means(origin):
    table = TABLE.assign(x=TABLE.x.mul(64).round() + origin, z=TABLE.z.mul(64).round() + origin)
    res = sn.gam("events ~ x + z + offset(u)", table, family="poisson").fit()
    ax = res.plot("x", scale="response").axes[0]
    x, y = get_curves(ax)[0].get_data()
    new = pd.DataFrame({"x": x, "z": table.z.mean(), "u": 0.0})  # a rate
    expected = res.get_prediction(new).summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
    np.testing.assert_allclose([y, *get_band(ax, x)], expected.T)


@pytest.mark.parametrize(
    ("formula", "term", "by"),
    [
        ("s(x, by=g)", "s(x):g", "g"),
        ("s(x, by=g) + re(g)", "s(x):g", "g"),
        ("s(x, by=flag)", "s(x):flag", "flag"),
        ("x * g", "x:g", "g"),
    ],
)
def test_response_scale_includes_level_intercepts(formula, term, by):
    res = sn.gam(f"events ~ {formula}", TABLE, family="poisson").fit()
    lines = get_curves(res.plot(term, scale="response").axes[0])
    for level, line in zip(sorted(set(TABLE[by])), lines, strict=True):
        x, y = line.get_data()
        np.testing.assert_allclose(y, res.predict(pd.DataFrame({"x": x, by: level})))


def test_factor_levels_are_plotted_at_their_coefficients():
    ax = sn.gam("y ~ g", TABLE).fit().plot().axes[0]
    ols = smf.ols("y ~ g", TABLE).fit()
    assert [label.get_text() for label in ax.get_yticklabels()] == sorted(set(TABLE.g))
    np.testing.assert_allclose(get_curves(ax)[0].get_xdata(), [0, *ols.params[1:]])
    bars = np.array(ax.collections[0].get_segments())[1:, :, 0]
    np.testing.assert_allclose(bars, ols.conf_int()[1:])


@pytest.mark.parametrize(("level_count", "panel_count"), [(4, 1), (6, 6), (15, 1)])
def test_level_count_determines_the_layout(level_count, panel_count):
    res = sn.gam("y ~ s(x, k=5, by=C(h))", TABLE.assign(h=TABLE.firm % level_count)).fit()
    axes = res.plot("s(x):C(h)").axes
    assert len(axes) == panel_count
    assert len({ax.get_ylim() for ax in axes}) == 1
    assert get_titles(res.plot("s(x):C(h)[2]")) == ["s(x):C(h)[2]"]


def test_rug_preserves_gap_and_outlier_in_large_data():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(0, 1, 50_001), [2.0], rng.uniform(3, 4, 50_000)])
    res = sn.gam("y ~ s(x, k=8)", {"x": x, "y": x + rng.normal(size=len(x))}).fit()
    (ticks,) = get_rugs(res.plot().axes[0])
    np.testing.assert_allclose(ticks[(ticks > 1.01) & (ticks < 2.99)], [2.0], atol=0.01)
    assert get_rugs(res.plot(rug=False).axes[0]) == []


def test_surface_is_masked_outside_the_data_support():
    table = TABLE.assign(v=TABLE.x + TABLE.u)
    ax = sn.gam("y ~ te(x, v)", table).fit().plot().axes[0]
    filled = next(artist for artist in ax.collections if isinstance(artist, ContourSet))
    unmasked = Path.make_compound_path(*filled.get_paths())
    assert np.abs(unmasked.vertices[:, 1] - unmasked.vertices[:, 0]).max() < 2
    inner = table[table.x.between(0.1, 5.9) & table.v.between(-0.5, 6.5)][["x", "v"]]
    assert np.any([path.contains_points(inner) for path in filled.get_paths()], axis=0).all()


def test_dates_and_durations_keep_their_units():
    dates, _, waits = fit_model("times").plot().axes
    limits = get_curves(dates)[0].get_xdata()[[0, -1]]
    assert mdates.num2date(limits) == [TABLE.date.min(), TABLE.date.max()]
    assert (dates.get_xlabel(), waits.get_xlabel()) == ("date", "wait (minutes)")
    assert get_curves(waits)[0].get_xdata()[-1] == pytest.approx(TABLE.wait.max().seconds / 60)


def test_user_labels_are_not_parsed_as_mathtext():
    name, level = r"$\oops$", r"_$\nope{$"
    table = TABLE.rename(columns={"x": name, "y": "$y^$"}).replace({"g": {"_b": level}})
    res = sn.gam(f"`$y^$` ~ s(`{name}`, by=g) + te(`{name}`, u, k=4)", table).fit()
    figure = res.plot()
    figure.savefig(io.BytesIO(), dpi=30)  # each label is invalid mathtext
    res.plot_diagnostics().savefig(io.BytesIO(), dpi=30)
    assert figure.axes[0].get_xlabel() == name
    assert level in [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def test_supplied_axes_are_used_and_not_cleared():
    res = fit_model("binomial")
    figure, axes = plt.subplots(1, 3)
    axes[0].plot([0, 1], [-50, 50])
    assert res.plot(ax=axes) is figure
    assert axes[0].get_ylim()[0] < -50
    assert not axes[2].has_data()
    assert res.plot("s(x)", ax=axes[2]) is figure
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": "s(q)"}, "nearest labels"),
        ({"terms": "Intercept"}, "no term to plot"),
        ({"scale": "mean"}, "'link', 'response'"),
        ({"alpha": 95}, "between 0 and 1"),
        ({"ax": "left"}, "matplotlib Axes"),
        ({"ax": []}, r"2 panels \(s\(x\), g\)"),
    ],
)
def test_invalid_option_leaves_no_open_figure(options, message):
    with pytest.raises(OptionError, match=message):
        fit_model("binomial").plot(**options)
    assert not plt.get_fignums()


def test_too_many_panels_raise_limit_error():
    table = pd.DataFrame(np.random.default_rng(0).random((100, 62))).add_prefix("x")
    res = sn.gam("x0 ~ .", table).fit()
    with pytest.raises(LimitError, match="61 panels"):
        res.plot(res.term_table().index)
    assert len(res.plot(res.term_table().index[:2]).axes) == 2


def test_dask_plots_match_in_memory_plots():
    table = TABLE[["y", "x", "z", "g"]]
    fits = [sn.gam("y ~ s(x) + z + g", data).fit() for data in (table, dd.from_pandas(table, 3))]
    for draw in lambda res: res.plot(scale="response"), sn.Results.plot_diagnostics:
        for pandas_ax, dask_ax in zip(*(draw(res).axes for res in fits), strict=True):
            np.testing.assert_allclose(
                *(get_curves(ax)[0].get_xydata() for ax in (pandas_ax, dask_ax)), 1e-6
            )
            np.testing.assert_array_equal(get_rugs(pandas_ax), get_rugs(dask_ax))
