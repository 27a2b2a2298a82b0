"""Instantiates a CUDA kernel with NVRTC, and checks the launch against what came out."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from ... import _core
from ..._core import Condition, Error, Image, IntegerArgument, Module, OutOfMemory
from ..._interrupts import interruptible
from ..._messages import counted, listed
from ..._toolchain import Nvrtc, cache_folder, find_nvrtc, header_folders, install_headers
from ..binding import Bound
from ..declaration import Fill, Launch
from ..expressions import element_type_named
from ..language import FIRST_SPECIFIC_ARCHITECTURE, Argument, Compiled, MachineError, Target, Variant
from ..sizes import Size, less, needs_only_shapes, product
from ..tensors import ElementType, Tensor
from .parameters import CXX_TYPES, Parameter, integer_range, parse_parameters, pass_argument, split_list
from .source import kernel_names, read_source, stand_in_headers

_OPTIONS = ("cluster", "cooperative", "nvrtc_options", "specific")
_MAX_THREADS = 1024
_FILL_SOURCE = """template <typename Word>
__global__ void opgraft_fill(void* target, long long count, Word word) {
  const long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) static_cast<Word*>(target)[i] = word;
}
"""
_FILL_THREADS = 256


@dataclass(frozen=True)
class _Instance:
    name: str
    symbol: str
    parameters: list[Parameter]
    max_threads: int
    module: Module


def compile_launch(launch: Launch, bound: Bound, target: Target, source: str | None = None) -> Compiled:
    """`source` stands in for the declaration's."""
    if unknown := [name for name in launch.options if name not in _OPTIONS]:
        raise Error(f"a launch of CUDA C++ has no option {listed(unknown)}. It has {listed(_OPTIONS)}.")
    if launch.keywords:
        raise Error(f"a CUDA kernel takes its arguments by position, but {listed(launch.keywords)} is a keyword.")
    name = _instance_name(launch.kernel, bound)
    instance = interruptible(lambda: _instantiate(name, source or read_source(bound.kernel, name), launch, target))
    arguments = _arguments(launch, bound, instance)
    grid, block = bound.extent(launch.grid), bound.extent(launch.block or 0)
    written = [each for each in arguments if isinstance(each, Tensor) and each.kind != "input"]
    is_idle = product(grid) == 0 or all(tensor.size == 0 for tensor in written)
    if isinstance(threads := product(block), int) and not (0 if is_idle else 1) <= threads <= instance.max_threads:
        raise Error(f"the block has {threads} threads, but {name} can have 1 to {instance.max_threads}.")
    variant = Variant(
        label=name,
        module=instance.module,
        entry=instance.symbol,
        arguments=arguments,
        grid=grid,
        block=block,
        shared_bytes=bound.integer(launch.shared_bytes),
        cluster=bound.integer(launch.options.get("cluster", 1)),
        cooperative=bool(launch.options.get("cooperative")),
    )
    passed = zip(arguments, instance.parameters, strict=True)
    tensors = [(argument.name, parameter.is_const) for argument, parameter in passed if isinstance(argument, Tensor)]
    read_only = {name for name, _ in tensors} - {name for name, is_const in tensors if not is_const}
    return Compiled([variant], _range_conditions(launch, instance, arguments), frozenset(read_only))


def compile_fill(fill: Fill, bound: Bound, target: Target) -> Fill | Compiled:
    """A Program fills memory with one byte. Any other value takes a small kernel."""
    tensor, element = bound.filled(fill)
    if len(set(element)) == 1:
        return fill
    arguments = [tensor.name, f"{tensor.name}.size", str(int.from_bytes(element, "little", signed=True))]
    grid = f"cdiv({tensor.name}.size, {_FILL_THREADS})"
    launch = Launch(f"opgraft_fill<int{8 * len(element)}>", arguments, grid=grid, block=_FILL_THREADS)
    compiled = compile_launch(launch, bound, target, _FILL_SOURCE)
    return replace(compiled, variants=[replace(compiled.variants[0], label=f"fill {tensor.name}")])


def _instance_name(kernel: str, bound: Bound) -> str:
    """The kernel's name, with the values of those template arguments that use the declaration's names."""
    match = re.fullmatch(r"\s*([A-Za-z_][\w:]*)\s*(?:<(.*)>)?\s*", kernel, re.ASCII)
    if not match:
        raise Error(f"{kernel[:60]!r} is not a kernel's name, such as 'add' or 'add<T>'. The code goes in `source`.")
    if match[2] is None:
        return match[1]
    return f"{match[1]}<{', '.join(_template_argument(item, bound) for item in split_list(match[2]))}>"


def _template_argument(text: str, bound: Bound) -> str:
    if dtype := element_type_named(text):
        return CXX_TYPES[dtype]
    if "::" in text or bound.names.keys().isdisjoint(re.findall(r"\b[A-Za-z_]\w*", text)):
        return text
    match value := bound.evaluate(text):
        case ElementType(dtype):
            return CXX_TYPES[dtype]
        case int():
            return str(int(value))
        case str() if value.isascii() and value.isidentifier():
            return value
        case Size():
            raise Error(f"the template argument {text!r} varies in this model. Pass it as an ordinary argument.")
    raise Error(f"the template argument {text!r} is {value}, but must be a type, an integer or a name.")


def _instantiate(name: str, source: str, launch: Launch, target: Target) -> _Instance:
    """Even with no architecture the source is compiled once, for its errors and its parameters."""
    nvrtc = find_nvrtc(target.architectures)
    options = ["--pre-include=stand_ins.cuh", "--device-as-default-execution-space", "--disable-warnings"]
    options += [f"--include-path={folder}" for folder in header_folders(nvrtc)]
    options += launch.options.get("nvrtc_options", [])
    names = [name, f"&opgraft_signature<decltype(&{name})>"]
    cache = "" if _reads_other_files(source, launch) else str(cache_folder())

    def compile_for(architecture: int) -> tuple[Image, Image, list[str]]:
        specific = bool(launch.options.get("specific")) and architecture >= FIRST_SPECIFIC_ARCHITECTURE
        cubin, ptx, symbols = _core.compile_cuda(
            source, architecture, specific, stand_in_headers(), names, options, nvrtc.library, cache
        )
        return Image("cubin", architecture, *cubin, specific), Image("ptx", architecture, *ptx, specific), symbols

    architectures = target.architectures or [FIRST_SPECIFIC_ARCHITECTURE]
    try:
        with ThreadPoolExecutor() as pool:
            results = list(pool.map(compile_for, architectures))
    except OutOfMemory as error:
        raise MachineError(f"{error}\nCheck the machine's memory, and build again.") from None
    except Error as error:
        raise Error(_explain(str(error), name, source, nvrtc)) from None
    _, ptx, (symbol, signature) = results[0]
    if "_GLOBAL__N_" in symbol:  # only in a header that `read_source` does not see
        raise Error(f"{name} is in an unnamed namespace, whose symbols change with each compilation. Give it a name.")
    images = [image for *pair, _ in results for image in pair] if target.architectures else []
    # The emulator names the kernel in C++, where only this spelling is known.
    alias = f"#define {symbol} {name}\n" if symbol != name else ""
    parameters = parse_parameters(_core.demangle(signature))
    return _Instance(name, symbol, parameters, _max_threads(ptx, symbol), Module(source + alias, images))


def _reads_other_files(source: str, launch: Launch) -> bool:
    """Whether NVRTC may open headers of the user's. The cache would not notice an edit to one."""
    included = re.findall(r'#\s*include\s*(?:[<"]([^>"\n]+))?', source)  # empty where a macro names the file
    if not all(included) or any(map(os.path.isfile, included)):
        return True
    options = launch.options.get("nvrtc_options", [])
    return any(re.match(r"\s*(-I|--?(pre-)?include)", each) for each in options)


def _explain(log: str, name: str, source: str, nvrtc: Nvrtc) -> str:
    """Errors in the name expressions point into text that the user never wrote."""
    first_error = next((line for line in log.splitlines() if re.search(r"\berror( #[\w-]+)?:", line)), "")
    if first_error.startswith("__nv_name_map"):
        return (
            f"its source has no kernel {name}: {first_error.partition('error: ')[2]}. The source's kernels are "
            f"{listed(kernel_names(source))}, and a template needs its arguments, as in 'add<T>'."
        )
    log = log.partition("\n__nv_name_map")[0].rstrip()
    if re.search(r'(could not|cannot) open source file "(cuda|crt/|nv/|mma|cub/|cooperative)', first_error):
        log += f"\n{install_headers(nvrtc)}"
    elif re.search(r'(could not|cannot) open source file "\w+"', first_error):
        log += "\nA declared kernel is device code alone, with no C++ library. For host code, use the C++ SDK."
    if "<<<" in log:
        log += "\nThe declaration launches the kernel, so take the host code out of the source."
    return log


def _max_threads(ptx: Image, symbol: str) -> int:
    """What `__launch_bounds__` allows."""
    bounds = re.search(rf"\.entry {re.escape(symbol)}\([^{{]*\.maxntid (\d+)", ptx.code.decode(errors="replace"))
    return min(int(bounds[1]), _MAX_THREADS) if bounds else _MAX_THREADS


def _arguments(launch: Launch, bound: Bound, instance: _Instance) -> list[Argument]:
    kernel = f"{instance.name}({', '.join(map(str, instance.parameters))})"
    if len(launch.arguments) != len(instance.parameters):
        raise Error(
            f"{kernel} takes {counted(len(instance.parameters), 'argument')}, but its launch passes "
            f"{len(launch.arguments)}: {', '.join(launch.arguments)}."
        )
    arguments = []
    for position, (text, parameter) in enumerate(zip(launch.arguments, instance.parameters, strict=True), 1):
        value = bound.evaluate(text)
        try:
            arguments.append(pass_argument(value, parameter))
        except Error as error:
            raise Error(f"argument {position} of {kernel}, {text!r}, is {error}") from None
    return arguments


def _range_conditions(launch: Launch, instance: _Instance, arguments: Sequence[Argument]) -> list[Condition]:
    """The launch would refuse these sizes too, but only after the host has allocated, and without their names."""
    conditions = []
    for text, parameter, argument in zip(launch.arguments, instance.parameters, arguments, strict=True):
        if not isinstance(argument, IntegerArgument) or argument.width == 8:
            continue
        if isinstance(value := argument.value, Size) and needs_only_shapes(value):
            advice = f", which does not fit the {parameter} parameter of {instance.name}. Make that an int64_t"
            fits = less(value, integer_range(argument.width, argument.signed).stop)
            conditions.append(Condition(fits, [f"{text} is ", value, advice]))
    return conditions
