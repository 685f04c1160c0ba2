"""What the plots of residuals, derivatives, differences and predictions draw."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from statsmodels.tsa.stattools import acf

import splinenet as sn
from tests.postestimation.samples import DATA


def draw_panel(plot, *arguments, **options):
    ax = Figure().add_subplot()
    plot(*arguments, ax=ax, **options)
    return ax


def list_curves(ax):
    return [
        line for line in ax.lines if line.get_linestyle() != "None" and len(line.get_xdata()) > 2
    ]


def list_points(ax):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == "o"])


def test_partial_residuals_add_the_term(tmp_path):
    res = sn.gam("y ~ s(x) + z", DATA).fit()
    expected = np.column_stack([DATA.x, res.resid + res.predict(which="terms")["s(x)"]])
    res.save(tmp_path / "model")
    for model, data in (res, None), (sn.load(tmp_path / "model"), DATA):
        ax = draw_panel(model.plot, "s(x)", residuals=True, data=data)
        assert list_points(ax) == pytest.approx(expected, abs=0.005)


def test_a_derivative_is_thick_where_its_band_excludes_zero():
    res = sn.gam("y ~ s(z) + x + g", DATA).fit()
    curve, marked = list_curves(draw_panel(res.plot, derivative=1))
    expected = res.effect("s(z)", {"z": curve.get_xdata()}, derivative=1)
    is_nonzero = (expected.lower * expected.upper > 0).tolist()
    assert curve.get_ydata() == pytest.approx(expected.estimate.to_numpy())
    assert np.isfinite(marked.get_ydata()).tolist() == is_nonzero
    assert 0 < sum(is_nonzero) < len(is_nonzero)
    with pytest.raises(sn.OptionError, match="one argument, and x"):
        res.plot(["s(z)", "x"], derivative=1)


def test_levels_have_their_intercepts_and_a_difference():
    res = sn.gam("y ~ s(z, by=g) + g", DATA).fit()
    first, second, _ = list_curves(draw_panel(res.plot, "s(z)"))
    z = first.get_xdata()
    expected = (res.predict({"z": z, "g": "b"}) - res.predict({"z": z, "g": "a"})).to_numpy()
    assert second.get_ydata() - first.get_ydata() == pytest.approx(expected)
    curve = list_curves(draw_panel(res.plot_difference, "s(z)", "b", "a"))[0]
    assert curve.get_ydata() == pytest.approx(expected)


def test_predictions_are_rates_for_the_population():
    formula = "count ~ s(z) + x + g + (1 | unit) + offset(np.log(exposure))"
    res = sn.gam(formula, DATA, family="poisson").fit()
    ax = draw_panel(res.plot_predictions, "z", "g", {"x": 2})
    for level, curve in zip("abc", list_curves(ax), strict=True):
        new = {"z": curve.get_xdata(), "x": 2, "g": level, "unit": -1, "exposure": 1}
        assert curve.get_ydata() == pytest.approx(res.predict(new).to_numpy())
    assert np.isin(list_points(ax)[:, 1].round(9), (DATA["count"] / DATA.exposure).round(9)).all()
    assert "per unit of exposure" in ax.get_ylabel()
    doubled = sn.gam(formula, DATA.assign(exposure=2 * DATA.exposure), family="poisson").fit()
    own, other = (
        list_curves(draw_panel(r.plot, "s(z)", scale="response"))[0] for r in (res, doubled)
    )
    assert other.get_ydata() == pytest.approx(own.get_ydata() / 2, rel=1e-3)


@pytest.mark.parametrize(("x", "by"), [("g", "flag"), ("day", "z"), ("z", None)])
@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("event", "binomial")])
def test_predictions_along_any_kind_of_column(response, family, x, by):
    data = DATA.assign(day=pd.date_range("2020", periods=len(DATA), tz="Asia/Tokyo"))
    res = sn.gam(f"{response} ~ g + flag + day + z", data, family=family).fit()
    ax = draw_panel(res.plot_predictions, x, by)
    means = np.concatenate([line.get_ydata() for line in ax.lines if line.zorder == 3])
    assert len(means) == {"g": 6, "day": 600, "z": 200}[x]
    assert res.fittedvalues.min() <= means.min() < means.max() <= res.fittedvalues.max()


def test_an_outlier_does_not_flatten_a_panel(tmp_path):
    data = DATA.copy()
    data.loc[0, "z"], data.loc[1, "y"] = 9999, 60
    sn.gam("y ~ s(z) + x", data).fit().save(tmp_path / "model")
    res = sn.load(tmp_path / "model")
    for ax in (
        draw_panel(res.plot, "s(z)", residuals=True, data=data),
        draw_panel(res.plot_predictions, "z", data=data),
    ):
        assert ax.get_xlim()[1] < 5 and ax.get_ylim()[1] < 8
        assert "outliers" in ax.get_xlabel()
        assert [len(line.get_xdata()) for line in ax.lines if line.get_gid() == "far"] == [1]


def test_too_many_terms_leave_the_most_important():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(500, 70))).add_prefix("x")
    data["y"] = 3 * data.x69 + 2 * data.x40 + rng.normal(size=500)
    figure = Figure()
    sn.gam("y ~ .", data).fit().plot(ax=figure.subplots(4, 6))
    assert [ax.get_title() for ax in figure.axes[:2]] == ["x69", "x40"]
    assert figure.get_suptitle() == "The 24 most important of 70 terms"


def test_serial_data_has_an_autocorrelation_panel():
    from scipy.signal import lfilter

    y = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=2000))
    data = pd.DataFrame({"t": np.arange(2000), "y": y}).sample(frac=1, random_state=0)
    res, axes = sn.gam("y ~ t + ar(t)", data).fit(), Figure().subplots(5)
    res.plot_diagnostics(ax=axes)
    raw, whitened = ([bar.get_height() for bar in bars] for bars in axes[4].containers)
    expected = acf(res.resid.sort_index(), adjusted=True, nlags=24)[1:]
    assert raw == pytest.approx(expected, abs=0.002)
    assert np.abs(whitened).max() < 0.08
