"""A PyTorch module that calls a Triton kernel and a CUDA kernel. It runs as it is, and exports to block.onnx."""

import torch
import triton
import triton.language as tl

import opgraft


@triton.jit
def rms_norm_kernel(x, weight, out, length, epsilon, BLOCK: tl.constexpr):
    start = tl.program_id(0) * length
    columns = tl.arange(0, BLOCK)
    inside = columns < length
    row = tl.load(x + start + columns, inside, other=0).to(tl.float32)
    normalised = row * tl.rsqrt(tl.sum(row * row) / length + epsilon)
    tl.store(out + start + columns, normalised * tl.load(weight + columns, inside), inside)


rms_norm = opgraft.Kernel(
    "com.example::RmsNorm",
    inputs={"x": "T[*rows, d]", "weight": "T[d]"},
    outputs={"out": "T[*rows, d]"},
    attributes={"epsilon": 1e-6},
    launches=opgraft.Launch(rms_norm_kernel, "x, weight, out, d, epsilon, BLOCK=next_power_of_2(d)", grid="rows"),
    reference=lambda x, weight, epsilon: torch.rms_norm(x, weight.shape, weight, epsilon),
)

SWIGLU = """
__global__ void swiglu(const float* x, float* out, int64_t count, int64_t half) {
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const float* pair = x + index + index / half * half;
  out[index] = pair[0] / (1 + expf(-pair[0])) * pair[half];
}
"""


def swiglu_reference(x):
    gate, value = x.tensor_split(2, dim=-1)
    return torch.nn.functional.silu(gate) * value


swiglu = opgraft.Kernel(
    "com.example::SwiGlu",
    source=SWIGLU,
    inputs={"x": "float32[*rows, d]"},
    outputs={"out": "float32[*rows, d // 2]"},
    conditions="d % 2 == 0",
    launches=opgraft.Launch("swiglu", "x, out, out.size, d // 2", grid="cdiv(out.size, 256)", block=256),
    reference=swiglu_reference,
)


class Block(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.rand(width))
        self.up = torch.nn.Linear(width, 4 * width)
        self.down = torch.nn.Linear(2 * width, width)

    def forward(self, x):
        return x + self.down(swiglu(self.up(rms_norm(x, self.scale, epsilon=1e-5))))


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    block = Block(64).to(device).eval()
    x = torch.randn(2, 5, 64, device=device)
    opgraft.export(block, x, "block.onnx", dynamic_shapes={"x": {0: "batch", 1: "tokens"}}, output_names=["y"])

    x = torch.randn(3, 17, 64, device=device)
    with torch.no_grad():
        eager = block(x).cpu().numpy()
    exported = opgraft.run("block.onnx", {"x": x.cpu().numpy()})["y"]
    print(f"The exported model differs from PyTorch by at most {abs(exported - eager).max():.1e}")
