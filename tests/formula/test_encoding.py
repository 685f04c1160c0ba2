import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from splinenet.errors import DataError, OptionError
from splinenet.formula import learn_model_spec, merge_levels, plan_formula, scan_levels
from splinenet.formula.encoding import read_row_arguments
from splinenet.formula.reading import read_rows
from splinenet.formula.tables import DataTable
from tests.formula.helpers import assert_same_batch, make_sample, prepare_sample


def test_levels_are_matched_by_label():
    encoding = prepare_sample("y ~ g + h + C(n)").encoding
    assert encoding.levels["h"] == ("v", "u")
    for copies in 1, 40:
        g = pd.Categorical(["mid", "hi"] * copies, ["other", "mid", "hi"])
        codes = encoding.encode({"g": g, "h": "u", "n": 2.0}).batch.codes
        assert [codes[key][:2].tolist() for key in encoding.levels] == [[2, 0], [1, 1], [1, 1]]
    assert encoding.encode({"g": "lo", "h": "v", "n": 1}).batch.codes["g"].tolist() == [1]


@pytest.mark.parametrize("terms", ["g", "s(x, by=g)", "s(x, by=g) + re(g)", "x:g + re(g)"])
def test_unseen_level_error_names_the_level_and_row(terms):
    new = pd.DataFrame({"g": ["lo", "new"], "x": 1.0}, index=[10, 20])
    with pytest.raises(DataError, match="'g' has the level 'new' at row 20"):
        prepare_sample(f"y ~ {terms}").encoding.encode(new)


def test_unseen_random_effect_level_has_code_minus_one():
    batch = (
        prepare_sample("y ~ re(g) + re(n) + s(n)")
        .encoding.encode({"g": ["new", "lo"], "n": [2, 9]})
        .batch
    )
    assert (batch.codes["g"].tolist(), batch.codes["n"].tolist()) == ([-1, 1], [1, -1])
    assert batch.numeric["n"].tolist() == [2, 9]


def test_missing_rows_are_masked():
    encoding = prepare_sample("y ~ s(np.log(x)) + g + s(t) + poly(z, 2)").encoding
    new = make_sample(4).set_axis(list("abca")).drop(columns="y")
    encoded = encoding.encode(new.assign(x=[1, None, 1, 1], g=["lo", "lo", None, "lo"]))
    assert encoded.kept.tolist() == [True, False, False, True]
    assert (list(encoded.index), list(encoded.full_index)) == (list("aa"), list("abca"))
    expected = encoding.encode(new).batch.take(slice(0))
    for name in "xgtz":
        for empty in None, np.nan, pd.NaT:
            assert_same_batch(encoding.encode(new.assign(**{name: empty})).batch, expected)
    assert_same_batch(encoding.encode(new[:0]).batch, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": 1}, "'g' has the level 1"),
        ({"x": "1.5"}, "'x' held numbers at the fit, but now holds numbers as text"),
        ({"z": "a"}, "'z' held numbers"),
        ({"x": pd.Timestamp(0)}, "now holds dates"),
        ({"t": 18000.0}, "'t' held dates"),
        ({"t": "2021-03-05"}, "pd.to_datetime"),
        ({"t": pd.Timestamp(0, tz="UTC")}, "now holds dates with a time zone"),
        ({"x": np.inf}, "'x' is inf at row 0"),
    ],
)
def test_column_type_must_match_the_fit(change, message):
    encoding = prepare_sample("y ~ s(x) + s(t) + g + I(z**2)").encoding
    with pytest.raises(DataError, match=message):
        encoding.encode(make_sample(2).assign(**change))


def test_offsets_apply_at_prediction():
    new = pd.DataFrame({"x": [np.e], "z": [2.0]})
    named = prepare_sample("y ~ offset(log(x))", offset="z", weights="n").encoding
    assert named.columns == ("x", "z")
    assert named.encode(new).batch.offset.tolist() == [3]
    assert named.encode(new, offset=0).batch.offset.tolist() == [1]
    array = prepare_sample("y ~ x", offset=np.ones(60)).encoding
    assert array.encode(new, offset=[4.0]).batch.offset.tolist() == [4]
    with pytest.raises(DataError, match="give offset="):
        array.encode(new)
    with pytest.raises(OptionError, match="had no offset="):
        prepare_sample("y ~ offset(z)").encoding.encode(new, offset=[2.0])


def test_evaluate_needs_only_the_columns_of_its_keys():
    encoding = prepare_sample("y ~ s(np.log(x), by=g) + z*h + poly(z, 2):x").encoding
    for frame in {"x": [np.e]}, {"np.log(x)": [1.0]}:
        batch = encoding.evaluate_keys(["np.log(x)", "g"], {**frame, "g": ["mid"]})
        assert (batch.numeric["np.log(x)"].tolist(), batch.codes["g"].tolist()) == ([1], [2])
    full = encoding.encode(make_sample()).batch
    for term in encoding.parametric_terms:
        batch = encoding.evaluate_keys([*term.numeric, *filter(None, [term.slots])], make_sample())
        for key in term.numeric:
            np.testing.assert_array_equal(batch.numeric[key], full.numeric[key])
        if term.slots:
            np.testing.assert_array_equal(batch.codes[term.slots], full.codes[term.slots])
    with pytest.raises(DataError, match="'z' is missing at row 1"):
        encoding.evaluate_keys(["z"], {"z": [1, None]})


@pytest.mark.parametrize(
    ("times", "days"),
    [
        (pd.to_datetime(["1970-01-02 06:00", "1969-12-31 00:00"]), [1.25, -1]),
        (pd.to_datetime(["1970-01-02 09:00", "1970-07-01 09:00"]).tz_localize("Japan"), [1, 181]),
        (pd.to_timedelta(["36h", "-1D"]), [1.5, -1]),
    ],
)
def test_times_round_trip_through_days(times, days):
    prepared = prepare_sample("y ~ s(t)", {"y": [1, 2], "t": times})
    assert prepared.batch.numeric["t"].tolist() == days
    restored = prepared.encoding.restore_values("t", prepared.batch.numeric["t"])
    pd.testing.assert_index_equal(restored, times.as_unit("us"))


def test_periods_are_encoded_as_their_start_dates():
    data = {"y": [1, 2], "t": pd.period_range("1970-01", periods=2, freq="M")}
    assert prepare_sample("y ~ s(t)", data).batch.numeric["t"].tolist() == [0, 31]


@pytest.mark.parametrize("cuts", [[0, 0, 1, 30, 60], [0, 20, 40, 60, 60]])
def test_partitions_give_the_encoding_of_the_full_table(cuts):
    data = (
        make_sample()
        .sort_values("g")
        .assign(y=lambda frame: np.where(frame.g == "mid", "hit", "no"))
    )
    data.iloc[-1, 1], data.iloc[-1, 5] = np.nan, "dropped"
    formula = "y ~ s(x, by=b) + C(g, Treatment('mid'))*z + h + re(n) + C(t.dt.month)"
    reference = prepare_sample(formula, data, weights="n")
    plan = pickle.loads(pickle.dumps(plan_formula(formula, data.columns, weights="n", scope={})))
    assert (set(plan.columns), plan.stateful) == (set(data), ())
    parts = [data[start:stop] for start, stop in pairwise(cuts)]
    tables = [DataTable(part) for part in parts if len(part)]
    rows = [
        read_rows(table, plan.required_variables, read_row_arguments(table, plan.arguments))
        for table in tables
    ]
    encoding = learn_model_spec(
        plan, rows[0], merge_levels(scan_levels(plan, each) for each in rows)
    )[0]
    assert encoding == reference.encoding
    for part, start, stop in zip(parts, cuts, cuts[1:]):
        expected = reference.batch.take(slice(start, stop))
        assert_same_batch(encoding.encode(part, response=True).batch, expected)
