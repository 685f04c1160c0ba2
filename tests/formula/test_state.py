import json
import pickle
from collections import defaultdict
from datetime import date, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from splinenet.errors import DataError, FormulaError
from splinenet.formula import ModelSpec
from tests.formula.helpers import assert_same_batch, make_sample, prepare_sample

SCOPE = {
    "cuts": np.array([-np.inf, 0, np.inf]),
    "score": {"lo": 1, "mid": 2, "hi": 3},
    "start": pd.Timestamp("2021-01-01"),
    "sine": np.sin,
}


def rebuild_encoding(encoding, functions=None):
    text = json.dumps(encoding.to_state(), allow_nan=False)
    return ModelSpec.from_state(json.loads(text), functions)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ s(x, by=g, knots=[1.5]) + te(z, t, period=(None, '7D')) + re(n) + s(z, by=b)",
        "b ~ scale(x) + poly(z, 3)*h + center(n) + offset(np.log(x))",
        "h ~ bs(x, df=5) + cr(z, df=4) + C(g, Sum):x + C(n, Treatment(2))",
        "y ~ C(pd.cut(z, cuts)) + I(g.map(score)) + s(t - start) + sine(x * np.pi)",
        "y ~ C(t.dt.day_of_week) + I(b.astype(float) * -x) + C(g.str[:1]) + I(n.isin([1, 2]))",
    ],
)
def test_round_trip(formula):
    data = make_sample()
    prepared = prepare_sample(formula, data, SCOPE, weights="x")
    for copy in rebuild_encoding(prepared.encoding), pickle.loads(pickle.dumps(prepared.encoding)):
        assert copy.to_state() == prepared.encoding.to_state()
        assert (copy.smooths, copy.levels) == (prepared.encoding.smooths, prepared.encoding.levels)
        new_rows = copy.encode(data[:9], response=True).batch
        assert_same_batch(new_rows, prepared.batch.take(slice(9)))


@pytest.mark.parametrize(
    "levels",
    [
        [date(2020, 1, 1), date(2020, 1, 2)],
        pd.date_range("2020", periods=2, tz="Europe/Oslo"),
        pd.date_range("2020", periods=2, tz=timezone(timedelta(hours=-3))),
        pd.to_timedelta([1, 2], "h"),
        pd.period_range("2020", periods=2, freq="Q"),
        [Decimal("0.1"), Decimal("0.2")],
        [("a", 1), ("a", 2)],
        [0.1, np.inf],
        [1, "a"],
        [b"a", b"b"],
    ],
)
def test_levels_of_any_type_round_trip(levels):
    data = pd.DataFrame({"y": [1, 2], "g": levels})
    assert rebuild_encoding(prepare_sample("y ~ C(g)", data).encoding).encode(data).batch.codes[
        "C(g)"
    ].tolist() == [
        0,
        1,
    ]


def test_the_state_holds_no_rows():
    states = [
        prepare_sample("y ~ s(x) + g + scale(z)", make_sample(n)).encoding for n in (50, 5000)
    ]
    assert len(pickle.dumps(states[0])) == len(pickle.dumps(states[1]))


def test_user_functions_must_be_passed_at_loading():
    functions = {"twice": lambda values: 2 * values}
    encoding = prepare_sample("y ~ s(twice(x))", scope=functions).encoding
    with pytest.raises(FormulaError, match=r"functions=\{'twice': twice\}"):
        rebuild_encoding(encoding)
    assert rebuild_encoding(encoding, functions).encode({"x": [4]}).batch.numeric["twice(x)"] == [8]


@pytest.mark.parametrize(
    ("term", "message"), [("I(x.apply(abs))", "'apply'"), ("I(g.map(table))", "cannot hold")]
)
def test_unloadable_expressions_are_rejected_at_saving(term, message):
    encoding = prepare_sample(f"y ~ {term}", scope={"table": defaultdict(float)}).encoding
    with pytest.raises(FormulaError, match=message):
        encoding.to_state()


@pytest.mark.parametrize(
    "source",
    [
        *("print(_c0)", "np.save('a', _c0)", "np.lib", "np", "_c0.tofile('a')", "_c0.__class__"),
        *("pd.read_csv(_c0)", "(a := _c0)", "[a for a in _c0]", "lambda: _c0", "_c0 + 9**9**9"),
        *("_f0(_c0)", "np.log.at(_c0, 0)", "f'{_c0}'", "import os"),
    ],
)
def test_edited_expression_is_rejected_at_loading(source):
    text = json.dumps(prepare_sample("y ~ np.log(x)").encoding.to_state()).replace(
        "np.log(_c0)", source
    )
    with pytest.raises(FormulaError, match=r"may not run|Cannot read"):
        ModelSpec.from_state(json.loads(text))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"terms": [{"type": "Popen"}]}, "term 'Popen' is unknown"),
        ({"extra": 1}, "member 'extra' is unknown"),
        ({"levels": [["g", [{"Popen": []}]]]}, "value type 'Popen' is unknown"),
        ({"response_variable": {}}, "damaged"),
        ({"terms": []}, "damaged"),
    ],
)
def test_corrupt_state_raises_a_data_error(change, message):
    with pytest.raises(DataError, match=message):
        ModelSpec.from_state(prepare_sample("y ~ x").encoding.to_state() | change)
