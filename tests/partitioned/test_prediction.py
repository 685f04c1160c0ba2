import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import splinenet as sn
from splinenet.errors import DataError, OptionError
from tests.partitioned.helpers import simulate_data, split_frame

DATA = simulate_data(800).assign(x=lambda data: data.x.where(data.u < 1.5))
FORMULA = "count ~ s(x, k=8) + g + center(z)"


@pytest.fixture(scope="module")
def res():
    return sn.gam(FORMULA, DATA, family="poisson", offset=np.log(DATA.w)).fit()


@pytest.mark.filterwarnings("ignore:The standard error exceeds the spread")
def test_new_rows_are_predicted_lazily_and_in_place(res):
    reads = []
    frame = split_frame(DATA, read=lambda partition: reads.append(1) or partition)
    prediction = res.get_prediction(frame, offset=frame.u)
    lazy = [res.predict(frame, which, offset="u") for which in ("mean", "linear", "terms")]
    lazy += [prediction.summary_frame(alpha=0.2), prediction.predicted_mean, prediction.se_mean]
    assert not reads
    mean, linear, terms, summary, predicted, se = (each.compute() for each in lazy)
    assert mean.isna().any()
    assert_series_equal(mean, res.predict(DATA, offset="u"))
    assert_series_equal(linear, res.predict(DATA, "linear", offset="u"))
    assert_frame_equal(terms, res.predict(DATA, "terms", offset="u"))
    assert_frame_equal(summary, res.get_prediction(DATA, offset="u").summary_frame(alpha=0.2))
    assert_series_equal(predicted, summary["mean"], check_names=False)
    assert_series_equal(se, summary["mean_se"], check_names=False)


def test_fitted_values_and_residuals_are_lazy():
    reads = []
    frame = split_frame(DATA, read=lambda partition: reads.append(1) or partition)
    actual, expected = (sn.gam(FORMULA, data, weights="w").fit() for data in (frame, DATA))
    reads.clear()
    lazy = (
        actual.fittedvalues,
        actual.resid,
        actual.predict(),
        actual.get_prediction().summary_frame(),
    )
    assert not reads
    assert_series_equal(lazy[0].compute(), expected.fittedvalues)
    assert_series_equal(lazy[1].compute(), expected.resid)
    assert_series_equal(lazy[2].compute(), expected.predict())
    assert_frame_equal(lazy[3].compute(), expected.get_prediction().summary_frame())
    assert isinstance(actual.predict(DATA), pd.Series)


@pytest.mark.parametrize("weights", [None, "z", 3.0])
def test_weights_of_new_rows_set_their_intervals(weights):
    res = sn.gam("y ~ s(x, k=6)", DATA, weights="w").fit()
    for data in DATA, DATA.drop(columns="w"):
        actual = res.get_prediction(split_frame(data), weights=weights).summary_frame().compute()
        assert_frame_equal(actual, res.get_prediction(data, weights=weights).summary_frame())


def test_predictions_can_be_assigned_to_files_whose_index_repeats(res, tmp_path):
    for i in range(2):
        DATA[400 * i : 400 * (i + 1)].to_parquet(tmp_path / f"{i}.parquet", index=False)
    frame = dd.read_parquet(tmp_path)
    scored = frame.assign(mean=res.predict(frame, offset=0.5)).compute()
    np.testing.assert_allclose(scored["mean"], res.predict(DATA, offset=0.5))


def test_model_with_no_columns_predicts_every_row():
    actual = sn.gam("y ~ 1", DATA).fit().predict(split_frame(DATA)).compute()
    np.testing.assert_allclose(actual, np.full(len(DATA), DATA.y.mean()))


def test_invalid_option_raises_eagerly_and_invalid_row_lazily(res):
    frame = split_frame(DATA)
    with pytest.raises(OptionError, match="which must be"):
        res.predict(frame, "median", offset="u")
    with pytest.raises(OptionError, match="alpha must be"):
        res.get_prediction(frame, offset="u").summary_frame(alpha=5)
    with pytest.raises(DataError, match="no column 'z'"):
        res.predict(frame.drop(columns="z"), offset="u")
    with pytest.raises(DataError, match="give offset="):
        res.predict(frame)
    unseen = res.predict(frame.assign(g="e"), offset="u")
    with pytest.raises(DataError, match="the level 'e'"):
        unseen.compute()
