"""Any frame and formula give finite results or an error that identifies the invalid input."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import splinenet as sn
from tests.oracles import seeded

DISTRIBUTIONS = {
    "uniform": lambda rng, n: rng.uniform(size=n),
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: np.exp(3 * rng.normal(size=n)),
    "heavy": lambda rng, n: rng.standard_cauchy(n),
    "outlier": lambda rng, n: np.append(rng.uniform(size=n - 1), 1e6),
    "clustered": lambda rng, n: rng.integers(0, 3, n) + 1e-9 * rng.normal(size=n),
    "zeros": lambda rng, n: rng.uniform(size=n) * (rng.uniform(size=n) < 0.2),
    "few": lambda rng, n: rng.integers(0, 4, n).astype("int8"),
    "sorted": lambda rng, n: np.arange(n),
    "epoch": lambda rng, n: 1.7e9 + 1e5 * rng.uniform(size=n),
    "tiny": lambda rng, n: 1e-30 * rng.uniform(size=n),
    "huge": lambda rng, n: 1e30 * rng.normal(size=n),
}
RESPONSES = {
    "gaussian": lambda rng, linear: linear + rng.normal(size=len(linear)),
    "binomial": lambda rng, linear: linear + rng.logistic(size=len(linear)) > 0,
    "poisson": lambda rng, linear: rng.poisson(np.exp(linear)),
    "negative_binomial": lambda rng, linear: rng.negative_binomial(2, 2 / (2 + np.exp(linear))),
    "gamma": lambda rng, linear: rng.gamma(2, np.exp(linear)),
    "inverse_gaussian": lambda rng, linear: rng.wald(np.exp(linear / 4), 3),
}
RESPONSE_TRANSFORMS = {
    "none": lambda y: y,
    "constant": lambda y: np.ones(len(y)),
    "zero": lambda y: 0 * y,
    "one nonzero": lambda y: 1.0 * (np.arange(len(y)) == 0),
    "outlier": lambda y: np.append(y[1:], 1e6),
    "large": lambda y: 1e12 * y,
    "small": lambda y: 1e-12 * y,
}
TERMS = [
    *("s(x)", "s(z)", "s(x, k=4)", "s(z, k=25)", "s(x, degree=1)", "s(z, degree=5)"),
    *("s(x, knots='uniform')", "s(z, period=1)", "s(x, shape='increasing')"),
    *("s(z, shape='convex')", "s(x, by=g)", "s(z, by=x)", "s(day)", "s(day, period='7D')"),
    *("te(x, z)", "ti(x, z)", "te(z, day, k=4, by=flag)", "te(x, z, day, k=3)"),
    *("re(g)", "re(flag)", "x", "z", "g", "flag", "day", "x:g", "x:z", "g:flag", "C(g, Sum)"),
    *("I(x**2)", "poly(z, 2)", "center(x)", "offset(w)", "0"),
]


# These messages report invalid input. Any other error fails the test.
EXPECTED_ERROR = re.compile(
    "too few complete rows|response must be|only two distinct values|is constant|appears twice"
    "|nothing to estimate|has values of size|must be finite|needs at least two groups"
    "|No rows are left"
)


@dataclass
class Case:
    formula: str
    data: pd.DataFrame
    model: dict
    fit: dict


def draw_choice(draw, options):
    return draw(st.sampled_from(list(options)))


@st.composite
def draw_case(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n = draw_choice(draw, [120, 40, 300, 12, 5, 2])
    data = pd.DataFrame(
        {name: DISTRIBUTIONS[draw_choice(draw, DISTRIBUTIONS)](rng, n) for name in "xz"}
    )
    data["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, n), "D")
    probabilities = draw_choice(draw, [[0.3, 0.3, 0.4], [0.9, 0.09, 0.01], [1, 0, 0]])
    data["g"] = rng.choice(list("abc"), n, p=probabilities)
    data["flag"] = rng.uniform(size=n) < 0.5
    data["w"] = rng.uniform(0.5, 2, n) ** draw_choice(draw, [1, 1, 8])
    family = draw_choice(draw, RESPONSES)
    linear = draw_choice(draw, [1, 0, 8]) * np.sin(5 * data.x.rank(pct=True).to_numpy())
    data["y"] = RESPONSE_TRANSFORMS[draw_choice(draw, ["none"] * 8 + [*RESPONSE_TRANSFORMS])](
        RESPONSES[family](rng, linear)
    )
    if incomplete_column := draw_choice(draw, [None, "x", "g", "day", "w"]):
        data[incomplete_column] = data[incomplete_column].mask(rng.uniform(size=n) < 0.1)
    terms = draw(st.lists(st.sampled_from(TERMS), min_size=1, max_size=3, unique=True))
    cov_type = draw_choice(draw, ["nonrobust"] * 3 + ["HC0", "HC1", "HC2", "HC3", "HAC", "cluster"])
    return Case(
        "y ~ " + " + ".join(terms),
        data,
        {"family": family, "weights": draw_choice(draw, [None, "w"])},
        {
            "method": draw_choice(draw, ["reml", "gcv", "ls"]),
            "cov_type": cov_type,
            "groups": np.arange(n) // 3 if cov_type == "cluster" else None,
        },
    )


def assert_finite(values):
    values = pd.DataFrame(values).select_dtypes("number")
    assert np.isfinite(values.to_numpy(float)).all(), values.columns[~np.isfinite(values).all()]


def drop_untestable(res, table):
    """Drop the rows that the sandwich has no information on, which the summary must say."""
    if res.cov_type == "nonrobust" or not table.isna().to_numpy().any():
        return table
    assert "Note: No test for" in str(res.summary())
    return table.dropna()


def check_summary(res, rows):
    assert_finite([res.edf, res.scale, res.llf, res.aic, res.rsquared])
    assert_finite({"params": res.params, "bse": res.bse})
    assert_finite(drop_untestable(res, res.pvalues))
    words = set(str(res.summary()).split())
    assert not {"inf", "-inf"} & words
    assert "nan" not in words or "Note: No test for" in str(res.summary())


def check_tables(res, rows):
    assert_finite(terms := drop_untestable(res, res.term_table()))
    assert terms.pvalue.between(0, 1).all()
    assert_finite(res.check())


def check_prediction(res, rows):
    assert_finite(res.get_prediction(rows).summary_frame())


def check_effects(res, rows):
    for term in res.term_table().index:
        assert_finite(res.effect(term, rows if term.startswith("poly") else None))


def check_network(res, rows):
    try:
        net = res.to_network()
    except sn.LimitError as error:
        # With an extreme covariate, rounding may exceed the default tolerance; the message must
        # then report an attainable one.
        net = res.to_network(tol=float(re.search(r"can reach tol=(\S+)\. ", str(error))[1]))
    values = net.encode(rows).T
    for index, (weight, bias) in enumerate(net.layers):
        values = weight @ (values.clip(0) if index else values) + bias[:, None]
    assert abs(values[0] - res.predict(rows, "linear")).max() <= net.error_bound


CHECKS = [check_summary, check_tables, check_prediction, check_effects, check_network]


@pytest.mark.filterwarnings("error", "ignore::splinenet.errors.SplineNetWarning")
def test_results_are_finite_or_input_is_rejected():
    fitted = []

    @settings(seeded, max_examples=70)
    @given(draw_case())
    def check_case(case):
        try:
            res = sn.gam(case.formula, case.data, **case.model).fit(**case.fit)
        except sn.SplineNetError as error:
            assert EXPECTED_ERROR.search(str(error))
            return
        for check in CHECKS:
            check(res, case.data.loc[res.fittedvalues.index])
        fitted.append(case)

    check_case()
    assert len(fitted) > 40, "most cases must be fitted, not rejected"
