import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

from splinenet import gam
from splinenet.errors import DataError, FormulaError, LimitError, SplineNetWarning
from tests.partitioned.helpers import assert_same_fit, from_partitions, simulate_data, split_frame

DATA = simulate_data(1500)


def assert_equals_memory_fit(formula, data=DATA, frame=None, fit=None, **options):
    frame = split_frame(data) if frame is None else frame
    models = gam(formula, frame, **options), gam(formula, data, **options)
    actual, expected = (model.fit(**fit or {}) for model in models)
    assert_same_fit(actual, expected)
    assert actual._fit.data_summary.ranges.keys() == expected._fit.data_summary.ranges.keys()
    for key, bounds in expected._fit.data_summary.ranges.items():
        assert actual._fit.data_summary.ranges[key] == pytest.approx(bounds, rel=1e-10)
    return actual, expected


@pytest.mark.parametrize(
    "terms",
    [
        "s(x) + s(z) + g",
        "te(x, np.log(z), k=5) + flag",
        "s(x, k=8) + s(u, k=8) + ti(x, u, k=4)",
        "s(u, by=g, k=6) + s(x, by=flag, k=6)",
        "s(x, by=w, k=8) + re(school)",
        "s(day, period=365, k=6) + s(day, k=5) + s(x, k=8)",
        "s(np.log(z), shape='increasing', k=8) + s(x, knots='quantile', k=9)",
        "g * u + u:w + g:C(flag) + day",
        "0 + g + offset(u)",
        "C(g, Sum) + C(school)",
        "C(g, Treatment('a')) + C(school % 3, levels=[2, 0, 1])",
    ],
)
def test_every_term_kind_equals_the_fit_in_memory(terms):
    assert_equals_memory_fit(f"y ~ {terms}")


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("yes", "binomial"),
        ("np.where(yes, 'won', 'lost')", "binomial"),
        ("count", "poisson"),
        ("count", "negative_binomial"),
        ("amount", "gamma"),
        ("amount", "inverse_gaussian"),
        ("count", sm.families.Tweedie(var_power=1.5)),
    ],
)
def test_every_family_equals_the_fit_in_memory(response, family):
    frame = split_frame(DATA, [0, 0.8])
    actual, expected = assert_equals_memory_fit(
        f"{response} ~ s(x, k=8) + g", frame=frame, family=family, weights="w"
    )
    assert actual.llf == pytest.approx(expected.llf, rel=1e-8)
    assert actual.rsquared == pytest.approx(expected.rsquared, rel=1e-8)


@pytest.mark.parametrize("method", ["gcv", "ls"])
def test_other_methods(method):
    assert_equals_memory_fit("y ~ s(x) + g", fit={"method": method}, offset="u")


def test_large_data_has_the_same_knots_and_subsample():
    data = simulate_data(110_000)
    data.loc[data.index[::17], "z"] = np.nan
    actual, expected = assert_equals_memory_fit(
        "yes ~ s(x, k=8) + s(z, k=8) + g", data, family="binomial"
    )
    assert np.array_equal(actual.spline("s(z)").t, expected.spline("s(z)").t)


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), max_size=12), st.integers(0, 99))
def test_fit_is_invariant_to_partitioning_and_row_order(fractions, seed):
    data = DATA.iloc[::5]
    shuffled = split_frame(data.sample(frac=1, random_state=seed), sorted(fractions))
    assert_equals_memory_fit("y ~ s(x, k=7) + g + scale(z)", data, shuffled)


def test_incomplete_rows_are_dropped_before_levels_and_knots():
    data = DATA.copy()
    data.loc[data.g == "a", "y"] = np.nan
    data.loc[data.x < 0.12, "g"] = None  # a whole partition
    data.loc[data.x > 0.97, "w"] = 0.0
    actual, expected = assert_equals_memory_fit("y ~ s(x) + g", data, weights="w")
    assert actual._training.dropped_count == expected._training.dropped_count > 0


def test_categoricals_known_and_unknown():
    ordered = DATA.assign(g=pd.Categorical(DATA.g, ["d", "unused", "a", "c", "b"]))
    assert assert_equals_memory_fit("y ~ g", ordered)[0].params.index[1] == "g[T.a]"
    unknown = split_frame(DATA).astype({"g": "category"})
    assert not unknown.g.cat.known
    assert assert_equals_memory_fit("y ~ g", frame=unknown)[0].params.index[1] == "g[T.b]"


def test_weights_and_offset_as_dask_series():
    frame = split_frame(DATA.rename(columns={"z": "weights"}))
    actual = gam("y ~ s(x) + weights", frame, weights=frame.w * 2, offset=-frame.u).fit()
    data = DATA.rename(columns={"z": "weights"})
    assert_same_fit(
        actual, gam("y ~ s(x) + weights", data, weights=data.w * 2, offset=-data.u).fit()
    )
    with pytest.raises(DataError, match="weights must be a column name or a Dask series"):
        gam("y ~ x", frame, weights=DATA.w.to_numpy())
    with pytest.raises(DataError, match="The index of weights differs"):
        gam("y ~ x", frame, weights=split_frame(DATA[::-1]).w)


def test_non_string_column_names():
    assert_equals_memory_fit("`0` ~ s(`1`)", DATA[["y", "x"]].set_axis([0, 1], axis=1))


FOOTER_DATA = DATA.assign(school=(DATA.school % 5).astype(str))
FOOTER_DATA.loc[DATA.index[-1], ["school", "y"]] = "Total", np.nan


def replace_values(column, value, rows=(900, 1400)):
    data = DATA.astype({column: object if isinstance(value, str) else float})
    data.iloc[list(rows), data.columns.get_loc(column)] = value
    return data


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("y ~ s(x)", replace_values("x", np.inf), {}),
        ("y ~ s(np.log(z))", replace_values("z", 0.0), {}),
        ("y ~ s(x)", replace_values("w", -1.0), {"weights": "w"}),
        ("y ~ s(x)", replace_values("x", np.nan), {"missing": "raise"}),
        ("count ~ s(x)", replace_values("count", -2.0), {"family": "poisson"}),
        ("y ~ s(x)", replace_values("x", "n/a", range(1500)), {}),
        ("y ~ s(xx)", DATA, {}),
        ("y ~ school", FOOTER_DATA, {}),
        ("y ~ g", DATA.assign(g=DATA.g.where(DATA.x < 0.9, " b")), {}),
        ("y ~ g", DATA.assign(g=(DATA.u / 7).round(2).astype(str)), {}),
        ("y ~ I(x - x.mean())", DATA, {}),
        ("g ~ x", DATA, {}),
        ("y ~ C(g, levels=['b', 'c', 'd'])", DATA, {}),
        ("y ~ x", DATA.iloc[:0], {}),
    ],
)
def test_errors_are_those_of_a_fit_in_memory(formula, data, options):
    with pytest.raises((DataError, FormulaError)) as expected:
        gam(formula, data, **options)
    with pytest.raises(expected.type) as actual:
        gam(formula, split_frame(data), **options)
    assert str(actual.value) == str(expected.value)


def test_case_variants_in_different_partitions_warn_once():
    data = DATA.assign(g=np.where(DATA.x < 0.3, "west", np.where(DATA.x < 0.9, "east", "West")))
    with pytest.warns(SplineNetWarning) as expected:
        gam("y ~ g", data)
    with pytest.warns(SplineNetWarning) as actual:
        gam("y ~ g", split_frame(data))
    assert [str(each.message) for each in actual] == [str(each.message) for each in expected]


def test_error_names_its_partition():
    with pytest.raises(DataError, match=r"(?s)inf at row 2707.*partition 4"):
        gam("y ~ s(x)", split_frame(replace_values("x", np.inf)))


def test_no_complete_row_names_the_column():
    with pytest.raises(DataError, match="No rows are left: 'x' is missing"):
        gam("y ~ s(x)", split_frame(DATA.assign(x=np.nan)))


def test_column_that_is_text_in_one_partition_is_rejected():
    text = DATA[1000:].astype({"u": str})
    with pytest.raises(DataError, match="'u' holds numbers in some partitions and labels in"):
        gam("y ~ u", from_partitions([DATA[:1000], text]))


def test_level_limit_applies_to_merged_levels(monkeypatch):
    monkeypatch.setattr("splinenet.formula.limits.MAX_LEVEL_COEFFICIENTS", 10_000)
    data = pd.DataFrame({"y": np.arange(12_000.0), "g": [f"id{i}" for i in range(12_000)]})
    with pytest.raises(LimitError, match="The factor 'g'"):
        gam("y ~ g", split_frame(data))
    with pytest.raises(DataError, match=r"s\(g\) needs numbers"):
        gam("y ~ s(g)", split_frame(data))
    with pytest.raises(DataError, match="numbers as text"):
        gam("y ~ g", from_partitions([data.assign(g=(data.y / 7).astype(str))]))


@pytest.mark.parametrize(
    "edit",
    [lambda partition: partition[1:], lambda partition: partition.assign(y=partition.y + 1e-3)],
)
def test_rows_that_change_between_passes_are_rejected(edit):
    edits = []
    model = gam(
        "y ~ s(x)",
        split_frame(DATA, read=lambda partition: edit(partition) if edits else partition),
    )
    edits.append(edit)
    with pytest.raises(DataError, match="changed between two reads"):
        model.fit()
