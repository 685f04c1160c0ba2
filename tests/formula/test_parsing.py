import subprocess
import sys

import numpy as np
import pytest

from splinenet.errors import FormulaError, LimitError
from splinenet.formula import quote_name, split_dot
from tests.formula.helpers import get_column_names, make_sample, prepare_sample

UNUSUAL_NAMES = [
    *("net income", "a.b", "x.1", "größe", "a[0]", "s", "te", "C", "I", "np", "yield", "1st", ""),
    *("\u00b5g", "a`b", "it's", 'a"b', "<b>x</b>", "50%_a&b", "$x$", "a~b", "a+b", "True", "a\\"),
]


@pytest.mark.parametrize("name", UNUSUAL_NAMES)
def test_quoted_names_work_in_every_term(name):
    data = make_sample().rename(columns={"x": name})
    quoted = quote_name(name)
    prepared = prepare_sample(
        f"y ~ s({quoted}) + te(z, np.log({quoted})) + s(z, by={quoted})"
        f" + {quoted}:g + offset({quoted})",
        data,
    )
    first, tensor, varying = prepared.encoding.smooths
    assert (first.label, varying.by) == (f"s({name})", name)
    np.testing.assert_array_equal(prepared.batch.numeric[name], data[name])
    np.testing.assert_array_equal(prepared.batch.numeric[tensor.margins[1].key], np.log(data[name]))
    assert prepare_sample(f"{quoted} ~ z", data).encoding.response == name


@pytest.mark.parametrize(
    "name", ["Sepal.Length", "x.1", "yield", "class.size", "\u00b5g", "a\u0301b", "\u0915\u093f"]
)
def test_names_from_r_need_no_backticks(name):
    data = make_sample().rename(columns={"x": name})
    prepared = prepare_sample(f"{name} ~ s(log({name}))", data)
    np.testing.assert_array_equal(*prepared.batch.numeric.values(), np.log(data[name]))
    assert prepared.encoding.columns == (name,)


def test_a_backticked_name_may_be_a_prefix_of_another():
    data = make_sample().rename(columns={"x": "a b", "z": "a b c"})
    batch = prepare_sample("y ~ I(`a b` - `a b c`)", data).batch
    np.testing.assert_array_equal(batch.numeric["I(`a b` - `a b c`)"], data["a b"] - data["a b c"])


def test_dot_excludes_columns_in_use():
    data = make_sample().drop(columns="t").assign(w=1.0, e=0.0)
    prepared = prepare_sample(
        "np.exp(y) ~ s(x, by=z) + re(g) + offset(e) + . - h", data, weights="w"
    )
    assert get_column_names(prepared) == ["Intercept", "n", "b"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (None, "must be text"),
        ("", "needs a response"),
        ("s(x)", "needs a response"),
        ("~ x", "needs a response"),
        ("y ~", "needs a response"),
        ("y ~ x ~ z", "needs a response"),
        ("y + z ~ x", r"I\(y \+ z\)"),
        ("y ~ x +", "ends with an operator"),
        ("y ~ s(x", "never closed"),
        ("y ~ (x + z", "unbalanced"),
        ("y ~ x z", "missing between x and z"),
        ("y ~ x + 2", r"inside I\(\)"),
        ("y ~ 2*x", r"inside I\(\)"),
        ("y ~ x + x**2", r"write I\(x\*\*2\)"),
        ("y ~ x^3", r"write I\(x\*\*3\)"),
        ("y ~ g*(z + log(x)**2)", r"write I\(log\(x\)\*\*2\)"),
        ("y ~ `net pay`^2", r"write I\(`net pay`\*\*2\)"),
        ("y ~ (x - z)**2", r"write I\(\(x - z\)\*\*2\)"),
        ("y ~ (x + 1)**2", r"write I\(\(x \+ 1\)\*\*2\)"),
        ("y ~ x + x*x", r"write I\(x\*\*2\)"),
        ("y ~ x + g:x:x", r"write I\(x\*\*2\)"),
        ("y ~ poly(x, z, degree=2)", r"takes one column.*te\(x, z\)"),
        ("y ~ x + Intercept", "same name as the model's intercept"),
        ("y ~ .", "same name as the model's intercept"),
        ("y ~ x**z", r"inside I\(\)"),
        ("y ~ x > 1", r"inside I\(\)"),
        ("y ~ 0", "nothing to estimate"),
        ("y ~ s(y)", "is the response"),
        ("y ~ s(x):g", r"s\(x, by=g\)"),
        ("y ~ g*s(x)", r"s\(x, by=g\)"),
        ("y ~ s(x)*s(z)", r"te\(\) or ti\(\)"),
        ("y ~ re(g):x", "stand alone"),
        ("y ~ np.log(s(x))", "term of its own"),
        ("y ~ factor(n)", r"C\(g\)"),
        ("y ~ as.factor(n)", r"C\(g\)"),
        ("y ~ cbind(n, b)", "only be the response"),
        ("y ~ re(g:h)", "crossed factor"),
        ("y ~ poly(x, 0)", "one value for each"),
        pytest.param(f"y ~ I(x{' + x' * 900})", "nested too deeply", id="deep"),
        ("y ~ tanh(x)", "np.tanh"),
        ("y ~ I(x^2)", r"\*\*"),
        ("y ~ s(X)", "did you mean x"),
        ("y ~ scale(X)", "did you mean x"),
        ("y ~ s(np.log(incme))", "did you mean income"),
        ("y ~ . - incme", "did you mean income"),
        ("y ~ s(net pay)", "`net pay`"),
        ("y ~ net pay", "`net pay`"),
        ("y ~ dose-mg", "`dose-mg`"),
        ("y ~ s('x')", "without quotes"),
        ("y ~ s(x, by='g')", "without quotes"),
    ],
)
def test_invalid_formula_error_suggests_a_correction(formula, message):
    data = make_sample().assign(**{"income": 1.0, "net pay": 1.0, "dose-mg": 1.0, "Intercept": 1.0})
    with pytest.raises(FormulaError, match=message):
        prepare_sample(formula, data)


@pytest.mark.parametrize("terms", [".**5", ".*.*.*.", "*".join(f"v{i}" for i in range(30))])
def test_oversized_products_are_rejected_before_expansion(terms):
    data = {name: [1.0] for name in ["y", *(f"v{i}" for i in range(60))]}
    with pytest.raises(LimitError, match="at most 8"):
        prepare_sample(f"y ~ {terms}", data)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ .", ("y ~ 1", ["a", "b c", "k", "7"])),
        ("log(y) ~ . + s(a, k=k) - `b c`", ("log(y) ~ s(a, k=k)", ["k", "7"])),
        ("y ~ a*`b c` + . - 1", ("y ~ a * `b c` - 1", ["k", "7"])),
        ("y ~ s(a)", ("y ~ s(a)", [])),
    ],
)
def test_split_dot(formula, expected):
    assert split_dot(formula, ["y", "a", "b c", "k", 7]) == expected


def test_split_dot_rejects_interactions_and_accepts_wide_tables():
    with pytest.raises(FormulaError, match="on its own"):
        split_dot("y ~ a:.", ["y", "a"])
    columns = [f"v{i}" for i in range(100_000)]
    assert split_dot("v0 ~ .", columns) == ("v0 ~ 1", columns[1:])


def test_a_plain_sum_imports_no_parser_or_table_library():
    script = (
        "import sys; from splinenet.formula import prepare_data;"
        "prepare_data('y ~ s(np.log(x)) + C(g)', dict(y=[1, 2], x=[1, 2], g=['a', 'b']), scope={});"
        "sys.exit(' '.join({'formulaic', 'narwhals'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
