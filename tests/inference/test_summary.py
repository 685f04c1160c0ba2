import subprocess
import sys
import warnings

import numpy as np
import pytest
from statsmodels.iolib.summary import Summary

import splinenet as sn


def get_summary_text(res):
    return " ".join(str(res.summary()).split())


def test_well_specified_fit_has_tables_and_no_notes(frame):
    res = sn.gam("y ~ s(x) + s(z) + g + re(id)", frame).fit()
    text, table, global_test = (
        get_summary_text(res),
        res.term_table(),
        res.minimax_test(null="constant"),
    )
    assert isinstance(res.summary(), Summary)
    assert f"g[T.b] {res.params['g[T.b]']:.4f}" in text
    assert f"s(x) {table.edf['s(x)']:.2f} {table.statistic['s(x)']:.1f} <1e-16" in text
    assert f"df={global_test.df}, p" in text
    assert "std dev" in text
    assert "s(x).1" not in text
    assert "Note" not in text
    assert res.check().filter(like="_ok").all(axis=None)


def test_overview_reports_coding_dropped_rows_and_covariance(frame):
    data = frame.assign(y=np.where(frame.flag, "yes", "no"), z=frame.z.mask(frame.index < 7))
    text = get_summary_text(
        sn.gam("y ~ z", data, family="binomial").fit(cov_type="cluster", groups="id")
    )
    for part in ("Coded as 1: yes", "Rows Dropped: 7", "cluster (25 groups)", "Scale: 1 (fixed)"):
        assert part in text


def test_overdispersion_and_alpha_are_shown(frame):
    data = frame.assign(y=np.random.default_rng(0).negative_binomial(2, 0.3, 400))
    quasi, mixed = (sn.gam("y ~ s(x)", data, family=name).fit() for name in ("poisson", "nb"))
    assert f"Scale: {quasi.scale:.3f}" in get_summary_text(quasi)
    assert "overdispersed" in get_summary_text(quasi)
    assert f"Alpha: {mixed.family.alpha:.4f}" in get_summary_text(mixed)


@pytest.mark.parametrize(
    ("formula", "transform", "column", "note"),
    [
        ("y ~ s(x) + s(z, k=5)", lambda d: {"y": d.y + np.sin(40 * d.z)}, "basis_ok", "too small"),
        ("y ~ s(x) + s(z)", lambda d: {"z": d.x + d.z / 50}, "concurvity_ok", "Concurvity"),
        (
            "y ~ s(x) + s(z)",
            lambda d: {"y": (d.y - np.sin(2 * np.pi * d.x)) * (1 + 4 * d.z)},
            "noise_ok",
            'cov_type="HC3"',
        ),
    ],
)
def test_failed_check_adds_a_note(frame, formula, transform, column, note):
    res = sn.gam(formula, frame.assign(**transform(frame))).fit()
    passed = res.check().filter(like="_ok").loc["s(z)"]
    assert passed.index[~passed].tolist() == [column]
    assert note in get_summary_text(res)


def test_heteroscedasticity_between_levels_is_detected(frame):
    res = sn.gam("y ~ g", frame.assign(y=frame.y * np.where(frame.g == "a", 3, 1))).fit()
    assert "noise level is not constant" in get_summary_text(res)


def test_names_are_escaped(frame):
    levels = frame.g.map({"a": "!", "b": "50%_a&b", "c": "$x$\\"})
    data = frame.assign(g=levels).rename(columns={"x": "<b>x</b>"})
    summary = sn.gam("y ~ s(`<b>x</b>`) + g", data).fit().summary()
    assert "<b>" not in summary._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in summary.as_html()
    assert "$x$" not in summary.as_html()
    assert r"50\%\_a\&b" in summary.as_latex()
    assert r"\$x\$\textbackslash{}" in summary._repr_latex_()
    assert "50%_a&b" in summary.as_csv()


@pytest.mark.parametrize(
    "options", [{}, {"method": "ls"}, {"cov_type": "HC3"}, {"cov_type": "cluster", "groups": "id"}]
)
@pytest.mark.parametrize(
    ("formula", "family", "response"),
    [
        ("s(x) + s(z) + g", "gaussian", lambda d: 0.0),
        ("s(x) + s(z) + re(id)", "gaussian", lambda d: 7.0),
        ("s(x) + s(z) + g", "gaussian", lambda d: 1 + 2 * d.x),
        ("s(x) + z + I(2 * z) + I(0 * z) + s(I(x + 1))", "gaussian", lambda d: d.y),
        ("s(x) + g", "binomial", lambda d: d.x > 0.5),
        ("s(x) + g", "poisson", lambda d: d["count"] * (d.g != "c")),
        ("s(x) + g", "gamma", lambda d: np.exp(d.x)),
    ],
)
def test_degenerate_fit_has_finite_tables(frame, formula, family, response, options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sn.SplineNetWarning)
        res = sn.gam(f"y ~ {formula}", frame.assign(y=response(frame)), family=family).fit(
            **options
        )
    tables = [res.term_table(), res.check(), res.conf_int(), res.tvalues, res.pvalues]
    tables += [
        res.effect("s(x)", simultaneous=True),
        vars(res.minimax_test("s(x)", null="linear")).values(),
    ]
    for table in tables:
        assert np.isfinite(np.array(table if hasattr(table, "shape") else list(table), float)).all()
    assert not {"nan", "inf", "-inf"} & set(get_summary_text(res).split())
    assert "noise level" not in get_summary_text(res) or family == "poisson"
    assert all(
        " ".join(message.split()) in get_summary_text(res) for message in res._fit.warning_messages
    )


def test_rounding_error_is_not_significant_in_a_noise_free_fit(frame):
    res = sn.gam("y ~ s(x) + s(z) + g", frame.assign(y=1 + 2 * frame.x)).fit()
    assert (res.term_table().pvalue < 0.01).to_dict() == {"g": False, "s(x)": True, "s(z)": False}
    assert res.minimax_test("s(x)", null="linear").pvalue == 1


def test_summary_does_not_import_slow_modules():
    script = """
import sys, numpy as np, splinenet as sn
x = np.linspace(0, 1, 99)
str(sn.gam("y ~ s(x)", {"x": x, "y": np.sin(40 * x)}).fit().summary())
print([name for name in ("statsmodels.api", "matplotlib", "scipy.stats") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
