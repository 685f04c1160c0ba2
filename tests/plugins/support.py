import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

BLOCKED_MODULES = ["splinenet", "splinenet_numpy", "splinenet_torch", "splinenet_onnx"]

needs_onnxruntime = pytest.mark.skipif(
    find_spec("onnxruntime") is None,
    reason="onnxruntime is not installed: it has no build for Python 3.15",
)
# The backends, as parameters of a test that calls `predict`.
BACKENDS = ["numpy", "torch", pytest.param("onnx", marks=needs_onnxruntime)]


def run_without_splinenet(net, data, directory, code):
    """Run code that turns `path` and `inputs` into `mean`, where splinenet cannot be imported."""
    net.save(directory / "network")
    np.save(directory / "inputs.npy", net.encode(data))
    lines = [
        f"import sys; sys.modules.update(dict.fromkeys({BLOCKED_MODULES}))",
        "import numpy as np; path, inputs = 'network', np.load('inputs.npy')",
        code,
        "np.save('mean.npy', mean)",
    ]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], cwd=directory, check=True)
    return np.load(directory / "mean.npy").ravel()
