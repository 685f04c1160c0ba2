"""The torch backend: an ``nn.Sequential``, saved with ``torch.export``."""

import copy
import io
from pathlib import Path

import torch

from splinenet.network.contract import Array, Blueprint
from splinenet_torch.modules import build_module


class TorchRuntime:
    """Runs the module with its current device, dtype and parameters."""

    supports_several_outputs = True

    def __init__(self, blueprint: Blueprint) -> None:
        self.native = build_module(blueprint)
        self._metadata = blueprint.metadata()
        self._input_count = len(blueprint.inputs)

    def predict(self, inputs: Array) -> Array:
        parameter = next(self.native.parameters())
        with torch.no_grad():
            mean = self.native(torch.tensor(inputs, dtype=parameter.dtype, device=parameter.device))
        return mean.squeeze(1).cpu().numpy()

    def save(self, path: Path) -> None:
        """Write a program for ``torch.export.load``, on the CPU and for any number of rows."""
        module = copy.deepcopy(self.native).cpu()
        example = next(module.parameters()).new_zeros(2, self._input_count)
        rows = torch.export.Dim("rows")
        program = torch.export.export(module, (example,), dynamic_shapes=({0: rows},))
        # Use a buffer, because torch's writer turns an OSError into an internal assertion.
        buffer = io.BytesIO()
        torch.export.save(program, buffer, extra_files=dict(self._metadata))
        path.write_bytes(buffer.getvalue())


backend = TorchRuntime
