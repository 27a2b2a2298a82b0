"""Grafts one SparseAttention node twice, with the Triton kernels and with the built-in, and gives both one prompt."""

from pathlib import Path

import numpy as np
import onnx

import opgraft

model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>
    layer (float16[b, s, 128] query, float16[b, s, 64] key, float16[b, s, 64] value,
           float16[b, 1, c, 64] past_key, float16[b, 1, c, 64] past_value, int32[2, 4] starts, int32[2, 5] blocks,
           int32 total, int32[b] lengths, float16[c, 32] cosines, float16[c, 32] sines)
        => (float16[b, s, 128] output, float16[b, 1, c, 64] present_key, float16[b, 1, c, 64] present_value) {
        output, present_key, present_value = com.microsoft.SparseAttention
            <num_heads = 2, kv_num_heads = 1, sparse_block_size = 32, do_rotary = 1>
            (query, key, value, past_key, past_value, starts, blocks, total, lengths, cosines, sines)
    }""")

random = np.random.default_rng(0)
angles = np.arange(96)[:, None] * 10_000.0 ** (-np.arange(32) / 32)
halves = {
    "query": random.normal(size=(2, 80, 128)),
    "key": random.normal(size=(2, 80, 64)),
    "value": random.normal(size=(2, 80, 64)),
    "past_key": np.zeros((2, 1, 96, 64)),
    "past_value": np.zeros((2, 1, 96, 64)),
    "cosines": np.cos(angles),
    "sines": np.sin(angles),
}
# Each row sees its own block. For head 0 it also sees the first, and for head 1 the one before.
integers = {
    "starts": [[0, 1, 3, 5]] * 2,
    "blocks": [[0, 0, 1, 0, 2], [0, 0, 1, 1, 2]],
    "total": 80,
    "lengths": [80, 41],
}
feeds = {name: np.array(data, np.float16) for name, data in halves.items()}
feeds |= {name: np.array(data, np.int32) for name, data in integers.items()}


def main(device=None, arch=None):
    with_triton = opgraft.build(model, kernels=Path(__file__).with_name("kernels.py"), arch=arch)
    ours, builtin = (opgraft.run(each, feeds, device) for each in (with_triton, opgraft.build(model, arch=arch)))
    for name, output in ours.items():
        np.testing.assert_allclose(output, builtin[name], rtol=3e-3, atol=3e-3)
        print(f"{name}: the largest difference from the built-in is {np.abs(output - builtin[name]).max():.1g}")
    return with_triton


if __name__ == "__main__":
    main()
