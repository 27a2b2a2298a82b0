"""Valid inputs for the built-ins, which random numbers at unrelated sizes are not. `verify` and `bench` ask here."""

from onnx import FunctionProto

from .._model.grafts import Graft
from .attention.samples import Cached
from .expansion import original
from .imports.samples import Imported
from .recipe import Recipe
from .recurrent.samples import Recurrent
from .sorting.samples import Selecting
from .sparse_attention.samples import SparseAttention
from .sparse_conv.samples import Sparse
from .state_space.samples import Fading

_KINDS = (Recurrent, SparseAttention, Sparse, Fading, Cached, Imported, Selecting)


def find_recipe(graft: Graft) -> Recipe:
    function = original(graft.function) if graft.function and not graft.declared else FunctionProto()
    return next((kind for kind in _KINDS if kind.nodes_in(function)), Recipe)(graft, function)
