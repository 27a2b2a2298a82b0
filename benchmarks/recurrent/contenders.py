"""The ways of running a layer that are compared."""

import onnx
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import opgraft

from ..harness.calls import Call, open_session, poison, session_call
from ..harness.problem import DEVICE, Outputs
from ..harness.record import ONNXRUNTIME, OURS, is_ours
from .cases import Layer
from .group import OUR_CUDNN, TORCH, TORCH_GRAPH
from .problem import LayerProblem

# For each of PyTorch's gates, its place in ONNX's order.
_GATES = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2], "RNN": [0]}


class CudnnCall:
    """cuDNN through PyTorch, which packs the weights once and chooses the algorithm."""

    def __init__(self, problem: LayerProblem) -> None:
        layer, x = problem.layer, problem.inputs["x"]
        self._layer = layer
        self._module = getattr(torch.nn, layer.cell)(
            layer.input_size, layer.hidden, bidirectional=layer.directions == 2, device=DEVICE, dtype=x.dtype
        )
        self._module.requires_grad_(False).eval()
        ways = zip(*(problem.weights[name] for name in "wrb"), strict=True)
        weights = [each for w, r, b in ways for each in (w, r, *b.chunk(2))]
        for parameter, values in zip(self._module.parameters(), weights, strict=True):
            parameter.copy_(torch.cat([values.split(layer.hidden)[gate] for gate in _GATES[layer.cell]]))
        self._module.flatten_parameters()
        # Made here, so that filling and packing them is not timed.
        zeros = x.new_zeros(layer.directions, layer.batch, layer.hidden)
        self._state: Tensor | tuple[Tensor, Tensor] = (zeros, zeros.clone()) if layer.cell == "LSTM" else zeros
        lengths = problem.inputs.get("lengths")
        self._x = x if lengths is None else pack_padded_sequence(x, lengths.cpu(), enforce_sorted=False)
        self._y: Tensor | PackedSequence | None = None

    def __call__(self) -> None:
        torch.backends.cudnn.allow_tf32 = self._layer.precision != "float32"
        self._y = self._module(self._x, self._state)[0]

    @property
    def outputs(self) -> Outputs:
        """In ONNX's layout. Unless the layer is ragged, this is a view."""
        y, layer = self._y, self._layer
        if isinstance(y, PackedSequence):
            y = pad_packed_sequence(y, total_length=layer.steps)[0]
        return () if y is None else (y.view(layer.steps, layer.batch, layer.directions, -1).transpose(1, 2),)

    def forget(self) -> None:
        self._y = None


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
        poison(self.outputs)


def can_run(contender: str, layer: Layer) -> bool:
    if layer.resets_first:  # cuDNN has no such GRU
        return contender in (OURS, ONNXRUNTIME)
    return not (contender == TORCH_GRAPH and layer.ragged)  # PyTorch keeps the lengths on the host


def build(contender: str, layer: Layer) -> onnx.ModelProto:
    plan = "cudnn" if contender == OUR_CUDNN else None
    return opgraft.build(layer.workload().model(), plan=plan, tf32=layer.precision == "tf32")


def make_call(contender: str, problem: LayerProblem) -> Call:
    if contender == TORCH:
        return CudnnCall(problem)
    if contender == TORCH_GRAPH:
        return GraphCall(CudnnCall(problem))
    model = build(contender, problem.layer) if is_ours(contender) else problem.workload.model()
    return session_call(open_session(model, use_tf32=str(int(problem.layer.precision != "float32"))), problem)
