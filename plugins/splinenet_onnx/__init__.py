"""The ONNX backend: one self-contained file. Only `predict` needs onnxruntime."""

from functools import cached_property
from pathlib import Path
from typing import Any

from splinenet.network.contract import Array, Blueprint, SplineNetError
from splinenet_onnx.graph import build_model


class OnnxRuntime:
    """Holds an ``onnx.ModelProto``, and creates its inference session on the first `predict`."""

    supports_several_outputs = True

    def __init__(self, blueprint: Blueprint) -> None:
        self.native = build_model(blueprint)

    @cached_property
    def _session(self) -> Any:
        try:
            import onnxruntime
        except ImportError as error:
            raise SplineNetError(
                f"predict on the onnx backend needs onnxruntime, which failed to import ({error}). "
                "Run pip install onnxruntime on a Python version that it supports, or predict with "
                "the numpy backend. save and native work without it."
            ) from error
        model = self.native.SerializeToString()
        return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])

    def __getstate__(self) -> dict[str, Any]:
        return {"native": self.native}

    def predict(self, inputs: Array) -> Array:
        values = self._session.run([self.native.graph.output[0].name], {"inputs": inputs})[0]
        return values[:, 0] if values.shape[1] == 1 else values

    def save(self, path: Path) -> None:
        path.write_bytes(self.native.SerializeToString())


backend = OnnxRuntime
