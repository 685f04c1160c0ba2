"""A saved network describes how to compute its inputs from raw columns."""

import json
import runpy
import subprocess
import sys
from collections import defaultdict
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import splinenet as sn
from tests.network.support import get_data
from tests.partitioned.helpers import split_frame
from tests.plugins.support import BLOCKED_MODULES

EXAMPLE = Path(__file__).parents[2] / "examples" / "network_inputs.py"
InputEncoder = runpy.run_path(str(EXAMPLE))["InputEncoder"]

DATA = get_data().assign(
    h=np.resize(["a", "b", "c", "d"], 500),
    flag=get_data().w > 0,
    local=get_data().day.dt.tz_localize("Asia/Kolkata"),
    wait=pd.to_timedelta(get_data().z, unit="h"),
)
# Other rows than the fit's, so that constants learned again from them would differ.
NEW = DATA[DATA.x > 0.6].iloc[::-1]
VARIABLES = {
    "cutoff": np.float32(0.7),
    "rates": {"north": 1.0, "south": 2.5, "west": -1.0},
    "table": np.array([3.0, -1.0, 4.0]),
    "regions": {"north", "west"},
    "start": pd.Timestamp("2023-11-15"),
    "first_day": date(2023, 11, 14),
    "double": lambda values, shift=0: 2 * values + shift,
}


def fit_formula(formula, data=DATA, **options):
    return eval("sn.gam(formula, data, **options).fit()", locals() | VARIABLES | {"sn": sn})


def reject_constant(name):
    raise ValueError(f"{name} is not valid JSON")


def read_preprocessing(net, directory):
    net.save(directory / "network.npz")
    with np.load(directory / "network.npz") as file:
        return json.loads(str(file["preprocessing"]), parse_constant=reject_constant)


def assert_inputs_match(res, directory, new=NEW, offset=None):
    net = res.to_network(tol=0.01)
    encoder = InputEncoder(read_preprocessing(net, directory), new, VARIABLES, offset)
    assert_allclose(encoder.build_matrix(), net.encode(new, offset=offset), 1e-12, 1e-12)


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "scale(x) + center(w) + standardize(z) + scale(hour, center=False, scale=3)",
        "s(scale(np.log(z)), k=5) + I(scale(x) ** 2) + poly(center(w), 2)",
        "poly(x, 3) + poly(w, degree=2, raw=True) + I(bs(z, df=4)[2]) + I(cr(hour, df=4)[2])",
        "bs(x, df=6) + bs(w, knots=[-1, 0.5], degree=2) + bs(z, 4, None, 1)",
        "0 + bs(x, df=5, include_intercept=True)",
        "bs(x, df=5, include_intercept=True) + bs(w, df=4, include_intercept=True):g",
        *(f"bs(x, df=5, upper_bound=0.8, extrapolation='{e}')" for e in ("clip", "zero", "extend")),
        "cr(x, df=4, constraints='center') + cc(hour, df=4, constraints='center')",
        "0 + cs(x, df=4, upper_bound=0.8)",
        "0 + cc(x, df=4, upper_bound=0.8)",
        "C(g, Sum) + C(h, Helmert)",
        "C(g, Poly) * poly(x, 2) + C(h, Diff):scale(w)",
        "C(g, Treatment('south')) * C(h, Treatment('c')) * x",
        "g:h + x:w:z + flag",
        "s(x, k=5, by=g) + s(w, k=5, by=flag) + s(z, k=5, by=scale(x)) + re(site)",
        "s(hour, k=5, period=24) + hour + te(x, exp10(w / 4), k=4)",
        "s(day, k=5) + s(wait, k=5) + C(local.dt.hour // 6)",
        "s(local, k=5, period=0.5) + C(day.dt.date):x + I(day > start)",
        "I((day - start).dt.total_seconds()) + I(day.dt.date == first_day)",
        "I((x > cutoff) & ~flag) + np.where(w < 0, -w, sqrt(z)) + np.clip(z, 0, np.inf)",
        "g.map(rates):x + g.isin(regions) + I(table[(3 * x).astype(int)])",
        "pd.cut(w, [-np.inf, 0, 1, np.inf]) + C(g.str[:1]) + double(x, shift=cutoff)",
        "x + offset(np.log(exposure)) + offset(center(w))",
    ],
)
def test_inputs_computed_from_the_file_equal_encode(terms, tmp_path):
    assert_inputs_match(fit_formula(f"y ~ {terms}"), tmp_path)


def test_offset_argument_is_a_column_or_an_array(tmp_path):
    assert_inputs_match(fit_formula("y ~ x + offset(z)", offset="w"), tmp_path)
    res = fit_formula("y ~ x", offset=DATA.w.to_numpy())
    assert_inputs_match(res, tmp_path, offset=NEW.z.to_numpy())


def test_loaded_and_partitioned_fits_have_their_constants(tmp_path):
    formula = "y ~ scale(x) + poly(w, 2) + bs(z, knots=[1]) + C(g, Sum)"
    fit_formula(formula).save(tmp_path / "model")
    assert_inputs_match(sn.load(tmp_path / "model"), tmp_path)
    assert_inputs_match(fit_formula(formula, split_frame(DATA)), tmp_path)


def test_ordered_labels_compare_in_the_order_of_the_fit(tmp_path):
    ordered = DATA.h.astype(pd.CategoricalDtype(["d", "a", "c", "b"], ordered=True))
    assert_inputs_match(fit_formula("y ~ I(h >= 'c')", DATA.assign(h=ordered)), tmp_path)


def test_only_random_effects_allow_unseen_levels(tmp_path):
    res = fit_formula("y ~ g + re(site)")
    assert_inputs_match(res, tmp_path, NEW.assign(site=-5))
    with pytest.raises(ValueError, match="'g' has an unknown level"):
        InputEncoder(read_preprocessing(res.to_network(), tmp_path), NEW.assign(g="east"))


def test_a_value_without_a_json_form_is_marked_unsupported(tmp_path):
    rates = defaultdict(float, north=1.0)  # noqa: F841  (the formula reads it)
    net = sn.gam("y ~ g.map(rates)", DATA).fit().to_network()
    node = read_preprocessing(net, tmp_path)["variables"]["g.map(rates)"]
    assert node["args"][1] == {"op": "unsupported", "args": ["defaultdict"]}


# Each reads `text` from the file "network", and defines `predict` on the input matrix.
READERS = {
    "numpy": """
from scipy import sparse
file = np.load("network")
text = str(file["preprocessing"])
def predict(matrix):
    values = matrix.T
    for i in range(file["n_layers"]):
        parts = file[f"data_{i}"], file[f"indices_{i}"], file[f"indptr_{i}"]
        weight = sparse.csr_array(parts, shape=file[f"shape_{i}"])
        values = weight @ (np.maximum(values, 0) if i else values) + file[f"bias_{i}"][:, None]
    return values
""",
    "torch": """
import torch
metadata = {"preprocessing": ""}
module = torch.export.load(open("network", "rb"), extra_files=metadata).module()
text = metadata["preprocessing"]
predict = lambda matrix: module(torch.tensor(matrix)).detach().numpy()
""",
    "onnx": """
import onnx, onnx.reference
model = onnx.load("network")
text = {entry.key: entry.value for entry in model.metadata_props}["preprocessing"]
predict = lambda matrix: onnx.reference.ReferenceEvaluator(model).run(["mean"], {"inputs": matrix})
""",
}


@pytest.mark.parametrize("backend", READERS)
def test_the_file_predicts_raw_rows_without_splinenet(backend, tmp_path):
    res = fit_formula(
        "y ~ s(scale(x), k=6) + center(hour):g + poly(w, 2) + bs(z, df=4) + C(h, Sum)"
        " + I(x > cutoff)"
    )
    res.to_network(backend, tol=1e-6).save(tmp_path / "network")
    NEW.to_csv(tmp_path / "new.csv")
    lines = [
        f"import sys; sys.modules.update(dict.fromkeys({[*BLOCKED_MODULES, 'formulaic']}))",
        "import json, runpy, numpy as np, pandas as pd",
        READERS[backend],
        f"InputEncoder = runpy.run_path({str(EXAMPLE)!r})['InputEncoder']",
        "matrix = InputEncoder(json.loads(text), pd.read_csv('new.csv')).build_matrix()",
        "np.save('mean.npy', predict(matrix))",
    ]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "mean.npy").ravel(), res.predict(NEW), rtol=0, atol=1e-6)
