"""SparseAttention in standard nodes: a dense attention under a mask, in float32.

ONNX Runtime's own operator cannot be the fallback. On ragged batches its CUDA kernel overwrites a neighbouring head's
cache, and its CPU kernel gives wrong outputs.
"""

import math
from collections.abc import Sequence

from onnx import FunctionProto, NodeProto

from ..._core import Graft
from ..._model.attributes import given_attributes
from ..._model.graphs import import_domains, replace_nodes, standard_opset
from ..._model.writer import FLOAT, INT32, INT64, Term, Writer, loop, require_opset
from ..expansion import expand_to

# The scores of this many tokens exist at once, so memory grows only linearly with a prompt's length.
_TOKENS_AT_ONCE = 64
_LOWEST = -3e38
_DOMAIN = "com.microsoft"
_QUERY, _TOTAL_LENGTH, _LENGTHS, _COSINES = 0, 7, 8, 9
_USUAL_OPSET = 17


def expand(function: FunctionProto, graft: Graft, prefix: str) -> None:
    # ONNX Runtime lets a model go without the import of either domain, but not a function.
    require_opset(opset := standard_opset(function) or _USUAL_OPSET, "A SparseAttention graft")
    function.opset_import[0].version = opset
    import_domains(function, [_DOMAIN])

    write, node = Writer(opset, prefix + "t"), function.node[-1]  # any before it are constants that go unused
    if given_attributes(node).get("do_rotary") != 1:
        del node.input[_COSINES:]
    lengths = Term(write, node.input[_LENGTHS], INT32).reshape(-1)  # they may be a column
    # ONNX Runtime keeps `total_sequence_length` on the host. As an input of the graft it would be copied to the GPU on
    # every call, and a model that computes it would no longer fit in a CUDA graph.
    total = lengths.concat(Term(write, node.input[_QUERY], 0).size(1), axis=0)("ReduceMax", keepdims=0)
    node.input[_TOTAL_LENGTH], node.input[_LENGTHS] = total.name, lengths.name
    original = [*write.nodes, node]

    dtype = graft.program.output_dtypes[0]
    results = [result.to(dtype) for result in _Attention(write, node, dtype).results()]
    standard = write.ending_in(results, node.output)
    replace_nodes(function, original)
    expand_to(function, standard)


class _Attention:
    def __init__(self, write: Writer, node: NodeProto, dtype: int) -> None:
        self._dtype, self._given, self._is_packed = dtype, given_attributes(node), not node.input[1]
        self._query, self._key, self._value, *self._pasts = (Term(write, name, dtype) for name in node.input[:5])
        self._starts, self._blocks, _total, lengths = (Term(write, name, INT32) for name in node.input[5:_COSINES])
        self._tables = [Term(write, name, dtype) for name in node.input[_COSINES:]]
        self._heads, self._cache_heads = self._given["num_heads"], self._given["kv_num_heads"]
        self._block = self._given["sparse_block_size"]

        self._batch, self._tokens = self._query.size(0), self._query.size(1)
        self._capacity, self._head_size = self._pasts[0].size(2), self._pasts[0].size(3)
        self._rows = self._starts.size(1) - 1
        # These are [sequence, 1] and [sequence, token]. Padding is given position 0.
        self._lengths = self._checked(lengths.to(INT64).unsqueeze(1))
        self._past = self._lengths - self._tokens.at_most(self._lengths)
        positions = self._past + lengths.count_to(self._tokens)
        self._is_token = positions < self._lengths
        self._positions = positions.where(self._is_token, 0)

    def results(self) -> list[Term]:
        queries, keys, values = self._split_heads()
        if self._tables:
            queries, keys = self._rotated(queries), self._rotated(keys)
        caches = self._appended([keys, values])
        return [self._attend(queries, *caches), *caches]

    def _checked(self, lengths: Term) -> Term:
        is_bad = lengths < 0
        for limit in [self._capacity, self._rows * self._block, *(table.size(0) for table in self._tables)]:
            is_bad |= lengths > limit
        problem = "a length is negative, or beyond the cache, the layout or the rotary tables"
        return lengths.checked(is_bad.count(), problem)

    def _split_heads(self) -> list[Term]:
        """Each as [sequence, token, head, column]."""
        heads, both = self._heads, self._heads + self._cache_heads

        def split(x: Term, count: int) -> Term:
            return _reshape(x.to(FLOAT), [0, 0, count], self._head_size)

        if not self._is_packed:
            return [split(self._query, heads), *(split(x, self._cache_heads) for x in (self._key, self._value))]
        packed = split(self._query, both + self._cache_heads)
        return [packed.slice(2, 0, heads), packed.slice(2, heads, both), packed.slice(2, both)]

    def _rotated(self, x: Term) -> Term:
        pairs, is_interleaved = self._tables[0].size(1), self._given.get("rotary_interleaved") == 1
        cos, sin = (table.to(FLOAT).take(self._positions).unsqueeze(2) for table in self._tables)
        width = pairs * 2
        if is_interleaved:
            first, second = (x("Slice", pairs.like([at]), width, pairs.like([3]), pairs.like([2])) for at in (0, 1))
        else:
            first, second = x.slice(3, 0, pairs), x.slice(3, pairs, width)
        first, second = first * cos - second * sin, second * cos + first * sin
        if is_interleaved:
            turned = _reshape(first.unsqueeze(4).concat(second.unsqueeze(4), axis=4), [0, 0, 0], width)
        else:
            turned = first.concat(second, axis=3)
        return turned.concat(x.slice(3, width), axis=3).to(self._dtype).to(FLOAT)  # as the cache holds it

    def _appended(self, new: Sequence[Term]) -> list[Term]:
        places = self._past.count_to(self._capacity)
        token = places - self._past
        is_new = (token > -1) & (places < self._lengths)
        first = (places.count_to(self._batch) * self._tokens).unsqueeze(1)
        # A row of zeros follows the tokens, so that there is one to gather even if there are no tokens.
        source = (first + token).where(is_new, self._batch * self._tokens)
        caches = []
        for past, x in zip(self._pasts, new, strict=True):
            rows = x("Flatten", axis=2).pad(0, 0, 1, 0).take(source)
            placed = _reshape(rows, [0, 0, self._cache_heads], self._head_size).transpose(0, 2, 1, 3)
            caches.append(placed.where(is_new.unsqueeze(1, 3), past))
        return caches

    def _layouts(self) -> tuple[Term, Term]:
        """Whether a row sees a block, as [layout, row, block], and whether a row is malformed, as [layout, row]."""
        entries, starts, rows = self._blocks.size(1), self._starts.to(INT64).unsqueeze(2), self._rows
        begin, end = starts.slice(1, 0, -1), starts.slice(1, 1)
        is_bad = (begin < 0) | (end > entries) | (begin > end)
        count = end.like(0).where(is_bad, end - begin)
        at = count.count_to(count("ReduceMax", keepdims=0) + 1)
        is_listed = at < count
        entry = (begin + at).where(is_listed, entries)
        lists = self._blocks.to(INT64).pad(0, 0, 0, 1)
        blocks = lists("GatherElements", entry("Flatten", axis=1), axis=1)("Reshape", entry.shape())
        # Two more columns take the entries that are no blocks: the padding, and then the bad ones.
        is_bad |= is_listed & ((blocks < 0) | ~(blocks < rows))
        column = (rows + 1).where(is_bad, blocks.where(is_listed, rows))
        zeros = rows.like(0, FLOAT).expand(self._starts.size(0), rows, rows + 2)
        marks = zeros("ScatterElements", column, zeros.like(1).expand(column.shape()), axis=2) > 0
        return marks, marks.take(-1, axis=2)

    def _attend(self, queries: Term, key_cache: Term, value_cache: Term) -> Term:
        group, (sees, is_bad) = self._heads // self._cache_heads, self._layouts()
        rows = self._positions / self._block
        used_and_bad = (is_bad.take(rows, axis=1) & self._is_token).count()
        rows = rows.checked(used_and_bad, "a layout has an offset or a block index that is out of range")
        heads = [list(range(first, first + group)) for first in range(0, self._heads, group)]
        layout_of_head = rows.like(heads) % self._starts.size(0)

        places = rows.count_to(self._lengths.pad(0, 0, 1, 0)("ReduceMax", keepdims=0))
        is_held = (places < self._lengths).unsqueeze(1, 3)

        def held(cache: Term) -> Term:
            """[sequence, cache head, 1, key, column], without the NaN that may lie beyond a length.

            One more key has a value of zeros, and the lowest score. Only a row that sees nothing else gives it weight.
            """
            zeros = cache.like(0).expand(self._batch, self._cache_heads, 1, self._head_size)
            return cache.take(places, axis=2).where(is_held, 0).concat(zeros, axis=2).unsqueeze(2)

        keys, values = held(key_cache).transpose(0, 1, 2, 4, 3), held(value_cache)
        hidden = keys.like(-math.inf).expand(places.shape()).concat(keys.like([_LOWEST]), axis=0)
        places = places.concat(self._capacity, axis=0)
        blocks = places / self._block
        scale = self._given.get("scale") or self._head_size.to(FLOAT)("Pow", keys.like(-0.5))
        queries = _reshape(queries, [0, 0, self._cache_heads, group], self._head_size)
        last_seen = self._positions.where(self._is_token, -1)

        def some_tokens(trip: Term, done: Term) -> tuple[None, list[Term]]:
            start = trip * trip.like([_TOKENS_AT_ONCE])
            query, row, last = (x.slice(1, start, start + _TOKENS_AT_ONCE) for x in (queries, rows, last_seen))
            # The scores are [sequence, cache head, head of its group, token, key].
            seen = sees.take(row, axis=1).take(layout_of_head).transpose(2, 0, 1, 3, 4).take(blocks, axis=4)
            seen &= ~(places > last.unsqueeze(1, 2, 4))
            scores = query.transpose(0, 2, 3, 1, 4)("MatMul", keys) * scale
            result = scores.where(seen, hidden)("Softmax", axis=4)("MatMul", values)
            return None, [done.concat(result.transpose(0, 3, 1, 2, 4), axis=1)]

        trips = (self._tokens + (_TOKENS_AT_ONCE - 1)) / _TOKENS_AT_ONCE
        [output] = loop(trips.reshape(), [queries.slice(1, 0, 0)], some_tokens)
        return _reshape(output, [0, 0], self._head_size * self._heads)


def _reshape(x: Term, leading: list[int], last: Term) -> Term:
    """A 0 keeps its axis. Without the Abs, ONNX Runtime turns a computed size into -1, which fails when empty."""
    return x("Reshape", last.like(leading).concat(last, axis=0)("Abs"))
