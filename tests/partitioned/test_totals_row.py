"""The check for a totals row is the same in memory and on Dask."""

import numpy as np
import pandas as pd
import pytest

from splinenet import gam
from splinenet.errors import DataError
from tests.partitioned.helpers import simulate_data, split_frame

DATA = simulate_data(60)[["amount", "x", "z", "w", "g"]].reset_index(drop=True)
LAYOUTS = pytest.mark.parametrize(
    "layout",
    [lambda data: data, split_frame, lambda data: split_frame(data, np.linspace(0, 1, 62))],
    ids=["memory", "dask", "single-row partitions"],
)


def append_totals(data, label="Total"):
    totals = data.sum(numeric_only=True).to_frame().T.assign(g=label)
    return pd.concat([data, totals], ignore_index=True)


@LAYOUTS
@pytest.mark.parametrize("missing_column", [None, "amount", "x", "g"])
@pytest.mark.parametrize("formula", ["amount ~ x + g", "np.log(amount) ~ s(np.log(x)) + z"])
def test_totals_row_is_rejected(layout, missing_column, formula):
    data = DATA.copy()
    if missing_column:
        data.loc[17, missing_column] = None
    message = rf"^'amount' is {data.amount.sum():g} at row 60, the sum .* skipfooter=1\.$"
    with pytest.raises(DataError, match=message):
        gam(formula, layout(append_totals(data)))


@LAYOUTS
def test_totals_row_before_blank_rows_is_rejected(layout):
    with pytest.raises(DataError, match="at row 60, the sum"):
        gam("amount ~ 1", layout(append_totals(DATA).reindex(range(64))), weights="w")


@LAYOUTS
def test_incomplete_totals_row_is_dropped(layout):
    assert gam("amount ~ x + g", layout(append_totals(DATA, None))).fit().nobs == 60


@LAYOUTS
def test_coincidental_sums_are_accepted(layout):
    only_response = append_totals(DATA).assign(x=np.arange(61.0))
    two_entries = np.isin(np.arange(60), [3, 59])
    sparse = DATA.assign(amount=2.0 * two_entries, x=5.0 * np.isin(np.arange(60), [9, 59]))
    copied = only_response.assign(z=only_response.amount)
    for formula, data in (
        ("amount ~ x", only_response),
        ("amount ~ x", sparse),
        ("amount ~ x + np.sin(z)", copied),
    ):
        assert gam(formula, layout(data)).fit().nobs == len(data)
