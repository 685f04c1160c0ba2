import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest

import splinenet as sn
from splinenet.errors import DataError, FormulaError, OptionError
from splinenet.families import Link
from splinenet.families.continuous import Gamma
from tests.models import MODEL_NAMES, fit_model, make_table
from tests.storage.outputs import outputs

TABLE = make_table()


@pytest.fixture(scope="module")
def before_and_after(tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("models"), {}
    for name in MODEL_NAMES:
        res = fit_model(name)
        res.save(folder / f"{name}.splinenet")
        before[name] = outputs(res)
    command = [sys.executable, "-m", "tests.storage.outputs", folder]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # as on a smaller machine
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], env=environment)
    return before, pickle.loads((folder / "outputs.pickle").read_bytes())


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_new_process_gives_the_same_bits(before_and_after, name):
    before, after = before_and_after
    np.testing.assert_equal(after[name], before[name])


def test_the_file_does_not_grow_with_the_rows_or_hold_them(tmp_path):
    sizes = []
    for n in 1_000, 50_000:
        table = make_table(n)
        sn.gam("y ~ s(x, k=10) + z + g", table).fit().save(tmp_path / "model")
        content = (tmp_path / "model").read_bytes()
        sizes.append(len(content))
        for column in "y", "z":
            inner = table[column].sort_values()[1:-1][:200]
            assert not any(np.float64(v).tobytes() in content for v in inner)
            assert not any(repr(v).encode() in content for v in inner)
    assert max(sizes) < min(1.02 * min(sizes), 10_000)


@pytest.mark.parametrize(
    "call",
    [
        lambda res: res.resid,
        lambda res: res.fittedvalues,
        lambda res: res.predict(),
        lambda res: res.get_prediction(),
        lambda res: res.plot_diagnostics(),
        lambda res: res.minimax_test("s(x)"),
    ],
)
def test_what_needs_the_rows_says_so(tmp_path, call):
    fit_model("probit").save(tmp_path / "model")
    with pytest.raises(DataError, match="needs the rows of the fit"):
        call(sn.load(tmp_path / "model"))


def test_a_loaded_model_saves_to_the_same_bytes_and_pickles(tmp_path):
    fit_model("by").save(tmp_path / "first")
    pickle.loads(pickle.dumps(sn.load(tmp_path / "first"))).save(str(tmp_path / "second"))
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def fit_in_a_function():
    centre = 2.0

    def bend(values):
        return np.tanh(values - centre)

    table = TABLE.assign(unused="x" * 1000).mask(TABLE.x < 0.1)
    model = sn.gam("y ~ s(bend(x), k=3 * int(centre)) + I(z - centre)", table)
    return model.fit(cov_type="cluster", groups="firm"), bend


def test_a_user_s_function_is_given_again(tmp_path):
    res, bend = fit_in_a_function()
    res.save(path := tmp_path / "model")
    with pytest.raises(FormulaError, match=r"functions=\{'bend': bend\}"):
        sn.load(path)
    with pytest.raises(OptionError, match="map names to functions"):
        sn.load(path, functions=[bend])
    loaded = sn.load(path, functions={"bend": bend})
    pd.testing.assert_series_equal(loaded.predict(TABLE), res.predict(TABLE), check_exact=True)


def test_an_expression_that_loading_would_refuse_is_refused_at_saving(tmp_path):
    res = sn.gam("y ~ s(x.apply(np.sqrt))", TABLE).fit()
    with pytest.raises(FormulaError, match="saved model may not run"):
        res.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    assert pickle.loads(pickle.dumps(res)).predict(TABLE).equals(res.predict(TABLE))


def through_joblib(res, path):
    joblib.dump(res, path)
    return joblib.load(path, mmap_mode="r")


@pytest.mark.parametrize(
    "carry",
    [
        lambda res, _: pickle.loads(pickle.dumps(res)),
        lambda res, _: copy.deepcopy(res),
        through_joblib,
    ],
    ids=["pickle", "deepcopy", "joblib"],
)
def test_a_pickle_keeps_the_rows_in_use_and_local_functions(tmp_path, carry):
    res, _ = fit_in_a_function()
    twin = carry(res, tmp_path / "model")
    np.testing.assert_equal(outputs(twin), outputs(res))
    pd.testing.assert_series_equal(twin.resid, res.resid, check_exact=True)
    assert twin.minimax_test(adaptive=True) == res.minimax_test(adaptive=True)
    assert b"x" * 1000 not in pickle.dumps(res)


def test_a_user_defined_family_pickles_and_is_refused_at_saving(tmp_path):
    class LocalGamma(Gamma):
        pass

    halve = lambda values: values / 2  # noqa: E731, F841
    results = sn.gam("amount ~ s(halve(x))", TABLE, family=LocalGamma(Link("Log"))).fit()
    np.testing.assert_equal(outputs(pickle.loads(pickle.dumps(results))), outputs(results))
    with pytest.raises(OptionError, match=r"family .*LocalGamma is not built in.*pickle"):
        results.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_pickle_holds_no_caches():
    results = fit_model("by")
    assert results._statistics.score_tests  # a statistic of the rows, which a pickle keeps
    size = len(pickle.dumps(results))
    results.get_prediction(TABLE).summary_frame(), results.cov_params(), results.term_table()
    assert len(pickle.dumps(results)) == size


def test_a_large_factor_gives_the_same_bits_and_is_memory_mapped(tmp_path):
    results = sn.gam("y ~ s(x) + re(group)", TABLE.assign(group=TABLE.index % 120)).fit()
    results.save(tmp_path / "model")
    mapped = through_joblib(results, tmp_path / "dump")
    assert isinstance(mapped._fit.posterior.hessian.gram, np.memmap)
    for restored in sn.load(tmp_path / "model"), mapped:
        assert restored.cov_params().equals(results.cov_params())


def test_a_dask_fit_is_saved_and_pickled(tmp_path):
    res = sn.gam("y ~ s(x) + g", dd.from_pandas(TABLE[["y", "x", "g"]], 3)).fit()
    twin = pickle.loads(pickle.dumps(res))
    res.save(tmp_path / "model")
    np.testing.assert_equal(outputs(sn.load(tmp_path / "model")), outputs(res))
    pd.testing.assert_series_equal(twin.resid.compute(), res.resid.compute())


def test_reprs_name_the_model_and_keep_text_as_text(tmp_path):
    res = sn.gam("y ~ s(`<b>$x$`)", TABLE.rename(columns={"x": "<b>$x$"})).fit()
    res.save(tmp_path / "model")
    for each in res, sn.load(tmp_path / "model"):
        assert repr(each) == (
            f"<splinenet results: y ~ s(`<b>$x$`), gaussian, 600 rows, {res.edf:.1f} edf>"
        )
        assert "&lt;b&gt;" in each._repr_html_()
        assert "<b>" not in each._repr_html_()
        assert "$x$" not in each._repr_html_()
