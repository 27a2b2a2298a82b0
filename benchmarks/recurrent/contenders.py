"""The ways of running a layer that are compared."""

import onnx
import torch
from torch import Tensor

import opgraft

from ..calls import Call, SessionCall
from ..formulas import Outputs
from ..problem import DEVICE
from ..results import OURS
from .layers import Layer
from .problem import LayerProblem
from .results import OUR_CUDNN, TORCH, TORCH_GRAPH

# For each of PyTorch's gates, its place in ONNX's order.
_GATES = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2]}


class CudnnCall:
    """cuDNN through PyTorch, which packs the weights once and chooses the algorithm."""

    def __init__(self, problem: LayerProblem) -> None:
        layer = problem.layer
        self._x = problem.inputs["x"]
        self._allows_tf32 = layer.precision != "float32"
        self._module = getattr(torch.nn, layer.cell)(layer.hidden, layer.hidden, device=DEVICE, dtype=self._x.dtype)
        self._module.requires_grad_(False).eval()
        gates = _GATES[layer.cell]
        w, r, b = (problem.weights[name][0] for name in "wrb")
        for parameter, values in zip(self._module.parameters(), [w, r, *b.chunk(2)], strict=True):
            parameter.copy_(torch.cat([values.narrow(0, gate * layer.hidden, layer.hidden) for gate in gates]))
        self._module.flatten_parameters()
        # Made here, so that filling them is not timed.
        zeros = self._x.new_zeros(1, layer.batch, layer.hidden)
        self._state: Tensor | tuple[Tensor, Tensor] = (zeros, zeros.clone()) if layer.cell == "LSTM" else zeros
        self.outputs: Outputs = ()

    def __call__(self) -> None:
        torch.backends.cudnn.allow_tf32 = self._allows_tf32
        self.outputs = (self._module(self._x, self._state)[0].unsqueeze(1),)

    def forget(self) -> None:
        self.outputs = ()


class GraphCall:
    """Replays a call from a CUDA graph."""

    def __init__(self, call: Call) -> None:
        self._call = call  # the graph does not keep its weights alive
        call()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream()):
            call()
        self.outputs = call.outputs

    def __call__(self) -> None:
        self._graph.replay()

    def forget(self) -> None:
        for output in self.outputs:
            output.fill_(float("nan"))


def build(contender: str, layer: Layer) -> onnx.ModelProto:
    plan = "cudnn" if contender == OUR_CUDNN else None
    return opgraft.build(layer.workload().model(), plan=plan, tf32=layer.precision == "tf32")


def make_call(contender: str, problem: LayerProblem) -> Call:
    if contender == TORCH:
        return CudnnCall(problem)
    if contender == TORCH_GRAPH:
        return GraphCall(CudnnCall(problem))
    model = build(contender, problem.layer) if contender in (OURS, OUR_CUDNN) else problem.workload.model()
    options = {
        "user_compute_stream": str(torch.cuda.current_stream().cuda_stream),
        "use_tf32": str(int(problem.layer.precision != "float32")),
    }
    return SessionCall(opgraft.session(model, [("CUDAExecutionProvider", options)]), problem)
