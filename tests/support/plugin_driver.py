"""Runs plugin libraries in tests/cpp/tensorrt's stand-in for TensorRT. Building and running are separate processes."""

import itertools
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx

import opgraft
from tests.support.paths import BUILD
from tests.support.small_models import graft_nodes, parse

BINARIES = BUILD / "tests" / "cpp" / "tensorrt"

# By TensorRT's numbers.
TYPES = {0: np.float32, 1: np.float16, 2: np.int8, 3: np.int32, 4: np.bool_, 7: ml_dtypes.bfloat16, 8: np.int64}
FIELD_TYPES = {"float16": 0, "float32": 1, "float64": 2, "int8": 3, "int32": 5, "bytes8": 6, "int64": 10}

ONE_HOT_LENGTH = 314_721


class DriverError(Exception):
    """Holds what the library and the driver wrote to stderr."""


def drive(command, **job):
    done = subprocess.run(
        [BINARIES / "tensorrt_driver", command],
        input=json.dumps(job, default=str),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode in (0, 1), f"The driver crashed with status {done.returncode}: {done.stderr}"
    if done.returncode:
        raise DriverError(done.stderr)
    return {**json.loads(done.stdout), "stderr": done.stderr}


def profile(least, most):
    """Takes a shape for each input."""
    typical = [[(a + b) // 2 for a, b in zip(*ends, strict=True)] for ends in zip(least, most, strict=True)]
    return {"least": least, "typical": typical, "most": most}


@dataclass
class Call:
    inputs: list
    capture: bool = False
    take_fault: bool = False
    shapes: list | None = None
    """Larger than the inputs, which then repeat."""
    period: int = 0
    """Outputs must repeat after this many bytes, and only those come back."""
    in_place: bool = False
    """Outputs share the buffers of the inputs that the plugin names as their aliases."""


@dataclass
class Result:
    outputs: list | None
    errors: list
    fault: str


class Engine:
    """One plugin layer. With no device, it is built without being timed."""

    def __init__(self, folder, library, device, op_type, name_space, attributes, dtypes, profiles):
        self.library, self.device = library, device
        self._folder = folder
        self._numbers = itertools.count()
        folder.mkdir(exist_ok=True)
        codes = {np.dtype(dtype): code for code, dtype in TYPES.items()}
        network = {
            "op_type": op_type,
            "name_space": name_space,
            "fields": [self._field(name, value) for name, value in attributes.items()],
            "inputs": [codes[np.dtype(dtype)] for dtype in dtypes],
            "profiles": profiles,
        }
        self.plan = drive("build", library=library, device=device, network=network, folder=folder)
        self.stderr = self.plan["stderr"]
        self.launches = 0

    @property
    def workspaces(self):
        return self.plan["workspaces"]

    @property
    def saved(self):
        return Path(self.plan["network"]["fields"][0]["file"]).read_bytes()

    @saved.setter
    def saved(self, content):
        self.plan["network"]["fields"][0].update(file=self._file(content), length=len(content))

    def drive(self, command, **job):
        result = drive(command, library=self.library, device=self.device, engine=self.plan, **job)
        self.stderr, self.launches = result["stderr"], result["launches"]
        return result

    def run(self, *contexts, profiles=None):
        """Takes a list of calls for each context, and returns a list of results for each."""
        jobs = [
            {"profile": index, "calls": [self._call(call) for call in calls]}
            for index, calls in zip(profiles or [0] * len(contexts), contexts, strict=True)
        ]
        return [[self._result(each) for each in results] for results in self.drive("run", contexts=jobs)["contexts"]]

    def _file(self, content):
        path = self._folder / str(next(self._numbers))
        path.write_bytes(content)
        return path

    def _field(self, name, value):
        """Strings are passed as TensorRT's parser passes them."""
        array = np.frombuffer(value.encode() + b"\0", "S1") if isinstance(value, str) else np.asarray(value)
        kind = FIELD_TYPES[array.dtype.name]
        return {"name": name, "type": kind, "length": array.size, "file": self._file(array.tobytes())}

    def _call(self, call):
        return {
            **vars(call),
            "inputs": [self._file(array.tobytes()) for array in call.inputs],
            "shapes": call.shapes or [array.shape for array in call.inputs],
            "prefix": self._folder / f"output{next(self._numbers)}-",
        }

    def _result(self, result):
        if "errors" in result:
            return Result(None, result["errors"], "")
        outputs = []
        for output, code in zip(result["outputs"], self.plan["outputs"], strict=True):
            array = np.fromfile(output["file"], TYPES[code])
            outputs.append(array.reshape(output["shape"]) if array.size == np.prod(output["shape"]) else array)
        return Result(outputs, [], result["fault"])


def graft(model, device, **options):
    """The only graft of a model, or of its text."""
    model = parse(model) if isinstance(model, str) else model
    chosen = {} if "kernels" in options else {"op_types": ["*"]}
    arch = {"emulator": [], None: "sm_90"}.get(device)
    (node,) = graft_nodes(opgraft.build(model, arch=arch, **{"host": "tensorrt", **chosen, **options}))
    return node


def payload_of(node):
    return onnx.numpy_helper.to_array(onnx.helper.get_node_attr_value(node, "program"))


def graft_engine(folder, node, device, dtypes, *profiles, attributes=None):
    library = BINARIES / "libtensorrt_emulated.so" if device == "emulator" else opgraft.library_path("tensorrt")
    attributes = {"program": payload_of(node)} if attributes is None else attributes
    return Engine(folder, library, device, node.op_type, "dev.opgraft", attributes, dtypes, list(profiles))


def one_hot_engine(folder, device, typical_batch=1):
    """The node for which TPAT asks for gigabytes of workspace."""
    text = f"(int64[B, {ONE_HOT_LENGTH}] i) => (float[B, {ONE_HOT_LENGTH}, 32] y) {{ y = OneHot(i, depth, values) }}"
    node = graft(parse(text, depth=np.array(32), values=np.array([0, 1], np.float32)), device)
    batches = {"least": 1, "typical": typical_batch, "most": 256}
    return graft_engine(folder, node, device, [np.int64], {end: [[b, ONE_HOT_LENGTH]] for end, b in batches.items()})
