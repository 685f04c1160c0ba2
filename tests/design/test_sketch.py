from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splinenet.data.sketch import MAX_BIN_COUNT, compute_sketch, merge_sketches
from tests.oracles import seeded


def sketch_values(values):
    return compute_sketch(values, values.min(), values.max())


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (-3, 1e-6), (1.7e9, 1e5), (0, 1e-200)])
def test_sketch_equals_a_groupby_on_the_narrowest_bins_that_fit(shift, scale):
    values = shift + scale * np.random.default_rng(0).normal(size=20_000)
    bin_indices = (np.floor(values / 2.0**exponent) for exponent in range(-700, 100))
    indices = next(each for each in bin_indices if np.ptp(each) < MAX_BIN_COUNT)
    expected = pd.Series(values).groupby(indices).agg(["count", "min", "max"])
    assert np.array_equal(sketch_values(values), expected)


@seeded
@given(st.lists(st.lists(st.floats(-1e100, 1e100), min_size=1), min_size=1), st.randoms())
def test_merged_sketch_is_independent_of_partitioning(chunks, random):
    expected = sketch_values(np.concatenate(chunks))
    random.shuffle(chunks)
    actual = reduce(merge_sketches, (sketch_values(np.array(chunk)) for chunk in chunks))
    assert np.array_equal(actual, expected)
