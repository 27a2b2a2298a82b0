"""A Program fills memory with one byte. Any other value takes a small kernel."""

from dataclasses import replace

from ..binding import Bound
from ..declaration import Fill, Launch
from ..language import Compiled, Target
from .launch import compile_launch

_SOURCE = """template <typename Word>
__global__ void opgraft_fill(void* target, long long count, Word word) {
  const long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) static_cast<Word*>(target)[i] = word;
}
"""
_THREADS = 256


def compile_fill(fill: Fill, bound: Bound, target: Target) -> Fill | Compiled:
    tensor, element = bound.filled(fill)
    if len(set(element)) == 1:
        return fill
    arguments = [tensor.name, f"{tensor.name}.size", str(int.from_bytes(element, "little", signed=True))]
    grid = f"cdiv({tensor.name}.size, {_THREADS})"
    launch = Launch(f"opgraft_fill<int{8 * len(element)}>", arguments, grid=grid, block=_THREADS)
    compiled = compile_launch(launch, bound, target, _SOURCE)
    return replace(compiled, variants=[replace(compiled.variants[0], label=f"fill {tensor.name}")])
