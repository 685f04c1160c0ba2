import formulaic
import numpy as np
import pytest

from splinenet.errors import FormulaError, LimitError
from tests.formula.helpers import build_dense_design, get_column_names, make_sample, prepare_sample

TERMS = """
1 | x | x + z - 1 | 0 + x | -1 + g + h | g | b | b:x | g + h + x | x:z | x*z | x:g | g:x | x*g
g:h | g*h | h*g - 1 | g:h - 1 | g + g:h | g/h | x %in% g | (x + g + h)**2 | (x + g + h)^3 | g*h*C(n)
g:h:C(n) | x:g:h | g:x:h + g | x*z*g | g*h - g | z:g + x:z:g | x + x | x + z - x | g + x - (x + z)
C(n) | C(b) | C(g, Treatment('mid')) | C(g, contr.treatment(base="lo"))*x | C(g, contr.SAS)
C(g, Treatment(reference='mid')):h | C(g, levels=['mid','lo','hi']) | C(g, Sum) | C(g, Sum) - 1
C(g, contr.helmert)*h | C(n, contr.poly) | h*C(g, Diff) | C(g, Sum):x | C(g, Sum)*C(h, Sum)
C(g, [[1, 0], [0, 1], [-1, 2]]) | C(n // 2) | C(x > 1.5) | I(x**2) | {x + 1} | np.log(x):z
log(x) + exp(z) | I(x > 1.5) | I(g == "lo") | center(x) + scale(z) | standardize(x) | poly(x, 3)
poly(x, 2, raw=True) | poly(x, 2)*g | g*poly(x, 2) | poly(x, 2):poly(z, 2) | bs(x, df=5)
cr(x, df=4) | cc(x, df=4) | np.log(center(x) + 3) | I(x.clip(1.2, 1.8)) | C(t.dt.month)
0 + g*x | x*g + 0 | I(z.abs()) | x*x:g | ((x + z) + g)**2 | (x:z + g)**2
bs(x, include_intercept=True) | 0 + bs(x, df=5, include_intercept=True)
g*bs(x, include_intercept=True) | z:bs(x, include_intercept=True)
np.where(x > 1.5, z, 0) | I(g.str.upper()) | I(g.isin(['lo', 'hi'])) | np.clip(z, 0, 1)
"""


@pytest.mark.parametrize("terms", TERMS.strip().replace("\n", " | ").split(" | "))
def test_equals_formulaic(terms):
    data = make_sample()
    expected = formulaic.model_matrix(terms, data)
    prepared = prepare_sample(f"y ~ {terms}", data)
    actual = build_dense_design(prepared.encoding, prepared.batch)
    assert list(actual) == list(expected)
    np.testing.assert_allclose(actual, expected.astype(float), atol=1e-12)
    new_rows = prepared.encoding.encode(data.iloc[[7, 3]]).batch
    np.testing.assert_allclose(
        build_dense_design(prepared.encoding, new_rows), actual.iloc[[7, 3]], atol=1e-12
    )


@pytest.mark.parametrize("terms", [".", ". - x", ".**2", "x*(. - x)"])
def test_dot_equals_formulaic(terms):
    data = make_sample().drop(columns="t")
    assert get_column_names(prepare_sample(f"y ~ {terms}", data)) == list(
        formulaic.model_matrix(f"y ~ {terms}", data).rhs
    )


def test_treatment_interactions_store_one_value_per_row():
    prepared = prepare_sample("y ~ x*g*h + C(n, Treatment(3))")
    assert all(len(term.numeric) <= 1 for term in prepared.encoding.parametric_terms)
    assert list(prepared.batch.numeric) == ["x"]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("s(x, by=g)", ["Intercept", "g[T.lo]", "g[T.mid]"]),
        ("s(x, by=g) + s(z, by=C(g))", ["Intercept", "g[T.lo]", "g[T.mid]"]),
        ("s(x, by=g) - 1", ["g[hi]", "g[lo]", "g[mid]"]),
        ("s(x, by=h) + C(h)", ["Intercept", "C(h)[T.u]"]),
        ("s(x, by=h) + z:h", ["Intercept", "h[T.u]", "z:h[v]", "z:h[u]"]),
        ("s(x, by=g) + re(g)", ["Intercept"]),
        ("s(x, by=z)", ["Intercept"]),
        ("s(x, by=b)", ["Intercept", "b"]),
        ("s(x, by=b) + b", ["Intercept", "b"]),
    ],
)
def test_by_factor_adds_a_main_effect(terms, expected):
    assert get_column_names(prepare_sample(f"y ~ {terms}")) == expected


def test_a_column_named_like_a_product_keeps_its_values():
    data = make_sample().assign(**{"x:z": 7.0})
    prepared = prepare_sample("y ~ `x:z` + x:z", data)
    np.testing.assert_array_equal(
        build_dense_design(prepared.encoding, prepared.batch).iloc[:, 1:].T,
        [data["x:z"], data.x * data.z],
    )


def test_an_unknown_reference_lists_the_levels():
    with pytest.raises(FormulaError, match="'hi', 'lo', 'mid'"):
        prepare_sample("y ~ C(g, Treatment('low'))")


@pytest.mark.parametrize(
    ("terms", "limit"),
    [
        ("C(i) + re(i)", "10,000"),
        ("re(i) + re(I(-i))", "10,000"),
        ("s(x, i, bs='fs', k=101)", "limit is 100"),
        ("(poly(x, 12) | a)", "limit is 12"),
        ("C(a):C(c)", "10,000"),
        ("s(x, k=100, by=C(a))", "10,000"),
        ("C(a, Sum)", "200"),
        ("poly(x, 10**6)", "200"),
    ],
)
def test_large_terms_exceed_the_limits(terms, limit):
    rows = np.arange(12_000)
    data = {"y": rows * 1.0, "x": rows * 0.5, "i": rows, "a": rows % 300, "c": rows % 301}
    with pytest.raises(LimitError, match=limit):
        prepare_sample(f"y ~ {terms}", data)
