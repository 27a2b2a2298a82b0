"""The C++ core: compiler, Program format, runtime and devices."""

import enum
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

class Error(Exception):
    """A failure that the user can act on."""

class BadData(Error):
    """The inputs' values are not accepted, such as an index out of range."""

class BrokenContract(Error):
    """An operator or a kernel broke a rule, such as by leaving its buffer."""

class OutOfMemory(Error): ...

class Unsupported(Error):
    """This device, or the tools on this machine, cannot run the code."""

class NoPlan(Error):
    """The Program was built without a plan for this call."""

class Internal(Error):
    """A fault of opgraft's own."""

ERROR_KINDS: Sequence[type[Error]]
"""By the values of C++'s `ErrorKind`."""

class NotAllowed(Error):
    """OPGRAFT_ALLOWED_PAYLOADS refuses a payload."""

GRAFT_NAMES: int
NEWEST_OPSET: int
"""How many op types (Graft0, Graft1, ...) the host libraries register."""

# The compiler. Element types are ONNX's TensorProto codes, 0 when unknown.

class Refused(Error):
    """For a chosen node that we cannot generate. The remedy is for the caller to add."""

class Constant:
    def __init__(self, dtype: int, shape: Sequence[int], data: bytes | None) -> None:
        """`data` is little-endian. It is wanted for tensors of at most 1,024 elements, and None for the others."""

class Declared:
    name: str
    dtype: int
    shape: list[int | str | None] | None
    def __init__(self, name: str, dtype: int, shape: Sequence[int | str | None] | None) -> None: ...

class Node:
    def __init__(
        self,
        name: str,
        op_type: str,
        domain: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        captures: Sequence[str],
        attributes: dict[str, int | float | str | list[int] | list[float] | Constant | list[str]],
        expand: Callable[[list[tuple[int, int]]], Graph | None] | None,
        version: int,
    ) -> None:
        """`captures` are the outer tensors that the node's subgraphs read. Absent inputs and outputs are "".

        `expand` gives the function that the node calls, from the element type (0 if absent) and rank of each input.
        """

class Graph:
    def __init__(
        self,
        opset: int,
        inputs: Sequence[Declared],
        outputs: Sequence[str],
        constants: dict[str, Constant],
        declared: Sequence[Declared],
        nodes: Sequence[Node],
    ) -> None:
        """`nodes` are sorted and include no Constant node: those are among `constants`, with the initializers."""

class ModelGraph(Graph):
    def __init__(
        self,
        graph: Graph,
        subgraphs: dict[int, list[ModelGraph]],
        infer: Callable[[int, list[Declared], bool], list[Declared]],
    ) -> None:
        """src/compiler/interface/model_graph.hpp explains these."""

class End:
    node: int
    is_before: bool
    reason: str
    """Why this neighbour of a graft is no part of it."""

class Graft:
    members: list[int]
    """The chosen nodes that the graft replaces."""
    body: list[int]
    """The nodes of its function, sorted: the members, and the shape arithmetic that they need."""
    inputs: list[str]
    constants: list[str]
    """Constants that are compiled in. The function holds them as Constant nodes."""
    outputs: list[Declared]
    """Each with its type, its rank and those sizes that are proven."""
    program: Program
    """With source but no device code yet."""
    builtin: str
    """The built-in's name, or "" for a generated graft."""
    ends: list[End]

# src/compiler/interface/grafting.hpp explains these three.
class WorkKind(enum.Enum):
    FREE = 0
    GRAFTABLE = 1
    FLOAT32_PRODUCT = 2
    UNKNOWN = 3
    LACKS_INPUT = 4
    REFUSED = 5

class Work:
    kind: WorkKind
    microseconds: float

class Subgraph:
    inputs: list[Declared]
    never_runs: bool

class Grafting:
    grafts: list[Graft]
    removed: list[int]
    """The nodes that leave the main graph: all members, and shape arithmetic that nothing else reads."""
    notes: list[str]
    """Why chosen nodes were left to the host."""
    why_left: list[str]
    work: list[Work]
    """Both have an item for each node."""

class Preparation:
    filters: list[int]
    """The products and convolutions that will be grafted."""
    biases: list[int]
    """Nodes of the host whose third input should become an Add, for the graft that follows."""

class Obstacle:
    reason: str
    """Why a node can have no kernel, or "" if it can."""
    is_shape_arithmetic: bool
    """It needs none: hosts compute it on the CPU on purpose."""

class Options:
    def __init__(self, tf32: bool, plan: str, capacity: int | None, oldest_architecture: int) -> None: ...
    @property
    def tf32(self) -> bool: ...

class Choice:
    def __init__(
        self,
        nodes: Sequence[int] | None,
        room: int,
        takes_fused_nodes: bool,
        left: dict[int, str],
        is_nested: bool = False,
    ) -> None:
        """`room` is how many kinds of graft the model has names for. `left` has nodes to leave, with the reason."""

# src/compiler/interface/host_profile.hpp explains these four.
class NodePattern:
    def __init__(
        self,
        op_type: str,
        version: int = 0,
        dtypes: Sequence[int] = (),
        typed_input: int = -1,
        having: dict[str, list[int | str | list[int]]] = ...,
        lacking: dict[str, list[int | str | list[int]]] = ...,
        head_size: int = 0,
    ) -> None: ...

class HostFusions:
    def __init__(
        self,
        into_weights: Sequence[str] = (),
        activations: Sequence[str] = (),
        product_scales: Sequence[str] = (),
        padding: bool = False,
        transposes: bool = False,
        biases: bool = False,
        bert_attention: bool = False,
        quantised: bool = False,
        separate_biases: Sequence[str] = (),
    ) -> None: ...

class HostCosts:
    def __init__(
        self,
        node_microseconds: float,
        launch_microseconds: float,
        bytes_per_microsecond: float,
        slowdowns: dict[str, float],
    ) -> None: ...

class HostProfile:
    def __init__(
        self,
        keeps_what_it_runs: bool = False,
        refused: Sequence[int] = (),
        inner_types: Sequence[int] = (),
        on_cpu: Sequence[NodePattern] = (),
        faster: Sequence[NodePattern] = (),
        different: Sequence[NodePattern] = (),
        fusions: HostFusions = ...,
        costs: HostCosts = ...,
    ) -> None: ...

def prepare(graph: ModelGraph, host: HostProfile, choice: Choice, options: Options) -> Preparation:
    """How to rewrite the graph before `plan_grafts`."""

def plan_grafts(graph: ModelGraph, host: HostProfile, choice: Choice, options: Options) -> Grafting:
    """Fuses the chosen nodes, or chooses them by the profile. Raises Error for a chosen one that cannot be grafted."""

def infer_subgraphs(graph: ModelGraph) -> dict[int, list[Subgraph]]: ...
def infer_tensors(graph: ModelGraph, proven: bool) -> list[Declared]:
    """Every tensor whose type and rank are known, with the sizes that are proven, or else with those expected."""

def obstacles(graph: ModelGraph) -> list[Obstacle]:
    """One for each node."""

def supported_operators() -> list[str]:
    """The op types that have a formula."""

def builtin_operators() -> dict[str, str]:
    """The built-in of each op type that has one. "domain::" goes before those that are not ONNX's own."""

# Device code.

class TemporaryFolder:
    """Private and locked. Making one removes those in `parent` that killed processes have left. Raises OSError."""

    path: Path
    def __init__(self, parent: str | Path) -> None: ...
    def close(self) -> None: ...

class Cache:
    """The cache of compiled kernels, for what Python compiles."""

    def __init__(self, folder: str | Path) -> None: ...
    def find(self, key: str) -> bytes | None: ...
    def store(self, key: str, content: bytes) -> None: ...

def nvrtc_version(library: str) -> tuple[int, int]: ...
def nvrtc_architectures(library: str) -> list[int]: ...
def demangle(symbol: str) -> str: ...
def compile_cuda(
    source: str,
    architecture: int,
    specific: bool,
    headers: dict[str, str],
    names: Sequence[str],
    options: Sequence[str],
    nvrtc_library: str,
    cache_folder: str,
) -> tuple[tuple[int, bytes], tuple[int, bytes], list[str]]:
    """The cubin and the PTX, each after the driver that it needs, and the symbol of each name expression."""

def compile_programs(
    programs: Sequence[Program],
    architectures: Sequence[int],
    nvrtc_library: str,
    cache_folder: str,
    progress: Callable[[int, int], None],
) -> list[bytes]:
    """Returns each Program's payload. `progress` gets (done, total). With no architecture, NVRTC is not opened."""

# The parts of a Program, as in src/program/program.hpp.

class Size:
    """An integer that is known only when a graft is called. Whatever can be computed earlier is a plain `int`.

    `==` compares structure. `combine` makes the comparisons that a call computes.
    """

    operation: str
    first: int | Size
    second: int | Size
    is_leaf: bool
    def __init__(self, operation: str, first: int = 0, second: int = 0) -> None:
        """A leaf, such as `Size("axis", input, axis)`."""
    def __add__(self, other: int | Size) -> int | Size: ...
    def __sub__(self, other: int | Size) -> int | Size: ...
    def __mul__(self, other: int | Size) -> int | Size: ...
    def __floordiv__(self, other: int | Size) -> int | Size: ...
    def __mod__(self, other: int | Size) -> int | Size: ...
    def __radd__(self, other: int) -> int | Size: ...
    def __rsub__(self, other: int) -> int | Size: ...
    def __rmul__(self, other: int) -> int | Size: ...
    def __rfloordiv__(self, other: int) -> int | Size: ...
    def __rmod__(self, other: int) -> int | Size: ...

def combine(operation: str, a: int | Size, b: int | Size) -> int | Size: ...
def leaves(size: int | Size) -> list[Size]: ...
def substitute(size: int | Size, replacement: Callable[[Size], int | Size]) -> int | Size:
    """Replaces each leaf. A division by zero stays a Size."""

class Condition:
    """Checked on every call, before anything is allocated. It may read only the inputs' shapes."""

    holds: int | Size
    message: list[str | int | Size]
    def __init__(self, holds: int | Size, message: Sequence[str | int | Size]) -> None: ...

class Image:
    kind: str
    architecture: int
    code: bytes
    specific: bool
    def __init__(self, kind: str, architecture: int, min_driver: int, code: bytes, specific: bool = False) -> None: ...

class Module:
    source: bytes
    images: list[Image]
    language: str
    def __init__(self, source: str, images: Sequence[Image], language: str = "cuda") -> None: ...

class Buffer:
    def __init__(self, kind: str, index: int) -> None: ...

class IntegerArgument:
    """A call fails when the value does not fit."""

    value: int | Size
    width: int
    signed: bool
    def __init__(self, value: int | Size, width: int, signed: bool = True) -> None: ...

class Step:
    @staticmethod
    def fill(label: str, target: Buffer, bytes: int | Size, value: int) -> Step: ...
    @staticmethod
    def launch(
        label: str,
        when: int | Size,
        module: int,
        entry: str,
        grid: Sequence[int | Size],
        block: Sequence[int | Size],
        cluster: int | Size,
        shared_bytes: int | Size,
        arguments: Sequence[Buffer | IntegerArgument | bytes],
        cooperative: bool,
    ) -> Step: ...

class Plan:
    def __init__(
        self,
        label: str,
        guard: int | Size | None,
        scratch: Sequence[int | Size],
        steps: Sequence[Step],
        scratch_names: Sequence[str],
    ) -> None: ...

class Usage:
    def __init__(self, sizes: Sequence[str], inputs: Sequence[tuple[Sequence[int | Size], int | Size | None]]) -> None:
        """Each input has a shape over the free sizes, and may have a limit for its elements."""

def assemble_program(
    inputs: Sequence[tuple[str, int, Sequence[int | Size]]],
    outputs: Sequence[tuple[str, int, Sequence[int | Size]]],
    exact_sizes: Sequence[tuple[int, int] | None],
    conditions: Sequence[Condition],
    modules: Sequence[Module],
    plans: Sequence[Plan],
    usage: Usage,
) -> Program:
    """A tensor is a name, an element type and a shape. Raises Error for a Program that is not valid."""

# Programs and devices.

MAX_PAYLOAD_BYTES: int
MAX_MANIFEST_BYTES: int
MAX_CONTENT_BYTES: int

def content_sizes(payload: bytes) -> tuple[int, int]:
    """The bytes of its manifest, and of all that it decompresses to, from its header alone."""

class Program:
    def __init__(self, payload: bytes, *, to_run: bool = True) -> None:
        """Raises NotAllowed, unless `to_run` is False: that is for tools that run none of its code."""
    @staticmethod
    def from_manifest(manifest: str, blobs: bytes) -> Program:
        """docs/program-format.md describes both."""
    def manifest(self) -> tuple[str, bytes]:
        """What `from_manifest` takes."""
    def name_intermediates(self, values: Mapping[str, str]) -> None:
        """Takes the function's name for each of the model's tensors."""
    def outline(self) -> str:
        """The manifest without its modules, and without the names that a model gives to tensors and sizes."""
    def payload(self) -> bytes: ...
    @property
    def modules(self) -> list[Module]: ...
    def describe(self, formula_text: int = ...) -> str:
        """JSON: format_version, inputs, outputs, conditions, plans with their steps, modules, faults, nodes, works.

        After `formula_text` bytes of expressions, or 4 MiB at most, the rest are "...".
        """
    @property
    def sources(self) -> list[str]: ...
    @property
    def input_dtypes(self) -> list[int]: ...
    @property
    def output_dtypes(self) -> list[int]: ...
    @property
    def exact_sizes(self) -> list[tuple[int, int] | None]:
        """For each output whose size the data decides, that axis and the output that holds the count."""
    @property
    def size_names(self) -> list[str]:
        """The free sizes that the inputs' shapes are expected to follow."""
    def input_shapes(self, sizes: Sequence[int]) -> list[list[int]]: ...
    def index_limits(self, shapes: Sequence[Sequence[int]]) -> list[int | None]:
        """For each input that holds positions along an axis, the size of that axis."""
    def work_sizes(self, works: Sequence[int], shapes: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
        """The bytes and the operations of each."""
    def output_shapes(self, shapes: Sequence[Sequence[int]]) -> list[list[int]]:
        """Raises Error where the shapes break one of the Program's conditions."""

class Gpu:
    name: str
    architecture: int
    memory: int

def driver_version() -> int | None: ...
def gpus() -> list[Gpu]: ...
def why_not_served(program: Program, gpu: int) -> str | None:
    """None when that GPU and its driver can run the Program."""

class Adoption:
    """While it lives, the emulator checks accesses against a buffer."""

class Device:
    def adopt(self, address: int, bytes: int, margin: int, name: str, sparse: bool) -> Adoption:
        """For the emulator. Of a launch on a `sparse` buffer, it runs only the last blocks."""

def cuda_device(ordinal: int) -> Device: ...
def emulator_device(compiler: str, cache_folder: str, find_races: bool = False) -> Device: ...

class RunResult:
    outputs: list[NDArray[np.uint8]]
    shapes: list[list[int]]
    plan: str
    steps: list[str]
    """The labels of the steps that ran."""
    launches: int
    scratch_bytes: int

class Runner:
    """Our own driver: one Program on one Device. Outputs and scratch are poisoned first, and faults raise at once."""

    def __init__(self, program: Program, device: Device, node_name: str) -> None: ...
    def run(
        self,
        inputs: Sequence[NDArray[np.uint8]],
        dtypes: Sequence[int],
        shapes: Sequence[Sequence[int]],
        misalign: bool = False,
    ) -> RunResult:
        """Arrays are flat bytes. `misalign` starts every input and output one element past an aligned address."""
    def enqueue(
        self,
        addresses: Sequence[int],
        dtypes: Sequence[int],
        shapes: Sequence[Sequence[int]],
        stream: int,
        output: Callable[[int, list[int]], int],
        scratch: Callable[[int], int],
        scratch_piece: Callable[[int, str, int], int] | None = None,
    ) -> RunResult:
        """Runs on the caller's memory, with no wait. `output(index, shape)` and `scratch(bytes)` give addresses.

        Given `scratch_piece(index, name, bytes)`, a Program asks that for each of its scratch buffers instead.
        """
    def take_fault(self) -> str | None: ...
    @property
    def output_types(self) -> list[tuple[int, tuple[int, int] | None]]:
        """Each output's element type and, where the data decides its size, the axis and the output with the count."""

class OpType:
    """An operator of an SDK library."""

    domain: str
    name: str
    def runs_on(self, on_gpu: bool) -> bool: ...
    def runner(
        self,
        node_name: str,
        on_gpu: bool,
        dtypes: Sequence[int],
        ranks: Sequence[int],
        attributes: dict[str, int | float | str | list[int] | list[float]],
    ) -> Runner:
        """It has no device, so only `enqueue` runs it."""

def load_library(path: str) -> list[OpType]: ...
