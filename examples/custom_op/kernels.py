"""The two operators of ONNX Runtime's custom_op_test.onnx, as declared kernels.

    opgraft build custom_op_test.onnx -o grafted.onnx --kernels examples/custom_op/kernels.py
    opgraft verify grafted.onnx --device emulator

The references are written in ONNX, so the grafted model also runs on the CPU and without opgraft's library.
"""

import opgraft

SOURCE = """
__global__ void add(const float* x, const float* y, float* sum, int64_t n) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < n) sum[i] = x[i] + y[i];
}

__global__ void round_to_int(const float* x, int* rounded, int64_t n) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < n) rounded[i] = static_cast<int>(roundf(x[i]));
}
"""

one = opgraft.Kernel(
    "test.customop::CustomOpOne",
    inputs={"x": "float32[*n]", "y": "float32[*n]"},
    outputs={"sum": "float32[*n]"},
    source=SOURCE,
    launches=opgraft.Launch("add", "x, y, sum, n", grid="cdiv(n, 256)", block=256),
    reference='<domain: "reference", opset_import: ["": 7]> One(x, y) => (sum) { sum = Add(x, y) }',
)

two = opgraft.Kernel(
    "test.customop::CustomOpTwo",
    inputs={"x": "float32[*n]"},
    outputs={"rounded": "int32[*n]"},
    source=SOURCE,
    launches=opgraft.Launch("round_to_int", "x, rounded, n", grid="cdiv(n, 256)", block=256),
    # Halves round away from zero, unlike ONNX's Round: count the fraction twice, and cut it off.
    reference="""
        <domain: "reference", opset_import: ["": 7]>
        Two(x) => (rounded) {
            cut = Cast<to = 6>(x)
            whole = Cast<to = 1>(cut)
            fraction = Sub(x, whole)
            twice = Add(fraction, fraction)
            carry = Cast<to = 6>(twice)
            rounded = Add(cut, carry)
        }
    """,
)
