"""A pickle stores only the columns in use, for a table in memory and for a Dask frame."""

import copy
import pickle

import cloudpickle
import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import splinenet as sn
from splinenet.errors import DataError
from splinenet.sklearn import GAMClassifier, GAMRegressor
from tests.partitioned.helpers import assert_same_fit, simulate_data

DATA = simulate_data(300)[["y", "x", "u", "w", "g", "school"]].assign(
    ssn=[f"078-05-{index:04}" for index in range(300)], salary=np.arange(300) + 0.123
)
DATA["y"] = DATA.y.where(DATA.w < 1.9)
DATA = DATA.copy()  # consolidates the float columns into one block
TABLES = {
    "pandas": lambda: DATA,
    "polars": lambda: pl.from_pandas(DATA),
    "arrow": lambda: pa.Table.from_pandas(DATA, preserve_index=False),
    "dict": lambda: {name: DATA[name].to_numpy() for name in DATA},
    "dask": lambda: dd.from_pandas(DATA, npartitions=3),
    "repartitioned": lambda: dd.from_pandas(DATA, npartitions=3).repartition(npartitions=2),
}


def round_trip(value):
    """Unpickle a pickle of `value`, after asserting that it has no unused column."""
    payload = pickle.dumps(value)
    assert DATA.ssn.iloc[7].encode() not in payload
    assert DATA.salary.iloc[7].tobytes() not in payload
    return pickle.loads(payload)


def test_unused_values_are_detectable_in_a_pickle():
    for frame in DATA, TABLES["dask"]()[["x"]]:
        payload = cloudpickle.dumps(frame)
        assert DATA.ssn.iloc[7].encode() in payload and DATA.salary.iloc[7].tobytes() in payload


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    "formula", ["y ~ s(compute_cube(x), k=6) + g", "y ~ . - ssn - salary - school"]
)
def test_model_and_results(table, formula):
    def compute_cube(values):
        return values**3

    model = sn.gam(formula, TABLES[table](), weights="w")
    restored = round_trip(round_trip(model))
    for options in {}, {"cov_type": "cluster", "groups": "g"}:
        assert_same_fit(restored.fit(**options), model.fit(**options))
    with pytest.raises(DataError, match=r"groups='school' is not available.*unpickled"):
        restored.fit(cov_type="cluster", groups="school")
    results = copy.deepcopy(model).fit(cov_type="cluster", groups="school")
    np.testing.assert_allclose(round_trip(results).resid, results.resid)


def test_unpickled_model_accepts_group_labels():
    model = sn.gam("y ~ x", DATA)
    actual = round_trip(model).fit(cov_type="cluster", groups=DATA.school)
    assert_same_fit(actual, model.fit(cov_type="cluster", groups="school"))


def test_dask_series_as_weights_and_lazy_predictions():
    frame = TABLES["dask"]()
    model = sn.gam("y ~ x + g", frame, weights=2 * frame.w)
    options = {"cov_type": "cluster", "groups": "g"}
    results = model.fit(**options)
    assert_same_fit(round_trip(model).fit(**options), results)
    for prediction in results.get_prediction(), results.get_prediction(frame):
        actual = round_trip(prediction).summary_frame().compute()
        assert_frame_equal(actual, prediction.summary_frame().compute())


@pytest.mark.parametrize("table", ["pandas", "polars", "arrow", "dict"])
def test_selection(table):
    # A variable of the caller that has the name of a column is not stored either.
    u, square = DATA.salary.to_numpy(), lambda values: values**2  # noqa: F841
    selection = sn.select("y ~ square(u) + . - ssn - salary - school", TABLES[table]())
    restored = round_trip(selection)
    assert len(selection.path) > 2
    for step in selection.path.index:
        assert_same_fit(restored.at(step).fit(), selection.at(step).fit())
    round_trip(selection.fit(cov_type="cluster", groups="school"))
    with pytest.raises(DataError, match=r"groups='school' is not available.*unpickled"):
        restored.at(1).fit(cov_type="cluster", groups="school")


@pytest.mark.parametrize("estimator_class", [GAMRegressor, GAMClassifier])
def test_sklearn_estimator(estimator_class):
    features, target = DATA.drop(columns="y"), (DATA.y > 0).astype(int)
    estimator = estimator_class("s(x, k=6) + g").fit(features, target)
    assert np.array_equal(round_trip(estimator).predict(features), estimator.predict(features))
