import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import splinenet as sn
from splinenet.testing import check_backend
from tests.network.support import get_data, get_fit

EXAMPLE = Path(__file__).parents[2] / "examples" / "backend_plugin"
FORMULA = "y ~ s(x, k=8) + g"


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Put a distribution on the path that has one entry point and one module, `plugin`."""

    def write_distribution(entry, source):
        directory = tmp_path / "plugin-1.dist-info"
        directory.mkdir()
        (directory / "METADATA").write_text("Name: plugin\nVersion: 1\n")
        (directory / "entry_points.txt").write_text(f"[splinenet.backends]\n{entry}\n")
        (tmp_path / "plugin.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    yield write_distribution
    sys.modules.pop("plugin", None)


def test_a_separate_distribution_is_used_by_name(tmp_path, monkeypatch):
    source, site = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "site"
    options = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    monkeypatch.syspath_prepend(site)

    def load_predictor(path):
        predict = runpy.run_path(str(path))["predict"]
        return lambda inputs: [predict(row) for row in inputs.tolist()]

    assert "source" in sn.backends()
    check_backend("source", load_predictor)
    res = get_fit("count ~ s(x, k=8) + g", "poisson")
    actual = res.to_network("source", tol=1e-6).predict(get_data())
    np.testing.assert_allclose(actual, res.predict(get_data()), rtol=1e-6)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("raise RuntimeError('out of order')", "failed to load.*out of order"),
        ("def backend(:", "failed to load.*SyntaxError"),
        ("backend = 3", "must be a callable"),
    ],
)
def test_a_broken_plugin_does_not_affect_the_others(install_plugin, source, message):
    install_plugin("broken = plugin:backend", source)
    assert {"broken", "numpy"} <= set(sn.backends())
    with pytest.raises(sn.SplineNetError, match=f"'broken'.*{message}"):
        get_fit(FORMULA).to_network("broken")
    assert get_fit(FORMULA).to_network("numpy").predict(get_data()).notna().all()


def test_duplicate_backend_name_lists_both_plugins(install_plugin):
    install_plugin("onnx = plugin:backend", "backend = print")
    with pytest.raises(sn.SplineNetError, match="plugin:backend and splinenet_onnx:backend"):
        get_fit(FORMULA).to_network("onnx")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(sn.SplineNetError, match=r"'numpy', 'onnx', .*'torch'.*got 'jax'"):
        get_fit(FORMULA).to_network("jax")


@pytest.mark.parametrize("name", ["torch", "onnx"])
def test_a_missing_library_gives_the_install_command(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    for module in [module for module in sys.modules if module.startswith(f"splinenet_{name}")]:
        monkeypatch.delitem(sys.modules, module)
    with pytest.raises(sn.SplineNetError, match=rf'pip install "splinenet\[{name}\]"'):
        get_fit(FORMULA).to_network(name)
