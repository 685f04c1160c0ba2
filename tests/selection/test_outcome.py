"""The formula, fit, repr and plot of a `Selection`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import splinenet as sn

ROW_COUNT = 300


@pytest.fixture
def frame():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.random((ROW_COUNT, 50))).add_prefix("x")
    frame["age"], frame["sex"] = rng.uniform(20, 80, ROW_COUNT), rng.choice(["f", "m"], ROW_COUNT)
    frame["flag"], frame["site"] = rng.integers(0, 2, ROW_COUNT), rng.choice(list("abc"), ROW_COUNT)
    signal = 3 * np.sin(6 * frame.x3) + 2 * frame.flag + (frame.site == "b") + frame.age / 30
    return frame.assign(y=signal + rng.normal(0, 0.3, ROW_COUNT))


def test_fit_equals_gam_of_the_formula(frame):
    frame.loc[[0, 1], "x3"] = frame.loc[[2, 3], "x9"] = np.nan
    selection = sn.select("y ~ s(age) + sex + .", frame)
    assert selection.formula == "y ~ s(age) + sex + s(x3) + flag + site"
    for method in ["reml", "ls"]:
        fit, unadjusted = selection.fit(method), sn.gam(selection.formula, frame).fit(method)
        assert fit.nobs == ROW_COUNT - 2
        pd.testing.assert_series_equal(fit.predict(frame), unadjusted.predict(frame))
    assert selection.fit()._fit.candidate_counts == dict.fromkeys(["s(x3)", "flag", "site"], 52)


@pytest.mark.parametrize(
    "names",
    [
        ("net income", "a.b", "größe [m]"),
        ("s", "C", "te"),
        ("a`b", "class", "1"),
        ("<b>x</b>", "50%_a&b", r"$\nope$"),
        ("y ~ 1", ".", "x3 + x4"),
        (7, 8, 9),
    ],
)
def test_special_column_names_in_fit_and_plot(frame, names):
    renamed = frame.rename(columns=dict(zip(["x3", "flag", "site"], names)))
    selection = sn.select("y ~ age + .", renamed)
    assert selection.selected == list(map(str, names))
    fit = selection.fit()
    expected = sn.gam("y ~ age + s(x3) + flag + site", frame).fit().fittedvalues
    np.testing.assert_allclose(fit.predict(renamed), expected, atol=1e-6)
    assert len(fit._fit.candidate_counts) == 3
    figure = selection.plot(Figure().add_subplot())
    figure.draw_without_rendering()
    assert [
        label.get_text() for label in figure.axes[0].get_xticklabels()[1:4]
    ] == selection.selected


def test_column_that_is_binary_on_the_complete_rows_is_not_smoothed(frame):
    frame.loc[0, ["flag", "x3"]] = 2, np.nan
    assert sn.select("y ~ age + .", frame).formula == "y ~ age + s(x3) + flag + site"


def test_fit_uses_a_snapshot_of_data_and_variables(frame):
    size = 5
    selection = sn.select("y ~ s(age, k=size) + .", frame)
    before = selection.fit().params
    size, frame["x3"] = size + 2, 0.0
    pd.testing.assert_series_equal(selection.fit().params, before)
    assert before.index.str.startswith("s(age)").sum() == 5


def test_binary_text_response(frame):
    rng = np.random.default_rng(0)
    frame["y"] = np.where(rng.logistic(size=ROW_COUNT) < 3 * np.sin(6 * frame.x3), "yes", "no")
    selection = sn.select("y ~ .", frame)
    assert selection.selected == ["x3"]
    assert selection.fit(family="binomial").predict({"x3": [0.25, 0.75]}).round().tolist() == [1, 0]


def test_at_selects_any_step(frame):
    selection = sn.select("y ~ .", frame)
    assert selection.at(6).selected == selection.path["column"][1:7].tolist()
    assert selection.at(0).fit().params.tolist() == pytest.approx([frame.y.mean()])
    for step in [-1, 99, 1.5]:
        with pytest.raises(sn.SplineNetError, match="from 0 to 14"):
            selection.at(step)


def test_repr_reports_candidates_and_selected_step(frame):
    frame.loc[0, "y"] = np.nan
    text = repr(sn.select("y ~ age + .", frame.assign(one=1)))
    assert text.splitlines()[:4] == [
        "Selected 3 of 53 candidates by ebic, on 299 rows",
        "y ~ age + s(x3) + flag + site",
        "Rows dropped for a missing response or kept term: 1",
        "Candidates skipped: 1 constant",
    ]
    assert next(line for line in text.splitlines() if "chosen" in line).split()[:2] == ["3", "site"]


def test_plot_draws_the_criterion_on_a_new_figure(frame):
    import matplotlib.pyplot as plt

    selection = sn.select("y ~ .", frame)
    figure = selection.plot()
    lines = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}
    plt.close(figure)
    np.testing.assert_array_equal(lines["not selected"], selection.path["criterion"])
    assert len(lines["selected"]) == len(selection.selected) + 1


def test_pickle_round_trip(frame):
    selection = sn.select("y ~ s(np.log(age)) + .", frame)
    pd.testing.assert_series_equal(
        pickle.loads(pickle.dumps(selection)).fit().params, selection.fit().params
    )


@pytest.mark.parametrize("levels", [None, 2, 4])
def test_adjusted_pvalue_of_best_noise_column_is_calibrated(levels):
    pvalues = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.random((150, 1000 if levels != 4 else 100))
        noise = pd.DataFrame(x if levels is None else (levels * x).astype(int)).add_prefix("x")
        noise = noise.astype("category") if levels == 4 else noise
        noise = noise.join(pd.Series(rng.normal(size=150), name="y"))
        best = sn.select("y ~ .", noise).at(1)
        fits = best.fit(), sn.gam(best.formula, noise).fit()
        pvalues.append([fit.term_table()["pvalue"].iloc[-1] for fit in fits])
    corrected, unadjusted = np.less(pvalues, 0.05).sum(axis=0)
    assert corrected <= 3
    assert unadjusted >= 18


def test_real_effects_stay_significant_and_kept_terms_are_not_corrected(frame):
    selection = sn.select("y ~ s(age) + sex + .", frame)
    fit, unadjusted = selection.fit(), sn.gam(selection.formula, frame).fit()
    corrected, uncorrected = fit.term_table()["pvalue"], unadjusted.term_table()["pvalue"]
    assert corrected[["s(x3)", "flag", "site"]].max() < 1e-6
    assert corrected["site"] / uncorrected["site"] == pytest.approx(52)
    assert corrected[["s(age)", "sex"]].equals(uncorrected[["s(age)", "sex"]])
    assert "52 candidates" in str(fit.summary())


def test_fit_converts_to_a_network(frame):
    fit = sn.select("y ~ s(age) + .", frame).fit()
    network = fit.to_network(tol=1e-3)
    np.testing.assert_allclose(network.predict(frame), fit.predict(frame), atol=1e-3)


def test_loaded_fit_keeps_pvalue_adjustment_and_plots(frame, tmp_path):
    fit = sn.select("y ~ age + .", frame).at(4).fit()
    fit.save(tmp_path / "model")
    loaded = sn.load(tmp_path / "model")
    assert len(loaded._fit.candidate_counts) == 4
    pd.testing.assert_frame_equal(loaded.term_table(), fit.term_table())
    axes = Figure().subplots(1, 5)
    assert loaded.plot(ax=axes) is axes[0].figure
    assert any(ax.lines for ax in axes)
