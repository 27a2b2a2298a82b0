#include "hosts/onnxruntime/through_gpu.hpp"

#include <mutex>
#include <utility>
#include <vector>

#include "program/shape_rules.hpp"
#include "runtime/node_error.hpp"
#include "runtime/reporting_context.hpp"

namespace opgraft::onnxruntime {
namespace {

/// GPU memory that is kept from call to call, because freeing it waits for the whole GPU.
class Room {
 public:
  void* fit(runtime::Device& gpu, std::size_t bytes) {
    if (bytes > bytes_) {
      *this = {};
      memory_ = gpu.allocate(bytes);
      bytes_ = bytes;
    }
    return bytes == 0 ? nullptr : memory_.get();
  }

 private:
  std::shared_ptr<void> memory_;
  std::size_t bytes_ = 0;
};

struct Rooms {
  std::vector<Room> inputs;
  std::vector<Room> outputs;
  Room scratch;
};

/// One call, on the GPU's default stream.
class CallOnCopies final : public runtime::ReportingContext {
 public:
  CallOnCopies(Context& host, const Signature& signature, runtime::Device& gpu, Rooms& rooms)
      : host_(host), signature_(signature), gpu_(gpu), rooms_(rooms) {}

  void upload() {
    for (const Tensor& input : host_.inputs()) {
      const std::size_t bytes = program::byte_size(input.dtype, input.shape).value_or(0);
      void* const address = rooms_.inputs.at(inputs_.size()).fit(gpu_, bytes);
      if (bytes != 0) gpu_.upload(address, input.data, bytes);
      inputs_.push_back({input.dtype, input.shape, address});
    }
  }

  void download() const {
    for (const auto& [target, source, bytes] : downloads_) gpu_.download(target, source, bytes);
  }

  [[nodiscard]] std::span<const Tensor> inputs() const override { return inputs_; }
  [[nodiscard]] Stream stream() const override { return nullptr; }
  [[nodiscard]] bool may_wait() const override { return true; }
  void* scratch(std::size_t bytes) override { return rooms_.scratch.fit(gpu_, bytes); }

  void* output(std::size_t index, std::span<const std::int64_t> shape) override {
    void* const target = host_.output(index, shape);
    const std::size_t bytes = program::byte_size(signature_.outputs.at(index).dtype, shape).value_or(0);
    void* const address = rooms_.outputs.at(index).fit(gpu_, bytes);
    if (bytes != 0) downloads_.push_back({target, address, bytes});
    return address;
  }

  void ran_step(std::string_view label, bool launched_kernel) override {
    if (auto* const report = dynamic_cast<ReportingContext*>(&host_)) report->ran_step(label, launched_kernel);
  }

 private:
  struct Download {
    void* target;
    const void* source;
    std::size_t bytes;
  };

  Context& host_;
  const Signature& signature_;
  runtime::Device& gpu_;
  Rooms& rooms_;
  std::vector<Tensor> inputs_;
  std::vector<Download> downloads_;
};

class ThroughGpu final : public Operator {
 public:
  ThroughGpu(std::unique_ptr<const Operator> op, std::shared_ptr<runtime::Device> gpu, std::string node_name)
      : Operator(op->signature()),
        gpu_(std::move(gpu)),
        operator_(std::move(op)),
        name_(std::move(node_name)),
        rooms_{std::vector<Room>(signature().inputs.size()), std::vector<Room>(signature().outputs.size()), {}} {}

  void run(Context& context) const override {
    const std::scoped_lock lock(mutex_);
    CallOnCopies call(context, signature(), *gpu_, rooms_);
    runtime::naming_node(name_, [&] { call.upload(); });
    operator_->run(call);
    runtime::naming_node(name_, [&] {
      gpu_->wait(call.stream());
      call.download();
    });
    if (const auto fault = operator_->take_fault()) throw Error(ErrorKind::BadData, *fault);
  }

 private:
  std::shared_ptr<runtime::Device> gpu_;
  std::unique_ptr<const Operator> operator_;
  std::string name_;
  mutable std::mutex mutex_;
  mutable Rooms rooms_;
};

}  // namespace

std::unique_ptr<const Operator> through_gpu(std::unique_ptr<const Operator> op, std::shared_ptr<runtime::Device> gpu,
                                            std::string node_name) {
  return std::make_unique<ThroughGpu>(std::move(op), std::move(gpu), std::move(node_name));
}

}  // namespace opgraft::onnxruntime
