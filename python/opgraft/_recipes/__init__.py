"""Valid inputs for the built-ins, which random numbers at unrelated sizes are not. `verify` and `bench` ask here."""

from .._grafts import Graft
from . import recurrent, sparse_attention, sparse_conv
from .recipe import Recipe, Shape

__all__ = ["Recipe", "Shape", "find_recipe"]


def find_recipe(graft: Graft) -> Recipe:
    """Each built-in's `recipe_for` gives None for another's graft."""
    builtins = () if graft.declared else (recurrent, sparse_attention, sparse_conv)
    return next(filter(None, (builtin.recipe_for(graft) for builtin in builtins)), Recipe())
