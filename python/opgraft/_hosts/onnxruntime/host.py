"""ONNX Runtime as a `Host`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from ..._model.arrays import Array, numpy_type, onnx_type
from ..._model.files import Model
from ..interface import Feeds, Host, Lent, NodeCall, Setting
from . import support
from .node_calls import end_profile
from .profile import profile
from .session import open_grafted
from .stock import CPU, CUDA, FATAL_ONLY, call, onnxruntime, running, to_array, to_ort_value


class OnnxRuntimeSession:
    captures_itself = True

    def __init__(self, model: Model, setting: Setting) -> None:
        options = onnxruntime().SessionOptions()
        options.log_severity_level = FATAL_ONLY  # errors are raised as well
        if setting.profile:
            options.enable_profiling, options.profile_file_prefix = True, str(setting.profile / "profile")
        if setting.library:
            options.register_custom_ops_library(setting.library)
        cuda = {"enable_cuda_graph": str(int(setting.graph))}
        cuda |= {"user_compute_stream": str(setting.stream)} if setting.stream else {}
        self._device = "cuda" if setting.on_gpu else "cpu"
        self._session = open_grafted(model, [(CUDA, cuda), CPU] if setting.on_gpu else [CPU], options)

    def run_on(self, inputs: Sequence[Lent], outputs: Sequence[Lent]) -> None:
        with running(prefix=""):
            binding = self._session.io_binding()
            self._lend(binding, inputs, outputs)
            self._session.run_with_iobinding(binding)

    def feed(self, feeds: Feeds, caches: Mapping[str, str]) -> None:
        """Binding copies each input, once, to the device of the node that reads it. It keeps no value alive."""
        self._feeds, self._binding = feeds, self._session.io_binding()
        self._values = {name: to_ort_value(array) for name, array in feeds.items() if name not in caches}
        for name, value in self._values.items():
            self._binding.bind_ortvalue_input(name, value)
        self._caches = {}
        for past, present in caches.items():
            array = np.asarray(feeds[past])
            # As bytes, since ONNX Runtime takes no bfloat16 from NumPy.
            memory = onnxruntime().OrtValue.ortvalue_from_numpy(array.flatten().view(np.uint8), self._device, 0)
            place = onnx_type(array), array.shape, memory.data_ptr()
            self._lend(self._binding, [Lent(past, *place)], [Lent(present, *place)])
            self._caches[present] = memory, array
        self._binding.synchronize_inputs()
        self._others = [output.name for output in self._session.get_outputs() if output.name not in self._caches]
        self._no_wait = onnxruntime().RunOptions()
        self._no_wait.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def run(self, times: int) -> None:
        with running():
            for left in reversed(range(times)):
                self._run_bound(self._device, self._no_wait if left else None)

    def outputs(self) -> dict[str, Array]:
        if not self._caches:
            return call(self._session, self._feeds)
        with running():
            self._run_bound("cpu")
        results = dict(zip(self._others, map(to_array, self._binding.get_outputs()[len(self._caches) :]), strict=True))
        for name, (memory, like) in self._caches.items():
            results[name] = np.array(memory.numpy()).view(like.dtype).reshape(like.shape)
        return results

    def node_calls(self) -> list[NodeCall]:
        return end_profile(self._session)

    def close(self) -> None:
        """Its memory goes with the object."""

    def _lend(self, binding: Any, inputs: Sequence[Lent], outputs: Sequence[Lent]) -> None:
        for bind, tensors in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for each in tensors:
                dtype = each.dtype if each.dtype == TensorProto.BFLOAT16 else numpy_type(each.dtype).type
                bind(each.name, self._device, 0, dtype, each.shape, each.address)

    def _run_bound(self, device: str, options: Any = None) -> None:
        for name in self._others:  # afresh, because data may decide their sizes
            self._binding.bind_output(name, device)
        self._session.run_with_iobinding(self._binding, options)


ONNXRUNTIME = Host("onnxruntime", onnxruntime, OnnxRuntimeSession, support.answer, support.refusals, profile)
