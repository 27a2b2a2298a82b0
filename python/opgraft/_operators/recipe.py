"""What a built-in may say about the inputs that it takes."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import FunctionProto, NodeProto

from .._model.arrays import Array
from .._model.grafts import Graft

Shape = Sequence[int]
Shapes = Sequence[Shape | None]
Arrays = Mapping[int, Array]
Random = np.random.Generator


class Recipe:
    """For the grafts in whose function `nodes_in` finds any. Inputs go by their positions among the graft's."""

    @staticmethod
    def nodes_in(function: FunctionProto) -> list[NodeProto]:
        return []

    def __init__(self, graft: Graft, function: FunctionProto) -> None:
        self.graft, self.program, self.function, self.nodes = graft, graft.program, function, self.nodes_in(function)
        self._positions = {name: at for at, name in enumerate(function.input)}
        for node in function.node:
            if node.op_type in ("Cast", "Identity") and node.input[0] in self._positions:
                self._positions[node.output[0]] = self._positions[node.input[0]]

    def positions(self, node: NodeProto) -> dict[int, int]:
        """By their positions in the node, those of its inputs that are the graft's, or are only cast from them."""
        return {role: self._positions[name] for role, name in enumerate(node.input) if name in self._positions}

    def shapes(self, budget: int) -> list[list[Shape]] | None:
        """The shapes of all inputs for each case of `verify`, or None to vary the Program's free sizes as usual.

        No tensor should have many more than `budget` elements. The first case is an ordinary one: it is also run
        misaligned, and a made-up input of the model takes from it the sizes that the user leaves open.
        """
        return None

    def values(self, shapes: Shapes, given: Arrays, random: Random) -> Arrays:
        """Data for the inputs that have rules. It is converted to their types, and the others get random numbers.

        `given` holds the weights and the user's own data, which stay as they are. A shape is None where a whole
        model's inputs are made up and other nodes compute that tensor, so that nothing can be chosen for it.
        """
        return {}

    def caches(self) -> Sequence[tuple[int, int]]:
        """The positions of each input and output that programs give one buffer. A second call must change nothing."""
        return ()

    def check_for_host(self, given: Arrays) -> None:
        """Raises Error if ONNX Runtime's own nodes may silently go wrong. `given` holds the inputs that are known."""
