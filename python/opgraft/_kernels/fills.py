"""A Program fills memory with one byte. Any other value takes a small kernel."""

from dataclasses import replace

import numpy as np

from .._arrays import FLOAT_TYPES, numpy_type
from .._core import Error
from . import cuda
from .binding import Bound
from .declaration import Fill, Launch
from .language import Compiled, Target
from .tensors import Tensor

_SOURCE = """template <typename Word>
__global__ void opgraft_fill(void* target, long long count, Word word) {
  const long long i = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) static_cast<Word*>(target)[i] = word;
}
"""
_THREADS = 256


def filled(fill: Fill, bound: Bound) -> tuple[Tensor, bytes]:
    """The tensor, and the bytes of one element."""
    tensor = next(each for each in bound.outputs + bound.scratch if each.name == fill.tensor)
    with np.errstate(all="ignore"):
        element = np.array(fill.value).astype(numpy_type(tensor.dtype))
    fits = np.isinf(element) == np.isinf(fill.value) if tensor.dtype in FLOAT_TYPES else element.item() == fill.value
    if not fits:
        raise Error(f"a Fill sets {tensor} to {fill.value}, which that type cannot hold.")
    return tensor, element.tobytes()


def compile_fill(fill: Fill, bound: Bound, target: Target) -> Fill | Compiled:
    tensor, element = filled(fill, bound)
    if len(set(element)) == 1:
        return fill
    arguments = [tensor.name, f"{tensor.name}.size", str(int.from_bytes(element, "little", signed=True))]
    grid = f"cdiv({tensor.name}.size, {_THREADS})"
    launch = Launch(f"opgraft_fill<int{8 * len(element)}>", arguments, grid=grid, block=_THREADS)
    compiled = cuda.compile_launch(launch, bound, target, _SOURCE)
    return replace(compiled, variants=[replace(compiled.variants[0], label=f"fill {tensor.name}")])
