"""Recovery, invariances and input handling of `select`."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import splinenet as sn
from benchmarks.selection_designs import simulate_design

ROW_COUNT = 200


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.random((ROW_COUNT, 40))).add_prefix("x")
    return frame.assign(y=2 * np.sin(6 * frame.x3) + 2 * frame.x17 + rng.normal(0, 0.3, ROW_COUNT))


def assert_same_path(selection, expected, unit=1.0):
    path = selection.path.assign(rss=selection.path["rss"] / unit**2)
    path["criterion"] -= 2 * np.log(unit)
    pd.testing.assert_frame_equal(path, expected.path, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("design", "n", "min_true_count", "max_false_count"),
    [
        ("A, t = 0", 200, 3.8, 0.3),
        ("A, t = 1", 400, 3.8, 0.3),
        ("B, t = 0", 400, 11.6, 0.3),
        ("B, t = 1", 400, 9.4, 0.5),
        ("H", 400, 4, 0.3),
        ("log-normal columns", 400, 2.8, 0.3),
        ("A, t = 0, 1% missing", 400, 3.8, 0.3),
        ("Gaussian noise", 30, 0, 0.3),
        ("t(3) noise", 400, 0, 0.3),
        ("t(3) noise, Poisson columns", 400, 0, 0.3),
    ],
)
def test_recovery_in_a_few_replications(design, n, min_true_count, max_false_count):
    counts = []
    for seed in range(12):
        data, truth = simulate_design(design, n, 500, seed)
        chosen = set(sn.select("y ~ .", data).selected)
        counts.append([len(chosen & truth), len(chosen - truth)])
    true, false = np.mean(counts, axis=0)
    assert true >= min_true_count
    assert false <= max_false_count


@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1.0), (0.0, 1e-8), (0.0, 1e12)])
def test_path_is_invariant_to_units(frame, shift, unit):
    rescaled = frame.assign(
        y=frame.y * unit + shift, x3=frame.x3 * -1e-6, x17=frame.x17 * 1e7 + 1.7e9
    )
    assert_same_path(sn.select("y ~ .", rescaled), sn.select("y ~ .", frame), unit)


def test_path_is_invariant_to_row_order_and_index(frame):
    frame["x5"] = frame.x5.round(1).mask(frame.x6 < 0.05)
    shuffled = frame.sample(frac=1, random_state=0).set_axis(np.arange(ROW_COUNT) % 7)
    assert_same_path(sn.select("y ~ s(x0) + .", shuffled), sn.select("y ~ s(x0) + .", frame))


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"count": "int8", "x17": "float32", "group": "category"}),
        lambda frame: {name: column.to_numpy() for name, column in frame.items()},
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_every_table_type_gives_the_same_path(frame, rng, convert):
    frame = frame.assign(
        count=rng.integers(0, 100, ROW_COUNT),
        flag=rng.random(ROW_COUNT) < 0.5,
        group=rng.choice(list("abc"), ROW_COUNT),
    )
    frame["y"] += frame["count"] / 50 + frame.flag + (frame.group == "b")
    frame.loc[[3, 9], ["x3", "group"]] = None
    expected, selection = sn.select("y ~ .", frame), sn.select("y ~ .", convert(frame))
    assert set(expected.selected) == {"x3", "x17", "count", "flag", "group"}
    assert_same_path(selection, expected)
    assert selection.formula == expected.formula


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_and_durations_are_candidates(frame, zone):
    frame["x3"] = pd.Timestamp("2020", tz=zone) + pd.to_timedelta(900 * frame.x3, "D")
    frame["x17"] = pd.to_timedelta(frame.x17, "h")
    frame.loc[4, "x3"] = pd.NaT
    assert sn.select("y ~ .", frame).formula == "y ~ s(x3) + s(x17)"


@pytest.mark.parametrize("criterion", ["ebic", "paper"])
def test_copy_of_a_selected_column_never_enters(frame, criterion):
    copies = frame.assign(same=frame.x3, increasing=np.exp(frame.x17))
    selection = sn.select("y ~ .", copies, criterion=criterion)
    assert selection.selected == ["x3", "x17"]
    assert not selection.path["column"].isin(["same", "increasing"]).any()


def test_unusable_columns_are_listed_and_not_counted(frame):
    rows = np.arange(ROW_COUNT)
    extra = frame.assign(
        one=1.0,
        label="a",
        empty=np.nan,
        nothing=None,
        thin=frame.x3.where(rows < 50),
        rare=rows < 2,
        id=[f"case {row}" for row in rows],
    )
    selection = sn.select("y ~ .", extra)
    assert selection.skipped == {
        **dict.fromkeys(["one", "label"], "constant"),
        **dict.fromkeys(["empty", "nothing", "thin"], "mostly missing"),
        "rare": "nearly constant",
        "id": "too many levels",
    }
    assert selection.n_candidates == 40
    assert_same_path(selection, sn.select("y ~ .", frame))


def test_only_missing_response_or_kept_terms_drop_rows(frame, rng):
    incomplete = frame.mask(rng.random(frame.shape) < 0.02).assign(y=frame.y, x0=frame.x0)
    assert sn.select("y ~ .", incomplete).nobs == ROW_COUNT
    incomplete.loc[[1, 2], "y"] = incomplete.loc[[2, 3], "x0"] = np.nan
    incomplete.loc[1, "x9"] = np.inf
    selection = sn.select("y ~ s(x0) + .", incomplete)
    assert (selection.nobs, selection.selected) == (ROW_COUNT - 3, ["x3", "x17"])
    assert_same_path(selection, sn.select("y ~ s(x0) + .", incomplete.drop([1, 2, 3])))


@pytest.mark.parametrize("kept", ["s(x3)", "te(x3, x0)", "s(x3, by=g)", "s(x3) + re(g)"])
def test_proxies_of_kept_terms_are_not_selected(frame, rng, kept):
    frame = frame.assign(
        proxy=frame.x3 + rng.normal(0, 0.05, ROW_COUNT), g=rng.choice(["a", "b"], ROW_COUNT)
    )
    assert sn.select("y ~ . - x3", frame).selected[0] == "proxy"
    assert sn.select(f"y ~ {kept} + .", frame).formula == f"y ~ {kept} + s(x17)"


def test_offset_is_subtracted_from_the_response(frame):
    frame["known"] = 2 * frame.x17
    assert sn.select("y ~ offset(known) + .", frame).selected == ["x3"]


def test_constant_or_noiseless_response(frame):
    assert sn.select("y ~ .", frame.assign(y=0.1)).selected == []
    assert sn.select("y ~ .", frame.assign(y=0.0)).selected == []
    selection = sn.select("y ~ .", frame.assign(y=3 * frame.x1 + frame.x2**2))
    assert selection.selected == ["x1", "x2"]
    assert np.isfinite(selection.path["criterion"]).all()


def test_path_truncated_by_row_count_warns(frame):
    frame["y"] = frame.iloc[:, :6] @ 3.0 ** np.arange(6)
    with pytest.warns(sn.SplineNetWarning, match="still falling at step 3"):
        assert sn.select("y ~ .", frame.head(40)).selected == ["x5", "x4", "x3"]


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ s(x1)", None, r"add '\.'"),
        ("y ~ x1:.", None, "on its own"),
        ("yy ~ .", None, "did you mean y"),
        ("y ~ . - x99", None, "no column 'x99'"),
        ("y ~ .", lambda d: d.assign(x5=d.x5.mask(d.index == 7, -np.inf)), "'x5' is -inf at row 7"),
        ("y ~ .", lambda d: d.assign(x5=[f"{i},5" for i in d.index]), "'x5' holds numbers as text"),
        ("y ~ .", lambda d: d.assign(x5=1j), "'x5' holds complex"),
        ("y ~ .", lambda d: d.rename(columns={"x5": "x6"}), "several columns named 'x6'"),
        ("y ~ .", lambda d: d.head(8), "at least 9 complete rows"),
        ("y ~ .", lambda d: d[["y"]].assign(a=1), "'a' as constant"),
    ],
)
def test_errors_name_the_cause(frame, formula, change, message):
    with pytest.raises(sn.SplineNetError, match=message):
        sn.select(formula, change(frame) if change else frame)


@pytest.mark.parametrize("option", [{"criterion": "bic"}, {"progress": "yes"}])
def test_unknown_options_are_rejected(frame, option):
    with pytest.raises(sn.SplineNetError, match=f"{next(iter(option))} must be"):
        sn.select("y ~ .", frame, **option)


def test_kept_design_size_limit():
    rows = np.arange(100_000)
    with pytest.raises(sn.SplineNetError, match="at most 250,000,000"):
        sn.select("y ~ C(g) + .", {"y": rows % 7, "g": rows % 5000, "x": rows})


def test_progress_bars_can_be_forced_and_silenced(frame, capsys):
    sn.select("y ~ .", frame, progress=False)
    assert capsys.readouterr().err == ""
    sn.select("y ~ .", frame, progress=True)
    shown = capsys.readouterr().err
    assert "40/40" in shown
    assert "Searching" in shown


def test_searches_in_several_threads_equal_a_serial_one():
    data, _ = simulate_design("A, t = 0", 400, 1500, 0)
    expected = sn.select("y ~ .", data).path
    with ThreadPoolExecutor(3) as pool:
        for selection in pool.map(lambda _: sn.select("y ~ .", data), range(3)):
            pd.testing.assert_frame_equal(selection.path, expected, check_exact=True)


def test_wide_search_needs_less_memory_than_its_frame(frame):
    sn.select("y ~ .", frame)  # compile
    data, truth = simulate_design("A, t = 0", 400, 30_000, 0)
    tracemalloc.start()
    selection = sn.select("y ~ .", data, progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(selection.selected) == truth
    assert peak < 8 * data.size
