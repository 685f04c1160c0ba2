import pandas as pd
import pytest

from splinenet.errors import FormulaError, LimitError, SplineNetWarning
from splinenet.formula import MarginSpec, RandomSpec, SmoothSpec
from tests.formula.helpers import make_sample, prepare_sample


def parse_margins(term, data=None, **scope):
    return prepare_sample(f"y ~ {term}", data, scope).encoding.smooths[0].margins


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("s(x)", [MarginSpec("x")]),
        ("s(x, k=-1, bs='bs', by=None)", [MarginSpec("x")]),
        ("s(x, k=3)", [MarginSpec("x", 3, 2)]),
        ("s(x, k=2 * x, degree=1)", [MarginSpec("x", 8, 1)]),
        ("s(np.log( x ), k=12.0, knots='uniform')", [MarginSpec("np.log(x)", 12, 3, "uniform")]),
        ("s(x, knots=np.array([1.6, 1.2]), k=6)", [MarginSpec("x", 6, 3, (1.2, 1.6))]),
        ("s(x, knots=[i / x for i in (5, 6)])", [MarginSpec("x", knots=(1.25, 1.5))]),
        ("s(n, period=24)", [MarginSpec("n", period=24.0)]),
        ("te(x, z, k=c(5, 6))", [MarginSpec("x", 5), MarginSpec("z", 6)]),
        ("ti(x, z, k=5, degree=[1, 2])", [MarginSpec("x", 5, 1), MarginSpec("z", 5, 2)]),
        ("te(x, z, period=(None, 2))", [MarginSpec("x"), MarginSpec("z", period=2.0)]),
        ("te(x, z, knots=[1, 2])", [MarginSpec(key, knots=(1.0, 2.0)) for key in "xz"]),
        (
            "te(x, z, knots=([1.5], 'quantile'))",
            [MarginSpec("x", knots=(1.5,)), MarginSpec("z", knots="quantile")],
        ),
        ("te(x, z, n, t)", [MarginSpec(key) for key in "xznt"]),
        ("s(t, period=7)", [MarginSpec("t", period=7.0)]),
        ("s(t, period='36h')", [MarginSpec("t", period=1.5)]),
        ("s(t, period=pd.Timedelta(weeks=1))", [MarginSpec("t", period=7.0)]),
        ("s(t, period=np.timedelta64(6, 'h'))", [MarginSpec("t", period=0.25)]),
        (
            "s(t, knots=['1970-01-03', pd.Timestamp('1970-01-02 12:00'), 9])",
            [MarginSpec("t", knots=(1.5, 2.0, 9.0))],
        ),
    ],
)
def test_options(term, expected):
    assert list(parse_margins(term, x=4)) == expected


def test_naive_knots_use_the_time_zone_of_the_column():
    data = make_sample().assign(t=lambda frame: frame.t.dt.tz_localize("Etc/GMT-6"))
    assert parse_margins("s(t, knots=['1970-01-02'])", data)[0].knots == (0.75,)
    knots = pd.to_datetime(["1970-01-02"], utc=True)
    assert parse_margins("s(t, knots=knots)", data, knots=knots)[0].knots == (1.0,)


def test_mgcv_random_effect_of_integers_warns():
    with pytest.warns(SplineNetWarning, match=r"random slope.*Write re\(n\)"):
        assert prepare_sample("y ~ s(n, bs='re')").encoding.levels == {"n": (1, 2, 3, 4)}
    for term in "s(n, bs='re')", "s(C(x // 1), bs='re')", "s(b, bs='re')":
        assert (
            len(
                prepare_sample(
                    f"y ~ {term}", make_sample().astype({"n": "category"})
                ).encoding.random_effects
            )
            == 1
        )


def test_terms_and_labels():
    encoding = prepare_sample(
        "y ~ s(x, shape='convex') + s(x,shape='convex') + s(x, by=C(n)) + s(z, by=b)"
        " + s(t) + s(t, period=7) + s(g, bs='re') + re(g) + s(z) - s(z)"
    ).encoding
    assert encoding.smooths[0] == SmoothSpec("s", "s(x)", (MarginSpec("x"),), None, "convex")
    assert [(smooth.label, smooth.by) for smooth in encoding.smooths[1:]] == [
        ("s(x)", "C(n)"),
        ("s(z)", "b"),
        ("s(t)", None),
        ("s(t, period=7)", None),
    ]
    assert encoding.random_effects == (RandomSpec("re(g)", "g"),)
    assert encoding.levels == {"C(n)": (1, 2, 3, 4), "b": (False, True), "g": ("hi", "lo", "mid")}


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("s()", "must name its columns"),
        ("s(x, 10)", "k=10"),
        ("t2(x, z)", r"te\(x, z\)"),
        ("te(x, x)", "same margin twice"),
        ("s(x, bs='cc')", "period="),
        ("te(x, z, bs=c('cr', 'cc'))", "period="),
        ("s(x, bs='tp')", "leave it out"),
        ("s(x, degre=2)", "write degree="),
        ("s(x, foo=2)", "the options are"),
        ("s(x, k=2)", "at least 4"),
        ("s(x, k=5.5)", "whole number"),
        ("s(x, k='5')", "whole number"),
        ("s(x, k=np.inf)", "whole number"),
        ("s(x, k=K)", "'K' is not one of your variables"),
        ("s(x, degree=0)", "at least 1"),
        ("te(x, z, k=(5, 5, 5))", "each of 2 margins"),
        ("s(x, knots=5)", "list of interior knots"),
        ("s(x, knots=[1, 1])", "distinct"),
        ("s(x, knots=[np.nan])", "finite"),
        ("s(x, knots=[1.5], k=9)", "left out or 5"),
        ("s(x, knots=np.quantile(x, [0.5]))", r"data\['name'\]"),
        ("s(x, period=0)", "positive"),
        ("s(x, period='7D')", "finite number"),
        ("s(t, period='7')", "number of days"),
        ("s(t, period='a year')", "number of days"),
        ("s(x, shape='up')", "'increasing'"),
        ("s(x, shape=increasing)", "in quotes"),
        ("te(x, z, shape='convex')", r"only in s\(x\)"),
        ("s(x, shape='convex', period=2)", "without a period"),
        ("s(x, k=5) + s(x, k=6)", "appears twice"),
        ("s(poly(x, 2))", "one column"),
        ("s(x, by=poly(z, 2))", "one column"),
        ("s(x, by=n) + re(n)", r"by=C\(n\)"),
        ("s(z, bs='re')", r"random slope.*Write re\(z\)"),
        ("re(g, h)", "one column"),
    ],
)
def test_invalid_options_raise(term, message):
    with pytest.raises(FormulaError, match=message):
        prepare_sample(f"y ~ {term}")


@pytest.mark.parametrize(
    ("term", "limit"),
    [
        ("s(x, k=10**6)", "10,000"),
        ("te(x, z, n, k=30)", "10,000"),
        ("s(x, k=6000) + s(z, k=6000)", "10,000"),
        ("s(x, knots=range(10**6))", "10,000"),
        ("te(x, z, n, t, b)", "limit is 4"),
        ("s(x, degree=50)", "at most 10"),
    ],
)
def test_limits(term, limit):
    with pytest.raises(LimitError, match=limit):
        prepare_sample(f"y ~ {term}")
