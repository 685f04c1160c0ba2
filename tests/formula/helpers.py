"""A sample frame, and a naive dense expansion of a batch as a test oracle."""

import numpy as np
import pandas as pd

from splinenet.formula import prepare_data


def make_sample(size=60):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=size),
            "x": rng.uniform(1, 2, size),
            "z": rng.normal(size=size),
            "n": rng.integers(1, 5, size),
            "b": rng.random(size) < 0.5,
            "g": rng.choice(["lo", "mid", "hi"], size),
            "h": pd.Categorical(rng.choice(["v", "u"], size), ["v", "u"]),
            "t": pd.date_range("2021-03-01", periods=size, freq="31h"),
        }
    )


def prepare_sample(formula, data=None, scope=None, **options):
    return prepare_data(
        formula, make_sample() if data is None else data, scope=scope or {}, **options
    )


def build_dense_design(encoding, batch):
    columns = []
    for term in encoding.parametric_terms:
        values = [batch.numeric[key] for key in term.numeric] or [np.ones(batch.size)]
        slots = np.zeros(batch.size) if term.slots is None else batch.codes[term.slots]
        for index, name in enumerate(term.names):
            slot, part = divmod(index, len(values))
            columns.append(pd.Series(values[part] * (slots == slot), name=name))
    return pd.concat(columns, axis=1)


def get_column_names(prepared):
    return [name for term in prepared.encoding.parametric_terms for name in term.names]


def assert_same_batch(actual, expected):
    assert actual.size == expected.size
    for actual_arrays, expected_arrays, dtype in (
        (actual.numeric, expected.numeric, np.float64),
        (actual.codes, expected.codes, np.int32),
    ):
        assert actual_arrays.keys() == expected_arrays.keys()
        for key, values in actual_arrays.items():
            assert values.dtype == dtype and values.flags.c_contiguous
            np.testing.assert_allclose(
                values, expected_arrays[key], rtol=1e-13, atol=1e-13, err_msg=key
            )
    for field in "response", "weights", "offset":
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))
