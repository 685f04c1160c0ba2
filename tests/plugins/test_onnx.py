import json
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import splinenet as sn
from splinenet.testing import check_backend
from tests.network.support import get_data, get_fit, predict_linear
from tests.plugins.support import needs_onnxruntime, run_without_splinenet

FORMULA = "event ~ te(x, w, k=5) + s(hour, k=5, period=24) + g"


def load_predictor(path):
    import onnxruntime

    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    return lambda inputs: session.run(["mean"], {"inputs": inputs})[0]


@needs_onnxruntime
def test_backend_satisfies_the_contract():
    check_backend("onnx", load_predictor)


@needs_onnxruntime
def test_saved_file_predicts_the_mean_with_only_onnxruntime(tmp_path):
    res = get_fit(FORMULA, "binomial")
    code = (
        "sys.modules['onnx'] = None; import onnxruntime\n"
        "mean = onnxruntime.InferenceSession(path).run(None, {'inputs': inputs})[0]"
    )
    actual = run_without_splinenet(res.to_network("onnx", tol=1e-6), get_data(), tmp_path, code)
    np.testing.assert_allclose(actual, res.predict(get_data()), atol=1e-6)


def test_model_has_metadata_and_a_linear_output():
    res = get_fit(FORMULA, "binomial")
    net = res.to_network("onnx")
    session = ReferenceEvaluator(net.native)
    metadata = {entry.key: json.loads(entry.value) for entry in net.native.metadata_props}
    assert metadata["inputs"] == net.inputs
    assert metadata["levels"] == {"g": {"north": None, "south": "g[T.south]", "west": "g[T.west]"}}
    assert metadata["periods"] == {"hour": [get_data().hour.min(), get_data().hour.min() + 24]}
    (linear,) = session.run(["linear"], {"inputs": net.encode(get_data())})
    assert abs(linear[:, 0] - predict_linear(res, get_data())).max() <= metadata["error_bound"]


def test_a_large_network_stays_sparse():
    net = get_fit("y ~ te(x, w, k=6)").to_network("onnx", construction="paper", m=3)
    assert net.native.ByteSize() < 50 * net.n_weights


def test_only_predict_needs_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "splinenet_onnx", raising=False)
    net = get_fit(FORMULA, "binomial").to_network("onnx")
    net.save(tmp_path / "network.onnx")
    onnx.checker.check_model(tmp_path / "network.onnx", full_check=True)
    with pytest.raises(sn.SplineNetError, match="needs onnxruntime"):
        net.predict(get_data())
