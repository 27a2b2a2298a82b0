"""PyTorch, and the example module, for the tests with and without a GPU."""

import runpy

import pytest

from tests.support.paths import ROOT

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

EXAMPLE_PATH = ROOT / "examples" / "pytorch" / "export_block.py"
BLOCK_EXAMPLE = runpy.run_path(str(EXAMPLE_PATH))
Block, rms_norm, swiglu = (BLOCK_EXAMPLE[name] for name in ("Block", "rms_norm", "swiglu"))


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, x):
        return self.function(x)


def block_in_plain_torch(block, x):
    gate, value = block.up(torch.rms_norm(x, block.scale.shape, block.scale, 1e-5)).chunk(2, dim=-1)
    return x + block.down(torch.nn.functional.silu(gate) * value)
