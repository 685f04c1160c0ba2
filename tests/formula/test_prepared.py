import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splinenet.errors import DataError, OptionError, SplineNetError
from splinenet.formula import ModelSpec
from tests.formula.helpers import assert_same_batch, make_sample, prepare_sample


def test_rows_are_dropped_by_position_for_any_index():
    data = make_sample().assign(w=2.0, e=0.5, unused=np.nan)
    for row, name in enumerate(["y", "x", "g", "t", "w", "e"]):
        data.loc[row, name] = None
    data.loc[6, ["w", "x", "g"]] = 0.0, np.inf, "only here"
    data = data.set_axis(pd.Index(np.arange(60)[::-1] // 2, name="id"))
    before = data.copy()
    formula = "y ~ s(x) + s(t) + g + offset(np.log(n))"
    prepared = prepare_sample(formula, data, weights="w", offset="e")
    assert_same_batch(
        prepared.batch, prepare_sample(formula, data[7:], weights="w", offset="e").batch
    )
    np.testing.assert_array_equal(prepared.batch.offset, np.log(data.n[7:]) + 0.5)
    assert (prepared.dropped_count, prepared.kept.tolist()) == (7, [False] * 7 + [True] * 53)
    assert prepared.index.equals(data.index[7:])
    assert prepared.describe_row(0) == "row 26 (position 7)"
    assert prepared.encoding.levels["g"] == ("hi", "lo", "mid")
    pd.testing.assert_frame_equal(data, before)
    pd.testing.assert_frame_equal(prepared.table.source, before)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x": [1, np.inf, -np.inf]}, {}, "'x' is inf at row 'b'"),
        ({"y": [np.nan, 1, np.inf]}, {}, "'y' is inf at row 'c'"),
        ({"x": [1, None, 2]}, {"missing": "raise"}, "'x' is missing at row 'b'"),
        ({"x": None}, {}, "'x' is missing in 3 of 3 rows, first at row 'a'"),
        ({}, {"weights": [1, -2, 1]}, "got -2 at row 'b'"),
        ({}, {"weights": [1, 1, np.inf]}, "'weights' is inf at row 'c'"),
        ({}, {"weights": [0, 0, 0]}, "all weights are zero"),
        ({}, {"weights": [1, 1]}, "2 values, and the data has 3"),
        ({}, {"weights": np.ones((3, 1))}, "one-dimensional"),
        ({}, {"weights": pd.Series([1, 2, 3])}, "index of weights differs"),
        ({"w": "1,5"}, {"weights": "w"}, "'w' holds numbers as text"),
        ({}, {"offset": "X"}, "did you mean x"),
        ({}, {"missing": "none"}, "'drop', 'raise'"),
        ({"y": ["p", "q", "r"]}, {}, "it has 3: 'p', 'q', 'r'"),
        ({"y": pd.Timestamp(0)}, {}, "'y' holds dates"),
        ({"x": ["p", "q", "r"]}, {}, "'x' holds text such as 'p'"),
        ({"x": pd.Categorical([1, 2, 3])}, {}, r"astype\(float\)"),
    ],
)
def test_invalid_data_error_names_column_and_row(change, options, message):
    data = pd.DataFrame({"y": [1.0, 2, 3], "x": [1.0, 2, 3], "z": 0}, index=list("abc"))
    data = data.assign(**change)
    with pytest.raises(SplineNetError, match=message):
        prepare_sample("y ~ s(x)", data, **options)


def test_no_rows():
    with pytest.raises(DataError, match="no rows"):
        prepare_sample("y ~ s(x) + g", make_sample()[:0])
    with pytest.raises(OptionError):
        prepare_sample("y ~ x", missing=None)


@pytest.mark.parametrize(
    ("values", "levels", "coded"),
    [
        (["yes", "no", None, "yes"], ("no", "yes"), [1, 0, 1]),
        (pd.Categorical(["a", "b", "a", "a"], ["c", "b", "a"]), ("b", "a"), [1, 0, 1, 1]),
        ([True, None, False, True], (False, True), [1, 0, 1]),
        ([0, 1, 1, 0], None, [0, 1, 1, 0]),
    ],
)
def test_responses(values, levels, coded):
    prepared = prepare_sample("y ~ 1", {"y": values})
    assert prepared.encoding.response_levels == levels
    assert prepared.batch.response.dtype == np.float64
    assert prepared.batch.response.tolist() == coded


def test_group_codes():
    data = pd.DataFrame({"y": [np.nan, 1, 2, 3], "g": [None, "q", "p", "q"], "h": [1, 1, None, 2]})
    prepared = prepare_sample("y ~ 1", data)
    for groups in "g", data.g, [5, 7, 6, 7], pd.Categorical(data.g, ["r", "p", "q"]):
        codes = prepared.compute_group_codes(groups)
        assert (codes.dtype, codes.tolist()) == (np.int32, [0, 1, 0])
    with pytest.raises(DataError, match="'h' is missing at row 2"):
        prepared.compute_group_codes("h")


def test_modifying_a_frame_does_not_change_the_batch():
    data = make_sample()
    prepared = prepare_sample("y ~ s(x)", data)
    data.loc[0, ["x", "g"]] = 99.0, "new"
    prepared.require_unchanged()
    assert (prepared.batch.numeric["x"][0], prepared.table.source.g[0]) == (
        make_sample().x[0],
        make_sample().g[0],
    )


@pytest.mark.parametrize("name", ["x", "y", "weights"])
@pytest.mark.parametrize("edit", [np.ndarray.sort, lambda values: values.put(501, 0.5)])
def test_modifying_a_shared_array_is_detected(name, edit):
    arrays = {key: np.arange(1000.0, 0, -1) for key in ("x", "y", "weights")}
    prepared = prepare_sample("y ~ s(x)", arrays, weights=arrays["weights"])
    pickle.loads(pickle.dumps(prepared)).require_unchanged()
    edit(arrays[name])
    with pytest.raises(DataError, match=f"'{name}' was changed in place"):
        prepared.require_unchanged()


VALUE_STRATEGIES = [
    st.floats(-1e6, 1e6),
    st.floats() | st.none(),
    st.integers(-2, 2),
    st.booleans() | st.none(),
    st.sampled_from(["p", "q", "r", None]),
    st.sampled_from(["1,5", "2", " ", 3, True]),
    st.sampled_from([pd.Timestamp("2020-01-01"), pd.Timestamp("1950-06-01 12:00"), pd.NaT]),
    st.sampled_from([pd.Timedelta("1h"), pd.Timedelta("-3D"), None]),
]
COLUMNS = st.one_of([st.lists(strategy, min_size=5, max_size=5) for strategy in VALUE_STRATEGIES])
TERMS = """s(u) s(u,by=v) te(u,v) s(u,period=2) re(u) re(v) u v C(u) C(v,Sum) u:v u*C(v) 0 .
np.log(u) I(u*v) scale(v) poly(u,2) offset(v) I(u.isna()) s(v,by=I(u>0)) C(u==v)"""


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    st.fixed_dictionaries({"y": st.just([1, 0, 2, 5, 3]) | COLUMNS, "u": COLUMNS, "v": COLUMNS}),
    st.lists(st.sampled_from(TERMS.split()), min_size=1, max_size=3),
)
def test_any_table_gives_finite_rows_or_a_clear_error(data, terms):
    try:
        prepared = prepare_sample("y ~ " + " + ".join(terms), data)
    except SplineNetError:
        return
    batch = prepared.batch
    assert all(np.isfinite(values).all() for values in [batch.response, *batch.numeric.values()])
    saved = ModelSpec.from_state(prepared.encoding.to_state())
    assert_same_batch(saved.encode(data, response=True).batch, batch)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"xg+-*:/^()`'.,=01{}[] ", "s(", "C(", "k=", "%in%"]), max_size=8))
def test_any_text_is_a_formula_or_a_clear_error(pieces):
    data = {"y": [1.0, 2.0], "x": [1.0, 2.0], "g": ["a", "b"]}
    try:
        prepared = prepare_sample("y ~ " + "".join(pieces), data)
    except SplineNetError:
        return
    assert prepared.batch.size == 2
