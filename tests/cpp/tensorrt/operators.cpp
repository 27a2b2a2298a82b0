// SDK operators for the driver. Compiled by nvcc they run on the GPU. Otherwise their "CUDA" side runs at once on the
// CPU, which is where the emulator's memory is.
#include <cstdint>
#include <opgraft/library.hpp>
#include <string>
#include <vector>

#ifdef __CUDACC__
#define ON_DEVICE __device__
#else
#define ON_DEVICE
#endif

namespace {

using opgraft::Context;
using opgraft::DType;
using opgraft::Node;
using opgraft::Tensor;

#ifdef __CUDACC__
template <typename Work>
__global__ void one_thread(Work work) {
  work();
}
void launch(const auto& work, Context& context) {
  one_thread<<<1, 1, 0, static_cast<cudaStream_t>(context.stream())>>>(work);
}
#else
void launch(const auto& work, Context& /*context*/) { work(); }
#endif

template <typename T>
struct KeepWork {
  const T* input;
  std::int64_t size;
  float threshold;
  bool above;
  std::int64_t shift;
  std::int64_t* found;
  T* values;
  std::int64_t* positions;
  std::int32_t* count;

  ON_DEVICE void operator()() const {
    std::int32_t kept = 0;
    for (std::int64_t index = 0; index < size; ++index) {
      if ((static_cast<float>(input[index]) > threshold) == above) found[kept++] = index;
    }
    for (std::int32_t index = 0; index < kept; ++index) {
      values[index] = input[found[index]];
      positions[index] = found[index] + shift;
    }
    *count = kept;
  }
};

/// The elements on one `side` of `threshold`, their positions plus `shift` and all `more_shifts`, and their count.
template <typename T>
class Keep : public opgraft::Operator {
 public:
  explicit Keep(const Node& node)
      : Operator(node, {{node.inputs[0].shape.at(0)}, {node.inputs[0].shape.at(0)}, {}}),
        threshold_(node.attribute<float>("threshold")),
        above_(node.attribute<std::string>("side") == "above"),
        shift_(node.attribute<std::int64_t>("shift")) {
    for (const std::int64_t more : node.attribute<std::vector<std::int64_t>>("more_shifts")) shift_ += more;
  }

  [[nodiscard]] std::size_t scratch_bytes(std::span<const Tensor> inputs) const override {
    return inputs[0].size() * sizeof(std::int64_t);
  }

  void run(Context& context) const override {
    const Tensor& input = context.inputs()[0];
    launch(KeepWork<T>{static_cast<const T*>(input.data), input.shape[0], threshold_, above_, shift_,
                       static_cast<std::int64_t*>(context.scratch(scratch_bytes(context.inputs()))),
                       output<T>(context, 0).data(), output<std::int64_t>(context, 1).data(),
                       output<std::int32_t>(context, 2).data()},
           context);
  }

 private:
  float threshold_;
  bool above_;
  std::int64_t shift_;
};

/// Wants much scratch at length 5 alone and does not say so, throws an `int` at length 6, and is ordinary otherwise.
class Unruly final : public Keep<float> {
 public:
  using Keep::Keep;

  [[nodiscard]] std::size_t scratch_bytes(std::span<const Tensor> inputs) const override {
    return inputs[0].size() == 5 ? 1 << 20 : Keep::scratch_bytes(inputs);
  }

  void run(Context& context) const override {
    if (context.inputs()[0].size() == 6) throw 6;
    Keep::run(context);
  }
};

// A global, to show that it is ready when the library registers itself.
const std::string kDomain = std::string("com.") + "example.a.name.too.long.for.a.short.string";

opgraft::Definition define(std::string name, DType dtype, opgraft::Factory cuda, const std::string& domain = kDomain) {
  const opgraft::ExactSize exact{.axis = 0, .count = 2};
  return {.domain = domain,
          .name = std::move(name),
          .inputs = {dtype},
          .outputs = {{dtype, exact}, {DType::Int64, exact}, DType::Int32},
          .attributes = {opgraft::required<float>("threshold"),
                         {"side", std::string("above")},
                         {"shift", std::int64_t{0}},
                         {"more_shifts", std::vector<std::int64_t>{}}},
          .cuda = std::move(cuda)};
}

}  // namespace

std::vector<opgraft::Definition> opgraft::define_operators() {
  return {define("Keep", DType::Float32, make<Keep<float>>), define("Keep", DType::Int32, make<Keep<std::int32_t>>),
          define("Unruly", DType::Float32, make<Unruly>), define("Twin", DType::Float32, make<Keep<float>>, "com.one"),
          define("Twin", DType::Float32, make<Unruly>, "com.other")};
}
