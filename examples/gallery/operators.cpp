// SDK operators that double a vector. In the domain "gallery" each makes one mistake, and in "repaired" it does not.
// A plain C++ compiler builds the CPU operators alone.
#include <cstddef>
#include <opgraft/library.hpp>

namespace {

using opgraft::Context;

/// One call, with the mistake made or not.
struct Call {
  Context& context;
  const float* x;
  float* y;
  std::size_t n;
  bool broken;
};

using Body = void (*)(const Call&);

class Twice final : public opgraft::Operator {
 public:
  Twice(const opgraft::Node& node, Body body, bool broken)
      : Operator(node, {node.inputs[0].shape}), body_(body), broken_(broken) {}

  [[nodiscard]] std::size_t scratch_bytes(std::span<const opgraft::Tensor> inputs) const override {
    return inputs[0].size() * sizeof(float);
  }

  void run(Context& context) const override {
    const auto x = context.inputs()[0].as<float>();
    const auto y = output<float>(context, 0);
    if (!x.empty()) body_({context, x.data(), y.data(), x.size(), broken_});
  }

 private:
  Body body_;
  bool broken_;
};

void on_cpu(const Call& call) {
  for (std::size_t i = 0; i < call.n; ++i) call.y[i] = 2 * call.x[i];
}

void cpu_write_past_end(const Call& call) {
  on_cpu(call);
  if (call.broken) call.y[call.n] = 0;
}

void cpu_read_past_end(const Call& call) {
  on_cpu(call);
  [[maybe_unused]] const float last = static_cast<const volatile float*>(call.x)[call.broken ? call.n : call.n - 1];
}

void cpu_unwritten_tail(const Call& call) {
  on_cpu({call.context, call.x, call.y, call.broken ? call.n / 2 * 2 : call.n, false});
}

#ifdef __CUDACC__

__global__ void scale(const float* x, float* y, std::size_t n, float factor) {
  if (const auto i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < n) y[i] = factor * x[i];
}

cudaStream_t stream_of(const Call& call) { return static_cast<cudaStream_t>(call.context.stream()); }

void launch(const float* x, float* y, std::size_t n, float factor, cudaStream_t stream) {
  scale<<<(n + 255) / 256, 256, 0, stream>>>(x, y, n, factor);
}

// Passes the object that describes the tensor, in the place of its data.
void host_pointer(const Call& call) {
  const auto* description = reinterpret_cast<const float*>(call.context.inputs().data());
  launch(call.broken ? description : call.x, call.y, call.n, 2, stream_of(call));
}

void default_stream(const Call& call) { launch(call.x, call.y, call.n, 2, call.broken ? nullptr : stream_of(call)); }

void destroyed_stream(const Call& call) {
  launch(call.x, call.y, call.n, 2, stream_of(call));
  if (call.broken) cudaStreamDestroy(stream_of(call));
}

void wait_during_capture(const Call& call) {
  launch(call.x, call.y, call.n, 2, stream_of(call));
  if (call.broken) cudaStreamSynchronize(stream_of(call));
}

void allocation_during_capture(const Call& call) {
  void* room = call.broken ? nullptr : call.context.scratch(call.n * sizeof(float));
  if (call.broken) cudaMalloc(&room, call.n * sizeof(float));
  launch(call.x, static_cast<float*>(room), call.n, 4, stream_of(call));
  launch(static_cast<float*>(room), call.y, call.n, 0.5F, stream_of(call));
  if (call.broken) cudaFree(room);
}

#endif

}  // namespace

std::vector<opgraft::Definition> opgraft::define_operators() {
  std::vector<Definition> definitions;
  const auto define = [&](const char* name, Body cpu, Body cuda = nullptr) {
    for (const bool broken : {true, false}) {
      const auto factory = [broken](Body body) -> Factory {
        if (body == nullptr) return {};
        return [=](const Node& node) { return std::make_unique<const Twice>(node, body, broken); };
      };
      definitions.push_back({.domain = broken ? "gallery" : "repaired",
                             .name = name,
                             .inputs = {DType::Float32},
                             .outputs = {DType::Float32},
                             .cpu = factory(cpu),
                             .cuda = factory(cuda)});
    }
  };
  define("CpuWritePastEnd", cpu_write_past_end);
  define("CpuReadPastEnd", cpu_read_past_end);
  define("CpuUnwrittenTail", cpu_unwritten_tail);
#ifdef __CUDACC__
  define("HostPointer", on_cpu, host_pointer);
  define("DefaultStream", on_cpu, default_stream);
  define("DestroyedStream", on_cpu, destroyed_stream);
  define("WaitDuringCapture", on_cpu, wait_during_capture);
  define("AllocationDuringCapture", on_cpu, allocation_during_capture);
#endif
  return definitions;
}
