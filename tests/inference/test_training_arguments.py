"""`offset=` and `weights=` without new data apply to the training rows."""

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import splinenet as sn

FORMULA = "count ~ x + offset(v)"


@pytest.fixture(params=["pandas", "polars", "dask"])
def fitted(request, frame):
    data = frame.assign(x=frame.x.mask(frame.index % 9 == 0))
    convert = {
        "pandas": lambda d: d,
        "polars": pl.from_pandas,
        "dask": lambda d: dd.from_pandas(d, 3),
    }
    return sn.gam(FORMULA, convert[request.param](data), family="poisson", offset="u").fit(), data


def materialize_values(values):
    return values.compute() if hasattr(values, "compute") else values


def test_columns_apply_to_the_training_rows(fitted):
    results, complete = fitted[0], fitted[1].dropna()
    expected = materialize_values(results.fittedvalues) * np.exp(complete.z - complete.u)
    assert_allclose(materialize_values(results.predict(offset="z")), expected, rtol=1e-12)
    assert_allclose(
        materialize_values(results.get_prediction(offset="z", weights="w").summary_frame()),
        results.get_prediction(complete, offset="z", weights="w").summary_frame(),
    )


def test_arrays_have_one_value_per_row_of_the_data_or_of_the_fit(frame):
    data = frame.assign(x=frame.x.mask(frame.index % 9 == 0))
    results = sn.gam(FORMULA, data, family="poisson", offset="u").fit()
    expected = results.get_prediction(offset="z", weights="w").summary_frame()
    for rows in data, data.dropna():
        prediction = results.get_prediction(offset=rows.z.to_numpy(), weights=rows.w)
        assert_allclose(prediction.summary_frame(), expected)


def test_offset_is_rejected_if_the_fit_had_none(frame):
    with pytest.raises(sn.OptionError, match="no offset="):
        sn.gam("y ~ x", frame).fit().predict(offset="z")


def test_predictions_join_a_polars_frame_as_the_manual_shows(frame):
    table, results = pl.from_pandas(frame), sn.gam("y ~ s(x)", frame).fit()
    table = table.with_columns(p=results.predict(table).to_numpy())
    assert_allclose(table["p"], results.fittedvalues)
