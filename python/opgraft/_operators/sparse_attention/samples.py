"""Shapes, layouts and lengths that a SparseAttention graft takes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import FunctionProto, NodeProto

from ..._core import Error
from ..._model.arrays import Array
from ..._model.grafts import Graft
from ..._model.graphs import op_of
from ..recipe import Arrays, Random, Recipe, Shape, Shapes

# The node's inputs, in order.
_ROLES = ("query", "key", "value", "past_key", "past_value", "starts", "blocks", "total", "lengths", "cosines", "sines")
# Sequences, new tokens, and the cache's length. An odd number of tokens follows a past, and an even one is a prompt.
# An even number of prompts is not ragged, so that ONNX Runtime can run the first case too.
_CASES = (
    (2, 70, 150),
    (3, 20, 40),
    (3, 1, 300),
    (1, 1, 40),
    (1, 5, 200),
    (1, 37, 300),
    (1, 400, 400),
    (1, 1, 8200),
    (2, 0, 20),
)


class SparseAttention(Recipe):
    @staticmethod
    def nodes_in(function: FunctionProto) -> list[NodeProto]:
        return [node for node in function.node if op_of(node) == "com.microsoft::SparseAttention"]

    def __init__(self, graft: Graft, function: FunctionProto) -> None:
        super().__init__(graft, function)
        node, inputs = self.nodes[0], list(function.input)
        reshaped = {each.output[0]: each.input[0] for each in function.node if each.op_type == "Reshape"}
        names = [reshaped.get(name, name) for name in node.input]
        self._at = {role: inputs.index(name) for role, name in zip(_ROLES, names, strict=False) if name in inputs}
        self._declared = [each["shape"] for each in graft.description["inputs"]]
        attributes = {each.name: each.i for each in node.attribute}
        self._heads, self._cache_heads = attributes["num_heads"], attributes["kv_num_heads"]
        self._block = attributes["sparse_block_size"]

    def shapes(self, budget: int) -> list[list[Shape]]:
        query_heads = self._heads + (0 if "key" in self._at else 2 * self._cache_heads)
        head_size = self._fixed(3, "past_key") or self._fixed(2, "query") // query_heads
        layouts = self._fixed(0, "starts", "blocks") or math.gcd(self._heads, 6)
        pairs = self._fixed(1, "cosines", "sines") or head_size // 16 * 8
        cases: list[list[Shape]] = []
        for batch, tokens, capacity in _CASES:
            batch = self._fixed(0, "query", "key", "value", "past_key", "past_value", "lengths") or batch
            if tokens * batch * query_heads * head_size > budget:
                tokens = budget // (batch * query_heads * head_size) // 2 * 2 + 2 - tokens % 2
            tokens = self._fixed(1, "query", "key", "value") or tokens
            room = max(budget // (batch * self._cache_heads * head_size), 2 * self._block + 1)
            capacity = self._fixed(2, "past_key", "past_value") or max(min(capacity, room), tokens)
            rows = (self._fixed(1, "starts") or -(-capacity // self._block) + 1) - 1
            new = (batch, tokens, self._cache_heads * head_size)
            cache = (batch, self._cache_heads, capacity, head_size)
            table = (self._fixed(0, "cosines", "sines") or capacity, pairs)
            by_role: dict[str, Shape] = {
                "query": (batch, tokens, query_heads * head_size),
                "key": new,
                "value": new,
                "past_key": cache,
                "past_value": cache,
                "starts": (layouts, rows + 1),
                "blocks": (layouts, self._fixed(1, "blocks") or rows * rows),
                "lengths": (batch, 1)[: len(self._declared[self._at["lengths"]])],
                "cosines": table,
                "sines": table,
            }
            by_position = {at: by_role[role] for role, at in self._at.items()}
            case: list[Shape] = [by_position[at] for at in range(len(self._declared))]
            if case not in cases:
                cases.append(case)
        return cases

    def values(self, shapes: Shapes, given: Arrays, random: Random) -> Arrays:
        known = {role: shape for role, at in self._at.items() if (shape := shapes[at]) is not None}
        made = {}
        if "starts" in known and "blocks" in known:
            made["starts"], made["blocks"] = _layouts(known["starts"], known["blocks"], random)
        if "cosines" in known and "sines" in known:
            angles = random.uniform(-math.pi, math.pi, known["cosines"])
            made["cosines"], made["sines"] = np.cos(angles), np.sin(angles)
        if "lengths" in known:
            made["lengths"] = self._lengths(known, random)
        return {self._at[role]: array for role, array in made.items()}

    def caches(self) -> Sequence[tuple[int, int]]:
        return (self._at["past_key"], 1), (self._at["past_value"], 2)

    def check_for_host(self, given: Arrays) -> None:
        """Its CUDA kernel writes the keys of a short prompt in front of the cache."""
        query, lengths = given.get(self._at["query"]), given.get(self._at["lengths"])
        if query is None or lengths is None:
            cause = "here other nodes compute the query or the lengths"
        elif np.all(lengths > 0 if query.shape[1] == 1 else lengths == query.shape[1]):
            return
        else:
            cause = "these lengths are neither"
        raise Error(f"ONNX Runtime's SparseAttention is safe only on whole prompts and single steps, and {cause}.")

    def _lengths(self, known: Mapping[str, Shape], random: Random) -> Array:
        """The first is the longest that there can be, and in a ragged batch the others may be shorter."""
        limits = [known[role][axis] for role, axis in (("past_key", 2), ("cosines", 0)) if role in known]
        limits += [(known["starts"][1] - 1) * self._block] if "starts" in known else []
        tokens = known["query"][1] if "query" in known else 1
        longest = min(limits if tokens % 2 else [*limits, tokens], default=1)
        lengths = random.integers(min(tokens if tokens % 2 else 1, longest), longest, known["lengths"], endpoint=True)
        lengths[: 1 if tokens % 2 or len(lengths) % 2 else None] = longest
        return np.asarray(lengths)

    def _fixed(self, axis: int, *roles: str) -> int:
        """The size that the model gives this axis in any of the inputs, or else 0."""
        sizes = (self._declared[self._at[role]][axis] for role in roles if role in self._at)
        return next((size for size in sizes if isinstance(size, int) and size > 0), 0)


def _layouts(starts_shape: Shape, blocks_shape: Shape, random: Random) -> tuple[Array, Array]:
    """Each row sees its own block, and about half of those before it if there is room."""
    starts, blocks = np.zeros(starts_shape, np.int32), np.full(blocks_shape, -1, np.int32)
    rows, room = starts_shape[1] - 1, blocks_shape[1]
    for layout_starts, layout_blocks in zip(starts, blocks, strict=True):
        for row in range(rows):
            begin = layout_starts[row]
            earlier = np.flatnonzero(random.random(row) < 0.5)
            kept = np.sort(random.permutation(earlier)[: max(room // rows - 1, 0)])
            listed = np.append(kept, row)[: room - begin]
            layout_blocks[begin : begin + len(listed)] = listed
            layout_starts[row + 1] = begin + len(listed)
    return starts, blocks
