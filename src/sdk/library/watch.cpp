#include "sdk/library/watch.hpp"

#include <utility>

#include "platform/cuda_runtime.hpp"
#include "platform/export.hpp"
#include "runtime/faults.hpp"
#include "runtime/launch_count.hpp"
#include "sdk/guard.hpp"

namespace opgraft::sdk {
namespace {

class WatchedOperator final : public Operator {
 public:
  WatchedOperator(std::unique_ptr<const Operator> op, const Node& node, Placement placement)
      : Operator(op->signature()),
        operator_(std::move(op)),
        on_cuda_(placement == Placement::Cuda),
        fault_source_([this, name = node.name] { return named_fault(*operator_, name); }) {}

  [[nodiscard]] std::size_t scratch_bytes(std::span<const Tensor> inputs) const override {
    return operator_->scratch_bytes(inputs);
  }

  [[nodiscard]] std::size_t max_scratch_bytes(std::span<const Tensor> smallest,
                                              std::span<const Tensor> largest) const override {
    return operator_->max_scratch_bytes(smallest, largest);
  }

  void run(Context& context) const override {
    runtime::count_launch();
    static_cast<void>(take_cuda_error());  // of a call that has already failed
    operator_->run(context);
    if (const char* const error = take_cuda_error()) {
      throw Error(std::string("a launch or another CUDA call failed: ") + error);
    }
  }

  [[nodiscard]] std::optional<std::string> take_fault() const override { return operator_->take_fault(); }

 private:
  [[nodiscard]] const char* take_cuda_error() const { return on_cuda_ ? platform::take_cuda_runtime_error() : nullptr; }

  std::unique_ptr<const Operator> operator_;
  bool on_cuda_;
  runtime::FaultSource fault_source_;
};

}  // namespace

Factory watched(Factory factory, Placement placement) {
  return [factory = std::move(factory), placement](const Node& node) {
    std::unique_ptr<const Operator> op = factory(node);
    check_operator(op.get(), node);
    return std::make_unique<WatchedOperator>(std::move(op), node, placement);
  };
}

OPGRAFT_EXPORT std::uint64_t opgraft_launch_count() noexcept { return runtime::launch_count(); }

OPGRAFT_EXPORT std::size_t opgraft_take_fault(std::uint64_t tag, char* message, std::size_t capacity) noexcept {
  return runtime::take_faults(tag, message, capacity);
}

}  // namespace opgraft::sdk
